//! The commands that only describe: `emit`, `space`, `operands`, `completions` and `devices`.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;
use foretune::{Count, Device, DeviceChoice, DeviceError, GpuLanguage, Hardware, Toolchain, Value};
use serde_json::json;

use crate::args::{Cli, EmitArgs, FormatArgs, Language, SpaceArgs, WorkloadArgs};
use crate::error::Error;
use crate::json::{merge, operand_json, workload_json};
use crate::messages::headline;
use crate::output::{print, print_json, table};

/// Returns the device to generate code for. A language with no device named stands for any device that runs it.
fn device_for(target: Option<Language>, workload_args: &WorkloadArgs) -> Result<Device, Error> {
    let written_in = workload_args.request().language()?.map(|language| match language {
        foretune::Language::C => Language::C,
        foretune::Language::Cuda => Language::Cuda,
        foretune::Language::Wgsl => Language::Wgsl,
    });
    if let Some((target, written_in)) = target.zip(written_in).filter(|(target, written_in)| target != written_in) {
        return Err(Error::OtherLanguage { target, written_in });
    }
    Ok(match (target.or(written_in), workload_args.first_device()) {
        (None | Some(Language::C), DeviceChoice::Auto | DeviceChoice::Cpu) => workload_args.cpu()?,
        (Some(Language::Cuda), DeviceChoice::Auto) => Device::generic_gpu(GpuLanguage::Cuda, "any"),
        (Some(Language::Wgsl), DeviceChoice::Auto) => Device::generic_gpu(GpuLanguage::Wgsl, "any"),
        (None | Some(Language::Cuda), DeviceChoice::Cuda(_) | DeviceChoice::EveryCuda)
        | (None | Some(Language::Wgsl), DeviceChoice::Wgpu(_)) => workload_args.described_device()?,
        (Some(target), device) => return Err(Error::TargetMismatch { target, device }),
    })
}

pub fn emit(EmitArgs { workload_args, target, gpu, config_args }: EmitArgs) -> Result<(), Error> {
    let device = match gpu {
        Some(gpu) => workload_args.named_gpu(&gpu)?,
        None => device_for(target, &workload_args)?,
    };
    let workload = workload_args.workload(&device)?;
    let source = workload.emit(&config_args.config)?;
    Ok(if workload_args.format.json {
        print_json(&workload_json(&workload, json!({"source": source})))
    } else {
        print(source.trim_end())
    }?)
}

pub fn space(SpaceArgs { workload_args, target, gpu }: SpaceArgs) -> Result<(), Error> {
    let device = match (gpu, target) {
        (Some(gpu), _) => workload_args.named_gpu(&gpu)?,
        (None, Some(_)) => device_for(target, &workload_args)?,
        (None, None) => workload_args.described_device()?,
    };
    let workload = workload_args.workload(&device)?;
    let space = workload.space();
    let Count { valid, exact } = space.count();
    let points = space.points();
    let rules = || space.constraints().map(|constraint| &constraint.rule);
    if workload_args.format.json {
        let parameters = space
            .parameters()
            .iter()
            .map(|parameter| merge(json!(parameter), json!({"default": parameter.default_value()})));
        let fields = json!({
            "expression": workload.expression(),
            "parameters": parameters.collect::<Vec<_>>(),
            "constraints": rules().collect::<Vec<_>>(),
            "default": workload.default_settings(),
            "points": u64::try_from(points).map_or_else(|_| json!(points as f64), |points| json!(points)),
            "valid": u64::try_from(valid).map_or_else(|_| json!(valid as f64), |valid| json!(valid)),
            "exact": exact,
        });
        return Ok(print_json(&workload_json(&workload, fields))?);
    }
    let parameters = space.parameters().iter().map(|parameter| {
        let values = parameter.values.iter().map(Value::to_string).collect::<Vec<_>>().join(" ");
        [
            parameter.name.clone(),
            values,
            parameter.default_value().to_string(),
            parameter.about.clone(),
            parameter.active_when.clone().unwrap_or_default(),
        ]
    });
    workload.expression().map(print).transpose()?;
    print(headline(&workload) + "\n")?;
    print(table(["parameter", "values", "default", "meaning", "only when"], parameters) + "\n")?;
    print(table(["constraint", "reason"], rules().map(|rule| [rule.condition.clone(), rule.reason.clone()])))?;
    Ok(print(format!(
        "\n{}{valid} valid configurations, of {points} combinations.",
        if exact { "" } else { "About " }
    ))?)
}

