//! Finds and ends everything that this process started, however deep, daemons included.

use std::{fs, io};

use rustix::process::{self, Pid, Signal, WaitOptions};

/// Makes this process the parent of any descendant whose own parent ends.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// This process's children, ended but unreaped ones too.
pub fn children() -> io::Result<Vec<Pid>> {
    let me = process::getpid();
    // Not every kernel has /proc/PID/task/TID/children.
    Ok(fs::read_dir("/proc")?
        .filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .filter(|&pid| parent_of(pid) == Some(me))
        .collect())
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // "PID (NAME) STATE PARENT ...", where the name may hold any bytes.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    Pid::from_raw(str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()?)
}

/// Kills one generation after another, as each is adopted. Only children are ever signalled: their
/// ids cannot be reused until we reap them.
pub fn kill_all(spared: &[Pid]) -> io::Result<()> {
    loop {
        let mut killed = children()?;
        // One that changed its user cannot be killed, and waiting for it would hang.
        killed.retain(|pid| {
            !spared.contains(pid) && process::kill_process(*pid, Signal::KILL).is_ok()
        });
        if killed.is_empty() {
            return Ok(());
        }
        for pid in killed {
            process::waitpid(Some(pid), WaitOptions::empty())?;
        }
    }
}
