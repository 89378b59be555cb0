//! The traces of one run: a folder with a file for each process and source.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::{EXTENSION, Ending, Error, Event, FileError, Kind, MAX_ACTORS};
use crate::{Module, Reader, Site, Source, Step, tail};

/// After how many events a process stops recording, unless it is told otherwise.
pub const DEFAULT_EVENT_LIMIT: u64 = 500_000_000;

/// The traces of one run.
#[derive(Clone, Debug)]
pub struct Recording {
    files: Vec<(PathBuf, Source)>,
    bytes: u64,
    warnings: Vec<String>,
}

impl Recording {
    /// Finds the traces in a folder, or takes a single file.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let mut recording = Self { files: Vec::new(), bytes: 0, warnings: Vec::new() };
        for file in list(path).map_err(|error| FileError::new(path, error))? {
            match Trace::open(&file) {
                Ok(trace) => {
                    recording.bytes += file.metadata().map_or(0, |found| found.len());
                    recording.files.push((file, trace.reader.source()));
                }
                // Its process died at once, which takes nothing from the others.
                Err(FileError { error: Error::NoHeader(_), .. }) if file != path => {
                    recording.warnings.push(format!("{} is cut short and empty", file.display()));
                }
                Err(error) => return Err(error),
            }
        }
        if recording.files.is_empty() {
            return Err(FileError::new(path, Error::NoTraces));
        }
        Ok(recording)
    }

    /// The size of all its traces.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// A sentence for each file that was left out.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Its traces from `source`, in the order of their names.
    pub fn traces(&self, source: Source) -> impl Iterator<Item = Result<Trace, FileError>> {
        self.files.iter().filter(move |file| file.1 == source).map(|file| Trace::open(&file.0))
    }

    /// The NIC operations of all its processes, in the order in which they were posted.
    pub fn operations(&self) -> Result<Merged, FileError> {
        let mut traces = self.traces(Source::Nic).collect::<Result<Vec<_>, _>>()?;
        let heads = traces.iter_mut().map(Trace::next_event).collect::<Result<Vec<_>, _>>()?;
        let entry =
            |(index, head): (usize, &Option<Event>)| Some(Reverse(((*head)?.time_ns, index)));
        let order = heads.iter().enumerate().filter_map(entry).collect();
        Ok(Merged {
            unranked: vec![false; traces.len()],
            traces,
            heads,
            order,
            ranks: HashMap::new(),
        })
    }
}

fn list(path: &Path) -> io::Result<Vec<PathBuf>> {
    if path.metadata()?.is_file() {
        return Ok(vec![path.into()]);
    }
    let mut files =
        path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.is_file() && file.extension().is_some_and(|end| end == EXTENSION));
    files.sort();
    Ok(files)
}

/// A file that is open only while it is read, since a job may have more ranks than a process can
/// have files.
struct Reopened {
    path: PathBuf,
    offset: u64,
    /// Where the rest is this block, in place of whatever the file has of it.
    tail_offset: u64,
    tail: io::Cursor<Vec<u8>>,
}

impl Read for Reopened {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = (self.tail_offset - self.offset).min(into.len() as u64) as usize;
        if length == 0 {
            return self.tail.read(into);
        }
        let count = File::open(&self.path)?.read_at(&mut into[..length], self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// A [`Reader`] of a file, whose errors and warnings name that file.
pub struct Trace {
    path: PathBuf,
    reader: Reader<Reopened>,
}

impl Trace {
    /// Reads the header, and the tail if its process has left one.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let (tail_offset, tail) = tail::rescue(path).unwrap_or((u64::MAX, Vec::new()));
        let file =
            Reopened { path: path.into(), offset: 0, tail_offset, tail: io::Cursor::new(tail) };
        let mut reader = Reader::new(file).map_err(|error| FileError::new(path, error))?;
        reader.tail_offset = tail_offset;
        Ok(Self { path: path.into(), reader })
    }

    /// See [`Reader::next_event`].
    #[inline]
    pub fn next_event(&mut self) -> Result<Option<Event>, FileError> {
        self.reader.next_event().map_err(|error| FileError::new(&self.path, error))
    }

    /// See [`Reader::next_step`].
    #[inline]
    pub fn next_step(&mut self) -> Result<Option<Step>, FileError> {
        self.reader.next_step().map_err(|error| FileError::new(&self.path, error))
    }

    /// See [`Reader::has_calls`].
    pub fn has_calls(self) -> Result<bool, FileError> {
        self.reader.has_calls().map_err(|error| FileError::new(&self.path, error))
    }

    /// Its file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// See [`Reader::version`].
    pub fn version(&self) -> u32 {
        self.reader.version()
    }

    /// See [`Reader::modules`].
    pub fn modules(&self) -> &[Module] {
        self.reader.modules()
    }

    /// See [`Reader::sites`].
    pub fn sites(&self) -> &[Site] {
        self.reader.sites()
    }

    /// See [`Reader::offset`].
    pub fn offset(&self) -> u64 {
        self.reader.offset()
    }

    /// What to tell the user, if it ended before its program did.
    pub fn warning(&self) -> Option<String> {
        let path = self.path.display();
        match self.reader.ending()? {
            Ending::Complete => None,
            Ending::AtLimit => Some(format!(
                "{path} stops at the limit on events, so it covers only the start of the run; \
                 use a smaller input, or raise FERRULE_PROFILE_EVENTS"
            )),
            Ending::CutShort { offset } => Some(format!(
                "{path} is cut short after byte {offset}, as by a crash; it was read up to there"
            )),
        }
    }
}

/// Several traces, read as one in order of time.
pub struct Merged {
    traces: Vec<Trace>,
    /// Each trace's next event.
    heads: Vec<Option<Event>>,
    order: BinaryHeap<Reverse<(u64, usize)>>,
    /// By alias.
    ranks: HashMap<u32, u32>,
    unranked: Vec<bool>,
}

impl Merged {
    /// The next event, after the index of the trace whose site it names.
    #[inline]
    pub fn next_event(&mut self) -> Result<Option<(usize, Event)>, FileError> {
        while let Some((index, mut event)) = self.earliest()? {
            self.unranked[index] |= event.kind == Kind::UnrankedAlias;
            if self.unranked[index] {
                event.actor = index as u32 % MAX_ACTORS;
            }
            if matches!(event.kind, Kind::Alias | Kind::UnrankedAlias) {
                self.ranks.insert(event.peer, event.actor);
                continue;
            }
            if event.peer >= MAX_ACTORS {
                event.peer = self.ranks.get(&event.peer).copied().unwrap_or(event.peer);
            }
            return Ok(Some((index, event)));
        }
        Ok(None)
    }

    #[inline]
    fn earliest(&mut self) -> Result<Option<(usize, Event)>, FileError> {
        let Some(mut first) = self.order.peek_mut() else { return Ok(None) };
        let index = first.0.1;
        let next = self.traces[index].next_event()?;
        match &next {
            Some(next) => first.0.0 = next.time_ns,
            None => drop(PeekMut::pop(first)),
        }
        Ok(std::mem::replace(&mut self.heads[index], next).map(|event| (index, event)))
    }

    /// The traces. At the end, each may have a [warning](Trace::warning).
    pub fn traces(&self) -> &[Trace] {
        &self.traces
    }
}
