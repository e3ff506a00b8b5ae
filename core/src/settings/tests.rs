use std::ffi::OsString;
use std::fs;
use std::path::Path;

use tempfile::TempDir;

use super::*;
use crate::network::{Family, Transport};
use crate::{Algorithm, Protocol};

/// A home folder and a machine's conf file of its own.
struct Machine(TempDir);

impl Machine {
    fn with(files: &[(&str, &[u8])]) -> Self {
        let folder = TempDir::new().unwrap();
        files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        Self(folder)
    }

    /// In values and in the error, `@` stands for the folder.
    fn settings(&self, variables: &[(&str, &str)]) -> std::result::Result<Settings, String> {
        let (home, folder) = (self.0.path(), self.0.path().to_str().unwrap());
        let variable =
            |name| variables.iter().find(|it| it.0 == name).map(|it| OsString::from(it.1.replace('@', folder)));
        let sources = Sources::read(variable, Some(home.into()), home.join("system"));
        sources.and_then(|sources| sources.settings()).map_err(|error| error.to_string().replace(folder, "@"))
    }
}

fn from_file(bytes: &[u8]) -> std::result::Result<Settings, String> {
    Machine::with(&[(".nccl.conf", bytes)]).settings(&[])
}

#[test]
fn the_environment_comes_before_the_users_file_and_that_before_the_machines() {
    let machine = Machine::with(&[
        (".nccl.conf", b"NCCL_MIN_CTAS=2\nNCCL_MAX_CTAS=2\nNCCL_MAX_CTAS=9\nNCCL_CONF_FILE=elsewhere"),
        ("other", b"NCCL_MIN_CTAS=4"),
        ("system", b"NCCL_MIN_CTAS=3\nNCCL_MAX_CTAS=3\nNCCL_BUFFSIZE=3"),
    ]);
    let values = |variables| {
        let Config { min_channels, max_channels, fifo_bytes, .. } = machine.settings(variables).unwrap().config;
        [min_channels, max_channels, fifo_bytes].map(|value| value.unwrap_or(0))
    };
    assert_eq!(values(&[("NCCL_MIN_CTAS", "1")]), [1, 2, 3]);
    assert_eq!(values(&[("NCCL_CONF_FILE", "@/other")]), [4, 3, 3]);
    assert_eq!(values(&[("ANYCCL_SYSTEM_CONF_FILE", "@/other")]), [2, 2, 0]);
    assert_eq!(values(&[("NCCL_MIN_CTAS", ""), ("NCCL_CONF_FILE", "")]), [0, 2, 3]);
    assert_eq!(machine.settings(&[]).unwrap().user_conf_file, None);
}

#[test]
fn values_reach_their_fields() {
    let text = "ANYCCL_BACKEND=HIP\nNCCL_PROTO=ll\nNCCL_BUFFSIZE=0x10000\nNCCL_MAX_CTAS=4\nNCCL_MAX_NCHANNELS=8\n\
        NCCL_MIN_NCHANNELS=2\nNCCL_COMM_BLOCKING=0\nNCCL_SOCKET_FAMILY=AF_INET6\nNCCL_NET=ib\nNCCL_SOCKET_IFNAME==eth0";
    let Settings { config, backend, blocking, .. } = from_file(text.as_bytes()).unwrap();
    assert_eq!((backend, blocking, config.protocols), (Some(BackendName::Hip), Some(false), Protocol::Ll.into()));
    assert_eq!([config.fifo_bytes, config.min_channels, config.max_channels], [65536, 2, 4].map(Some));
    assert_eq!((config.network.family, config.network.transport), (Some(Family::Ipv6), Some(Transport::Ib)));
    assert_eq!(config.network.interfaces, "=eth0".parse().ok());
}

#[test]
fn times_are_read_as_people_type_them() {
    let read = |text| Machine::with(&[]).settings(&[("ANYCCL_CALL_TIMEOUT", text)]).map(|it| it.config.call_timeout);
    for text in ["90", "90.0", "90s", "90 S", "1min 30s", "1.5min", "90000ms"] {
        assert_eq!(read(text), Ok(Some(std::time::Duration::from_secs(90))), "{text}");
    }
    assert_eq!(["0", "Never"].map(read), [(); 2].map(|()| Ok(Some(std::time::Duration::MAX))));
    assert!(["-1", "nan", "1e99", "90 apples"].into_iter().all(|text| read(text).is_err()));
}

