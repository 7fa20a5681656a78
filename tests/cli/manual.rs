//! These tests run the commands of the README and the docs, in their order on each page, and follow the links.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use flate2::write::GzEncoder;
use serde_json::json;

use crate::support::cuda_kernels::{gather_cache, write_gather};
use crate::support::farm::*;
use crate::support::gpu::{nvidia_package, with_software_adapter};
use crate::support::sandbox::*;
use crate::support::timing_table::*;

/// The tests replace the values of these options, so that each command takes little time.
const SMALL_VALUES: [(&str, &str); 3] = [("--budget", "2"), ("--samples", "6"), ("--augment", "1")];
/// Each placeholder of the manual, and each option that needs the reader's machine, has a replacement that runs here.
const REPLACEMENTS: [(&str, &str); 8] = [
    ("COMMAND", "tune"),
    ("KERNEL", "spmv"),
    ("A=...", "A=my.mtx"),
    ("--output FILE", "--output trials.csv"),
    ("/shared/dataset", "shared"),
    ("scripts/foretune", "foretune"),
    ("--device cuda:all", "--device cpu"),
    ("--listen 0.0.0.0", "--listen 127.0.0.1"),
];
const TUTORIAL: &str = "docs/tutorial.md";

/// Reads a page, given its path from the root of the repository.
fn read_page(name: &str) -> String {
    fs::read_to_string(fixture("..").join(name)).unwrap()
}

/// Lists the Markdown files in a folder of the repository and in its subfolders.
fn pages_under(folder: &str) -> Vec<String> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(fixture("..").join(folder)).unwrap() {
        let entry = entry.unwrap();
        let name = format!("{folder}/{}", entry.file_name().to_str().unwrap());
        if entry.path().is_dir() {
            pages.extend(pages_under(&name));
        } else if name.ends_with(".md") {
            pages.push(name);
        }
    }
    pages
}

fn manual_pages() -> Vec<String> {
    let readmes = ["README.md", "models/README.md", "datasets/README.md", "benchmarks/README.md"];
    pages_under("docs").into_iter().chain(readmes.map(String::from)).collect()
}

/// Returns the text of the first fenced block of this language on a page.
fn first_block(page: &str, language: &str) -> String {
    let opening = format!("```{language}\n");
    read_page(page).split(&opening).nth(1).unwrap().split("```").next().unwrap().to_owned()
}

/// Finds Foretune's commands among the lines of fenced blocks, and among the inline code between those blocks.
fn commands(text: &str) -> Vec<&str> {
    let code = text.split("```").enumerate().flat_map(|(index, part)| match index % 2 {
        1 => Vec::from_iter(part.lines()),
        _ => part.split('`').skip(1).step_by(2).collect(),
    });
    let lines = code.map(|line| line.split(" #").next().unwrap().trim().trim_start_matches("exec "));
    lines.filter(|line| line.trim_start_matches("scripts/").starts_with("foretune ") && !line.contains(" = ")).collect()
}

/// Rewrites a command of the manual so that it runs in the sandbox, at a small budget.
fn with_small_budget(line: &str) -> String {
    let line = REPLACEMENTS.iter().fold(line.to_owned(), |line, (text, replacement)| line.replace(text, replacement));
    let mut words = Vec::from_iter(line.split(' '));
    for (option, small_value) in SMALL_VALUES {
        if let Some(index) = words.iter().position(|word| *word == option) {
            words[index + 1] = small_value;
        }
    }
    words.extend(match words[1] {
        "tune" if !words.contains(&"--budget") => &["--budget", "2"][..],
        "dispatch" if !words.contains(&"--replay") => &["--budget", "1", "--samples", "2"],
        "predict" if words.contains(&"--gpu") && !words.contains(&"--configs") => &["--compiles", "4"],
        "train" => &["--rounds", "2"],
        "evaluate" if words.contains(&"--split") => &["--rounds", "2"],
        _ => &[],
    });
    words.join(" ")
}

