//! Bad input is refused with a message that names its cause, and stores no trial.

use crate::support::files::gzip;
use crate::support::sandbox::*;

#[test]
fn a_bad_matrix_is_refused_with_its_file_line_and_cause() {
    let sandbox = Sandbox::new();
    for (text, expected) in [
        ("coordinate real general\n3 3 2\n1 1 1\n", "line 3: the file is truncated"),
        ("coordinate real general\n3 3 1\n4 1 1\n", "line 3: row 4 is out of range"),
        ("coordinate complex general\n3 3 1\n1 1 1 0\n", "line 1: the matrix is complex"),
        ("coordinate real general\n3 3 999999999999\n", "line 2: the input is refused"),
        ("array real general\n4000000000 4000000000\n", "line 2: the input is refused"),
    ] {
        sandbox.write("bad.mtx", format!("%%MatrixMarket matrix {text}"));
        let error = sandbox.error("tune spmv --input A=bad.mtx");
        assert!(error.contains(&format!("bad.mtx, {expected}")), "{error}");
    }

    let zipped = gzip(b"%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 1\n");
    sandbox.write("cut.mtx.gz", &zipped[..zipped.len() - 5]);
    assert!(sandbox.error("tune spmv --input A=cut.mtx.gz").contains("damaged or truncated"));
    assert!(sandbox.trials().is_empty());
}

#[test]
fn each_mistake_on_the_command_line_is_named_and_stores_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("wrong.ft", "sparse A[M, K]\noutput y[M]\ny[i] = A[i, k] * x[k]\n");
    sandbox.write("square.ft", "sparse A[M, M]\noutput y[M]\ny[i] = A[i, k]\n");
    sandbox.write("mine/spmv.c", "int mine;");
    for (line, expected) in [
        ("tune wrong.ft", "wrong.ft:3:18"),
        ("tune SpMV", "Did you mean `spmv`?"),
        ("tune square.ft", "give `--input A=FILE`"),
        ("tune square.ft --input A=uniform:rows=3,cols=4", "size `M` stands twice in the 3 x 4 input"),
        ("tune spmv --input A=missing.mtx", "cannot read missing.mtx"),
        ("tune spmv --input Z=uniform", "no input `Z`; its inputs are A, x"),
        ("tune spmv --input A=rmta:scale=3", "there is no generator `rmta`"),
        ("tune spmv --input A=mine", "mine is a folder"),
        ("tune spmv --size N=4", "no size `N`; its sizes are K, M"),
        ("tune spmm --size N=0", "must be between 1 and"),
        ("tune spmm --size N=20000000", "GB of memory"),
        ("tune spmv --device cuda:99", "cannot use --device cuda:99: "),
        ("tune spmv --model wrong.ft", "wrong.ft: it is not a Foretune model"),
        ("tune spmv --export mine", "mine/spmv.c was not written by Foretune"),
        ("tune spmv --export out --name a;b", "`a;b` cannot name C functions"),
        ("tune spmv --export wrong.ft/out", "cannot write wrong.ft/out"),
        (r#"measure spmv --config {"unrol":2}"#, "did you mean `unroll`?"),
        ("train nowhere --output m", "cannot read nowhere"),
        ("data export --output all.csv", "has no trials yet"),
    ] {
        let error = sandbox.error(line);
        assert!(error.contains(expected), "{line}\n{error}");
    }
    assert!(sandbox.trials().is_empty() && sandbox.read("mine/spmv.c") == "int mine;");
}

#[test]
fn a_missing_or_broken_compiler_is_an_error_and_not_a_trial() {
    let sandbox = Sandbox::new();
    for (compiler, expected) in
        [("no-such-cc", "cannot run the C compiler `no-such-cc`"), ("false", "`false` does not work")]
    {
        let output = sandbox.command("collect spmv --samples 2").env("CC", compiler).output().unwrap();
        assert!(
            output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains(expected),
            "{output:?}"
        );
    }
    assert!(sandbox.trials().is_empty());
}

#[test]
fn usage_errors_exit_with_status_2() {
    for line in [
        "tune",
        "tune spmv --dtype f16",
        "tune spmv --threads 0",
        "tune spmm --size N=1 --size N=2",
        "measure spmv --config {",
    ] {
        assert_eq!(Sandbox::new().command(line).output().unwrap().status.code(), Some(2), "{line}");
    }
}
