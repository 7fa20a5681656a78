//! Finding CUDA's libraries and headers, with NVIDIA's real NVRTC 12 and 13 and the stand-in for its driver.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::support::gpu::{TINY, nvidia_package, with_cuda, with_libraries};
use crate::support::sandbox::*;

const CUDA_12: &str = "NVRTC 12.9, headers 12.9";
const CUDA_13: &str = "NVRTC 13.0, headers 13.0";

/// Creates a symbolic link in the sandbox.
fn link(sandbox: &Sandbox, name: &str, original: &Path) {
    let link = sandbox.path(name);
    fs::create_dir_all(link.parent().unwrap()).unwrap();
    symlink(original, &link).unwrap();
}

/// Returns the versions of the first GPU's driver and compiler, or else why the GPU cannot be used.
fn gpu_status(sandbox: &Sandbox, variables: &[(&str, &Path)]) -> String {
    let printed = succeeds(sandbox.command("devices --json").envs(variables.iter().copied()));
    let gpu = &serde_json::from_str::<serde_json::Value>(&printed).unwrap()["devices"][1];
    gpu["driver"].as_str().or(gpu["reason"].as_str()).unwrap().to_owned()
}

#[test]
fn nvrtc_and_its_headers_are_found_wherever_they_are_usually_installed() {
    let mut sandbox = with_libraries(13, &["cuda"]);
    let toolkit = nvidia_package("cu13");
    let packages = toolkit.parent().unwrap();
    link(&sandbox, "a [venv]/lib/python3.12/site-packages/nvidia", packages);
    link(&sandbox, "conda/targets/x86_64-linux", &toolkit);
    let venv = sandbox.path("a [venv]");
    for variable in [
        ("CUDA_HOME", &*toolkit),
        ("VIRTUAL_ENV", &venv),
        ("CONDA_PREFIX", &sandbox.path("conda")),
        ("PYTHONPATH", packages.parent().unwrap()),
        ("PATH", &toolkit.join("bin")),
    ] {
        let status = gpu_status(&sandbox, &[variable]);
        assert!(status.ends_with(CUDA_13), "{variable:?}: {status}");
    }

    let library_path = std::env::join_paths([sandbox.path("."), toolkit.join("lib")]).unwrap();
    sandbox.set("LD_LIBRARY_PATH", library_path);
    sandbox.set("VIRTUAL_ENV", venv);
    assert!(
        gpu_status(&sandbox, &[("CUDA_HOME", &nvidia_package("cuda_nvrtc"))]).ends_with(CUDA_12),
        "CUDA_HOME is first"
    );
    for (variable, value) in [("DRIVER_MAJOR", "12"), ("GPU_MAJOR", "7")] {
        let status = gpu_status(&sandbox, &[("CUDA_HOME", &toolkit), (variable, value.as_ref())]);
        assert!(status.ends_with(CUDA_12), "CUDA 13 does not suit {variable}={value}: {status}");
    }
}

#[test]
fn a_library_that_is_damaged_or_too_new_is_skipped_or_else_named() {
    let newer = with_cuda(13);
    let mut sandbox = with_libraries(12, &["cuda", "nvrtc"]);
    sandbox.write("home/lib64/libnvrtc.so.12", "cut short");
    for library in ["libcusparse.so.12", "libcublas.so.13"] {
        link(&sandbox, &format!("home/lib64/{library}"), &newer.path("all.so"));
    }
    sandbox.set("CUDA_HOME", sandbox.path("home"));
    let sparse = format!("tune spmv {TINY} --device cuda --budget 1 --compare");
    let dense = "tune gemv --size M=3 --size N=5 --device cuda --budget 1 --compare";
    assert!(sandbox.error(&sparse).contains("cuSPARSE is from CUDA 13, whose code a driver for CUDA 12 cannot load"));
    assert!(sandbox.error(dense).contains("cuBLAS is from CUDA 13"));

    for library in ["cusparse", "cublas"] {
        link(&sandbox, &format!("site/nvidia/{library}/lib/lib{library}.so.12"), &sandbox.path("all.so"));
    }
    sandbox.set("PYTHONPATH", sandbox.path("site"));
    for line in [&sparse, dense] {
        assert!(sandbox.json(line)["comparison"]["speedup"].is_number());
    }

    fs::remove_file(sandbox.path("libnvrtc.so")).unwrap();
    assert!(gpu_status(&sandbox, &[]).contains("home/lib64/libnvrtc.so.12) cannot be used: "));
}

#[test]
fn both_nvrtcs_compile_a_kernel_with_the_usual_headers() {
    for home in ["cuda_nvrtc", "cu13"] {
        let mut sandbox = Sandbox::new();
        sandbox.set("CUDA_HOME", nvidia_package(home));
        let [c, cuda] =
            ["c", "cuda"].map(|kind| fs::read_to_string(fixture(&format!("cuda/{kind}_headers.cu"))).unwrap());
        for source in [format!("{c}{cuda}"), format!("{cuda}{c}")] {
            sandbox.write("kernel.cu", source);
            sandbox.run("measure-worker compile sm_90 module kernel.cu with_cuda");
            assert!(fs::read(sandbox.path("module")).unwrap().starts_with(br#"{"symbol":"_Z9with_cuda"#));
        }
    }
}

#[test]
fn nvrtc_alone_has_the_c_headers_and_says_how_to_get_cudas() {
    let mut sandbox = with_libraries(13, &["cuda"]);
    link(&sandbox, "home/lib64", &nvidia_package("cuda_nvrtc/lib"));
    sandbox.set("CUDA_HOME", sandbox.path("home"));
    assert!(gpu_status(&sandbox, &[]).ends_with("NVRTC 12.9, no headers"));
    sandbox.write("c.cu", fs::read(fixture("cuda/c_headers.cu")).unwrap());
    sandbox.run("measure-worker compile sm_80 module c.cu with_c");

    sandbox.write("mine/math.h", "__global__ void mine() {}");
    sandbox.write("mine.cu", "#include \"math.h\"");
    sandbox.run("measure-worker compile sm_80 module mine.cu mine -Imine");

    sandbox.write("cub.cu", "#include <cub/cub.cuh>");
    let error = sandbox.error("measure-worker compile sm_80 module cub.cu kernel");
    assert!(error.contains("pip install 'cuda-toolkit[cudart,nvcc,cccl]==12.9.*'"), "{error}");
}
