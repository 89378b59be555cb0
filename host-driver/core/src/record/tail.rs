//! The memory in which a trace's last records wait. It is a file's, so a kill loses none.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use ferrule_device::Pages;
use ferrule_trace::{TAIL_BYTES, tail_path};
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};

use crate::process::Kept;

pub(super) struct Tail {
    pages: Pages,
    /// If not, the pages end with the process: a few file systems have no shared mappings.
    pub is_shared: bool,
    path: PathBuf,
    /// A network's file system sends the pages on as this closes.
    _file: Kept<File>,
}

impl Tail {
    pub fn of(trace: &Path) -> io::Result<Self> {
        let path = std::path::absolute(tail_path(trace))?;
        Self::in_file(Kept::open(|| File::create_new(&path))?, path)
    }

    pub fn in_file(mut file: Kept<File>, path: PathBuf) -> io::Result<Self> {
        // On a full disk a store raises `SIGBUS` if it needs room: in a hole, or for btrfs's copy.
        let _ = ioctl_getflags(&file).and_then(|it| ioctl_setflags(&file, it | IFlags::NOCOW));
        file.write_all(&vec![0; TAIL_BYTES])?;
        let shared = Pages::shared(file.as_fd(), 0, TAIL_BYTES);
        let is_shared = shared.is_ok();
        let pages = shared.or_else(|_| Pages::private(TAIL_BYTES))?;
        Ok(Self { pages, is_shared, path, _file: file })
    }
}

impl AsMut<[u8]> for Tail {
    #[inline(always)]
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the pages have that size, and others only read their file.
        unsafe { std::slice::from_raw_parts_mut(self.pages.start(), TAIL_BYTES) }
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        // One that stays is empty, and does no harm.
        let _ = fs::remove_file(&self.path);
    }
}
