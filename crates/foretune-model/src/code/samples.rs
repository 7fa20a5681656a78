//! Measured configurations, with the features of their compiled code.

use std::collections::BTreeMap;
use std::sync::Arc;

use foretune_core::{DeviceInfo, Features, GpuSpecification, Task, stats};
use serde::{Deserialize, Serialize};

/// A task, as the view of compiled code knows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CodeSubject {
    /// The kernel's name, for display.
    pub kernel: String,
    pub kernel_id: String,
    /// The catalogue's name for the GPU, or else its own.
    pub gpu: String,
    pub task_id: String,
}

#[derive(Clone, Debug)]
pub struct CodeSample {
    pub subject: Arc<CodeSubject>,
    pub features: Features,
    pub log_time_ms: f64,
}

impl CodeSubject {
    pub fn new(task: &Task, device: &DeviceInfo) -> Self {
        let gpu = GpuSpecification::find(&device.name).map_or(&device.name, |entry| &entry.name).clone();
        Self { kernel: task.kernel.clone(), kernel_id: task.kernel_id.clone(), gpu, task_id: task.id() }
    }

    /// The kernel and the GPU.
    pub(super) fn pair(&self) -> (&str, &str) {
        (&self.kernel_id, &self.gpu)
    }
}

pub(super) fn log_estimate(features: &Features) -> f64 {
    features.get(Features::CODE_ESTIMATE).map_or(f64::NAN, f64::from)
}

impl CodeSample {
    /// The log of the measured time over the estimated one.
    pub(super) fn residual(&self) -> f64 {
        self.log_time_ms - log_estimate(&self.features)
    }
}

/// The median residual of each group of samples.
pub(super) fn median_residuals<'a, Key: Ord>(
    samples: &[&'a CodeSample],
    key: impl Fn(&'a CodeSubject) -> Key,
) -> BTreeMap<Key, f64> {
    let mut groups: BTreeMap<Key, Vec<f64>> = BTreeMap::new();
    samples.iter().for_each(|sample| groups.entry(key(&sample.subject)).or_default().push(sample.residual()));
    groups.into_iter().map(|(key, residuals)| (key, stats::median(&residuals))).collect()
}

/// Each sample's residual, less the median residual of its task.
pub(super) fn deviations(samples: &[&CodeSample]) -> Vec<f64> {
    let medians = median_residuals(samples, |subject| subject);
    samples.iter().map(|sample| sample.residual() - medians[&*sample.subject]).collect()
}
