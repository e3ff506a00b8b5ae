//! The variables that force a choice.

use anyhow::Result;
use itertools::Itertools;

use crate::platform::Platform;
use crate::support::{anyccl, fails_with, output, output_and_log};

run_on!([cpu, gpus]: variables_force_the_choice);
run_on!([cpu]: a_bad_value_names_its_variable);

/// The algorithms and protocols that a benchmark loads for a small and a large size, as its log shows them.
fn choices(platform: Platform, benchmark: &str, variables: &str) -> Result<String> {
    let flags = format!("--threads --ranks 3 -b 48 -e 192K -f 4096 -n 1 -w 0 --backend {}", platform.backend);
    let mut command = anyccl(&format!("bench {benchmark} {flags}"));
    command.env("NCCL_DEBUG", "TRACE").envs(variables.split_whitespace().filter_map(|pair| pair.split_once('=')));
    let [_, log] = output_and_log(&mut command)?;
    let loads = log.lines().filter(|line| line.contains("loading Choice") && !line.contains("Barrier"));
    let field = |line: &str, name| line.split_once(name).unwrap().1.split(',').next().unwrap().to_owned();
    Ok(loads.map(|line| field(line, "staged: ") + " " + &field(line, "protocol: ")).unique().sorted().join(", "))
}

fn variables_force_the_choice(platform: Platform) -> Result<()> {
    for (benchmark, variables, expected) in [
        ("all_reduce", "NCCL_PROTO=Simple", "OneShot Simple, TwoShot Simple"),
        ("all_reduce", "NCCL_ALGO=Tree NCCL_PROTO=LL128", "Tree Ll128"),
        ("all_gather", "NCCL_ALGO=ring;allgather:bruck NCCL_PROTO=^ll,ll128", "Bruck Simple"),
        ("all_to_all", "NCCL_ALGO=ring NCCL_PROTO=ll", "OneShot Ll"),
        ("sendrecv", "NCCL_PROTO=ll128", "OneShot Ll128"),
        ("reduce_scatter", "NCCL_ALGO=ring NCCL_PROTO=ll ANYCCL_REPRODUCIBLE=1", "OneShot Ll"),
        ("broadcast", "NCCL_ALGO=ring NCCL_PROTO=ll ANYCCL_REPRODUCIBLE=1", "Ring Ll"),
        ("reduce --algorithm binomial", "NCCL_ALGO=ring NCCL_PROTO=simple", "Binomial Simple"),
    ] {
        assert_eq!(choices(platform, benchmark, variables)?, expected, "{variables} {benchmark}");
    }
    Ok(())
}

fn a_bad_value_names_its_variable(_: Platform) -> Result<()> {
    for variable in ["NCCL_ALGO", "NCCL_PROTO", "ANYCCL_REPRODUCIBLE"] {
        for command in ["bench all_reduce", "bench startup", "check"] {
            fails_with(output(anyccl(command).env(variable, "psychic")), &format!("{variable}: \"psychic\""));
        }
    }
    Ok(())
}
