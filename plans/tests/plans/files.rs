//! Files as people save them, files that are no plans, and files that have been damaged.

use anyccl_plans::{Plan, Program, load_folder};
use serde_json::json;

use crate::samples::{self, plain_v2, v1, v2};
use crate::support::*;

fn digest(text: impl AsRef<[u8]>) -> u64 {
    Plan::from_bytes(text).unwrap().terms().digest
}

fn one_of_each() -> [String; 3] {
    let text = "ppkt @s0 < i0; ppkt @s1 < i1; cpkt o0 < s0; cpkt o1 < s1";
    [samples::rings(3, &[1]), v1("sendrecv", text), plain_v2("sendrecv", "get o0 < @i0 2x")]
}

#[test]
fn files_as_people_save_them_load_like_clean_ones() {
    for clean in one_of_each() {
        let is_xml = clean.starts_with('<');
        let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let edited = match is_xml {
            true => [
                format!("<?xml version=\"1.0\"?>\n<!-- é <gpu> -->\n{}", clean.replace("<tb", "<!-- a block --><tb")),
                clean.replace("<tb ", "<note><tb/></note><tb colour='red' "),
                clean.replace(r#" cnt="1""#, "").replace("<step ", "<step cnt = ' 1 ' "),
            ],
            false => [
                format!("// é \"\n{}", clean.replace("\"ops\"", "/* a \" block */ \"ops\"")),
                clean.replace("\"id\"", "\"note\": {\"id\": [\"]\\\"\"]}, \"id\""),
                clean.replacen('{', "{\"max_message_size\": 1.8446744073709552e19,", 1).replace("\n  ]", ",]"),
            ],
        };
        let texts = [format!("\u{feff}{clean}"), clean.replace('\n', "\r\n"), clean.replace('\n', " ")];
        for (index, bytes) in texts.into_iter().chain(edited).map(String::into_bytes).chain([utf16]).enumerate() {
            assert_eq!(digest(bytes), digest(&clean), "variant {index}");
        }
    }
    assert_ne!(digest(samples::rings(3, &[1])), digest(samples::rings(3, &[2])));
}

#[test]
fn what_is_no_plan_gets_a_line_and_a_column() {
    refused("", "line 1, column 1: the file is empty");
    refused(
        "\n\n<!DOCTYPE html>\n <html lang=en><body><br>",
        "line 4, column 2: this is no MSCCL plan: it starts with `<html>`",
    );
    refused("\n 404: Not Found", "line 2, column 2: this is neither");
    refused("{\"payload\": {}\n}", "line 2, column 1: missing field `gpus`");
    refused("{\"gpus\": [\n  {\"id\": \"é\"}]}", "line 2, column 12: invalid type");
    for text in one_of_each() {
        for end in (1..text.trim_end().len()).step_by(97) {
            let error = Program::import(&text.as_bytes()[..end]).unwrap_err();
            let lines = text[..end].split('\n').count();
            assert!((lines - 1..=lines).contains(&error.line), "{error} at {end}");
        }
    }
    let [xml, old, new] = one_of_each();
    refused(
        xml.replacen("\"rrs\"", "\"ra\"", 1),
        "line 5, column 7: rank 0, block 0, step 1: there is no operation `ra`",
    );
    refused(
        xml.replacen("srcoff=\"2\"", "srcoff=\"-2\"", 1),
        "line 4, column 7: rank 0, block 0, step 0: `srcoff` is out of range",
    );
    refused(xml.replacen("send=\"1\"", "send=\"3\"", 1), "rank 0, block 0: peer 3 is out of range");
    refused(xml.replace("</algo>", "<gpu id='0'/></algo>"), "rank 0 comes twice");
    refused(old.replace("\"cids\": [\n", "\"cids\": [1, "), "rank 0, block 0: channel 1 is out of range");
    refused(
        new.replace("\"buffer_id\": 0", "\"buffer_id\": 3"),
        "rank 0, block 0, step 0: remote buffer 3 is out of range",
    );
    refused(plain_v2("sendrecv", "pipeline pipeline nop"), "pipelines do not nest");
}

#[test]
fn absurd_files_are_refused_at_once() {
    let [xml, _, json] = one_of_each();
    refused(xml.replace("ngpus=\"3\"", "ngpus=\"4000000000\""), "the limit is 1024");
    refused(xml.replace("cnt=\"1\"", "cnt=\"4000000000\""), "the limit is 65536");
    refused(xml.replace("<tb id=\"0\"", "<tb id=\"4000000000\""), "the limit is 1023");
    refused(samples::xml("coll='allreduce'", 64, [65536, 65536, 0], |_| Vec::new()), "the limit is 1048576");
    refused(format!("<algo>{}", "<a>".repeat(100_000)), "the nesting is 33");
    refused(format!("{{\"unknown\": {}", "[".repeat(100_000)), "column 44: the nesting passes the limit");
    refused(json.replace("\"scratch_chunks\": 8", "\"scratch_chunks\": 1000000000000"), "the limit is 65536");
    refused(vec![b' '; (64 << 20) + 1], "at most 64 MiB");
    let pipelines = v2("sendrecv", json!({}), "pipeline get o0 < @i0; pipeline get o1 < @i1");
    refused(pipelines.replacen("\"unit_size\": 64", "\"unit_size\": 1073741824", 1), "too large: its pipeline");
}

/// Whatever passes the checker must also pass the verifier once it is lowered.
#[test]
fn damaged_files_are_refused_or_sound() {
    let rounds = std::env::var("ANYCCL_FUZZ_ROUNDS").map_or(60, |rounds| rounds.parse().unwrap());
    let numbers = ["0", "1", "2", "3", "7", "-1", "65536", "4294967296", "18446744073709551615", "1e3", "null"];
    let (mut random, mut sound) = (fastrand::Rng::with_seed(8), 0);
    for sample in samples::all() {
        let sample = serde_json::from_str::<serde_json::Value>(&sample).map_or(sample, |json| json.to_string());
        let words = Vec::from_iter(sample.split_inclusive(['"', ',', ':', '[', ']', '{', '}', '<', '>']));
        let is_number = |at: &usize| words[*at].starts_with(char::is_numeric);
        let places = Vec::from_iter((0..words.len()).filter(is_number));
        for _ in 0..rounds {
            let mut damaged = Vec::from_iter(words.iter().map(|word| word.to_string()));
            for _ in 0..random.usize(1..4) {
                let (at, number) = (random.usize(..words.len()), places[random.usize(..places.len())]);
                match random.u8(..8) {
                    0 => damaged[at].clear(),
                    1 => damaged[at] = words[random.usize(..words.len())].into(),
                    _ => {
                        let rest = words[number].trim_start_matches(char::is_numeric);
                        let most = if random.bool() { 4 } else { numbers.len() };
                        damaged[number] = format!("{}{rest}", numbers[random.usize(..most)]);
                    }
                }
            }
            if let Ok(plan) = check(damaged.concat()) {
                lower_in_every_way(&plan);
                sound += 1;
            }
        }
    }
    assert!(sound > rounds, "{sound}");
}

#[test]
fn a_folder_gives_its_sound_plans_and_each_is_checked_once() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write("b.XML", &samples::rings(3, &[1]));
    write("a.json", &plain_v2("sendrecv", "get o0 < @i0 2x"));
    write("c.json", &plain_v2("sendrecv", "get o0 < @i0"));
    write("notes.txt", &samples::rings(3, &[1]));
    let load =
        || Vec::from_iter(load_folder(folder.path()).unwrap().iter().map(|it| (it.terms().name.clone(), it.id())));
    let first = load();
    assert_eq!(Vec::from_iter(first.iter().map(|(name, _)| name)), ["`a.json`", "`b.XML`"]);
    write("b.XML", &samples::rings(4, &[1]));
    let second = load();
    assert!(second[0] == first[0] && second[1] != first[1]);
    assert!(load_folder(&folder.path().join("nowhere")).unwrap_err().to_string().contains("nowhere: cannot read it"));
}
