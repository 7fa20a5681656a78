//! The catalogue holds the makers' published specifications of common GPUs, and finds them by name.

mod cuda;

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;

pub use self::cuda::{CudaGpu, GpuError};
use crate::{Description, Real, Value};

/// A device's name may omit its maker, but must not give the wrong one: the AMD A10 is a CPU.
const MAKERS: [&str; 2] = ["nvidia", "amd"];

/// These words do not distinguish one model from another, so a name may have or omit them.
const OPTIONAL_WORDS: [&str; 7] = ["tesla", "geforce", "radeon", "instinct", "gpu", "accelerator", "generation"];

/// A specification describes one model of GPU. The header of `gpus.toml` defines the fields.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GpuSpecification {
    /// The product's name begins with its maker.
    pub name: String,
    #[serde(default)]
    aliases: Vec<String>,
    #[cfg_attr(not(test), expect(dead_code, reason = "Only the tests read it, to check the peak."))]
    architecture: String,
    compute_capability: Option<f64>,
    multiprocessors: u32,
    warp_threads: u32,
    clock_mhz: f64,
    bandwidth_gbs: f64,
    l2_mib: f64,
    fp32_gflops: f64,
    #[cfg_attr(not(test), expect(dead_code, reason = "It tells a reader of the catalogue where to check an entry."))]
    source: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Catalogue {
    gpu: Vec<GpuSpecification>,
}

impl GpuSpecification {
    /// Returns every entry of the catalogue.
    pub fn all() -> &'static [Self] {
        static CATALOGUE: LazyLock<Catalogue> =
            LazyLock::new(|| toml::from_str(include_str!("gpus.toml")).expect("the built-in catalogue is valid"));
        &CATALOGUE.gpu
    }

    /// Finds a GPU by the name that a driver or a person gives it, whatever the case and punctuation.
    ///
    /// The whole name must match an entry's name or alias. A further word, such as "Ti", "Laptop" or "MIG", may mean
    /// different hardware, so it gives `None`.
    pub fn find(device_name: &str) -> Option<&'static Self> {
        // Mesa appends its driver and the chip to the name, as in "(RADV NAVI31)".
        let device_name = device_name.split_once("(RADV").map_or(device_name, |(product, _)| product);
        let maker = MAKERS.into_iter().find(|maker| device_name.to_lowercase().contains(maker));
        let model = model_tokens(device_name);
        static BY_MODEL: LazyLock<HashMap<Vec<String>, &GpuSpecification>> = LazyLock::new(|| {
            GpuSpecification::all()
                .iter()
                .flat_map(|gpu| gpu.names().map(move |name| (model_tokens(name), gpu)))
                .collect()
        });
        BY_MODEL.get(&model).copied().filter(|gpu| maker.is_none_or(|maker| gpu.maker() == maker))
    }

    /// Completes a description of the named device with the catalogue's, if the name is that of a known GPU.
    pub fn completed(device_name: &str, description: &Description) -> Description {
        let mut description = description.clone();
        if let Some(gpu) = Self::find(device_name) {
            let numbers = gpu.properties().map(|(property, number)| (property, Value::Real(Real(number))));
            description.fill_from(&numbers.into_iter().chain([("maker", gpu.maker().into())]).collect());
        }
        description
    }

    /// Returns the numeric properties, each with the name of its field.
    pub fn properties(&self) -> [(&'static str, f64); 6] {
        [
            ("multiprocessors", f64::from(self.multiprocessors)),
            ("warp_threads", f64::from(self.warp_threads)),
            ("clock_mhz", self.clock_mhz),
            ("bandwidth_gbs", self.bandwidth_gbs),
            ("l2_mib", self.l2_mib),
            ("fp32_gflops", self.fp32_gflops),
        ]
    }

    /// Returns `nvidia` or `amd`.
    pub fn maker(&self) -> &'static str {
        MAKERS
            .into_iter()
            .find(|maker| self.name.to_lowercase().starts_with(maker))
            .expect("a name begins with its maker")
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name).chain(&self.aliases)
    }
}

