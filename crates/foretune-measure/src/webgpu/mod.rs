//! Any GPU with Vulkan, Metal or DirectX 12, through wgpu.

mod context;
mod executor;
mod requirements;

use std::collections::BTreeMap;

use foretune_core::{AdapterAddress, AdapterClass, Failure, FailureKind, Gpu, GpuLanguage};
use wgpu::naga;

pub(crate) use self::executor::WgpuExecutor;
pub use self::requirements::{WgslLimit, WgslRequirements};
use crate::device::Address;
use crate::{Device, DeviceError};

/// Every error of a wgpu device comes through here. A lack of memory is the machine's state, and says nothing about a
/// configuration. wgpu may report one only in the text of another error, such as the loss of the device.
fn failed(cause: impl ToString) -> Failure {
    let message = cause.to_string();
    let lower_case = message.to_lowercase();
    if ["out of memory", "not enough memory"].iter().any(|sign| lower_case.contains(sign)) {
        return out_of_memory(&message);
    }
    FailureKind::RuntimeError.because(message)
}

fn out_of_memory(message: &str) -> Failure {
    FailureKind::Disturbed.because(format!("the GPU is out of memory: {message}"))
}

/// Real GPUs first, the fastest class before the others.
fn adapters() -> Vec<(AdapterAddress, wgpu::Adapter)> {
    // Validation layers, which debug builds would switch on, would be timed too.
    let (backends, flags) = (wgpu::Backends::PRIMARY, wgpu::InstanceFlags::empty());
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends,
        flags,
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let mut found: Vec<(AdapterAddress, wgpu::Adapter)> = Vec::new();
    for adapter in pollster::block_on(instance.enumerate_adapters(backends)) {
        let info = adapter.get_info();
        let class = match info.device_type {
            wgpu::DeviceType::DiscreteGpu => AdapterClass::Discrete,
            wgpu::DeviceType::IntegratedGpu => AdapterClass::Integrated,
            wgpu::DeviceType::VirtualGpu => AdapterClass::Virtual,
            wgpu::DeviceType::Other => AdapterClass::Other,
            wgpu::DeviceType::Cpu => AdapterClass::Software,
        };
        let nth =
            found.iter().filter(|(known, own)| known.class == class && own.get_info().backend == info.backend).count();
        found.push((AdapterAddress { class, nth, name: info.name, api: info.backend.to_str().to_owned() }, adapter));
    }
    found.sort_by_key(|(address, _)| address.class);
    found
}

pub(crate) fn devices() -> Result<Vec<Device>, DeviceError> {
    let describe = |(address, adapter): (AdapterAddress, wgpu::Adapter)| {
        let (info, limits) = (adapter.get_info(), adapter.limits());
        let gpu = Gpu {
            max_block_threads: limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x)
                as usize,
            max_shared_bytes: limits.max_compute_workgroup_storage_size as usize,
            max_buffers: limits.max_storage_buffers_per_shader_stage as usize,
            // Kernels index with `i32`.
            max_buffer_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(4 << 30),
            max_grid_y: limits.max_compute_workgroups_per_dimension as usize,
            warp_threads: info.subgroup_max_size.clamp(1, 64) as usize,
            ..Gpu::baseline(GpuLanguage::Wgsl)
        };
        let software = format!("{} {}", info.driver, info.driver_info);
        Device::gpu("wgpu", &info.name, info.backend.to_str(), gpu, software, Address::Wgpu(address))
    };
    let found = Vec::from_iter(adapters().into_iter().map(describe));
    if found.is_empty() { Err(DeviceError::NoAdapter) } else { Ok(found) }
}

/// Generated code gets no optional capability, so that what passes runs on every adapter. A user's may have what the
/// device has, which shows when it runs.
pub(crate) fn validate(source: &str, is_users: bool) -> Result<(), Failure> {
    use naga::valid::{Capabilities, ShaderStages, SubgroupOperationSet, ValidationFlags, Validator};
    let module = naga::front::wgsl::parse_str(source)
        .map_err(|error| FailureKind::CompileError.because(error.emit_to_string(source)))?;
    let mut validator =
        Validator::new(ValidationFlags::all(), if is_users { Capabilities::all() } else { Capabilities::empty() });
    validator.subgroup_stages(ShaderStages::COMPUTE).subgroup_operations(SubgroupOperationSet::all());
    validator
        .validate(&module)
        .map(drop)
        .map_err(|error| FailureKind::CompileError.because(error.emit_to_string(source)))
}

/// How the source declares each binding of group 0.
fn declared_bindings(source: &str) -> BTreeMap<u32, wgpu::BufferBindingType> {
    let module = naga::front::wgsl::parse_str(source).unwrap_or_default();
    let declared = module.global_variables.iter().filter_map(|(_, variable)| {
        let kind = match variable.space {
            naga::AddressSpace::Storage { access } => {
                wgpu::BufferBindingType::Storage { read_only: !access.contains(naga::StorageAccess::STORE) }
            }
            _ => wgpu::BufferBindingType::Uniform,
        };
        variable.binding.as_ref().filter(|binding| binding.group == 0).map(|binding| (binding.binding, kind))
    });
    declared.collect()
}

#[cfg(test)]
mod tests {
    use super::{failed, out_of_memory, validate};

    #[test]
    fn a_lack_of_memory_is_told_from_other_errors() {
        let lacking = wgpu::Error::OutOfMemory { source: "the heap is full".into() }.to_string();
        for message in [&lacking, "the device was lost: Out of memory", "Not enough memory left."] {
            assert_eq!(failed(message), out_of_memory(message));
        }
        assert_eq!(failed("Validation Error").message, "Validation Error");
    }

    #[test]
    fn both_syntax_and_types_are_checked() {
        let checked = |body| {
            validate(
                &format!(
                    "@group(0) @binding(0) var<storage> x: array<f32>; @compute @workgroup_size(1) fn main() {{ {body} }}"
                ),
                false,
            )
        };
        assert_eq!(checked("var y = x[0];"), Ok(()));
        assert!(checked("var y = z;").unwrap_err().message.contains("`z`"));
        assert!(checked("x[0] = 1.0;").is_err());
    }
}