/// Writes the files that the manual's commands read.
fn write_inputs(sandbox: &Sandbox) {
    for (number, name) in ["my", "new", "matrices/a", "matrices/b", "my-matrices/a"].iter().enumerate() {
        let entries: String =
            (0..200).map(|entry| format!("{} {}\n", entry % 40 + 1, entry * entry % (37 - number) + 1)).collect();
        let text = format!("%%MatrixMarket matrix coordinate pattern general\n40 40 200\n{entries}");
        sandbox.write(&format!("{name}.mtx"), text);
    }
    sandbox.write("kernel.toml", first_block("docs/guides/kernel-tuner.md", "toml"));
    sandbox.write("scale.c", first_block("docs/guides/kernel-tuner.md", "c"));
    sandbox.write("linear.ft", first_block("docs/guides/tensor-expressions.md", "ft"));
    let t1 = json!({
        "ConfigurationSpace": {"TuningParameters": [{"Name": "TILE", "Values": "[16, 64]"}, {"Name": "UNROLL", "Values": "[1, 2]"}]},
        "KernelSpecification": {"Language": "C", "KernelName": "scale", "KernelFile": "scale.c", "Arguments": [
            {"Name": "x", "Type": "float", "MemoryType": "Vector", "AccessType": "ReadWrite", "Size": 64, "FillType": "Random"},
            {"Name": "n", "Type": "int32", "MemoryType": "Scalar", "FillValue": 64},
        ]},
    });
    sandbox.write("problem.t1.json", t1.to_string());
    sandbox.write(".local/share/bash-completion/completions/foretune", "");
    sandbox.write("timings.csv", table(&KNOWN_DEVICES, training_inputs().take(10)));
    sandbox.write("new-gpu.csv", table(&[NEW_DEVICE], training_inputs().take(10)));
    sandbox.write("rows.csv", first_block("docs/guides/timing-tables.md", "csv rows"));
    sandbox.write("matmul.csv", "m,k,n,tile,time\n64,64,64,16,1\n64,64,64,32,2\n512,64,64,16,9\n512,64,64,32,8\n");
    write_gather(sandbox);
    sandbox.write("gather-A100.json", gather_cache("NVIDIA A100-PCIE-40GB", |config| 1.3 * config.memory_ms()));
    sandbox.write("my-gpu.toml", first_block("docs/reference/code-analysis.md", "toml"));
    sandbox.write("sweep.csv", "tile,cost\n1,30\n2,20\n");
    for device in ["A100", "A4000", "A6000", "MI250X", "W6600", "W7800"] {
        let points = [16, 32, 64, 256].into_iter().flat_map(|tile| [1, 2, 4].map(|unroll| (tile, unroll)));
        let record = |(tile, unroll): (u32, u32)| {
            (format!("{tile},{unroll}"), json!({"TILE": tile, "UNROLL": unroll, "time": tile.abs_diff(60) + unroll}))
        };
        let records = serde_json::Map::from_iter(points.map(record));
        let cache = json!({"device_name": device, "kernel_name": "scale", "tune_params_keys": ["TILE", "UNROLL"], "cache": records});
        let mut gzipped = GzEncoder::new(Vec::new(), Default::default());
        gzipped.write_all(cache.to_string().as_bytes()).unwrap();
        sandbox.write(&format!("{device}.json"), cache.to_string());
        sandbox.write(&format!("{device}.json.gz"), gzipped.finish().unwrap());
    }
}

/// Builds a command that runs a line in bash, with the binary under test first on the `PATH`.
fn shell(sandbox: &Sandbox, line: &str) -> Command {
    let folder = Path::new(env!("CARGO_BIN_EXE_foretune")).parent().unwrap();
    let path = [folder.to_owned()]
        .into_iter()
        .chain(std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect::<Vec<PathBuf>>());
    let mut command = sandbox.program("bash".as_ref(), "-euc");
    command.arg(line).env("PATH", std::env::join_paths(path).unwrap()).env("HOME", sandbox.path("."));
    command.env("SLURM_ARRAY_TASK_ID", "0");
    command
}