#[test]
fn files_are_read_as_people_save_them() {
    let mut expected = Settings { log_file: Some("my #1.log".into()), ..Settings::default() };
    expected.config.algorithms = Algorithm::Ring.into();
    let plain = "NCCL_ALGO=ring\nNCCL_DEBUG_FILE='my #1.log'\n";
    let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        plain.trim_end().into(),
        format!("\u{feff}{}", plain.replace('\n', "\r\n")).into_bytes(),
        plain.replace('\n', "\r").into(),
        utf16,
        [b"# caf\xe9\n#NCCL_ALGO=tree\n\n[nccl]\nNCCL_ALGORITHM=x\nNCCL_IB_TC='\n", plain.as_bytes()].concat(),
        b"  export NCCL_ALGO = ring\t# why\n\texport\tNCCL_DEBUG_FILE= \"my #1.log\" # it's here\n".into(),
    ] {
        assert_eq!(from_file(&bytes).as_ref(), Ok(&expected), "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_bad_line_is_named() {
    for (line, cause) in [
        (&b"NCCL_BUFFSIZE=4M"[..], "NCCL_BUFFSIZE: \"4M\" is not a whole number"),
        (b"NCCL_DEBUG: INFO", "NCCL_DEBUG: an = must follow"),
        (b"NCCL_DEBUG=\"INFO", "NCCL_DEBUG: the quote is not closed"),
        (b"NCCL_DEBUG='IN'FO", "NCCL_DEBUG: only a comment"),
        (b"NCCL_HOSTID=caf\xe9", "is not UTF-8"),
    ] {
        let error = from_file(&[b"# first\r\n\r\n", line].concat()).unwrap_err();
        assert!(error.contains(cause) && error.ends_with("(set in @/.nccl.conf, line 3)"), "{error}");
    }
}

#[test]
fn a_bad_value_names_its_variable() {
    let is_free = |setting: &Setting| {
        ["text", "path"].contains(&setting.kind) || ["NCCL_NET", "ANYCCL_SECRET"].contains(&setting.name)
    };
    for setting in TABLE.iter().filter(|setting| !is_free(setting)) {
        let error = Machine::with(&[]).settings(&[(setting.name, "?!")]).unwrap_err();
        assert!(error.contains(&format!("{}: \"?!\"", setting.name)) && error.contains("the environment"), "{error}");
    }
}

#[test]
fn a_named_file_must_be_text_of_a_bounded_size() {
    let machine = Machine::with(&[("binary", b"N\0C\0")]);
    for (path, cause) in
        [("@/absent", "No such file"), ("@", "directory"), ("@/binary", "not text"), ("/dev/zero", "than 16 MiB")]
    {
        let error = machine.settings(&[("NCCL_CONF_FILE", path)]).unwrap_err();
        assert!(error.contains(&format!("NCCL_CONF_FILE: cannot read {path}: ")) && error.contains(cause), "{error}");
    }
}

#[test]
fn the_docs_hold_the_table() {
    let row = |Setting { name, kind, default, meaning, .. }: &Setting| {
        format!("| `{name}` | {kind} | {default} | {meaning} |\n")
    };
    let rows: String = TABLE.iter().map(row).collect();
    let docs = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/settings.md")).unwrap();
    assert!(docs.contains(&format!("|---|\n{rows}\n")), "the table in docs/settings.md must have these rows:\n{rows}");
}

#[test]
fn the_numbers_of_sockets_multiply() {
    let sockets = |text: &str| from_file(text.as_bytes()).unwrap().config.network.transport_options(None).sockets;
    let texts = ["", "NCCL_SOCKET_NTHREADS=2", "NCCL_NSOCKS_PERTHREAD=3\nNCCL_SOCKET_NTHREADS=2"];
    assert_eq!(texts.map(sockets), [None, Some(2), Some(6)]);
}
