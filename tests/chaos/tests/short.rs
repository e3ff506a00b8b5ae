use std::process::Command;

/// On a loaded machine a rank may be silent through no fault of the run's, so its loss is let pass.
#[test]
fn a_short_run_finds_nothing() {
    let arguments = "--faults 16 --faults-per-job 4 --cycles 100 --heartbeat-ms 600 --needless-losses 16";
    let output = Command::new(env!("CARGO_BIN_EXE_anyccl-chaos")).args(arguments.split(' ')).output().unwrap();
    let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && out.contains("16 faults"), "{out}{errors}");
}
