//! Reads a trace one checked block at a time. Every index that it hands out is in range.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use crate::format::{
    self, BLOCK_HEADER_BYTES, HEADER_BYTES, History, MAGIC, MAX_BLOCK_BYTES, tag, unzigzag,
};
use crate::{Act, Error, Event, Frame, Kind, Module, Site, Source, Step};
use crate::{MAX_ACCESS_BYTES, MAX_ACTORS, MAX_FRAMES, MAX_SITES, MAX_TEXT_BYTES, VERSION};

/// How a trace ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// With its program.
    Complete,
    /// At the limit on events, while its program went on.
    AtLimit,
    /// Without an end record, as after a crash.
    CutShort {
        /// How many bytes of it were whole blocks.
        offset: u64,
    },
}

enum Record {
    Event(Event),
    Step(Step),
}

/// Reads one trace. It does its own buffering.
pub struct Reader<R> {
    input: R,
    version: u32,
    source: Source,
    block: Vec<u8>,
    /// The next byte of the block, and where its first is in the trace.
    cursor: usize,
    block_offset: u64,
    history: History,
    modules: Vec<Module>,
    sites: Vec<Site>,
    ending: Option<Ending>,
    /// Where its tail starts. That had no checksum, and a host that went down may have torn it.
    pub(crate) tail_offset: u64,
}

impl<R: Read> Reader<R> {
    /// Reads the header.
    pub fn new(mut input: R) -> Result<Self, Error> {
        let mut header = Vec::new();
        let is_whole = fill(&mut input, &mut header, HEADER_BYTES)?;
        if !header.iter().zip(&MAGIC).all(|(found, wanted)| found == wanted) {
            return Err(Error::NotATrace);
        }
        if !is_whole {
            return Err(Error::NoHeader(header.len()));
        }
        let [version, source, features] = words(&header[MAGIC.len()..]);
        if !(1..=VERSION).contains(&version) || features != 0 {
            return Err(Error::Unsupported { version, features });
        }
        let source = [Source::Threads, Source::Nic]
            .into_iter()
            .find(|&known| known as u32 == source)
            .ok_or(Error::Corrupt { offset: 12, what: "the source is unknown" })?;
        Ok(Self {
            input,
            version,
            source,
            block: Vec::new(),
            cursor: 0,
            block_offset: HEADER_BYTES as u64,
            history: History::new(),
            modules: Vec::new(),
            sites: Vec::new(),
            ending: None,
            tail_offset: u64::MAX,
        })
    }

    /// The version of its format.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// What it recorded.
    pub fn source(&self) -> Source {
        self.source
    }

    /// The modules so far.
    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    /// The sites so far, which include those of all events so far.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// How many bytes have been read.
    pub fn offset(&self) -> u64 {
        self.block_offset + self.cursor as u64
    }

    /// How it ended, once [`next_event`](Self::next_event) has come to that.
    pub fn ending(&self) -> Option<Ending> {
        self.ending
    }

    /// The next event, or `None` at the end, even of a trace that was cut short.
    #[inline]
    pub fn next_event(&mut self) -> Result<Option<Event>, Error> {
        loop {
            match self.next_record()? {
                Some(Record::Event(event)) => return Ok(Some(event)),
                Some(Record::Step(_)) => {}
                None => return Ok(None),
            }
        }
    }

    /// The same for steps. Each of the two passes over what the other gives.
    #[inline]
    pub fn next_step(&mut self) -> Result<Option<Step>, Error> {
        loop {
            match self.next_record()? {
                Some(Record::Step(step)) => return Ok(Some(step)),
                Some(Record::Event(_)) => {}
                None => return Ok(None),
            }
        }
    }

