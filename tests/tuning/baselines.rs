//! The objective and the target of a tune on the CPU, and the baselines that its winner is compared with.

use std::process::Command;

use serde_json::Value;

use crate::support::baselines::assert_blas_is_the_baseline;
use crate::support::sandbox::*;

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn a_costly_preparation_wins_only_where_enough_calls_pay_for_it() {
    let mut sandbox = Sandbox::new();
    // Packing blocks takes 50 ms, and the CSR kernel, which has no `present` mask, takes 200 µs a call.
    let wait = |seconds| format!("for (double until = omp_get_wtime() + {seconds}; omp_get_wtime() < until;) {{}}");
    sandbox.inject_fault(&format!(
        "s/^    ft_section primary = .*/& extern double omp_get_wtime(void); if (sections->format.has_fill) {}/\n\
         /^FT_KERNEL void/{{/present/!s/$/ extern double omp_get_wtime(void); {}/}}",
        wait(0.05),
        wait(0.0002)
    ));
    let tune = format!(
        "tune spmv --input {SMALL_MATRIX} --threads 1 --where format=='csr'or(block_rows==2)and(format=='block') --budget 12"
    );
    let many_calls = sandbox.json(&format!("{tune} --strategy random"));
    assert!(many_calls["calls"] == 5000 && many_calls["best"]["config"]["format"] == "block", "{many_calls:#}");
    let [default, best] =
        ["default", "best"].map(|role| [number(&many_calls[role]["prepare_ms"]), number(&many_calls[role]["time_ms"])]);
    assert!(
        best[0] >= 50.0
            && number(&many_calls["break_even_calls"]) == ((best[0] - default[0]) / (default[1] - best[1])).ceil()
    );

    let few_calls = sandbox.json(&format!("{tune} --calls 3").replace("--budget 12", "--budget 0"));
    assert_eq!(few_calls["best"]["config"]["format"], "csr");
    assert_eq!(sandbox.command(&format!("{tune} --calls 0")).output().unwrap().status.code(), Some(2));
}

#[test]
fn an_older_instruction_set_is_another_device_and_is_what_gets_compiled() {
    let mut sandbox = Sandbox::new();
    sandbox.inject_fault("1i #ifdef __AVX__\\n#error too new\\n#endif");
    let report = sandbox.json(&format!("tune spmv --input {SMALL_MATRIX} --isa sse2 --budget 6 --export out"));
    assert!(
        outcomes(&report) == ["measured"; 6] && configs(&report).iter().all(|config| number(&config["vector"]) <= 4.0)
    );
    assert!(sandbox.read("out/spmv.h").contains("-march=x86-64 ") && sandbox.read("out/spmv.h").contains("(sse2)"));

    let faultless = Sandbox::new();
    ["sse2", "native"]
        .into_iter()
        .for_each(|isa| _ = faultless.run(&format!("measure spmv --input {SMALL_MATRIX} --isa {isa}")));
    let trials = faultless.trials();
    assert!(trials[0].task.device_id != trials[1].task.device_id && trials[0].toolchain != trials[1].toolchain);
    assert_eq!(faultless.command("space spmv --isa avx2 --device cuda").output().unwrap().status.code(), Some(2));
}

fn with_mkl() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write("a \"library\"/README", "");
    let library = sandbox.path("a \"library\"/libmkl_rt.so.2");
    succeeds(Command::new("cc").args(["-O2", "-shared", "-fPIC", "-o"]).arg(&library).arg(fixture("c/mkl.c")));
    sandbox.set("LD_LIBRARY_PATH", library.parent().unwrap());
    sandbox
}

#[test]
fn the_winner_is_compared_with_mkl_where_it_applies_and_with_its_roofline_bound() {
    let sandbox = with_mkl();
    sandbox.write("scaled.ft", "sparse A[M, K]\ndense x[K]\noutput y[M]\ny[i] = 2 * A[i, k] * x[k]\n");
    // The stand-in refuses the transpose flag, so MKL must have been given the transposed matrix.
    sandbox.write("transposed.ft", "sparse A[M, K]\ndense x[M]\noutput y[K]\ny[k] = A[i, k] * x[i]\n");
    for (kernel, baseline) in [
        ("spmv", "optimised)"),
        ("spmm --size N=8", "optimised)"),
        ("transposed.ft", "optimised)"),
        ("scaled.ft", "the plain loop"),
    ] {
        let report = sandbox.json(&format!("tune {kernel} --input {SMALL_MATRIX} --budget 2 --compare"));
        let comparison = &report["comparison"];
        let bound = &report["bound"];
        assert!(comparison["algorithm"].as_str().is_some_and(|name| name.ends_with(baseline)), "{report:#}");
        assert!(
            number(&comparison["speedup"]) > 0.0
                && ["memory_ms", "arithmetic_ms", "share"].iter().all(|field| number(&bound[field]) > 0.0)
        );
    }
    assert!(
        sandbox
            .run(&format!("tune spmv --input {SMALL_MATRIX} --budget 1"))
            .contains("% of the speed that this processor's")
    );
}

#[test]
fn dense_products_are_compared_with_blas_and_other_kernels_with_plain_loops() {
    let sandbox = with_mkl();
    assert_blas_is_the_baseline(&sandbox, "cpu");
    for kernel in [
        "conv2d --size Y=9 --size C=3 --size K=4 --size S=2",
        "jacobi --size N=9",
        "reduce --size N=99",
        &format!("sddmm --input {SMALL_MATRIX}"),
        "mttkrp --size I=40",
    ] {
        let report = sandbox.json(&format!("tune {kernel} --budget 1 --compare"));
        assert!(
            report["comparison"]["algorithm"].as_str().is_some_and(|name| name.starts_with("the plain loop (")),
            "{report:#}"
        );
        assert!(number(&report["bound"]["share"]) > 0.0);
    }
}
