//! The commands that describe, and neither measure nor store.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;
use foretune::{Count, Device, DeviceChoice, DeviceError, GpuLanguage, Hardware, Toolchain, Value};
use serde_json::json;

use crate::Error;
use crate::args::{Cli, Emit, Format, Language, SpaceArgs, Work};
use crate::output::{headline, merge, print, print_json, table, workload_json};

/// A language with no device named stands for any device that runs it.
fn device_for(target: Option<Language>, work: &Work) -> Result<Device, Error> {
    let own = work.request().language()?.map(|language| match language {
        foretune::Language::C => Language::C,
        foretune::Language::Cuda => Language::Cuda,
        foretune::Language::Wgsl => Language::Wgsl,
    });
    if let Some((target, own)) = target.zip(own).filter(|(target, own)| target != own) {
        return Err(Error::OtherLanguage { target, own });
    }
    Ok(match (target.or(own), work.choice()) {
        (None | Some(Language::C), DeviceChoice::Auto | DeviceChoice::Cpu) => work.cpu()?,
        (Some(Language::Cuda), DeviceChoice::Auto) => Device::absent(GpuLanguage::Cuda, "any"),
        (Some(Language::Wgsl), DeviceChoice::Auto) => Device::absent(GpuLanguage::Wgsl, "any"),
        (None | Some(Language::Cuda), DeviceChoice::Cuda(_) | DeviceChoice::EveryCuda)
        | (None | Some(Language::Wgsl), DeviceChoice::Wgpu(_)) => work.described_device()?,
        (Some(target), device) => return Err(Error::TargetMismatch { target, device }),
    })
}

pub fn emit(Emit { work, target, choice }: Emit) -> Result<(), Error> {
    let device = device_for(target, &work)?;
    let workload = work.workload(&device)?;
    let source = workload.emit(&choice.config)?;
    Ok(if work.format.json {
        print_json(&workload_json(&workload, json!({"source": source})))
    } else {
        print(source.trim_end())
    }?)
}

pub fn space(SpaceArgs { work, target }: SpaceArgs) -> Result<(), Error> {
    let device = target.map_or_else(|| work.described_device(), |_| device_for(target, &work))?;
    let workload = work.workload(&device)?;
    let space = workload.space();
    let (Count { valid, exact }, points) = (space.count(), space.points());
    let rules = || space.constraints().map(|constraint| &constraint.rule);
    if work.format.json {
        let parameters =
            space.parameters().iter().map(|own| merge(json!(own), json!({"default": own.default_value()})));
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
    let parameters = space.parameters().iter().map(|own| {
        let values = own.values.iter().map(Value::to_string).collect::<Vec<_>>().join(" ");
        [
            own.name.clone(),
            values,
            own.default_value().to_string(),
            own.about.clone(),
            own.active_when.clone().unwrap_or_default(),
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

pub fn operands(kernel: &str, format: Format) -> Result<(), Error> {
    let operands = foretune::operands(kernel)?.into_iter();
    Ok(if format.json {
        let each = operands.map(|own| json!({"name": own.name, "role": own.role.to_string(), "sizes": own.sizes}));
        print_json(&json!({"operands": each.collect::<Vec<_>>()}))
    } else {
        let rows = operands.map(|own| [own.name, own.role.to_string(), own.sizes.join(", ")]);
        print(table(["operand", "role", "sizes"], rows))
    }?)
}

pub fn completions(shell: Shell) -> Result<(), Error> {
    // The generator panics where it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "foretune", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn devices(format: Format) -> Result<(), Error> {
    // Every back end needs the C compiler, for the packer and the reference.
    let compiler = Toolchain::detect().map(|toolchain| toolchain.version).map_err(|error| error.to_string());
    let mut found = vec![(DeviceChoice::Cpu, Ok(Device::cpu()))];
    found.extend(Device::gpus());
    if let Ok(folder) = foretune::default_cache_folder() {
        found
            .iter_mut()
            .filter_map(|(_, device)| device.as_mut().ok())
            .for_each(|device| _ = device.recall_calibration(&folder));
    }
    let obstacle = |device: &Result<Device, DeviceError>| {
        device.as_ref().err().map(ToString::to_string).or(compiler.clone().err())
    };
    if format.json {
        let devices = found.iter().map(|(choice, device)| {
            let (name, reason) = (choice.to_string(), obstacle(device));
            let state = json!({"device": name, "kind": name.split(':').next(), "available": reason.is_none(), "reason": reason});
            let known = device.as_ref().map(|own| {
                let more = json!({"software": own.is_software(), "driver": own.software, "host_threads": own.host.default_threads()});
                merge(json!(own.info), more)
            });
            merge(state, known.unwrap_or_default())
        });
        return Ok(print_json(&json!({"devices": devices.collect::<Vec<_>>(), "compiler": compiler.as_ref().ok()}))?);
    }
    let rows = found.iter().map(|(choice, device)| {
        let reason = obstacle(device);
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
