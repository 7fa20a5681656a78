//! NVIDIA GPUs for which times are estimated from compiled code: an entry of the catalogue, or one from a user's file.

use serde::Deserialize;

use super::{GpuSpecification, model_tokens};

/// A message lists at most this many of the catalogue's names.
const MAX_LISTED_NAMES: usize = 5;

/// What an estimate needs to know of an NVIDIA GPU. The header of `gpus.toml` defines the fields.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CudaGpu {
    pub name: String,
    pub compute_capability: f64,
    pub multiprocessors: u32,
    pub clock_mhz: f64,
    pub bandwidth_gbs: f64,
    pub l2_mib: f64,
}

/// Why a name or a file gives no [`CudaGpu`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GpuError {
    #[error("the catalogue has no GPU `{name}`. The nearest names are {}. A .toml file can describe any other", .nearest.join(", "))]
    Unknown { name: String, nearest: Vec<&'static str> },
    #[error("`{name}` could be any of {}", .matching.join(", "))]
    Ambiguous { name: String, matching: Vec<&'static str> },
    #[error("{0} does not run CUDA, and only CUDA code can be analysed")]
    NotCuda(String),
    #[error("{0}")]
    Description(String),
}

impl CudaGpu {
    /// Picks a GPU of the catalogue by its whole name, by an alias, or by words that only its name has.
    pub fn named(name: &str) -> Result<Self, GpuError> {
        let wanted = model_tokens(name);
        let has_all_words = |gpu: &&GpuSpecification| {
            let words = model_tokens(&gpu.name);
            !wanted.is_empty() && wanted.iter().all(|word| words.contains(word))
        };
        let matching = match GpuSpecification::find(name) {
            Some(gpu) => vec![gpu],
            None => GpuSpecification::all().iter().filter(has_all_words).collect(),
        };
        let name = name.to_owned();
        match matching[..] {
            [gpu] => gpu.cuda().ok_or_else(|| GpuError::NotCuda(gpu.name.clone())),
            [] => Err(GpuError::Unknown { name, nearest: nearest_names(&wanted) }),
            _ => Err(GpuError::Ambiguous { name, matching: matching.iter().map(|gpu| gpu.name.as_str()).collect() }),
        }
    }

    /// Reads a user's description.
    pub fn from_toml(text: &str) -> Result<Self, GpuError> {
        let gpu: Self = toml::from_str(text).map_err(|cause| GpuError::Description(cause.to_string()))?;
        let limits = [
            ("compute_capability", gpu.compute_capability, 1.0..=30.0),
            ("multiprocessors", gpu.multiprocessors.into(), 1.0..=4096.0),
            ("clock_mhz", gpu.clock_mhz, 100.0..=10_000.0),
            ("bandwidth_gbs", gpu.bandwidth_gbs, 10.0..=100_000.0),
            ("l2_mib", gpu.l2_mib, 0.1..=4096.0),
        ];
        match limits.into_iter().find(|(_, value, range)| !range.contains(value)) {
            Some((key, value, range)) => Err(GpuError::Description(format!(
                "`{key}` is {value}, and must be from {} to {}",
                range.start(),
                range.end()
            ))),
            None => Ok(gpu),
        }
    }

    /// The compute capability as a whole number, such as 86 for 8.6.
    pub fn capability(&self) -> u32 {
        (10.0 * self.compute_capability).round() as u32
    }
}

impl GpuSpecification {
    /// The entry as a CUDA device, unless it is another maker's.
    pub fn cuda(&self) -> Option<CudaGpu> {
        let Self { multiprocessors, clock_mhz, bandwidth_gbs, l2_mib, .. } = *self;
        let compute_capability = self.compute_capability?;
        Some(CudaGpu { name: self.name.clone(), compute_capability, multiprocessors, clock_mhz, bandwidth_gbs, l2_mib })
    }
}

/// The names of the CUDA GPUs whose own names or aliases are spelt most like these words.
fn nearest_names(words: &[String]) -> Vec<&'static str> {
    let typed = words.concat();
    let similarity = |gpu: &GpuSpecification| {
        let spellings = gpu.names().map(|name| model_tokens(name).concat());
        spellings.map(|spelling| strsim::normalized_damerau_levenshtein(&typed, &spelling)).fold(0.0, f64::max)
    };
    let mut gpus = Vec::from_iter(GpuSpecification::all().iter().filter(|gpu| gpu.compute_capability.is_some()));
    gpus.sort_by(|left, right| similarity(right).total_cmp(&similarity(left)));
    gpus.into_iter().take(MAX_LISTED_NAMES).map(|gpu| gpu.name.as_str()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_of_a_name_picks_the_one_gpu_that_has_it() {
        for (typed, name) in
            [("4090", "NVIDIA GeForce RTX 4090"), ("h100", "NVIDIA H100 SXM5 80GB"), ("NVL", "NVIDIA H100 NVL")]
        {
            assert_eq!(CudaGpu::named(typed).unwrap().name, name);
        }
        assert!(matches!(CudaGpu::named("Ada"), Err(GpuError::Ambiguous { matching, .. }) if matching.len() == 2));
        assert!(matches!(CudaGpu::named("MI300X"), Err(GpuError::NotCuda(_))));
    }

    #[test]
    fn an_unknown_name_gives_the_nearest_ones() {
        let Err(GpuError::Unknown { nearest, .. }) = CudaGpu::named("RTX 3090 Ti") else { panic!("it is not listed") };
        assert!(nearest.contains(&"NVIDIA GeForce RTX 3090"), "{nearest:?}");
    }

    #[test]
    fn exactly_the_nvidia_entries_have_a_compute_capability() {
        assert!(GpuSpecification::all().iter().all(|gpu| gpu.cuda().is_some() == (gpu.maker() == "nvidia")));
    }
}
