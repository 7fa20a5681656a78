//! A real `nats-server` on loopback, with workers, and a kernel for them to measure.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use crate::harness::*;

/// Its header is only on the coordinator's side of things. `MODE` 1 kills the worker that runs it, and 2 writes a file.
const SOURCE: &str = r#"#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include "parts/twice.h"
void twice(float *y, const float *x) {
    if (MODE == 1) kill(getppid(), SIGKILL), pause();
    int is_exposed = getenv("FORETUNE_FARM_TOKEN") || (MODE == 2 && fopen(getenv("OUTSIDE"), "w"));
    for (int i = 0; i < 64; i++) y[i] = TWICE(x[i]) + is_exposed;
}
"#;
const MANIFEST: &str = "source = 'twice.c'\nentry = 'twice'\nparameters = { MODE = [0, 1, 2], A = 'list(range(25))', B = 'list(range(20))' }
arguments = [{ name = 'y', type = 'f32', length = 64, access = 'out' }, { name = 'x', type = 'f32', length = 64 }]";
pub const KERNEL: &str = "kernel/kernel.toml --threads 1";

/// It is killed when it is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct TestFarm {
    pub workers: Vec<Process>,
    server: Option<Process>,
    options: String,
    pub port: u16,
    /// Dropped last, since the others write to it.
    pub sandbox: Sandbox,
}

fn server_program() -> PathBuf {
    let folders =
        std::env::split_paths(&std::env::var_os("PATH").unwrap()).chain(["/usr/sbin".into()]).collect::<Vec<_>>();
    let found = folders.iter().map(|folder| folder.join("nats-server")).find(|path| path.exists());
    found.expect("nats-server is missing; scripts/test installs it")
}

impl TestFarm {
    /// The options are the server's.
    pub fn in_sandbox(sandbox: Sandbox, options: &str) -> Self {
        sandbox.write("kernel/twice.c", SOURCE);
        sandbox.write("kernel/parts/twice.h", "#define TWICE(x) (2 * (x))\n");
        sandbox.write("kernel/kernel.toml", MANIFEST);
        let mut farm = Self { workers: Vec::new(), server: None, options: options.to_owned(), port: 0, sandbox };
        farm.start_server();
        farm
    }

    pub fn with_workers(count: usize) -> Self {
        let mut farm = Self::in_sandbox(Sandbox::new(), "-js");
        (0..count).for_each(|_| farm.add_worker(""));
        farm
    }

    /// Its certificate is for 0.0.0.0, and signed by `ca.pem`.
    pub fn with_tls(options: &str) -> Self {
        let sandbox = Sandbox::new();
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        let server = "-subj /CN=server -addext subjectAltName=IP:0.0.0.0 -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key";
        let line = format!(
            "{new} -subj /CN=authority -keyout ca.key -out ca.pem && {new} {server} -keyout key.pem -out cert.pem"
        );
        succeeds(Command::new("sh").args(["-c", &line]).current_dir(sandbox.path(".")));
        Self::in_sandbox(sandbox, &format!("-js --tls --tlscert cert.pem --tlskey key.pem {options}"))
    }

    /// At first on any free port, and then on the same.
    pub fn start_server(&mut self) {
        let (log, port) = (self.sandbox.path("server.log"), if self.port == 0 { -1 } else { self.port.into() });
        let mut server =
            self.sandbox.program(&server_program(), &format!("-a 127.0.0.1 -p {port} -sd store {}", self.options));
        self.server = Some(Process(server.stderr(File::create(&log).unwrap()).spawn().unwrap()));
        wait_until("the server is ready", || self.sandbox.read("server.log").contains("Server is ready"));
        let log = self.sandbox.read("server.log");
        self.port =
            log.split("client connections on 127.0.0.1:").nth(1).unwrap().lines().next().unwrap().parse().unwrap();
    }

    pub fn kill_server(&mut self) {
        self.server = None;
    }

    pub fn option(&self) -> String {
        format!("--farm nats://127.0.0.1:{}", self.port)
    }

    pub fn add_worker(&mut self, options: &str) {
        self.add_worker_by(self.sandbox.command(&format!("worker {} {options}", self.option())));
    }

    pub fn add_worker_by(&mut self, mut command: Command) {
        let log = format!("worker{}.log", self.workers.len());
        command.env("OUTSIDE", self.sandbox.path("outside")).process_group(0);
        let mut worker = Process(command.stderr(File::create(self.sandbox.path(&log)).unwrap()).spawn().unwrap());
        wait_until("the worker has joined", || {
            self.sandbox.read(&log).contains("Working for") || worker.0.try_wait().unwrap().is_some()
        });
        assert!(self.sandbox.read(&log).contains("Working for"), "{}", self.sandbox.read(&log));
        self.workers.push(worker);
    }

    /// How many binaries each worker has compiled.
    pub fn binaries(&self) -> Vec<usize> {
        let folders = fs::read_dir(self.sandbox.path("cache/foretune"))
            .unwrap()
            .flatten()
            .map(|own| own.path().join("device-0/binaries"));
        let count = |folder: PathBuf| Some(fs::read_dir(fs::read_dir(folder).ok()?.next()?.ok()?.path()).ok()?.count());
        folders.filter_map(count).collect()
    }
}

/// No configuration is stored twice, not even under one id.
pub fn assert_exactly(sandbox: &Sandbox, count: usize) {
    let trials = sandbox.trials();
    let configs: HashSet<_> = trials.iter().map(|trial| (trial.task.id(), trial.settings.key())).collect();
    assert_eq!((trials.len(), configs.len()), (count, count));
    assert!(trials.iter().all(|trial| trial.outcome.timing().is_some()));
}
