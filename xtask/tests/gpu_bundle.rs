//! Runs the bundle's script over a stand-in for the command.

use xshell::{Shell, cmd};

const STAND_IN: &str = r#"#!/bin/sh
case $1 in
  info) echo '{"backends": [{"name": "cuda", "available": false}, {"name": "hip", "available": HAS_HIP}]}' ;;
  fail) exit 3 ;;
  hang) sleep 600 ;;
  *) echo "$@" ;;
esac"#;

/// Whether the script succeeded, and the verdicts on the cases.
fn run(has_hip: bool, cases: &str, backends: &[&str]) -> (bool, Vec<String>) {
    let shell = Shell::new().unwrap();
    let (script, folder) = (shell.current_dir().join("gpu-bundle/run"), shell.create_temp_dir().unwrap());
    shell.change_dir(folder.path());
    shell.write_file("stand-in", STAND_IN.replace("HAS_HIP", &has_hip.to_string())).unwrap();
    shell.write_file("cases.txt", cases).unwrap();
    cmd!(shell, "install -D stand-in bin/anyccl").run().unwrap();
    shell.copy_file(script, "run").unwrap();
    let succeeded = cmd!(shell, "bash run {backends...}").env("REPORT", "report").output().is_ok();
    let summary = shell.read_file("report/summary.txt").unwrap();
    (succeeded, summary.lines().skip(2).map(|line| line.split(" (").take(1).collect()).collect())
}

#[test]
fn carries_on_past_failures_and_hangs() {
    let (succeeded, verdicts) = run(true, "# comment\n\na 60 fail\nb 1 hang\nc 60 check\n", &[]);
    assert_eq!(verdicts, ["hip-a: failed with status 3", "hip-b: timed out", "hip-c: ok"]);
    assert!(!succeeded);
}

#[test]
fn a_client_runs_only_if_python_has_its_module() {
    let verdicts = ["hip-a: ok", "hip-b: skipped"].map(String::from).to_vec();
    assert_eq!(run(true, "a 60 python json\nb 60 python no_such_module\n", &[]), (true, verdicts));
}

#[test]
fn a_case_may_be_profiled() {
    assert_eq!(run(true, "a 60 prof bench\nb 60 topo\n", &[]), (true, vec!["hip-a: ok".into(), "hip-b: ok".into()]));
}

#[test]
fn an_argument_chooses_the_backend() {
    assert_eq!(run(true, "a 60 check\n", &["cuda"]), (true, vec!["cuda-a: ok".into()]));
}

#[test]
fn a_machine_without_a_gpu_fails() {
    let verdict = "no GPU backend is available: see report/info.txt";
    assert_eq!(run(false, "a 60 check\n", &[]), (false, vec![verdict.into()]));
}
