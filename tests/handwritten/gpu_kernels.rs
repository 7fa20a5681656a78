//! Hand-written GPU kernels: CUDA on the stand-in driver and through NVRTC, and WGSL on a software adapter.

use serde_json::Value;

use crate::support::gpu::{nvidia_package, with_cuda, with_software_adapter};
use crate::support::sandbox::*;

/// Returns each trial's failure message, or `measured`, in the order of `MODE`.
fn messages_by_mode(report: &Value) -> Vec<String> {
    let mut trials = report["trials"].as_array().unwrap().clone();
    trials.sort_by_key(|trial| trial["config"]["MODE"].as_u64());
    trials.iter().map(|trial| trial["message"].as_str().unwrap_or("measured").to_owned()).collect()
}

const IN_PLACE_MANIFEST: &str = "entry = 'add'\nparameters.MODE = [0, 1, 2, 3]\nlaunch = { block = [1], grid = [3] }
    arguments = [{ name = 'y', type = 'f32', length = 3, fill = 1, access = 'inout' },
      { name = 'x', type = 'f32', length = 3 }, { name = 'factor', type = 'f32', value = 0.5 }]
    reference = { entry = 'plain', source = 'plain.c' }";
const REFERENCE_SOURCE: &str =
    "void plain(float *y, float *x, float factor) { for (int i = 0; i < 3; i++) y[i] += factor * x[i]; }";

#[test]
fn the_cuda_example_runs_with_its_template_and_constant_memory() {
    let sandbox = with_cuda(13);
    sandbox.copy_example("fir");
    let report = sandbox.json("tune fir/kernel.toml --size N=300 --where block_size_x<=64 --budget 3 --export out");
    assert_eq!(outcomes(&report), ["measured"; 3], "{report:#}");
    assert!(sandbox.read("out/fir.cu").contains(&format!("// Launch fir<{}> on [", report["best"]["config"]["tile"])));
    assert!(sandbox.error("tune fir/kernel.toml --device cpu").contains("runs only on --device cuda"));
}

#[test]
fn nvrtc_compiles_the_cuda_example_and_gives_its_mangled_name() {
    let mut sandbox = Sandbox::new();
    sandbox.copy_example("fir");
    assert!(sandbox.error("tune fir/kernel.toml").contains("cannot use --device cuda"));
    let source = sandbox.run(r#"emit fir/kernel.toml --config {"loop_unroll_factor_taps":8}"#);
    sandbox.write("fir.cu", format!("#include <cuda_fp16.h>\n#include <local.h>\n{source}"));
    sandbox.write("headers/local.h", "");
    sandbox.set("CUDA_HOME", nvidia_package("cu13"));
    sandbox.run("measure-worker compile sm_90 module fir.cu fir<4> -Iheaders -std=c++17");
    let module = String::from_utf8_lossy(&std::fs::read(sandbox.path("module")).unwrap()).into_owned();
    assert!(module.starts_with(r#"{"symbol":"_Z3firILi4EEvPfPKfi","#));
    assert!(module.contains("\x7fELF") && module.contains("\0taps\0"));
}

#[test]
fn a_cuda_kernel_gets_its_inout_arrays_restored_and_may_write_only_its_outputs() {
    let sandbox = with_cuda(12);
    sandbox.write("kernel.toml", format!("source = 'add.cu'\n{IN_PLACE_MANIFEST}"));
    sandbox.write("plain.c", REFERENCE_SOURCE);
    sandbox.write(
        "add.cu",
        "__global__ void add(float *y, float *x, float factor) {
            int i = blockIdx.x;
            if (y[i] != 1) *(volatile int *)8 = 1;
            if (MODE != 1 || i) y[i] += factor * x[i];
            if (MODE == 2) x[i] = 0;
            if (MODE == 3) y[3] = 0;
        }",
    );
    let messages = messages_by_mode(&sandbox.json("tune kernel.toml"));
    assert!(messages[0] == "measured" && messages[1].starts_with("1 of 3 outputs in `y`"), "{messages:?}");
    assert_eq!(messages[2..], ["it wrote to its input `x`", "it wrote outside its output `y`"]);
}

#[test]
fn a_cuda_kernel_has_blocks_of_three_axes_and_more_than_48_kib_of_shared_memory() {
    let sandbox = with_cuda(13);
    sandbox.write(
        "kernel.toml",
        "source = 'mirror.cu'\nentry = 'mirror'\nreference = { entry = 'plain', source = 'plain.c' }
        parameters.MODE = [0, 1, 2]
        launch = { block = [4, 3, 2], grid = [1, 2, 2], shared_bytes = '[98304, 98300, 200000][MODE]' }
        arguments = [{ name = 'y', type = 'f32', length = 96, access = 'out' }, { name = 'x', type = 'f32', length = 96 }]",
    );
    sandbox.write(
        "plain.c",
        "void plain(float *y, float *x) { for (int i = 0; i < 96; i++) y[i] = x[i / 24 * 24 + 23 - i % 24]; }",
    );
    sandbox.write(
        "mirror.cu",
        "__global__ void mirror(float *y, const float *x) {
            extern __shared__ float staged[];
            int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
            int i = (blockIdx.z * gridDim.y + blockIdx.y) * 24 + thread;
            staged[1024 * thread + 1023] = x[i];
            __syncthreads();
            y[i] = staged[1024 * (23 - thread) + 1023];
        }",
    );
    let messages = messages_by_mode(&sandbox.json("tune kernel.toml"));
    assert!(messages[0] == "measured" && messages[1].contains("illegal memory access"), "{messages:?}");
    assert!(messages[2].contains("cannot give a block 200000 bytes of dynamic shared memory"), "{messages:?}");
}

#[test]
fn a_wgsl_kernel_gets_its_inout_arrays_restored_and_may_not_write_its_inputs() {
    let sandbox = with_software_adapter();
    sandbox.write("kernel.toml", format!("source = 'add.wgsl'\n{IN_PLACE_MANIFEST}"));
    sandbox.write("plain.c", REFERENCE_SOURCE);
    sandbox.write(
        "add.wgsl",
        "@group(0) @binding(0) var<storage, read_write> y: array<f32>;
        @group(0) @binding(1) var<storage, read_write> x: array<f32>;
        @group(0) @binding(2) var<uniform> factor: f32;
        const_assert MODE != 3;
        @compute @workgroup_size(1) fn add(@builtin(workgroup_id) id: vec3u) {
            if (MODE != 1 || id.x > 0) && arrayLength(&y) == 3 { y[id.x] += factor * x[id.x]; }
            if MODE == 2 { x[id.x] = 0.0; }
        }",
    );
    assert!(sandbox.error("tune kernel.toml").contains("give --device wgpu"));
    let messages = messages_by_mode(&sandbox.json("tune kernel.toml --device wgpu"));
    assert!(messages[0] == "measured" && messages[1].starts_with("1 of 3 outputs in `y`"), "{messages:?}");
    assert!(messages[2] == "it wrote to its input `x`" && messages[3].contains("const_assert"), "{messages:?}");
}

#[test]
fn the_wgsl_example_is_tuned_and_exported() {
    let sandbox = with_software_adapter();
    sandbox.copy_example("smooth");
    let report = sandbox.json("tune smooth/kernel.toml --size W=37 --size H=21 --device wgpu --budget 6 --export out");
    assert_eq!(outcomes(&report), ["measured"; 6], "{report:#}");
    assert!(sandbox.read("out/smooth.wgsl").contains(&format!("const ROWS = {};", report["best"]["config"]["ROWS"])));
}
