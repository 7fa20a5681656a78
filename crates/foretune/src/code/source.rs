//! The kernel and the GPU that recorded timings are of.

use std::collections::{BTreeMap, BTreeSet};

use foretune_analysis::GpuModel;
use foretune_core::{DeviceKind, GpuSpecification, Records, Task, Trial};
use foretune_measure::Device;

use super::gpu::described_gpu;
use crate::workload::expression;
use crate::{Environment, Error, Request, Workload};

/// Where the code of recorded timings comes from, and what compiles it.
#[derive(Clone, Debug)]
pub struct CodeSource {
    /// A built-in name, or the path of a `.ft` file, a `kernel.toml` or a T1 file.
    pub kernel: String,
    /// The GPU that the timings were made on. By default it is the one that they name.
    pub gpu: Option<Device>,
    pub environment: Environment,
}

impl CodeSource {
    /// The workload that one task's trials were measured on.
    pub(crate) fn workload(&self, trials: &[&Trial], records: &Records) -> Result<Workload, Error> {
        let task = &trials[0].task;
        let device = self.device(task, records)?;
        let mut request =
            Request { dtype: task.dtype.unwrap_or_default(), cache: task.cache, ..Request::new(&self.kernel) };
        if request.is_handwritten() {
            // Another tool's sizes may have names that the kernel's file lacks.
            let declared = Workload::load(&request, &device)?.kernel.default_sizes();
            request.sizes.extend(task.sizes.clone().into_iter().filter(|(name, _)| declared.contains_key(name)));
        } else {
            request.sizes.clone_from(&task.sizes);
            let sparse_name = expression::load(&self.kernel)?.kernel.sparse_name().map(str::to_owned);
            request.inputs.extend(sparse_name.map(|operand| (operand, records.input_name(task).to_owned())));
        }
        let workload = Workload::load(&request, &device)?;
        let mismatch = |cause: String| Err(Error::NotOfKernel { kernel: self.kernel.clone(), cause });
        if workload.input.as_ref().is_some_and(|input| input.id != task.input_id) {
            return mismatch(format!("they are of another pattern than {} has now", records.input_name(task)));
        }
        match varied_parameters(trials)
            .into_iter()
            .find(|name| workload.space().parameters().iter().all(|known| known.name != *name))
        {
            Some(name) => mismatch(format!("they vary `{name}`, which is none of its parameters")),
            None => Ok(workload),
        }
    }

    fn device(&self, task: &Task, records: &Records) -> Result<Device, Error> {
        let recorded = records.devices.get(&task.device_id);
        let name = records.device_name(task);
        let is_of_other_maker = GpuSpecification::find(name).is_some_and(|gpu| gpu.cuda().is_none());
        if is_of_other_maker
            || recorded.is_some_and(|device| ![DeviceKind::Cuda, DeviceKind::Imported].contains(&device.kind))
        {
            return Err(Error::NotRecordedWithCuda(name.to_owned()));
        }
        let recorded = recorded.filter(|device| GpuModel::of(device, task.cache).is_some());
        match (&self.gpu, recorded) {
            (Some(gpu), _) => Ok(gpu.clone()),
            (None, Some(recorded)) => Ok(Device::recorded(recorded.clone())),
            (None, None) => described_gpu(name).map_err(|cause| Error::RecordedGpu(cause.into())),
        }
    }
}

/// The names of the parameters that have more than one value among the trials.
pub(super) fn varied_parameters<'a>(trials: &[&'a Trial]) -> BTreeSet<&'a str> {
    let mut first_values = BTreeMap::new();
    let settings = trials.iter().flat_map(|trial| trial.settings.iter());
    settings
        .filter(|(name, value)| first_values.entry(*name).or_insert(*value) != value)
        .map(|(name, _)| name)
        .collect()
}
