//! `anyccl bench`, as a user runs it.

use anyccl::DataType;
use anyccl_cli::reference::Operator;
use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::platform::Platform;
use crate::support::{anyccl, fails_with, output, output_on};

run_on!([cpu, gpus]: prints_the_table, prints_json, ceilings);
run_on!([cpu]: sizes_and_bandwidths_are_those_of_nccl_tests, bad_flags_are_explained);
run_on!([gpus]: the_bundles_cases_run);

fn rows(table: &str) -> Vec<Vec<&str>> {
    table.lines().filter(|line| !line.starts_with('#')).map(|line| line.split_whitespace().collect()).collect()
}

fn prints_the_table(platform: Platform) -> Result<()> {
    let table = output_on(platform, "bench all_reduce --ranks 2 -b 0 -e 1K -f 32 -n 2 -w 1 -d half -o max")?;
    let steady = rows(&table).into_iter().map(|row| [0, 1, 2, 3, 8, 12].map(|column| row[column]).join(" "));
    assert_eq!(
        steady.collect_vec(),
        ["0 0 half max 0 0", "0 0 half max 0 0", "32 16 half max 0 0", "1024 512 half max 0 0"]
    );
    assert!(table.contains("# Out of bounds values : 0 OK"), "{table}");

    let table = output_on(platform, "bench all_reduce --threads -b 8 -e 24 -i 16 -n 1 -d all -o all -c 0")?;
    assert_eq!(rows(&table).len(), 2 * DataType::ALL.len() * Operator::ALL.len());
    assert!(rows(&table).iter().all(|row| row[8] == "N/A"), "{table}");

    let table = output_on(platform, "bench reduce --ranks 3 -r all -b 99 -e 99 -n 1 -d f8e5m2 -o mulsum --misalign 3")?;
    let steady = rows(&table).into_iter().map(|row| [2, 3, 4, 8, 12].map(|column| row[column]).join(" "));
    assert_eq!(steady.collect_vec(), ["f8e5m2 mulsum 0 0 0", "f8e5m2 mulsum 1 0 0", "f8e5m2 mulsum 2 0 0"]);
    Ok(())
}

fn prints_json(platform: Platform) -> Result<()> {
    let flags = "--ranks 4 --memalloc --algorithm ring --protocol simple --zero-copy true --json \
                 --minbytes 4K --maxbytes 4K --iters 2 --warmup_iters 0 --datatype bf16 --check 2";
    let report: Value = serde_json::from_str(&output_on(platform, &format!("bench all_reduce {flags}"))?)?;
    let (row, measured) = (&report["results"][0], &report["results"][0]["in_place"]);
    assert_eq!([&report["ranks"], &row["count"], &measured["wrong"]], [4, 2048, 0]);
    assert_eq!(row["type"], "bfloat16");
    let [time, algbw, busbw] = ["time_us", "algbw", "busbw"].map(|name| measured[name].as_f64().unwrap());
    assert!((algbw * time - 4.096).abs() < 1e-6 && (busbw / algbw - 1.5).abs() < 1e-6, "{measured}");
    Ok(())
}

fn sizes_and_bandwidths_are_those_of_nccl_tests(platform: Platform) -> Result<()> {
    let (whole, blocks) = ([1000, 250], [960, 60]);
    for (collective, [size, count], bus_factor, redop, root, works_in_place) in [
        ("all_reduce", whole, 1.5, "sum", None, true),
        ("broadcast", whole, 1.0, "none", Some(2), true),
        ("reduce", whole, 1.0, "sum", Some(2), true),
        ("all_gather", blocks, 0.75, "none", None, true),
        ("reduce-scatter", blocks, 0.75, "sum", None, true),
        ("alltoall", blocks, 0.75, "none", None, true),
        ("gather", blocks, 0.75, "none", Some(2), true),
        ("scatter", blocks, 0.75, "none", Some(2), true),
        ("barrier", [0, 0], 0.0, "none", None, false),
        ("sendrecv", whole, 1.0, "none", None, false),
        ("all_to_all_v", blocks, 0.75, "none", None, false),
        ("all_gather_v", blocks, 0.75, "none", None, true),
        ("reduce_scatter_v", blocks, 0.75, "sum", None, true),
    ] {
        let text = output_on(platform, &format!("bench {collective} --ranks 4 -b 1000 -e 1000 -n 1 -r 2 --json"))?;
        let row = &serde_json::from_str::<Value>(&text)?["results"][0];
        let found = json!([row["size"], row["count"], row["redop"], row["root"], row["in_place"].is_object()]);
        assert_eq!(found, json!([size, count, redop, root, works_in_place]), "{collective}");
        let [algbw, busbw] = ["algbw", "busbw"].map(|name| row["out_of_place"][name].as_f64().unwrap());
        assert!((busbw - bus_factor * algbw).abs() <= 1e-6 * algbw, "{text}");
    }
    Ok(())
}

fn ceilings(platform: Platform) -> Result<()> {
    let report: Value = serde_json::from_str(&output_on(platform, "bench ceilings -e 64K -n 3 --json")?)?;
    let names = report["ceilings"].as_array().unwrap().iter().map(|ceiling| ceiling["name"].as_str().unwrap());
    let expected = match platform.is_cpu() {
        true => "cache line exchange, memcpy",
        false => "empty launch, empty launch in a graph, device copy",
    };
    assert_eq!(names.format(", ").to_string(), expected);
    Ok(())
}

fn bad_flags_are_explained(_: Platform) -> Result<()> {
    let mistakes = [
        ("--ranks 4097", "1..=4096"),
        ("-b 8X", "K, M or G"),
        ("-b 2K -e 1K", "more than --maxbytes"),
        ("-f 1", "--stepfactor"),
        ("-i 0", "--stepbytes"),
        ("-i 1", "raise --stepbytes"),
        ("-n 0", "--iters"),
        ("-d quad", "bfloat16"),
        ("--algorithm psychic", "two-shot"),
        ("-G 1", "needs a GPU"),
        ("-r 2", "root 2 is not among the 2 ranks"),
        ("-r first", "or `all`"),
        ("--misalign 256", "0..=255"),
        ("--algorithm bruck", "its algorithms are one-shot, two-shot, ring, binomial"),
    ];
    for (flags, words) in mistakes {
        fails_with(output(&mut anyccl(&format!("bench reduce {flags}"))), words);
    }
    Ok(())
}

/// With sizes and repetitions cut down; `check` has a test of its own.
fn the_bundles_cases_run(platform: Platform) -> Result<()> {
    let cases = rows(include_str!("../../../xtask/gpu-bundle/cases.txt"));
    for case in cases.iter().map(|case| case[2..].join(" ")).filter(|case| case.starts_with("bench")) {
        let sizes = if case.contains(" -b ") { "-b 128 -e 128" } else { "-e 128" };
        let replays = if case.contains("-G") { "-G 1" } else { "" };
        let table = output_on(platform, &format!("{case} {sizes} -n 1 {replays}"))?;
        assert!(rows(&table).len() > 1 || table.contains(": 0 OK"), "{case}: {table}");
    }
    Ok(())
}
