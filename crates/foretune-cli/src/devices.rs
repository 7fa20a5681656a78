//! From `--device` and `--farm` to the devices that a command runs on.

use std::sync::Arc;

use clap::CommandFactory;
use clap::error::ErrorKind;
use foretune::{Access, DType, Device, DeviceChoice, Environment, Farm, GpuLanguage, Isa, Language, PassedOver};

use crate::Error;
use crate::args::{Cli, FarmArgs, Measuring, Work};
use crate::output::note;

pub fn open_device(choice: DeviceChoice, dtype: DType) -> Result<Device, Error> {
    if choice != DeviceChoice::Auto {
        return Device::open(choice, dtype).map_err(|cause| Error::Device { choice, cause });
    }
    let (device, passed_over) = Device::auto(dtype);
    for PassedOver { gpu, reason } in passed_over {
        note(format!("Using {}, and not {gpu}: {reason}", device.info.name));
    }
    Ok(device)
}

fn misuse(message: String) -> ! {
    Cli::command().error(ErrorKind::ArgumentConflict, message).exit()
}

/// Each device once.
pub fn open_each(choices: &[DeviceChoice], isa: Isa, dtype: DType) -> Result<Vec<Device>, Error> {
    let is_host = |choice: &DeviceChoice| matches!(choice, DeviceChoice::Auto | DeviceChoice::Cpu);
    match choices {
        [only] if is_host(only) && isa != Isa::Native => {
            return Ok(vec![
                Device::cpu_limited_to(isa).map_err(|cause| Error::Device { choice: DeviceChoice::Cpu, cause })?,
            ]);
        }
        [gpu, ..] if isa != Isa::Native => misuse(format!("--isa is for the CPU, and not for {gpu}")),
        [_, _, ..] if choices.iter().any(is_host) => {
            misuse("only GPUs can be listed: their workers would disturb the CPU's timings".to_owned())
        }
        _ => {}
    }
    let mut each = Vec::new();
    for choice in choices.iter().flat_map(|choice| choice.each()) {
        each.extend((!each.contains(&choice)).then_some(choice));
    }
    each.into_iter().map(|choice| open_device(choice, dtype)).collect()
}

pub fn connect(access: &Access) -> Result<Farm, Error> {
    Ok(Farm::connect(&access.resolve()?, Arc::new(|text: &str| note(text)))?)
}

impl FarmArgs {
    /// It takes the secrets out of the environment, so that no compiler or kernel inherits them.
    pub fn access(&self) -> Access {
        let [token, user, password] = ["TOKEN", "USER", "PASSWORD"].map(|name| {
            let variable = format!("FORETUNE_FARM_{name}");
            let secret = std::env::var(&variable).ok().filter(|own| !own.is_empty());
            // SAFETY: commands call this before they start any thread.
            unsafe { std::env::remove_var(variable) };
            secret
        });
        let Self { farm, farm_credentials, farm_ca } = self.clone();
        Access {
            url: farm.flatten(),
            token,
            user,
            password,
            credentials_file: farm_credentials,
            authority_file: farm_ca,
        }
    }
}

impl Work {
    /// Commands that measure nothing go by the first device.
    pub fn choice(&self) -> DeviceChoice {
        self.device[0]
    }

    pub fn cpu(&self) -> Result<Device, Error> {
        Ok(open_each(&[DeviceChoice::Cpu], self.isa, self.dtype)?.remove(0))
    }

    /// `auto` follows the language of a user's kernel.
    fn choices(&self, language: Option<Language>) -> Vec<DeviceChoice> {
        match (&self.device[..], language) {
            ([DeviceChoice::Auto], _) if self.isa != Isa::Native => vec![DeviceChoice::Cpu],
            ([DeviceChoice::Auto], Some(Language::C)) => vec![DeviceChoice::Cpu],
            ([DeviceChoice::Auto], Some(Language::Cuda)) => vec![DeviceChoice::Cuda(0)],
            ([DeviceChoice::Auto], Some(Language::Wgsl)) => vec![DeviceChoice::Wgpu(0)],
            (listed, _) => listed.to_vec(),
        }
    }

    fn open(&self, language: Option<Language>) -> Result<Vec<Device>, Error> {
        let devices = open_each(&self.choices(language), self.isa, self.dtype)?;
        if devices[0].is_software() && self.choice() == DeviceChoice::Auto {
            Err(Error::OnlySoftware)
        } else {
            Ok(devices)
        }
    }

