//! An image file: a [`Header`], and then the bytes that the boot ROM copies to the core's memory.

use core::fmt;

use ferrule_abi::Identity;
use ferrule_abi::mailbox::BoardId;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::checksum;

/// The longest program: the core's memory below the boot ROM's stack.
pub const MAX_PROGRAM_BYTES: usize = 0x8_0000 - 4096;

const MAGIC: [u8; 4] = *b"FRIM";
const FORMAT: u16 = 1;

/// What an image holds, with checksums of that and of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    magic: [u8; 4],
    format: u16,
    board: u16,
    interface: u32,
    length: u32,
    program_checksum: u32,
    version: [u8; 16],
    reserved: [u8; 24],
    checksum: u32,
}
const _: () = assert!(size_of::<Header>() == 64);

/// Why an image is refused. `Display` gives the cause and the cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Flaw {
    NotAnImage,
    Format(u16),
    Corrupt,
    Length { expected: usize, found: usize },
    Size(usize),
    Board { image: u16, card: BoardId },
    Interface(u32),
}

impl Header {
    /// The header for `program`. It keeps 16 bytes of `version`.
    pub fn new(board: BoardId, version: &str, program: &[u8]) -> Result<Self, Flaw> {
        let mut header = Self {
            magic: MAGIC,
            format: FORMAT,
            board: board as u16,
            interface: Identity::VERSION,
            length: check_size(program.len())? as u32,
            program_checksum: checksum::extend(0, program),
            version: [0; 16],
            reserved: [0; 24],
            checksum: 0,
        };
        let kept = version.floor_char_boundary(header.version.len());
        header.version[..kept].copy_from_slice(&version.as_bytes()[..kept]);
        header.checksum = header.own_checksum();
        Ok(header)
    }

    /// The intact header that `bytes` start with.
    pub fn parse(bytes: &[u8]) -> Result<Self, Flaw> {
        if !bytes.starts_with(&MAGIC) {
            return Err(Flaw::NotAnImage);
        }
        let short = Flaw::Length { expected: size_of::<Self>(), found: bytes.len() };
        let (header, _) = Self::read_from_prefix(bytes).map_err(|_| short)?;
        if header.checksum != header.own_checksum() {
            return Err(Flaw::Corrupt);
        }
        if header.format != FORMAT {
            return Err(Flaw::Format(header.format));
        }
        check_size(header.length()).map(|_| header)
    }

    /// Refuses an image for another board.
    pub fn check_board(&self, card: BoardId) -> Result<(), Flaw> {
        if self.board == card as u16 {
            Ok(())
        } else {
            Err(Flaw::Board { image: self.board, card })
        }
    }

    /// Refuses an image that this release's driver could not talk to.
    pub fn check_interface(&self) -> Result<(), Flaw> {
        match self.interface {
            Identity::VERSION => Ok(()),
            other => Err(Flaw::Interface(other)),
        }
    }

    /// The bytes of the program.
    pub fn length(&self) -> usize {
        self.length as usize
    }

    /// The program's CRC-32.
    pub fn program_checksum(&self) -> u32 {
        self.program_checksum
    }

    /// The firmware's version, padded with zeros.
    pub fn version(&self) -> [u8; 16] {
        self.version
    }

    fn own_checksum(&self) -> u32 {
        checksum::extend(0, &self.as_bytes()[..core::mem::offset_of!(Self, checksum)])
    }
}

fn check_size(length: usize) -> Result<usize, Flaw> {
    if (1..=MAX_PROGRAM_BYTES).contains(&length) { Ok(length) } else { Err(Flaw::Size(length)) }
}

/// A whole, intact image.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Image<'a> {
    /// Its header.
    pub header: Header,
    /// What follows that.
    pub program: &'a [u8],
}

impl<'a> Image<'a> {
    /// Checks the bytes of an image file.
    pub fn parse(file: &'a [u8]) -> Result<Self, Flaw> {
        let header = Header::parse(file)?;
        let program = &file[size_of::<Header>()..];
        if program.len() != header.length() {
            let expected = size_of::<Header>() + header.length();
            return Err(Flaw::Length { expected, found: file.len() });
        }
        if checksum::extend(0, program) != header.program_checksum {
            return Err(Flaw::Corrupt);
        }
        Ok(Self { header, program })
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const REBUILD: &str = "copy it again, or rebuild it with `cargo xtask image`";
        match *self {
            Self::NotAnImage => {
                write!(out, "it is not a Ferrule image; build one with `cargo xtask image`")
            }
            Self::Format(format) => write!(
                out,
                "it has image format {format}, and this release reads {FORMAT}; use matching releases"
            ),
            Self::Corrupt => write!(out, "it is corrupt: its checksum is wrong; {REBUILD}"),
            Self::Length { expected, found } => {
                let fault = if found < expected { "truncated" } else { "too long" };
                write!(out, "it is {fault}: it has {found} bytes and not {expected}; {REBUILD}")
            }
            Self::Size(length) => write!(
                out,
                "its program has {length} bytes, and must have 1 to {MAX_PROGRAM_BYTES}; {REBUILD}"
            ),
            Self::Board { image, card } => {
                let board = u8::try_from(image).ok().and_then(BoardId::decode);
                let (image, card) = (board.map_or("unknown", BoardId::name), card.name());
                write!(out, "it is for the board {image}; use the image for {card}")
            }
            Self::Interface(version) => write!(
                out,
                "it has host interface {version}, and this release has {}; use matching releases",
                Identity::VERSION
            ),
        }
    }
}

impl core::error::Error for Flaw {}
