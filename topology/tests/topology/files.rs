use std::path::Path;

use anyccl_topology::{GPU_MODELS, LinkKind, Machine};

use crate::support::{parsed, sample, typical};

fn assert_survives(machine: &Machine) {
    assert_eq!(&parsed(&machine.to_xml()), machine);
    let bytes = postcard::to_stdvec(machine).unwrap();
    assert_eq!(&postcard::from_bytes::<Machine>(&bytes).unwrap(), machine);
    assert!(bytes.len() < 2500, "{} bytes", bytes.len());
}

#[test]
fn machines_survive_being_written_and_sent() {
    GPU_MODELS.iter().map(Machine::typical).for_each(|machine| assert_survives(&machine));
}

#[test]
fn the_samples_load() {
    // GPUs, ports, and the GB/s of the first GPU's NVLink or xGMI links.
    for (name, model, expected) in [
        ("aws-g5-48xl", "A10G", (8, 1, 0)),
        ("aws-p4d", "A100", (8, 4, 240)),
        ("azure-ncv4", "", (4, 1, 0)),
        ("azure-ndv4", "A100", (8, 8, 240)),
        ("azure-ndv5", "H100", (8, 8, 370)),
        ("rccl-16p1h", "", (16, 8, 252)),
        ("rccl-8p-gfx942", "", (8, 8, 336)),
        ("rccl-8p-pcie", "", (8, 1, 0)),
    ] {
        let Some(machine) = sample(name, model) else { return };
        let links = machine.links()[machine.links_from(machine.gpus()[0])].iter();
        let fast: f64 = links.filter(|link| link.kind != LinkKind::Pci).map(|link| link.bandwidth).sum();
        assert_eq!((machine.gpus().len(), machine.ports().len(), fast as u32), expected, "{name}");
        assert_survives(&machine);
        assert_survives(&sample(name, "").unwrap());
    }
    assert_eq!(sample("aws-p4d", "").unwrap().model_of_slots().unwrap().name, "A100");
}

#[test]
fn a_malformed_file_is_refused_with_its_line() {
    let within_cpu = |text: &str| format!("<system>\n<cpu>\n{text}\n</cpu>\n</system>");
    for (text, line, cause) in [
        (String::new(), 1, "not a topology"),
        ("\n<algo/>".into(), 2, "<algo> stands where <system> should"),
        ("<system>\n<cpu>\n".into(), 2, "ends before this element is closed"),
        (within_cpu("<pci/>"), 3, "<pci> has no busid"),
        (within_cpu("<pci busid='zero'/>"), 3, "busid of <pci> must be a PCI address"),
        (within_cpu("<pci busid='0:0:0.0' link_width='-4'/>"), 3, "link_width"),
        (within_cpu("<pci busid='0:0:0.0'>"), 4, "pci"),
        (within_cpu("<pci busid='0:0:0.0'><nic/><gpu/></pci>"), 3, "both a <gpu> and a <nic>"),
        (within_cpu("<gpu/>"), 3, "<gpu> does not belong"),
        (within_cpu("<nic><net name='&#27;[2J'/></nic>"), 3, "printable"),
        (within_cpu(&"<pci busid='0:0:0.0'>\n".repeat(100)), 65, "nested more than 64"),
        (within_cpu(&"<pci busid='0:0:0.0'/>\n".repeat(5000)), 4098, "more than 4096 parts"),
    ] {
        let error = Machine::from_xml(&text, Path::new("bad.xml")).unwrap_err().to_string();
        assert!(error.starts_with(&format!("bad.xml:{line}: ")) && error.contains(cause), "{error}");
    }
    assert!(Machine::read(Path::new("/dev/zero")).unwrap_err().to_string().contains("past 4 MiB"));
}

#[test]
fn a_file_loads_however_it_was_saved() {
    let (machine, file) = (typical("MI250X"), tempfile::NamedTempFile::new().unwrap());
    let text = format!("\u{feff}<?xml version=\"1.0\"?>\n<!-- é -->\n{}", machine.to_xml()).replace('\n', "\r\n");
    for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(&file, bytes).unwrap();
        assert_eq!(Machine::read(file.path()).unwrap(), machine);
    }
}