pub fn operands(kernel: &str, format: FormatArgs) -> Result<(), Error> {
    let operands = foretune::operands(kernel)?.into_iter();
    Ok(if format.json {
        let described = operands.map(|operand| merge(operand_json(&operand), json!({"sizes": operand.sizes})));
        print_json(&json!({"operands": described.collect::<Vec<_>>()}))
    } else {
        let rows = operands.map(|operand| [operand.name, operand.role.to_string(), operand.sizes.join(", ")]);
        print(table(["operand", "role", "sizes"], rows))
    }?)
}

pub fn completions(shell: Shell) -> Result<(), Error> {
    // The generator panics where it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "foretune", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn devices(format: FormatArgs) -> Result<(), Error> {
    // Every back end needs the C compiler, for the packer and the reference.
    let compiler = Toolchain::detect().map(|toolchain| toolchain.version).map_err(|error| error.to_string());
    let mut found = vec![(DeviceChoice::Cpu, Ok(Device::cpu()))];
    found.extend(Device::gpus());
    if let Ok(folder) = foretune::default_cache_folder() {
        found
            .iter_mut()
            .filter_map(|(_, device)| device.as_mut().ok())
            .for_each(|device| _ = device.load_calibration(&folder));
    }
    let unavailable_reason = |device: &Result<Device, DeviceError>| {
        device.as_ref().err().map(ToString::to_string).or(compiler.clone().err())
    };
    if format.json {
        let devices = found.iter().map(|(choice, device)| {
            let name = choice.to_string();
            let reason = unavailable_reason(device);
            let state = json!({"device": name, "kind": name.split(':').next(), "available": reason.is_none(), "reason": reason});
            let properties = device.as_ref().map(|device| {
                let fields = json!({"software": device.is_software(), "driver": device.software, "host_threads": device.host.default_threads()});
                merge(json!(device.info), fields)
            });
            merge(state, properties.unwrap_or_default())
        });
        return Ok(print_json(&json!({"devices": devices.collect::<Vec<_>>(), "compiler": compiler.as_ref().ok()}))?);
    }
    let rows = found.iter().map(|(choice, device)| {
        let reason = unavailable_reason(device);
        let available = if reason.is_none() { "yes" } else { "no" }.to_owned();
        [choice.to_string(), available, device.iter().map(describe).chain(reason).collect::<Vec<_>>().join("; ")]
    });
    print(table(["device", "available", ""], rows))?;
    Ok(compiler.iter().try_for_each(|version| print(format!("\nC compiler: {version}")))?)
}

pub fn describe(device: &Device) -> String {
    let mut facts = vec![device.info.name.clone(), device.info.isa.clone()];
    match device.info.hardware {
        Hardware::Cpu(caches) => {
            let [l1, l2, l3] = [caches.l1_bytes, caches.l2_bytes, caches.l3_bytes].map(|bytes| bytes >> 10);
            facts.push(format!("{} cores, caches of {l1}, {l2} and {l3} KiB", device.host.default_threads()));
        }
        Hardware::Unknown {} => {}
        Hardware::Gpu(gpu) => {
            facts.extend(gpu.multiprocessors.map(|count| format!("{count} multiprocessors")));
            facts.extend(gpu.memory_bytes.map(|bytes| format!("{:.1} GB", bytes as f64 / 1e9)));
            facts.extend(
                gpu.bandwidth_gbs
                    .zip(gpu.latency_ns)
                    .map(|(bandwidth, latency)| format!("{bandwidth:.0} GB/s, {latency:.0} ns")),
            );
            facts.push(device.software.clone());
            facts.extend((gpu.language == GpuLanguage::Wgsl).then(|| "f32 only".to_owned()));
            facts.extend(device.is_software().then(|| "software, so `auto` never picks it".to_owned()));
        }
    }
    facts.join(", ")
}
