//! Where a datatype has its bytes. A derived one is taken apart once, and keeps that as an attribute.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::{CStr, c_int};
use std::ptr::{copy_nonoverlapping, with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, LazyLock, Mutex};

use ferrule_device::racy;

use super::dialect::Dialect;
use super::elements::{Element, Family};
use super::error::Result;
use super::recipe::Recipe;
use super::table::spread;
use crate::layer::abi::{Code, Handle, SUCCESS};
use crate::layer::pmpi;

/// Bytes with no gap.
#[derive(Clone, Copy)]
pub struct Run {
    pub offset: isize,
    pub length: usize,
}

#[derive(Default)]
pub struct Layout {
    /// In the datatype's order.
    runs: Vec<Run>,
    pub size: usize,
    pub extent: isize,
    /// Where its first byte of data is, and where its last one ends.
    bounds: [isize; 2],
    /// What it is made of, unless it is empty or of several kinds.
    pub element: Option<Element>,
}

type Named = (Handle, Arc<Layout>);

/// Those of predefined datatypes, and the ones that were used last.
static NAMED: Mutex<BTreeMap<Handle, &Named>> = Mutex::new(BTreeMap::new());
static RECENT: [AtomicPtr<Named>; 256] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 256];

static KEY: LazyLock<pmpi::Result<c_int>> = LazyLock::new(|| {
    extern "C" fn copy(_: Handle, _: c_int, _: usize, _: usize, _: usize, is: &mut c_int) -> Code {
        *is = 0;
        SUCCESS
    }
    unsafe extern "C" fn delete(_: Handle, _: c_int, layout: *mut Arc<Layout>, _: usize) -> Code {
        // SAFETY: `look_up` gave the datatype this box.
        drop(unsafe { Box::from_raw(layout) });
        SUCCESS
    }
    let mut key = 0;
    // SAFETY: these have the types that the standard gives them.
    unsafe { pmpi::Type_create_keyval(copy as *const (), delete as *const (), &mut key, 0) }
        .map(|()| key)
});

impl Layout {
    /// # Safety
    /// `datatype` is one or is null, and is not freed during `'a`.
    #[inline]
    pub unsafe fn of<'a>(dialect: &Dialect, datatype: Handle) -> Result<&'a Arc<Self>> {
        let datatype = dialect.clean(datatype);
        // SAFETY: the caller's promise.
        Self::recent(datatype).map_or_else(|| unsafe { Self::look_up(dialect, datatype) }, Ok)
    }

