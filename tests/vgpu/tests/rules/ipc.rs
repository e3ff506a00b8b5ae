use std::env;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};

use crate::api::{Api, INVALID_CONTEXT, INVALID_HANDLE, INVALID_VALUE, IpcHandle, LEGACY};
use crate::scenario::{has_passed, on_each_vendor, sibling};

/// In the importing process, the handle that it was sent.
fn received() -> Option<IpcHandle> {
    env::var_os("IMPORTER")?;
    let mut handle = IpcHandle([0; 64]);
    io::stdin().read_exact(&mut handle.0).unwrap();
    Some(handle)
}

fn send(handle: IpcHandle) -> Child {
    let mut importer = sibling().env("IMPORTER", "1").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    importer.stdin.as_mut().unwrap().write_all(&handle.0).unwrap();
    importer
}

fn finish(importer: Child) {
    assert!(has_passed(&importer.wait_with_output().unwrap()));
}

/// Frees an allocation once a live importer has opened it `opens` times and closed it once.
fn free_beside_importer(api: &Api, opens: usize) {
    if let Some(handle) = received() {
        let address = api.open(handle).unwrap();
        (1..opens).for_each(|_| assert_eq!(api.open(handle), Ok(address)));
        api.close(address).unwrap();
        println!("ready");
        io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    let word = api.zeroed(8);
    let mut importer = send(api.export(word).unwrap());
    assert!(BufReader::new(importer.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap().ends_with("ready")));
    api.free(word).unwrap();
    finish(importer);
}

#[test]
fn kernels_of_two_processes_spin_on_each_other() {
    on_each_vendor().passes(|api| {
        if let Some(handle) = received() {
            api.select(1);
            return api.run("produce", 128, &[api.open(handle).unwrap(), 1, 1]);
        }
        let (mailbox, stale) = (api.zeroed(8 * 130), api.zeroed(8));
        api.launch(api.kernel("consume"), [1, 128], &[mailbox, stale], LEGACY).unwrap();
        finish(send(api.export(mailbox).unwrap()));
        assert_eq!(api.read(stale), 0);
        // The importer never closed it, but has ended.
        api.free(mailbox).unwrap();
    });
}

#[test]
fn an_allocation_outlives_its_imports() {
    on_each_vendor().passes(|api| free_beside_importer(api, 1));
    on_each_vendor().violates("has it open", |api| free_beside_importer(api, 2));
}

#[test]
fn a_handle_dies_with_its_allocation() {
    on_each_vendor().passes(|api| {
        if let Some(handle) = received() {
            return assert_eq!(api.open(handle), Err(INVALID_HANDLE));
        }
        let word = api.zeroed(8);
        let handle = api.export(word).unwrap();
        api.free(word).unwrap();
        finish(send(handle));
    });
}

#[test]
fn ipc_has_refusals() {
    on_each_vendor().passes(|api| {
        let words = api.zeroed(16);
        assert_eq!(api.open(api.export(words).unwrap()), Err(INVALID_CONTEXT));
        assert_eq!(api.export(words + 8).err(), Some(INVALID_VALUE));
        assert_eq!(api.export(api.pinned(1).address).err(), Some(INVALID_VALUE));
    });
    on_each_vendor().with(|gpu| gpu.without_ipc()).passes(|api| assert_eq!(api.export(api.zeroed(8)).err(), Some(801)));
    on_each_vendor().with(|gpu| gpu.without_peer_access()).passes(|api| match received() {
        Some(handle) => {
            assert!(api.open(handle).is_ok());
            api.select(1);
            assert_eq!(api.open(handle), Err(217));
        }
        None => finish(send(api.export(api.zeroed(8)).unwrap())),
    });
}
