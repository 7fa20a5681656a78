//! Resolves `--device` and `--farm` to the devices that a command runs on.

use std::sync::Arc;

use clap::CommandFactory;
use clap::error::ErrorKind;
use foretune::{
    DType, Device, DeviceChoice, DeviceKind, Environment, Farm, FarmOptions, GpuLanguage, Isa, Language, SkippedGpu,
};

use crate::args::{Cli, FarmArgs, MeasurementArgs, WorkloadArgs};
use crate::error::Error;
use crate::output::note;

pub fn open_device(choice: DeviceChoice, dtype: DType) -> Result<Device, Error> {
    if choice != DeviceChoice::Auto {
        return Device::open(choice, dtype).map_err(|cause| Error::Device { choice, cause });
    }
    let (device, passed_over) = Device::auto(dtype);
    for SkippedGpu { gpu, reason } in passed_over {
        note(format!("Using {}, and not {gpu}: {reason}", device.info.name));
    }
    Ok(device)
}

fn exit_with_usage_error(message: String) -> ! {
    Cli::command().error(ErrorKind::ArgumentConflict, message).exit()
}

/// Opens each of the chosen devices once.
pub fn open_devices(choices: &[DeviceChoice], isa: Isa, dtype: DType) -> Result<Vec<Device>, Error> {
    let is_host = |choice: &DeviceChoice| matches!(choice, DeviceChoice::Auto | DeviceChoice::Cpu);
    match choices {
        [only] if is_host(only) && isa != Isa::Native => {
            return Ok(vec![
                Device::cpu_limited_to(isa).map_err(|cause| Error::Device { choice: DeviceChoice::Cpu, cause })?,
            ]);
        }
        [gpu, ..] if isa != Isa::Native => exit_with_usage_error(format!("--isa is for the CPU, and not for {gpu}")),
        [_, _, ..] if choices.iter().any(is_host) => {
            exit_with_usage_error("only GPUs can be listed: their workers would disturb the CPU's timings".to_owned())
        }
        _ => {}
    }
    let mut distinct = Vec::new();
    for choice in choices.iter().flat_map(|choice| choice.expand()) {
        if !distinct.contains(&choice) {
            distinct.push(choice);
        }
    }
    distinct.into_iter().map(|choice| open_device(choice, dtype)).collect()
}

/// Measures each GPU's bandwidth and latency, unless they are in the cache.
pub fn calibrate(devices: &mut [Device], environment: &Environment) -> Result<(), foretune::Error> {
    for device in devices {
        device.calibrate(&environment.cache_folder, &environment.worker)?;
    }
    Ok(())
}

pub fn connect(access: &FarmOptions) -> Result<Farm, Error> {
    Ok(Farm::connect(&access.resolve()?, Arc::new(|text: &str| note(text)))?)
}

impl FarmArgs {
    /// Gathers the credentials. It takes the secrets out of the environment, so that no compiler or kernel inherits them.
    pub fn access(&self) -> FarmOptions {
        let [token, user, password] = ["TOKEN", "USER", "PASSWORD"].map(|name| {
            let variable = format!("FORETUNE_FARM_{name}");
            let secret = std::env::var(&variable).ok().filter(|value| !value.is_empty());
            // SAFETY: commands call this before they start any thread.
            unsafe { std::env::remove_var(variable) };
            secret
        });
        let Self { farm, farm_credentials, farm_ca } = self.clone();
        FarmOptions {
            url: farm.flatten(),
            token,
            user,
            password,
            credentials_file: farm_credentials,
            authority_file: farm_ca,
        }
    }
}

impl WorkloadArgs {
    /// Returns the first `--device`, which is the only one for commands that measure nothing.
    pub fn first_device(&self) -> DeviceChoice {
        self.device[0]
    }

    pub fn cpu(&self) -> Result<Device, Error> {
        Ok(open_devices(&[DeviceChoice::Cpu], self.isa, self.dtype)?.remove(0))
    }

