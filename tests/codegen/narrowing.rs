//! `--fix`, `--where` and `--configs`, which choose the configurations of a generated kernel that are measured.

use crate::support::sandbox::*;

#[test]
fn a_narrowed_tune_stays_in_its_subspace_and_still_exports_a_variant_for_wider_matrices() {
    let sandbox = Sandbox::new();
    let narrowed =
        format!("spmv --input {SMALL_MATRIX} --fix index_bits=16 --fix format=csr --where unroll>=2 --deterministic");
    let report = sandbox.json(&format!("tune {narrowed} --budget 5 --export out"));
    assert!(configs(&report).iter().all(|config| config["index_bits"] == 16 && config["unroll"].as_u64() >= Some(2)));
    assert!(report["default"]["config"]["unroll"] == 2 && sandbox.read("out/spmv.c").contains("index_bits=32"));
    assert!(sandbox.error("space spmv --fix unrol=2").contains("did you mean `unroll`?"));
    assert!(sandbox.error("space spmv --where unroll>1 --where unroll>99").contains("`unroll>99`"));
}

#[test]
fn a_list_of_configurations_is_measured_once_and_only_if_all_of_it_is_valid() {
    let sandbox = Sandbox::new();
    let collect = format!("collect spmv --input {SMALL_MATRIX} --configs list.csv");
    sandbox.write("list.csv", "unroll,index_bits\n2,16\n4,32\n2,16\n4,7\n");
    assert!(
        sandbox.error(&collect).contains("list.csv, configuration 4: `index_bits` cannot be 7")
            && sandbox.trials().is_empty()
    );
    sandbox.edit("list.csv", "4,7\n", "");
    assert_eq!([0, 1].map(|_| sandbox.json(&collect)["new_trials"].clone()), [2, 0]);

    std::fs::remove_file(sandbox.path("list.csv")).unwrap();
    sandbox.run(&format!("predict spmv --input {SMALL_MATRIX} --top 3 --isolated --output list.csv"));
    let report = sandbox.json(&collect);
    assert_eq!(report["new_trials"].as_u64().unwrap() + report["stored_trials"].as_u64().unwrap(), 3);
}
