//! A program that runs QEMU with a modelled card: `PROGRAM QEMU ARGUMENT...`.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use rustix::process::{Signal, set_parent_process_death_signal};

use super::Annexer;
use super::proxy::serve_qemu;

/// The `main` of such a program. QEMU must be a q35 machine with one CPU, an Intel IOMMU in legacy
/// mode, and its RAM in a shared memory back end.
pub fn run_face(annex: Option<Annexer>) -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let Some(program) = arguments.next() else {
        eprintln!("name QEMU and its arguments, or use `cargo xtask vm`");
        return ExitCode::FAILURE;
    };
    let mut qemu = Command::new(&program);
    qemu.args(arguments);
    // SAFETY: it makes one system call, and neither allocates nor locks.
    unsafe { qemu.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
    match serve_qemu(qemu, annex) {
        Ok(status) if status.success() => return ExitCode::SUCCESS,
        Ok(status) => eprintln!("{} failed ({status})", program.display()),
        Err(error) => eprintln!("cannot run {}: {error}", program.display()),
    }
    ExitCode::FAILURE
}
