//! Working for a farm, and listing its workers.

use std::sync::Arc;

use foretune::{DType, Toolchain, WorkerCache, WorkerOptions};
use serde_json::json;

use super::inspect::describe;
use crate::args::{FarmArgs, Worker};
use crate::output::{merge, note, print, print_json, table};
use crate::{Error, devices, setup};

pub fn worker(Worker { farm, device, isa, cache_folder, cache_limit }: Worker) -> Result<(), Error> {
    let access = farm.access();
    let parent = cache_folder.map_or_else(foretune::default_cache_folder, Ok)?;
    let cache = WorkerCache::claim(&parent, cache_limit.saturating_mul(1 << 20)).map_err(foretune::Error::from)?;
    for variable in ["TMPDIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH"] {
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var(variable, cache.temporary()) };
    }
    if let Err(cause) = cache.confine() {
        note(format!(
            "warning: this system cannot keep kernels from writing outside {}: {cause}",
            cache.folder().display()
        ));
    }
    let (toolchain, program) = (Toolchain::detect().map_err(foretune::Error::from)?, foretune::own_worker()?);
    let mut devices = devices::open_each(&device, isa, DType::F32)?;
    for device in &mut devices {
        device.calibrate(cache.folder(), &program).map_err(foretune::Error::from)?;
    }
    let (farm, stop) = (devices::connect(&access)?, Arc::default());
    // Kernels may write where they are.
    std::env::set_current_dir(cache.temporary())?;
    setup::stop_on_signals(&stop)?;
    Ok(farm
        .work(&devices, &WorkerOptions { toolchain, program, cache: &cache, stop })
        .map_err(foretune::Error::from)?)
}

pub fn list(farm: &FarmArgs, as_json: bool) -> Result<(), Error> {
    let farm = devices::connect(&farm.access())?;
    let workers = farm.workers()?;
    if as_json {
        let record = |own: &foretune::WorkerRecord| {
            let details = own.details.as_ref().map(|own| {
                let more = json!({"worker": own.id, "class": own.class, "compiler": own.compiler, "host_threads": own.device.host.default_threads()});
                merge(json!(own.device.info), more)
            });
            merge(
                json!({"host": own.host, "version": own.version, "available": details.is_some()}),
                details.unwrap_or_default(),
            )
        };
        return Ok(print_json(
            &json!({"server": farm.server(), "workers": Vec::from_iter(workers.iter().map(record))}),
        )?);
    }
    let rows = workers.iter().map(|own| match &own.details {
        Some(details) => [
            own.host.clone(),
            details.class.chars().take(8).collect(),
            details.device.info.kind.clone(),
            describe(&details.device),
        ],
        None => [
            own.host.clone(),
            "-".to_owned(),
            "-".to_owned(),
            format!("Foretune {}, which is another version", own.version),
        ],
    });
    if !workers.is_empty() {
        print(table(["host", "class", "device", ""], rows) + "\n")?;
    }
    Ok(print(format!("{} workers at {}.", workers.len(), farm.server()))?)
}