/// Runs the commands of one page in a new sandbox, beside a farm's server.
fn run_page(name: &str, lines: &[&str]) {
    let mut farm = TestFarm::served_by(with_software_adapter(), "farm serve");
    write_inputs(&farm.sandbox);
    farm.sandbox.set("CUDA_HOME", nvidia_package("cu13"));
    // A page whose commands contain one of these texts assumes that the reader has trials, a model or an export.
    let prerequisites = [
        (&["data export", "report"][..], "collect spmv --input A=my.mtx --samples 2"),
        (&["gpus.model"], "train A100.json --output gpus.model --rounds 2"),
        (&["NAME.json"], "tune spmv --input A=my.mtx --device wgpu --budget 1 --export . --name NAME"),
    ];
    for (texts, prerequisite) in prerequisites {
        if lines.iter().any(|line| texts.iter().any(|text| line.contains(text))) {
            farm.sandbox.run(prerequisite);
        }
    }
    for line in lines.iter().map(|line| with_small_budget(line)) {
        eprintln!("{name}: {line}");
        if line.contains("nats://HOST") {
            let mut tls_farm = TestFarm::with_tls("authorization { token: token, timeout: 60 }");
            let line = line.replace("HOST", &format!("0.0.0.0:{}", tls_farm.port));
            tls_farm.add_worker_by(shell(&tls_farm.sandbox, &format!("FORETUNE_FARM_TOKEN=token exec {line}")));
        } else if line.starts_with("foretune farm serve") {
            farm.setup = Server::Served(line.replace("foretune ", ""));
            farm.restart_server();
        } else if line.starts_with("foretune worker") {
            farm.add_worker_by(shell(&farm.sandbox, &format!("exec {line}")));
        } else {
            succeeds(&mut shell(&farm.sandbox, &line));
        }
    }
}

#[test]
fn every_command_in_the_manual_runs() {
    let mut count = 0;
    for name in manual_pages() {
        let text = read_page(&name);
        let lines = commands(&text);
        let must_have_commands = name == TUTORIAL || name.starts_with("docs/guides/");
        assert!(!must_have_commands || !lines.is_empty(), "no command was found in {name}");
        count += lines.len();
        if !lines.is_empty() {
            run_page(&name, &lines);
        }
    }
    assert!(count >= 45, "only {count} commands were found");
}

#[test]
fn the_tutorials_program_prints_the_answer_that_the_tutorial_shows() {
    let sandbox = Sandbox::new();
    let tutorial = read_page(TUTORIAL);
    sandbox.write("main.c", first_block(TUTORIAL, "c"));
    sandbox.run("tune spmv --input A=block:rows=90,block=3,degree=27 --device cpu --budget 2 --export out");
    let build_and_run = tutorial.lines().find(|line| line.starts_with("cc ")).unwrap();
    let printed = succeeds(&mut shell(&sandbox, build_and_run));
    assert!(tutorial.contains(&format!("```text\n{printed}```")), "{printed}");
}

#[test]
fn every_link_in_the_manual_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|character: char| !character.is_alphanumeric() && !"-_".contains(character), "")
    };
    for name in manual_pages().into_iter().chain(["CHANGELOG.md".to_owned()]) {
        let text = read_page(&name);
        let path = fixture("..").join(&name);
        // Code such as `sum[k](x[k])` looks like a link.
        let prose = String::from_iter(text.split("```").step_by(2).flat_map(|part| part.split('`').step_by(2)));
        let links = prose.split("](").skip(1).map(|after_label| after_label.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            let exists =
                if heading.is_empty() { target.exists() } else { fs::read_to_string(target).is_ok_and(has_heading) };
            assert!(exists, "{name} links to {link}");
        }
    }
}

#[test]
fn bash_completes_commands_and_values() {
    let complete = |words: &str, last: &str, before: &str| {
        let call = format!(
            "COMP_WORDS=(foretune {words} {last}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _foretune foretune {last} {before}"
        );
        succeeds(&mut shell(
            &Sandbox::new(),
            &format!("source <(foretune completions bash); {call}; echo ${{COMPREPLY[@]}}"),
        ))
    };
    assert_eq!(complete("", "mea", "foretune"), "measure\n");
    assert_eq!(complete("tune --strategy", "ran", "--strategy"), "rank-order random\n");
}

#[test]
fn the_cmake_example_tunes_builds_and_gives_its_answer() {
    let sandbox = Sandbox::with_empty_cache();
    let line = "cmake -S \"$0\" -B build -DBUDGET=2 && cmake --build build && build/power_iteration";
    let printed = succeeds(shell(&sandbox, line).arg(fixture("../examples/cmake")));
    assert!(printed.contains("The largest eigenvalue is 5.000, by tuned"), "{printed}");
}
