//! The five views of a candidate. Three of them, and a few analytical features, are *fixed*: the same all over its task.

use foretune_core::{CacheMode, DeviceInfo, Features, Hardware, Images, InputInfo, Records, Settings, Task, Trial};
use serde::{Deserialize, Serialize};

use super::transform::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum View {
    Config,
    Analytical,
    Pattern,
    Expression,
    Device,
}

impl View {
    fn of_feature(name: &str) -> Self {
        match name {
            _ if name.starts_with(Features::OF_EXPRESSION) => Self::Expression,
            _ if name.starts_with(Features::OF_ROLE) => Self::Config,
            _ => Self::Analytical,
        }
    }

    pub fn is_fixed(self, name: &str) -> bool {
        match self {
            Self::Config => false,
            Self::Analytical => name.starts_with(Features::OF_TASK),
            Self::Pattern | Self::Expression | Self::Device => true,
        }
    }
}

pub(super) type Named<'a> = (View, &'a str, Cell<'a>);

/// What is known of one candidate.
#[derive(Clone, Copy)]
pub(crate) struct Example<'a> {
    pub settings: &'a Settings,
    pub features: &'a Features,
}

impl<'a> Example<'a> {
    pub fn of(trial: &'a Trial) -> Self {
        Self { settings: &trial.settings, features: &trial.features }
    }

    /// Where features restate the configuration, they take its place.
    pub(super) fn cells(self) -> impl Iterator<Item = Named<'a>> {
        let is_restated = self.features.names().any(|name| name.starts_with(Features::OF_ROLE));
        let settings = self.settings.iter().filter(move |_| !is_restated);
        let features = self.features.iter().map(|(name, value)| (View::of_feature(name), name, Cell::Number(value)));
        settings.map(|(name, value)| (View::Config, name, Cell::Setting(value))).chain(features)
    }
}

/// What is known of a task's input and device.
pub(crate) struct Context<'a> {
    input: Option<&'a InputInfo>,
    device: Features,
}

impl<'a> Context<'a> {
    pub fn new(task: &Task, input: Option<&'a InputInfo>, device: Option<&DeviceInfo>) -> Self {
        let figures = device.map(|own| device_figures(task, own.hardware)).unwrap_or_default();
        Self { input, device: figures.into_iter().map(|(name, value)| (name, value as f32)).collect() }
    }

    pub fn of(task: &Task, records: &'a Records) -> Self {
        Self::new(task, records.inputs.get(&task.input_id), records.devices.get(&task.device_id))
    }

    pub fn images(&self) -> Option<&'a Images> {
        self.input?.images.as_ref()
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = Named<'_>> {
        let views =
            self.input.map(|own| (View::Pattern, &own.summary)).into_iter().chain([(View::Device, &self.device)]);
        views.flat_map(|(view, features)| features.iter().map(move |(name, value)| (view, name, Cell::Number(value))))
    }
}

/// Models know these by name. One whose meaning changes must get a new name.
fn device_figures(task: &Task, hardware: Hardware) -> Vec<(&'static str, f64)> {
    let log = |count: usize| (count as f64).ln();
    let known = |count: Option<usize>| count.map_or(f64::NAN, log);
    let own = match hardware {
        Hardware::Unknown {} => return Vec::new(),
        Hardware::Cpu(cpu) => vec![
            ("log_threads", log(task.threads)),
            ("log_vector_bytes", log(cpu.vector_bytes)),
            ("log_vector_registers", log(cpu.vector_registers)),
            ("log_l1_bytes", log(cpu.l1_bytes)),
            ("log_l2_bytes", log(cpu.l2_bytes)),
            ("log_l3_bytes", log(cpu.l3_bytes)),
        ],
        Hardware::Gpu(gpu) => vec![
            ("log_warp_threads", log(gpu.warp_threads)),
            ("log_shared_bytes", log(gpu.max_shared_bytes)),
            ("log_gpu_cache_bytes", known(gpu.l2_bytes)),
            ("log_multiprocessors", known(gpu.multiprocessors)),
            ("log_resident_threads", known(gpu.threads_per_multiprocessor)),
            ("log_clock_mhz", known(gpu.clock_mhz)),
            ("log_bandwidth_gbs", gpu.bandwidth_gbs.map_or(f64::NAN, f64::ln)),
            ("log_latency_ns", gpu.latency_ns.map_or(f64::NAN, f64::ln)),
        ],
    };
    let is_gpu = matches!(hardware, Hardware::Gpu(_));
    [own, vec![("is_gpu", f64::from(is_gpu)), ("is_cold", f64::from(task.cache == CacheMode::Cold))]].concat()
}