    /// For a command that measures nothing, and so needs no GPU for a user's kernel.
    pub fn described_device(&self) -> Result<Device, Error> {
        let language = self.request().language()?;
        let mut device = match (self.open(language), self.choice(), language) {
            (Err(_), DeviceChoice::Auto, Some(Language::Cuda)) => Device::absent(GpuLanguage::Cuda, "any"),
            (Err(_), DeviceChoice::Auto, Some(Language::Wgsl)) => Device::absent(GpuLanguage::Wgsl, "any"),
            (opened, ..) => opened?.remove(0),
        };
        if let Ok(folder) = foretune::default_cache_folder() {
            device.recall_calibration(&folder);
        }
        Ok(device)
    }

    /// `auto` takes the GPUs, if the farm has any.
    fn in_farm(&self, farm: &Farm, class: Option<&str>, language: Option<Language>) -> Result<Vec<Device>, Error> {
        let kind = self.choices(language)[0].kind();
        let what = [kind, class].into_iter().flatten().collect::<Vec<_>>().join(" ");
        let is_named = |id: &str, name: &str| {
            class.is_none_or(|own| id.starts_with(own) || name.to_lowercase().contains(&own.to_lowercase()))
        };
        let mut devices = farm.devices(if what.is_empty() { "any device" } else { &what }, |own| {
            let (device, is_auto) = (&own.device, self.choice() == DeviceChoice::Auto);
            let is_usable =
                !(is_auto && (device.is_software() || (device.info.kind == "wgpu" && self.dtype != DType::F32)));
            let is_of_kind = kind.is_none_or(|kind| kind == device.info.kind)
                && (self.isa == Isa::Native || device.host.isa == self.isa);
            is_usable && is_of_kind && is_named(&own.class, &device.info.name)
        })?;
        let best = ["cuda", "wgpu", "cpu"].into_iter().find(|kind| devices.iter().any(|own| own.info.kind == *kind));
        devices.retain(|own| Some(&*own.info.kind) == best);
        Ok(devices)
    }

    /// For a command that measures: one device for each class of like ones. This binary is the worker.
    ///
    /// Shards must all see one device, and so none `calibrates` it.
    pub fn classes(&self, measuring: &Measuring, calibrates: bool) -> Result<(Vec<Device>, Environment), Error> {
        let (access, language) = (measuring.farm.access(), self.request().language()?);
        let mut devices = match measuring.farm.farm {
            Some(_) => self.in_farm(&connect(&access)?, measuring.farm_class.as_deref(), language)?,
            None => Device::crews(self.open(language)?),
        };
        let base = Environment::new(self.location.dataset()?)?;
        let environment = Environment {
            worker: foretune::own_worker()?,
            timeout: measuring.timeout,
            most_interference: measuring.interference.max_interference,
            ..base
        };
        for device in &mut devices {
            self.warn_of(device);
            if calibrates {
                device.calibrate(&environment.cache_folder, &environment.worker).map_err(foretune::Error::from)?;
            }
        }
        Ok((devices, environment))
    }

    /// For one that ranks its times, and so takes a single class.
    pub fn environment(&self, measuring: &Measuring) -> Result<(Device, Environment), Error> {
        let (mut devices, environment) = self.classes(measuring, true)?;
        let name = |own: &Device| {
            own.class().map_or(own.info.name.clone(), |class| format!("{} (class {class:.8})", own.info.name))
        };
        match devices.len() {
            1 => Ok((devices.remove(0), environment)),
            _ => Err(Error::UnlikeDevices {
                names: Vec::from_iter(devices.iter().map(name)).join(", "),
                option: if measuring.farm.farm.is_some() { "--farm-class" } else { "--device" },
            }),
        }
    }

    fn warn_of(&self, device: &Device) {
        let available = device.host.logical_processors();
        match self.threads {
            Some(_) if device.info.kind != "cpu" => {
                note(format!("warning: --threads has no effect on {}; --device cpu takes it", device.info.name))
            }
            Some(threads) if usize::from(threads) > available => {
                note(format!(
                    "warning: {threads} threads must share {available} processors, so the times will mislead"
                ));
            }
            _ => {}
        }
        if device.is_software() {
            note(format!("warning: {} runs on the CPU, so its times say nothing about a real GPU", device.info.name));
        }
    }
}
