//! Each test breaks code that only an export holds. Every trial passes, but the export must be refused.

use serde_json::Value;

use crate::support::files::{DISPATCH_SCALE, with_scale_kernel};
use crate::support::gpu::{TINY, with_cuda, with_software_adapter};
use crate::support::sandbox::*;

const UPDATE_DOES_NOTHING: &str = r"s/ft_update_values\(plan/(void)(plan/";

/// Checks that the command fails for these causes and exports nothing, and returns its standard output.
fn assert_export_is_refused(sandbox: &Sandbox, command: &str, causes: &[&str]) -> Vec<u8> {
    let output = sandbox.command(&format!("{command} --json")).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && error.contains("nothing was exported"), "{command}\n{error}");
    assert!(causes.iter().all(|cause| error.contains(cause)), "{command}\n{error}");
    assert!(sandbox.trials().iter().all(|trial| trial.outcome.timing().is_some()), "the fault reached a trial");
    assert_eq!(std::fs::read_dir(sandbox.path("out")).unwrap().count(), 0);
    output.stdout
}

/// Does what [`Sandbox::inject_fault`] does, but to the C++ compiler that the stand-in for NVRTC calls.
fn with_faulty_nvrtc(sed_script: &str) -> Sandbox {
    let mut sandbox = with_cuda(13);
    let path = std::env::var("PATH").unwrap();
    sandbox.write("device.sed", sed_script);
    let edit = format!("case $word in *.cpp) sed -E -i -f '{}' \"$word\";; esac", sandbox.path("device.sed").display());
    sandbox.write_script("bin/c++", &format!("for word; do {edit}; done\nPATH='{path}' exec c++ \"$@\""));
    sandbox.set("PATH", format!("{}:{path}", sandbox.path("bin").display()));
    sandbox
}

#[test]
fn a_wrong_fallback_stops_the_export_and_the_tunings_result_is_still_printed() {
    let mut sandbox = Sandbox::new();
    sandbox.inject_fault(r"/^static void ft_kernel1\(/ s/\{$/{ return;/");
    let command = format!("tune spmv {TINY} --threads 1 --fix index_bits=16 --budget 1 --export out");
    let printed = assert_export_is_refused(&sandbox, &command, &["`adapted: ", "wrong_result"]);
    let report: Value = serde_json::from_slice(&printed).unwrap();
    assert!(report["best"]["config"]["index_bits"] == 16 && report["exported"] == serde_json::json!([]));
}

#[test]
fn a_wrong_update_function_stops_the_export_on_every_back_end() {
    for (mut sandbox, device) in [(Sandbox::new(), "cpu"), (with_cuda(13), "cuda"), (with_software_adapter(), "wgpu")] {
        sandbox.inject_fault(UPDATE_DOES_NOTHING);
        assert_export_is_refused(
            &sandbox,
            &format!("tune spmv {TINY} --device {device} --budget 1 --export out"),
            &["wrong_result"],
        );
    }
}

#[test]
fn a_wrong_store_to_an_output_too_misaligned_for_streaming_stops_the_export() {
    let mut sandbox = Sandbox::new();
    sandbox.inject_fault(r"s/ : FT_STORE\(type, at, v\)\)$/ : (void)0)/");
    let command = format!("tune spmm --size N=64 {TINY} --threads 1 --fix stream=true --budget 1 --export out");
    assert_export_is_refused(&sandbox, &command, &["`tuned: ", "wrong_result"]);
}

// The first two edits break only CUDA's kernel for unaligned arrays, and the third only the one with 64-bit offsets.
const NARROW_LOADS_ARE_WRONG: &str = r"s/FT_LANEWISE\(at\[n\]\)/FT_LANEWISE(at[0])/";
const NEEDS_ALIGNMENT: &str = r"s/FT_LANEWISE\(at\[n\]\)/FT_LANEWISE((unsigned long)at % 16 ? 0 : at[n])/";
const WIDE_OFFSETS_ARE_WRONG: &str = r"s/\(long long\)threadIdx\.x/0/";

#[test]
fn a_wrong_cuda_kernel_for_unaligned_arrays_or_64_bit_offsets_stops_the_export() {
    let command = format!("tune spmm --size N=8 {TINY} --fix vector=4 --budget 1 --export out");
    assert_export_is_refused(
        &with_faulty_nvrtc(NARROW_LOADS_ARE_WRONG),
        &command,
        &["unaligned arrays of `tuned: ", "wrong_result"],
    );
    assert_export_is_refused(
        &with_faulty_nvrtc(NEEDS_ALIGNMENT),
        &command,
        &["unaligned arrays of `tuned: ", "wrong_result"],
    );
    assert_export_is_refused(
        &with_faulty_nvrtc(WIDE_OFFSETS_ARE_WRONG),
        &command,
        &["the variant `general: ", "wrong_result"],
    );
}

#[test]
fn a_dispatch_verifies_its_unaligned_cuda_kernels() {
    let sandbox = with_faulty_nvrtc(NARROW_LOADS_ARE_WRONG);
    sandbox.write("inputs/a.mtx", "%%MatrixMarket matrix coordinate pattern general\n3 4 3\n1 1\n1 4\n3 2\n");
    let command = "dispatch spmm --size N=8 --input A=inputs --fix vector=4 --budget 1 --export out";
    assert_export_is_refused(&sandbox, command, &["unaligned arrays of", "wrong_result"]);
}

#[test]
fn a_dispatch_verifies_its_variants_and_its_selector() {
    for (script, cause) in [
        (r"/^static void ft_kernel0\(/ s/\{$/{ return;/", "wrong_result"),
        (r"/^static int ft_choose\(/ s/\{$/{ return -1;/", "prepare returned NULL"),
    ] {
        let mut sandbox = Sandbox::new();
        sandbox.inject_fault(script);
        let command = "dispatch gemv --size M=2..9 --size N=20 --threads 1 --samples 1 --budget 1 --export out";
        assert_export_is_refused(&sandbox, command, &[cause]);
    }
}

#[test]
fn a_dispatch_of_a_hand_written_kernel_verifies_each_variants_file_and_the_interface() {
    for (script, cause) in [
        (r"s/^#define scale scale_variant0_scale$/&\n#define BROKEN/", "wrong_result"),
        (r"s/plan->op_n = /&1 + /", "argument 3 is not the one that was measured"),
    ] {
        let mut sandbox = with_scale_kernel();
        sandbox.inject_fault(script);
        assert_export_is_refused(&sandbox, DISPATCH_SCALE, &[cause]);
    }
    let mut sandbox = with_cuda(13);
    sandbox.copy_example("fir");
    sandbox.inject_fault(r"s/^ +launch\[3\] = /&1 + /");
    let command =
        "dispatch fir/kernel.toml --size N=1..99 --where block_size_x<=64 --samples 1 --budget 1 --export out";
    assert_export_is_refused(&sandbox, command, &["the launch is not the one that was measured"]);
}
