//! Runs of `muster-agent config` that use no network, and the docs that must agree with it.

#![cfg(test)]

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use muster_agent::model::yaml;
use serde_json::Value;

const TOKEN: &str = "abcdef.0123456789abcdef";

struct Run {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

fn docs() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../docs")
}

fn read(name: &str) -> String {
    std::fs::read_to_string(docs().join(name)).unwrap()
}

fn config(arguments: &[&str], input: &str) -> Run {
    let mut command = Command::new(env!("CARGO_BIN_EXE_muster-agent"));
    command.arg("config").args(arguments).env_clear().current_dir(docs());
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

#[track_caller]
fn succeeds(arguments: &[&str], input: &str) -> String {
    let run = config(arguments, input);
    assert_eq!(run.code, Some(0), "{arguments:?} {input}: {}", run.stderr);
    run.stdout
}

#[test]
fn the_checked_in_schema_is_current() {
    let is_current = succeeds(&["schema"], "") == read("config.schema.json");
    assert!(is_current, "run `cargo run -q -- config schema >docs/config.schema.json`");
}

#[test]
fn every_example_is_valid() {
    let files = std::fs::read_dir(docs().join("examples")).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.extension().is_some_and(|ending| ending == "yaml"));
    let mut examples: Vec<_> = files.map(|path| std::fs::read_to_string(path).unwrap()).collect();
    for page in ["config.md", "discovery.md", "k3s.md"].map(read) {
        examples
            .extend(page.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()));
    }
    assert!(examples.len() >= 6);
    for example in examples {
        let document: Value = yaml::parse(example.as_bytes()).unwrap();
        succeeds(&["validate", "-"], document["write_files"][0]["content"].as_str().unwrap_or(&example));
    }
    succeeds(&["validate", "--fetched", "examples/site.yaml"], "");
}

#[test]
fn validate_names_every_problem_of_every_file() {
    let files = ["validate", "--fetched", "-", "absent.yaml", "examples/baked.yaml", "examples/site.yaml"];
    let run = config(&files, "sever: a\ntoken: hunter2\nrole: b\nroles: {a: {}}");
    assert_eq!((run.code, run.stdout.as_str()), (Some(2), "examples/site.yaml is valid\n"));
    for part in
        ["stdin:1: unknown key", "stdin:2: token", "stdin:3: role", "no file absent.yaml", "baked.yaml:4"]
    {
        assert!(run.stderr.contains(part) && !run.stderr.contains("hunter2"), "{part}: {}", run.stderr);
    }
}

#[test]
fn show_reads_a_pipe_and_hides_the_secret() {
    let flags = ["show", "--offline", "--output=json", "--server=a", "--config=-", "--config-url=https://a/"];
    let run = config(&flags, &format!("token: {TOKEN}"));
    let shown: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(
        (&shown["settings"]["token"], &shown["sources"]["token"]),
        (&"[hidden]".into(), &"/dev/stdin:1".into())
    );
    assert!(shown["incomplete"].is_object() && run.code != Some(0), "the URL was not fetched: {shown}");
    assert!(!(run.stdout + &run.stderr).contains(TOKEN));
}

#[test]
fn import_takes_a_line_as_an_argument_or_on_standard_input() {
    let line = format!(
        "kubeadm join a:6443 --token {TOKEN} --discovery-token-ca-cert-hash sha256:{}",
        "0".repeat(64)
    );
    let imported = succeeds(&["import", &line], "");
    assert!(
        imported.starts_with(&format!("version: 1\nserver: a:6443\nca-cert-hash: sha256:{}", "0".repeat(64)))
    );
    assert_eq!(succeeds(&["import", "-"], &line), imported);
    assert!(succeeds(&["import", "-", "--format=cloud-config"], &line).starts_with("#cloud-config\n"));
}

#[test]
fn import_runs_no_program_that_a_kubeconfig_names() {
    let directory = tempfile::tempdir().unwrap();
    let (ca, marker) = (directory.path().join("ca.crt"), directory.path().join("ran"));
    std::fs::write(&ca, rcgen::generate_simple_self_signed([]).unwrap().cert.pem()).unwrap();
    let kubeconfig = format!(
        "clusters: [{{cluster: {{server: 'https://127.0.0.1:1', certificate-authority: {ca:?}}}}}]\n\
         users: [{{user: {{exec: {{command: /usr/bin/touch, args: [{marker:?}]}}}}}}]"
    );
    let run = config(&["import", "-"], &kubeconfig);
    assert!(run.code == Some(2) && run.stderr.contains("plugin") && !marker.exists(), "{}", run.stderr);
}
