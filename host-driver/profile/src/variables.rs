//! A module's variables, from its symbols and its debug information.

use std::borrow::Cow;
use std::fmt;
use std::path::{Path, PathBuf};

use addr2line::gimli::{self, AttributeValue, EndianSlice, LittleEndian, Operation, Range};
use object::{Object as _, ObjectSection, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::place::{Place, readable};

/// A variable, or all the memory that one place allocates.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[non_exhaustive]
pub struct Object {
    /// The variable's name, or words that say whose memory it is.
    pub name: String,
    /// The source file that declares or allocates it.
    pub file: Option<String>,
    /// The line in it.
    pub line: Option<u32>,
    /// Whether it is allocated.
    pub allocated: bool,
    /// What called the function that allocates it.
    pub caller: Option<Place>,
}

impl fmt::Display for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)?;
        let file = self.file.as_deref().and_then(|file| file.rsplit('/').next());
        let Some((file, line)) = file.zip(self.line) else { return Ok(()) };
        match &self.caller {
            Some(caller) => write!(formatter, " ({file}:{line}, called from {caller})"),
            None => write!(formatter, " ({file}:{line})"),
        }
    }
}

/// What the address of a local variable counts from.
#[derive(Clone, Copy)]
pub(crate) enum Base {
    StackPointer,
    FramePointer,
    FrameEnd,
}

impl Base {
    /// DWARF's numbers on x86-64 and on AArch64.
    fn of(register: gimli::Register) -> Option<Self> {
        match register.0 {
            7 | 31 => Some(Self::StackPointer),
            6 | 29 => Some(Self::FramePointer),
            _ => None,
        }
    }
}

pub(crate) struct Local {
    /// The instructions at which it lives.
    scope: Vec<Range>,
    pub base: Base,
    pub offset: i64,
    pub object: Object,
}

#[derive(Default)]
pub(crate) struct Variables {
    /// By address, with their sizes.
    pub statics: FxHashMap<u64, (u64, Object)>,
    locals: Vec<Local>,
}

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Unit<'a> = gimli::UnitRef<'a, Bytes<'a>>;
type Entry<'a> = gimli::DebuggingInformationEntry<'a, 'a, Bytes<'a>>;

impl Variables {
    pub fn read(path: &Path) -> Option<Self> {
        let bytes = std::fs::read(path).ok()?;
        let (file, mut variables) = (object::File::parse(&*bytes).ok()?, Self::default());
        for symbol in file.symbols().filter(|it| it.kind() == SymbolKind::Data && it.size() != 0) {
            let name = symbol.name().unwrap_or_default();
            let name = name.trim_start_matches(".gomp_critical_user_").trim_end_matches(".var");
            let name = if matches!(name, "" | "var") { "omp_critical" } else { name };
            let object = Object { name: readable(name), ..Object::default() };
            variables.statics.insert(symbol.address(), (symbol.size(), object));
        }
        let section = |id: gimli::SectionId| {
            let data = file.section_by_name(id.name()).map(|found| found.uncompressed_data());
            data.unwrap_or(Ok(Cow::Borrowed(&[])))
        };
        let sections = gimli::DwarfSections::load(section).ok()?;
        let dwarf = sections.borrow(|section| EndianSlice::new(section, LittleEndian));
        let mut headers = dwarf.units();
        while let Ok(Some(header)) = headers.next() {
            // A unit that cannot be read leaves its variables the names of their symbols.
            _ = dwarf.unit(header).and_then(|unit| variables.add_unit(unit.unit_ref(&dwarf)));
        }
        Some(variables)
    }

    pub fn locals_at(&self, address: u64) -> impl Iterator<Item = &Local> {
        let has_it = move |range: &Range| (range.begin..range.end).contains(&address);
        self.locals.iter().filter(move |local| local.scope.iter().any(has_it))
    }

