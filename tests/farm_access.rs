//! Who may join a farm, and what is said when that fails. Every server here is the test's own, on this machine.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use crate::farm_harness::*;
use crate::harness::*;

const SECRET: &str = "s3cr3t-t0ken";

/// Linux leads this address to the machine itself, but by its name it is not loopback.
fn off_loopback(farm: &TestFarm, credentials: &str) -> String {
    format!("--farm nats://{credentials}0.0.0.0:{}", farm.port)
}

#[test]
fn a_server_that_is_gone_or_has_no_jetstream_is_named() {
    let mut farm = TestFarm::in_sandbox(Sandbox::new(), "");
    assert!(farm.sandbox.error(&format!("worker {}", farm.option())).contains("nats-server -js"));
    farm.kill_server();
    for command in ["worker", "devices", "tune spmv"] {
        let error = farm.sandbox.error(&format!("{command} --farm nats://{SECRET}@127.0.0.1:{}", farm.port));
        assert!(
            error.contains(&format!("cannot reach the NATS server 127.0.0.1:{}", farm.port)) && !error.contains(SECRET),
            "{error}"
        );
    }
    let error = farm.sandbox.error(&format!("worker --farm nats://user:{SECRET}/x@127.0.0.1:{}", farm.port));
    assert!(error.contains("address is not valid") && !error.contains(SECRET), "{error}");
}

#[test]
fn credentials_are_checked_never_logged_and_kept_from_kernels() {
    let mut farm = TestFarm::in_sandbox(Sandbox::new(), &format!("-js --auth {SECRET}"));
    for credentials in ["", "wr0ng@", "user:wr0ng@"] {
        let error = farm.sandbox.error(&format!("worker --farm nats://{credentials}127.0.0.1:{}", farm.port));
        assert!(error.contains("refused the credentials") && !error.contains("wr0ng"), "{error}");
    }
    let mut worker = farm.sandbox.command(&format!("worker {}", farm.option()));
    worker.env("FORETUNE_FARM_TOKEN", SECRET);
    farm.add_worker_by(worker);
    farm.sandbox.edit("kernel/kernel.toml", "entry = 'twice'", "entry = 'twice'\nreference = 'plain'");
    farm.sandbox.edit(
        "kernel/twice.c",
        "void twice",
        "void plain(float *y, const float *x) { for (int i = 0; i < 64; i++) y[i] = 2 * x[i]; }\nvoid twice",
    );
    let report = farm.sandbox.json(&format!("measure {KERNEL} --farm nats://{SECRET}@127.0.0.1:{}", farm.port));
    assert!(report["outcome"] == "measured" && !farm.sandbox.read("worker0.log").contains(SECRET), "{report:#}");
}

#[test]
fn off_loopback_it_takes_credentials_and_tls_and_a_server_that_asks_for_them() {
    let plain = TestFarm::in_sandbox(Sandbox::new(), &format!("-js --auth {SECRET}"));
    assert!(plain.sandbox.error(&format!("worker {}", off_loopback(&plain, ""))).contains("takes credentials and TLS"));
    let error = plain.sandbox.error(&format!("worker {}", off_loopback(&plain, &format!("{SECRET}@"))));
    assert!(error.contains("TLS with the NATS server") && !error.contains(SECRET), "{error}");

    let open = TestFarm::with_tls("");
    assert!(
        open.sandbox
            .error(&format!("worker {} --farm-ca ca.pem", off_loopback(&open, "token@")))
            .contains("lets anyone in")
    );
    let mut sound = TestFarm::with_tls("--user me --pass p@ss");
    let option = off_loopback(&sound, "me:p%40ss@");
    assert!(sound.sandbox.error(&format!("worker {option}")).contains("--farm-ca"));
    sound.add_worker_by(sound.sandbox.command(&format!("worker {option} --farm-ca ca.pem")));
    sound.kill_server();
    sound.start_server();
    assert_eq!(sound.sandbox.json(&format!("measure {KERNEL} {option} --farm-ca ca.pem"))["outcome"], "measured");
}

#[test]
fn a_worker_of_another_version_is_named_at_once() {
    let farm = TestFarm::with_workers(0);
    let mut stranger = TcpStream::connect(("127.0.0.1", farm.port)).unwrap();
    stranger.write_all(b"CONNECT {\"verbose\":false}\r\nSUB foretune.workers 1\r\nPING\r\n").unwrap();
    let mut lines = BufReader::new(stranger.try_clone().unwrap()).lines().map_while(Result::ok);
    assert!(lines.any(|line| line == "PONG"));
    std::thread::spawn(move || {
        let record = r#"{"version": "9.9.9+7", "host": "elder", "device": 5}"#;
        for call in lines.filter(|line| line.starts_with("MSG")) {
            _ = write!(stranger, "PUB {} {}\r\n{record}\r\n", call.split(' ').nth(3).unwrap(), record.len());
        }
    });
    let error = farm.sandbox.error(&format!("tune spmv {}", farm.option()));
    assert!(error.contains("the worker on elder is Foretune 9.9.9+7") && !error.contains("Waiting"), "{error}");
    assert!(farm.sandbox.run(&format!("devices {}", farm.option())).contains("another version"));
}

#[test]
fn with_no_worker_it_says_so_and_takes_one_that_comes_or_else_fails() {
    let mut farm = TestFarm::with_workers(0);
    let [mut served, mut unserved] = ["cpu", "cuda"].map(|device| {
        let mut child = Process(
            farm.sandbox.spawn(&format!("measure reduce --size N=99 --threads 1 --device {device} {}", farm.option())),
        );
        let (mut errors, mut first) = (BufReader::new(child.0.stderr.take().unwrap()), String::new());
        errors.read_line(&mut first).unwrap();
        assert!(first.contains(&format!("no worker for {device}. Waiting 30s")), "{first}");
        (child, errors)
    });
    farm.add_worker("");
    assert!(served.0.0.wait().unwrap().success());
    let mut error = String::new();
    unserved.1.read_to_string(&mut error).unwrap();
    assert!(
        unserved.0.0.wait().unwrap().code() == Some(1) && error.contains("no worker for cuda was there"),
        "{error}"
    );
}