    /// Whether it is the trace of a library that records its calls, as the first few records show.
    pub fn has_calls(mut self) -> Result<bool, Error> {
        for _ in 0..64 {
            if matches!(self.next_record()?, Some(Record::Step(step)) if step.site().is_some()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline(always)]
    fn next_record(&mut self) -> Result<Option<Record>, Error> {
        loop {
            let offset = self.offset();
            let Some(code) = self.byte() else {
                if self.next_block()? {
                    continue;
                }
                return Ok(None);
            };
            if let Some(kind) = Kind::decode(code, self.source) {
                let Some(event) = self.event(kind) else {
                    return self.refuse(offset, "a bad event");
                };
                return Ok(Some(Record::Event(event)));
            }
            if let Some(act) = Act::decode(code).filter(|_| self.source == Source::Nic) {
                let Some(step) = self.step(act) else { return self.refuse(offset, "a bad step") };
                return Ok(Some(Record::Step(step)));
            }
            if self.definition(code).is_none() {
                return self.refuse(offset, "a bad record");
            }
        }
    }

    #[inline(always)]
    fn refuse(&mut self, offset: u64, what: &'static str) -> Result<Option<Record>, Error> {
        if offset < self.tail_offset {
            return Err(Error::Corrupt { offset, what });
        }
        (self.cursor, self.ending) = (self.block.len(), Some(Ending::CutShort { offset }));
        Ok(None)
    }

    #[inline(never)]
    fn next_block(&mut self) -> Result<bool, Error> {
        let offset = self.offset();
        let corrupt = |what| Err(Error::Corrupt { offset, what });
        if let Some(Ending::CutShort { .. }) = self.ending {
            return Ok(false);
        }
        let mut header = Vec::new();
        let has_header = fill(&mut self.input, &mut header, BLOCK_HEADER_BYTES)?;
        if self.ending.is_some() {
            return if header.is_empty() { Ok(false) } else { corrupt("it goes on after its end") };
        }
        if has_header {
            let [length, inverted, checksum] = words(&header);
            if length != !inverted || length as usize > MAX_BLOCK_BYTES {
                return corrupt("a block's length is wrong");
            }
            let mut block = Vec::new();
            if fill(&mut self.input, &mut block, length as usize)? {
                if crc32fast::hash(&block) != checksum {
                    return corrupt("the block that starts there fails its checksum");
                }
                (self.block, self.cursor) = (block, 0);
                self.block_offset = offset + BLOCK_HEADER_BYTES as u64;
                self.history.clear();
                return Ok(true);
            }
        }
        self.ending = Some(Ending::CutShort { offset });
        Ok(false)
    }

    #[inline]
    fn event(&mut self, kind: Kind) -> Option<Event> {
        let bits = self.byte()?;
        let site = self.below(self.sites.len())? as u32;
        let mut changed = bits & !(format::NOTIFIES | format::AWAITED);
        while changed != 0 {
            let difference = unzigzag(self.number()?);
            let field = &mut self.history.of(site)[changed.trailing_zeros() as usize];
            *field = field.wrapping_add(difference);
            changed &= changed - 1;
        }
        let [address, length, actor, peer, window, time_ns] = *self.history.of(site);
        let is_access = length <= MAX_ACCESS_BYTES && address.checked_add(length).is_some();
        if actor >= MAX_ACTORS.into() || (self.source == Source::Threads && !is_access) {
            return None;
        }
        Some(Event {
            kind,
            actor: actor as u32,
            site,
            time_ns,
            peer: peer.try_into().ok()?,
            window,
            address,
            length,
            notifies: bits & format::NOTIFIES != 0,
            awaited: bits & format::AWAITED != 0,
        })
    }

    #[inline]
    fn step(&mut self, act: Act) -> Option<Step> {
        let mut changed = self.byte()?;
        while changed != 0 {
            let difference = unzigzag(self.number()?);
            let field = &mut self.history.of_act(act)[changed.trailing_zeros() as usize];
            *field = field.wrapping_add(difference);
            changed &= changed - 1;
        }
        let step = Step::of(act, *self.history.of_act(act))?;
        step.site().is_none_or(|site| site < self.sites.len()).then_some(step)
    }

    #[inline(never)]
    fn definition(&mut self, code: u8) -> Option<()> {
        let is_last = self.cursor == self.block.len();
        match code {
            tag::MODULE if self.modules.len() < MAX_SITES => {
                let path = OsStr::from_bytes(self.text()?).into();
                let module = Module { path, bytes: self.number()?, modified_ns: self.number()? };
                self.modules.push(module);
            }
            tag::SITE if self.sites.len() < MAX_SITES => {
                let region = String::from_utf8_lossy(self.text()?).into_owned();
                let frames = (0..self.below(MAX_FRAMES + 1)?).map(|_| self.frame());
                let frames = frames.collect::<Option<_>>()?;
                self.sites.push(Site { region, frames });
            }
            tag::END if is_last => self.ending = Some(Ending::Complete),
            tag::LIMIT if is_last => self.ending = Some(Ending::AtLimit),
            _ => return None,
        }
        Some(())
    }

    fn frame(&mut self) -> Option<Frame> {
        Some(Frame { module: self.below(self.modules.len())? as u32, address: self.number()? })
    }

    #[inline]
    fn byte(&mut self) -> Option<u8> {
        let byte = *self.block.get(self.cursor)?;
        self.cursor += 1;
        Some(byte)
    }

    #[inline]
    fn number(&mut self) -> Option<u64> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f).checked_shl(shift)?;
            if byte < 0x80 {
                return Some(number);
            }
            shift += 7;
        }
    }

    #[inline]
    fn below(&mut self, bound: usize) -> Option<usize> {
        usize::try_from(self.number()?).ok().filter(|&number| number < bound)
    }

    fn text(&mut self) -> Option<&[u8]> {
        let length = self.below(MAX_TEXT_BYTES + 1)?;
        let text = self.block.get(self.cursor..self.cursor + length)?;
        self.cursor += length;
        Some(text)
    }
}

/// Reads up to `length` bytes, and says whether there were that many.
fn fill(input: &mut impl Read, bytes: &mut Vec<u8>, length: usize) -> Result<bool, Error> {
    bytes.reserve(length);
    Ok(input.take(length as u64).read_to_end(bytes)? == length)
}

fn words(bytes: &[u8]) -> [u32; 3] {
    std::array::from_fn(|index| u32::from_le_bytes(bytes.as_chunks().0[index]))
}