/// Splits a name into lower-case runs of letters and runs of digits, and keeps those that identify the model.
fn model_tokens(name: &str) -> Vec<String> {
    let characters: Vec<char> = name.to_lowercase().chars().collect();
    let mut tokens: Vec<String> = characters
        .split(|character| !character.is_alphanumeric())
        .flat_map(|word| word.chunk_by(|left, right| left.is_numeric() == right.is_numeric()))
        .map(String::from_iter)
        .filter(|token| !MAKERS.contains(&token.as_str()) && !OPTIONAL_WORDS.contains(&token.as_str()))
        .collect();
    // The tokens after the model number are sorted, because drivers write both "PCIE-40GB" and "80GB PCIe".
    if let Some(number_index) = tokens.iter().position(|token| token.starts_with(char::is_numeric)) {
        tokens[number_index + 1..].sort();
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found_name(device_name: &str) -> Option<&'static str> {
        GpuSpecification::find(device_name).map(|gpu| gpu.name.as_str())
    }

    fn assert_found(cases: &[(&str, &str)]) {
        for &(device_name, entry_name) in cases {
            assert_eq!(found_name(device_name), Some(entry_name), "{device_name}");
        }
    }

    fn assert_not_found(device_names: &[&str]) {
        for device_name in device_names {
            assert_eq!(found_name(device_name), None, "{device_name}");
        }
    }

    #[test]
    fn every_entry_is_found_by_its_own_name_and_by_each_alias() {
        for gpu in GpuSpecification::all() {
            for name in gpu.names() {
                assert!(GpuSpecification::find(name).is_some_and(|found| std::ptr::eq(found, gpu)), "{name}");
            }
        }
    }

    #[test]
    fn every_entry_has_a_maker_a_source_and_positive_properties() {
        for gpu in GpuSpecification::all() {
            assert!(MAKERS.iter().any(|maker| gpu.name.to_lowercase().starts_with(maker)), "{}", gpu.name);
            assert!(!gpu.source.is_empty(), "{}", gpu.name);
            assert!(gpu.properties().iter().all(|&(_, value)| value > 0.0), "{}", gpu.name);
        }
    }

    #[test]
    fn every_peak_is_within_two_percent_of_one_multiply_add_per_lane_and_cycle() {
        for gpu in GpuSpecification::all() {
            let is_gp100_or_ga100 = ["P100", "A100", "A30"].iter().any(|model| gpu.name.contains(model));
            let lanes_per_multiprocessor = match gpu.architecture.as_str() {
                "Kepler" => 192.0,
                "Pascal" | "Ampere" if is_gp100_or_ga100 => 64.0,
                "Volta" | "Turing" | "GCN 5.1" | "CDNA" | "CDNA 2" | "RDNA 2" => 64.0,
                "Pascal" | "Ampere" | "Ada Lovelace" | "Hopper" | "Blackwell" | "CDNA 3" | "RDNA 3" => 128.0,
                architecture => panic!("the test does not know the lanes of {architecture}"),
            };
            let peak_gflops = 2.0 * lanes_per_multiprocessor * f64::from(gpu.multiprocessors) * gpu.clock_mhz / 1000.0;
            assert!((gpu.fp32_gflops / peak_gflops - 1.0).abs() < 0.02, "{}: {peak_gflops}", gpu.name);
        }
    }

    #[test]
    fn names_are_found_as_drivers_write_them() {
        assert_found(&[
            ("NVIDIA A100-PCIE-40GB", "NVIDIA A100 PCIe 40GB"),
            ("NVIDIA A100 80GB PCIe", "NVIDIA A100 PCIe 80GB"),
            ("A100-SXM4-80GB", "NVIDIA A100 SXM4 80GB"),
            ("Tesla V100-SXM2-16GB", "NVIDIA Tesla V100 SXM2"),
            ("NVIDIA H100 80GB HBM3", "NVIDIA H100 SXM5 80GB"),
            ("NVIDIA TITAN X (Pascal)", "NVIDIA TITAN X Pascal"),
            ("AMD Instinct MI300A Accelerator", "AMD Instinct MI300A"),
            ("AMD Radeon RX 7900 XTX (RADV NAVI31)", "AMD Radeon RX 7900 XTX"),
        ]);
    }

    #[test]
    fn names_are_found_as_people_write_them() {
        assert_found(&[
            ("RTX3090", "NVIDIA GeForce RTX 3090"),
            ("rtx_2080_ti", "NVIDIA GeForce RTX 2080 Ti"),
            ("RTX_3060_laptop", "NVIDIA GeForce RTX 3060 Laptop GPU"),
            ("RadeonVII", "AMD Radeon VII"),
            ("K40m", "NVIDIA Tesla K40"),
            ("A4000", "NVIDIA RTX A4000"),
            ("mi250x", "AMD Instinct MI250X"),
        ]);
    }

    #[test]
    fn a_bare_family_name_gives_the_commonest_variant() {
        assert_found(&[
            ("P100", "NVIDIA Tesla P100 PCIe 16GB"),
            ("V100", "NVIDIA Tesla V100 SXM2"),
            ("a100", "NVIDIA A100 SXM4 40GB"),
            ("H100", "NVIDIA H100 SXM5 80GB"),
        ]);
    }

    #[test]
    fn a_model_number_matches_only_as_a_whole() {
        assert_found(&[("A10", "NVIDIA A10"), ("A40", "NVIDIA A40"), ("L4", "NVIDIA L4"), ("L40", "NVIDIA L40")]);
        assert_not_found(&["RTX A1000", "RTX A400", "Quadro P1000", "T400", "a10-0"]);
    }

    #[test]
    fn an_unlisted_variant_is_not_taken_for_a_listed_one() {
        assert_not_found(&[
            "RTX 3090 Ti",
            "RTX 4070 Super",
            "RTX 4090 Laptop GPU",
            "RTX 3080 12GB",
            "A100 MIG 1g.5gb",
            "NVIDIA A10G",
            "NVIDIA A40-8Q",
            "GeForce GTX TITAN X",
            "AMD Radeon Pro VII",
            "AMD Radeon RX 7900 XT",
            "AMD Instinct MI250X / MI250",
        ]);
    }

    #[test]
    fn cpus_and_hosts_are_not_found() {
        assert_not_found(&["Intel(R) Xeon(R) Gold 6248", "AMD A10", "Apple A10", "node-t4x", "my-gpu", "NVIDIA", ""]);
    }

    #[test]
    fn the_properties_are_named_after_their_fields() {
        let expected = [
            ("multiprocessors", 108.0),
            ("warp_threads", 32.0),
            ("clock_mhz", 1410.0),
            ("bandwidth_gbs", 1555.0),
            ("l2_mib", 40.0),
            ("fp32_gflops", 19500.0),
        ];
        assert_eq!(GpuSpecification::find("A100").unwrap().properties(), expected);
    }
}