    /// That of a predefined datatype which has been used lately, by its clean handle.
    #[inline(always)]
    pub fn recent(datatype: Handle) -> Option<&'static Arc<Self>> {
        // SAFETY: entries are never freed.
        let (handle, layout) = unsafe { RECENT[spread(datatype)].load(Acquire).as_ref() }?;
        (*handle == datatype).then_some(layout)
    }

    unsafe fn look_up<'a>(dialect: &Dialect, datatype: Handle) -> Result<&'a Arc<Self>> {
        require!(
            dialect.is_some(datatype, dialect.no_datatype),
            Type,
            "a datatype is null; give one"
        );
        // SAFETY: the caller's promise, and the attribute lives as long as its datatype.
        unsafe {
            let kept = || -> Result<_> {
                let (mut value, mut is_found) = (0, 0);
                pmpi::Type_get_attr(datatype, (*KEY)?, &mut value, &mut is_found)?;
                Ok((is_found != 0).then(|| &*with_exposed_provenance::<Arc<Self>>(value)))
            };
            if let Some(layout) = kept()? {
                return Ok(layout);
            }
            let mut all = NAMED.lock().unwrap();
            if let Some(layout) = kept()? {
                return Ok(layout);
            }
            let named = match all.entry(datatype) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(place) => {
                    let recipe = Recipe::of(dialect, datatype)?;
                    let layout = Arc::new(Self::new(dialect, datatype, &recipe)?);
                    if !recipe.is_predefined() {
                        let layout = Box::into_raw(Box::new(layout));
                        pmpi::Type_set_attr(datatype, (*KEY)?, layout.expose_provenance())?;
                        return Ok(&*layout);
                    }
                    *place.insert(Box::leak(Box::new((datatype, layout))))
                }
            };
            RECENT[spread(datatype)].store(std::ptr::from_ref(named).cast_mut(), Release);
            Ok(&named.1)
        }
    }

    unsafe fn new(dialect: &Dialect, datatype: Handle, recipe: &Recipe) -> Result<Self> {
        let mut layout = Self::default();
        // SAFETY: the caller passes a datatype, and its recipe has datatypes.
        unsafe {
            pmpi::Type_get_extent(datatype, &mut 0, &mut layout.extent)?;
            if recipe.is_predefined() {
                layout.describe(datatype, recipe)?;
            }
            let mut is_mixed = false;
            for (index, mut handle) in recipe.parts.iter().copied().enumerate() {
                let inner = Recipe::of(dialect, handle)?;
                let (part, before) = (Self::new(dialect, handle, &inner)?, layout.size);
                if !inner.is_predefined() {
                    pmpi::Type_free(&mut handle)?;
                }
                recipe.place(dialect, index, part.extent, &mut |at, count| {
                    part.runs(count).for_each(|it| layout.add(at + it.offset, it.length));
                });
                if layout.size != before {
                    let kind = |it: &Self| it.element.map(|it| (it.family, it.size));
                    is_mixed |= before != 0 && kind(&layout) != kind(&part);
                    layout.element = part.element.filter(|_| !is_mixed);
                }
            }
        }
        Ok(layout)
    }

    /// Makes it that of a predefined datatype.
    unsafe fn describe(&mut self, handle: Handle, recipe: &Recipe) -> Result {
        let (mut name, mut span) = ([0; 256], 0);
        // SAFETY: the caller passes a datatype, and no MPI's `MPI_MAX_OBJECT_NAME` is longer.
        let size = unsafe {
            pmpi::Type_get_name(handle, name.as_mut_ptr(), &mut 0)?;
            pmpi::Type_get_true_extent(handle, &mut 0, &mut span)?;
            pmpi::size(handle)?
        };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
        let family = recipe.family().unwrap_or_else(|| Family::of_name(&name));
        // Only a pair has a gap, which is before its `int`.
        let last = size.min(size_of::<c_int>());
        self.add(0, size - last);
        self.add(span - last as isize, last);
        self.element = Some(Element { handle, family, size, number: family.number(size) });
        Ok(())
    }

    fn add(&mut self, offset: isize, length: usize) {
        let end = offset + length as isize;
        match self.runs.last_mut() {
            _ if length == 0 => return,
            Some(last) if last.offset + last.length as isize == offset => last.length += length,
            _ => self.runs.push(Run { offset, length }),
        }
        let [low, high] = if self.size == 0 { [offset, end] } else { self.bounds };
        (self.bounds, self.size) = ([low.min(offset), high.max(end)], self.size + length);
    }

    /// The one run that `count` of it are, if they have no gap.
    #[inline]
    pub fn single_run(&self, count: usize) -> Option<Run> {
        match self.runs[..] {
            [run] if count == 1 || run.length as isize == self.extent => {
                Some(Run { length: run.length * count, ..run })
            }
            _ => None,
        }
    }

    pub fn runs(&self, count: usize) -> impl Iterator<Item = Run> {
        let single = self.single_run(count);
        let repeats = if single.is_some() || self.size == 0 { 0 } else { count as isize };
        single.into_iter().chain((0..repeats).flat_map(move |index| {
            let start = index.wrapping_mul(self.extent);
            self.runs.iter().map(move |&it| Run { offset: it.offset.wrapping_add(start), ..it })
        }))
    }

    /// Where the first byte of `count` of it is and where the last ends, for a count above zero.
    #[inline]
    pub fn bounds(&self, count: usize) -> [i128; 2] {
        let last = (count as i128 - 1) * self.extent as i128;
        [self.bounds[0] as i128 + last.min(0), self.bounds[1] as i128 + last.max(0)]
    }
}

/// Some of the program's memory.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub address: usize,
    pub count: usize,
    pub layout: &'a Arc<Layout>,
}

impl Data<'_> {
    #[inline]
    pub fn bytes(self) -> usize {
        self.count * self.layout.size
    }

    /// Its first byte, if it has no gap.
    #[inline]
    pub fn gapless(self) -> Option<usize> {
        self.layout.single_run(self.count).map(|run| self.address.wrapping_add_signed(run.offset))
    }

    /// Calls `copy` with each run's address, its place among the first `bytes`, and its length.
    fn walk(self, bytes: usize, mut copy: impl FnMut(*mut u8, usize, usize)) {
        let _ = self.layout.runs(self.count).try_fold(0, |done, Run { offset, length }| {
            let address = with_exposed_provenance_mut(self.address.wrapping_add_signed(offset));
            copy(address, done, length.min(bytes - done));
            Some(done + length).filter(|&done| done < bytes)
        });
    }

    /// # Safety
    /// The memory can be read.
    pub unsafe fn packed(self) -> Vec<u8> {
        let mut packed = Vec::<u8>::with_capacity(self.bytes());
        // SAFETY: the caller's promise, and the runs have that many bytes.
        unsafe {
            let start = packed.as_mut_ptr();
            self.walk(self.bytes(), |from, at, length| copy_run(from, start.add(at), length));
            packed.set_len(self.bytes());
        }
        packed
    }

    /// # Safety
    /// The memory can be written.
    pub unsafe fn unpack(self, packed: &[u8]) {
        // SAFETY: the caller's promise.
        self.walk(packed.len(), |to, at, length| unsafe {
            copy_run(packed[at..].as_ptr(), to, length)
        });
    }
}

#[inline(always)]
unsafe fn copy_run(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: the caller's promise. A known length spares a column of numbers a call for each.
    unsafe {
        match length {
            8 => copy_nonoverlapping(from, to, 8),
            // On some CPUs the C library is slow at long copies.
            _ => racy::write(to, std::slice::from_raw_parts(from, length)),
        }
    }
}
