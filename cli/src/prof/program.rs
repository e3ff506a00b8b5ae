//! Runs a program so that it seems to have been started by this one's caller, and outlives it.

use std::io;
use std::mem::zeroed;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;

use libc::{SIG_BLOCK, SIG_DFL, SIG_SETMASK, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, sigset_t};

use crate::run::{ends_with_this_process, exit_code};

/// Returns its exit code. This process must have one thread.
pub fn run(mut command: Command) -> io::Result<i32> {
    // SAFETY: all zeros are a valid set, the pointers are to locals, and the child only makes a system call.
    let (awaited, before) = unsafe {
        let (mut awaited, mut before) = zeroed::<(sigset_t, sigset_t)>();
        for signal in [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
            libc::sigaddset(&mut awaited, signal);
        }
        // If it were ignored, the child's end would go unseen.
        libc::signal(SIGCHLD, SIG_DFL);
        libc::pthread_sigmask(SIG_BLOCK, &awaited, &mut before);
        command.pre_exec(move || {
            libc::sigprocmask(SIG_SETMASK, &before, null_mut());
            Ok(())
        });
        (awaited, before)
    };
    let mut child = ends_with_this_process(&mut command).spawn()?;
    let status = loop {
        // SAFETY: as above. The id is the child's until it has been waited for.
        unsafe {
            let mut sent = zeroed();
            match libc::sigwaitinfo(&awaited, &mut sent) {
                -1 | SIGCHLD => {}
                // A terminal's keys reach the child too.
                SIGINT | SIGQUIT if sent.si_code == libc::SI_KERNEL => {}
                signal => _ = libc::kill(child.id() as i32, signal),
            }
        }
        if let Some(status) = child.try_wait()? {
            break status;
        }
    };
    // SAFETY: as above.
    unsafe {
        // What came as the program ended was meant for it.
        while libc::sigtimedwait(&awaited, null_mut(), &zeroed()) > 0 {}
        libc::pthread_sigmask(SIG_SETMASK, &before, null_mut());
    }
    Ok(exit_code(status))
}