    fn add_unit<'a>(&mut self, unit: Unit<'a>) -> gimli::Result<()> {
        // The entries round this one that have code: their depth, code and function's frame base.
        let mut scopes = Vec::<(isize, Vec<Range>, Option<Base>)>::new();
        let (mut entries, mut depth) = (unit.unit.entries(), 0);
        while let Some((step, entry)) = entries.next_dfs()? {
            depth += step;
            scopes.truncate(scopes.partition_point(|scope| scope.0 < depth));
            let outer_base = scopes.last().and_then(|scope| scope.2);
            let (base, offset) = match lone_operation(unit, entry, gimli::DW_AT_location) {
                Some(Operation::Address { address }) => {
                    self.name_static(address, unit, entry);
                    continue;
                }
                Some(Operation::AddressIndex { index }) => {
                    self.name_static(unit.address(index)?, unit, entry);
                    continue;
                }
                Some(Operation::FrameOffset { offset }) => (outer_base, offset),
                Some(Operation::RegisterOffset { register, offset, .. }) => {
                    (Base::of(register), offset)
                }
                _ => (None, 0),
            };
            if let (Some(base), Some((_, scope, _))) = (base, scopes.last()) {
                let local = |object| Local { scope: scope.clone(), base, offset, object };
                self.locals.extend(declaration(unit, entry).map(local));
            } else if entry.has_children() {
                let base = match lone_operation(unit, entry, gimli::DW_AT_frame_base) {
                    Some(Operation::CallFrameCFA) => Some(Base::FrameEnd),
                    Some(Operation::Register { register }) => Base::of(register),
                    _ => outer_base,
                };
                let (mut ranges, mut code) = (unit.die_ranges(entry)?, Vec::new());
                while let Some(range) = ranges.next()? {
                    code.push(range);
                }
                scopes.push((depth, code, base));
            }
        }
        Ok(())
    }

    fn name_static<'a>(&mut self, address: u64, unit: Unit<'a>, entry: &Entry<'a>) {
        if let Some(((_, object), declared)) =
            self.statics.get_mut(&address).zip(declaration(unit, entry))
        {
            *object = declared;
        }
    }
}

/// The attribute's expression, if that has one step.
fn lone_operation<'a>(
    unit: Unit<'a>,
    entry: &Entry<'a>,
    name: gimli::DwAt,
) -> Option<Operation<Bytes<'a>>> {
    let mut steps = entry.attr_value(name).ok()??.exprloc_value()?.operations(unit.encoding());
    steps.next().ok()?.filter(|_| matches!(steps.next(), Ok(None)))
}

/// An attribute of the entry, or of the declaration that it completes.
fn inherited<'a>(
    unit: Unit<'a>,
    entry: &Entry<'a>,
    name: gimli::DwAt,
) -> Option<AttributeValue<Bytes<'a>>> {
    let own = |name| entry.attr_value(name).ok().flatten();
    own(name).or_else(|| {
        match own(gimli::DW_AT_abstract_origin).or(own(gimli::DW_AT_specification))? {
            AttributeValue::UnitRef(offset) => {
                unit.unit.entry(offset).ok()?.attr_value(name).ok()?
            }
            _ => None,
        }
    })
}

fn declaration<'a>(unit: Unit<'a>, entry: &Entry<'a>) -> Option<Object> {
    let text = |value| Some(unit.attr_string(value).ok()?.to_string_lossy().into_owned());
    let file = || {
        let AttributeValue::FileIndex(index) = inherited(unit, entry, gimli::DW_AT_decl_file)?
        else {
            return None;
        };
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(index)?;
        let parts = [
            unit.comp_dir.map(|folder| folder.to_string_lossy().into_owned()),
            file.directory(header).and_then(text),
            text(file.path_name()),
        ];
        Some(PathBuf::from_iter(parts.into_iter().flatten()).to_string_lossy().into_owned())
    };
    let line = inherited(unit, entry, gimli::DW_AT_decl_line).and_then(|line| line.udata_value());
    Some(Object {
        name: text(inherited(unit, entry, gimli::DW_AT_name)?)?,
        file: file(),
        line: line.and_then(|line| line.try_into().ok()),
        ..Object::default()
    })
}
