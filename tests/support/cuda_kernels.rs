//! Small CUDA kernels whose behaviour on a GPU is known, and made-up recordings of them.

use serde_json::{Value, json};

use crate::support::gpu::nvidia_package;
use crate::support::sandbox::*;

/// Each thread copies one element. Neighbouring threads read `STRIDE` elements apart, and `UNUSED` changes nothing.
const GATHER: &str = r#"
extern "C" __global__ void gather(float *y, const float *x, int n) {
    int i = blockIdx.x * BLOCK + threadIdx.x;
    if (i < n) y[i] = x[(long long)i * STRIDE];
}
"#;

const GATHER_TOML: &str = r#"
source = "gather.cu"
entry = "gather"
sizes = { N = 4194304 }
launch = { block = ["BLOCK"], grid = ["(N + BLOCK - 1) // BLOCK"] }
arguments = [
  { name = "y", type = "f32", length = "N", access = "out" },
  { name = "x", type = "f32", length = "8 * N" },
  { name = "n", type = "i32", value = "N" },
]

[parameters]
STRIDE = [8, 7, 6, 5, 4, 3, 2, 1]
BLOCK = [32, 64, 128, 256, 512]
UNUSED = [0, 1]
"#;

/// Creates a sandbox that has NVIDIA's compiler and no driver, with `gather.cu` and `gather.toml`.
pub fn with_compiler_only() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set("CUDA_HOME", nvidia_package("cu13"));
    write_gather(&sandbox);
    sandbox
}

pub fn write_gather(sandbox: &Sandbox) {
    sandbox.write("gather.cu", GATHER);
    sandbox.write("gather.toml", GATHER_TOML);
}

/// One configuration of `gather`.
#[derive(Clone, Copy)]
pub struct Gather {
    pub stride: u32,
    pub block: u32,
    pub unused: u32,
}

impl Gather {
    pub fn all() -> impl Iterator<Item = Self> {
        let with_stride =
            |stride| [32, 64, 128, 256, 512].map(|block| [0, 1].map(|unused| Self { stride, block, unused }));
        (1..=8).flat_map(with_stride).flatten()
    }

    pub fn settings(self) -> Value {
        json!({"STRIDE": self.stride, "BLOCK": self.block, "UNUSED": self.unused})
    }

    /// The time in which an A100's memory, at 1,555 GB/s, moves the sectors that the kernel reads and writes.
    pub fn memory_ms(self) -> f64 {
        4194304.0 * 4.0 * f64::from(self.stride + 1) / 1555e6
    }
}

/// A Kernel Tuner cache of all configurations of `gather`, with these made-up times.
pub fn gather_cache(device: &str, time_ms: impl Fn(Gather) -> f64) -> String {
    let record = |config: Gather| {
        let mut record = config.settings();
        record["time"] = time_ms(config).into();
        (format!("{},{},{}", config.stride, config.block, config.unused), record)
    };
    let records = serde_json::Map::from_iter(Gather::all().map(record));
    let keys = ["STRIDE", "BLOCK", "UNUSED"];
    json!({"device_name": device, "kernel_name": "gather", "tune_params_keys": keys, "cache": records}).to_string()
}