    /// Returns the chosen devices. For a hand-written kernel, `auto` means the device that runs its language.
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
        let devices = open_devices(&self.choices(language), self.isa, self.dtype)?;
        if devices[0].is_software() && self.first_device() == DeviceChoice::Auto {
            Err(Error::OnlySoftware)
        } else {
            Ok(devices)
        }
    }

    /// Returns the device for a command that measures nothing. A hand-written GPU kernel then needs no real GPU.
    pub fn described_device(&self) -> Result<Device, Error> {
        let language = self.request().language()?;
        let mut device = match (self.open(language), self.first_device(), language) {
            (Err(_), DeviceChoice::Auto, Some(Language::Cuda)) => Device::generic_gpu(GpuLanguage::Cuda, "any"),
            (Err(_), DeviceChoice::Auto, Some(Language::Wgsl)) => Device::generic_gpu(GpuLanguage::Wgsl, "any"),
            (opened, ..) => opened?.remove(0),
        };
        if let Ok(folder) = foretune::default_cache_folder() {
            device.load_calibration(&folder);
        }
        Ok(device)
    }

    /// Returns the GPU that `--gpu` names, which need not be here.
    pub fn named_gpu(&self, name_or_path: &str) -> Result<Device, Error> {
        let request = self.request();
        if request.is_handwritten() && !request.compiles_as_cuda()? {
            return Err(Error::NoCudaCode(request.kernel));
        }
        Ok(foretune::described_gpu(name_or_path)?)
    }

    /// Returns one device for each class of the farm's workers that the arguments select. `auto` prefers GPUs.
    fn farm_devices(&self, farm: &Farm, class: Option<&str>, language: Option<Language>) -> Result<Vec<Device>, Error> {
        let kind = self.choices(language)[0].kind();
        let is_auto = self.first_device() == DeviceChoice::Auto;
        let description = [kind.as_ref().map(DeviceKind::to_string).as_deref(), class]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ");
        let mut devices = farm.devices(if description.is_empty() { "any device" } else { &description }, |worker| {
            let device = &worker.device;
            let suits_auto =
                !device.is_software() && (device.info.kind != DeviceKind::Wgpu || self.dtype == DType::F32);
            let is_of_kind = kind.as_ref().is_none_or(|kind| *kind == device.info.kind);
            let has_isa = self.isa == Isa::Native || device.host.isa == self.isa;
            let is_of_class = class.is_none_or(|class| {
                worker.class.starts_with(class) || device.info.name.to_lowercase().contains(&class.to_lowercase())
            });
            (suits_auto || !is_auto) && is_of_kind && has_isa && is_of_class
        })?;
        let rank = |device: &Device| match device.info.kind {
            DeviceKind::Cuda => 0,
            DeviceKind::Wgpu => 1,
            DeviceKind::Cpu => 2,
            DeviceKind::Imported | DeviceKind::Other(_) => 3,
        };
        let best_rank = devices.iter().map(rank).min();
        devices.retain(|device| Some(rank(device)) == best_rank);
        Ok(devices)
    }

    /// Returns one device for each class of like ones, and the environment to measure in. This binary is the worker.
    pub fn device_classes(&self, measurement: &MeasurementArgs) -> Result<(Vec<Device>, Environment), Error> {
        let access = measurement.farm.access();
        let language = self.request().language()?;
        let devices = match measurement.farm.farm {
            Some(_) => self.farm_devices(&connect(&access)?, measurement.farm_class.as_deref(), language)?,
            None => Device::pools(self.open(language)?),
        };
        let defaults = Environment::new(self.dataset_args.dataset()?)?;
        let environment = Environment {
            worker: foretune::own_worker()?,
            timeout: measurement.timeout,
            max_interference: measurement.interference.max_interference,
            ..defaults
        };
        devices.iter().for_each(|device| self.warn_about(device));
        Ok((devices, environment))
    }

    /// Returns the calibrated device and the environment for a command that ranks its times, and so takes a single class.
    pub fn environment(&self, measurement: &MeasurementArgs) -> Result<(Device, Environment), Error> {
        let (mut devices, environment) = self.device_classes(measurement)?;
        if devices.len() != 1 {
            let label = |device: &Device| match device.class() {
                Some(class) => format!("{} (class {class:.8})", device.info.name),
                None => device.info.name.clone(),
            };
            return Err(Error::UnlikeDevices {
                names: Vec::from_iter(devices.iter().map(label)).join(", "),
                option: if measurement.farm.farm.is_some() { "--farm-class" } else { "--device" },
            });
        }
        calibrate(&mut devices, &environment)?;
        Ok((devices.remove(0), environment))
    }

    fn warn_about(&self, device: &Device) {
        let available = device.host.logical_processors();
        match self.threads {
            Some(_) if device.info.kind != DeviceKind::Cpu => {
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
