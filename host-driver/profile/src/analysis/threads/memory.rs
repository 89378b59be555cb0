//! Which object is at an address of one process.

use std::collections::BTreeMap;

use ferrule_trace::{Event, Trace};
use rustc_hash::FxHashMap;

use crate::Object;
use crate::analysis::tally::Tallies;
use crate::variables::{Base, Variables};

/// An object's number, if it is known, and an offset in it.
pub(super) type Position = (Option<u32>, u64);

#[derive(Default)]
pub(super) struct Memory {
    /// By start: the end, and the object. None overlap.
    extents: BTreeMap<u64, (u64, u32)>,
    /// By module.
    variables: FxHashMap<u32, Variables>,
    /// By site: what it allocates, or what the unnamed parts of its frame are.
    by_site: FxHashMap<u32, Option<u32>>,
    /// By site.
    locals: FxHashMap<u32, Vec<(Base, i64, u32)>>,
}

impl Memory {
    #[inline]
    pub fn find(&self, address: u64) -> Option<Position> {
        let (start, &(end, object)) = self.extents.range(..=address).next_back()?;
        (address < end).then_some((Some(object), address - start))
    }

    fn put(&mut self, start: u64, end: u64, object: Option<u32>) {
        if start >= end {
            return;
        }
        while let Some((&old, &(old_end, _))) = self.extents.range(..end).next_back()
            && old_end > start
        {
            self.extents.remove(&old);
        }
        self.extents.extend(object.map(|object| (start, (end, object))));
    }

    pub fn map(&mut self, event: &Event, trace: &Trace, tallies: &mut Tallies) {
        let Some(module) = trace.modules().get(event.peer as usize) else { return };
        let mut variables = tallies.spots.variables(module);
        for (address, (bytes, object)) in std::mem::take(&mut variables.statics) {
            let start = event.address.wrapping_add(address);
            self.put(start, start.saturating_add(bytes), Some(tallies.evidence.number(object)));
        }
        self.variables.insert(event.peer, variables);
    }

    pub fn allocate(&mut self, event: &Event, trace: &Trace, tallies: &mut Tallies) {
        let object = (!event.awaited).then(|| self.of_site(event.site, true, trace, tallies));
        self.put(event.address, event.address.saturating_add(event.window), object.flatten());
    }

    /// Each local variable is taken to reach as far as the next.
    pub fn frame(&mut self, event: &Event, trace: &Trace, tallies: &mut Tallies) {
        let (start, end) = (event.address, event.address.saturating_add(event.window));
        let locals = self.locals.entry(event.site).or_insert_with(|| {
            let frame = trace.sites()[event.site as usize].frames.first();
            let locals =
                frame.and_then(|it| Some(self.variables.get(&it.module)?.locals_at(it.address)));
            let locals = locals.into_iter().flatten();
            locals
                .map(|it| (it.base, it.offset, tallies.evidence.number(it.object.clone())))
                .collect()
        });
        let place = |&(base, offset, object): &(Base, i64, u32)| {
            let base = match base {
                Base::StackPointer => start,
                Base::FramePointer => event.time_ns,
                Base::FrameEnd => end,
            };
            (base.wrapping_add_signed(offset), Some(object))
        };
        let mut parts: Vec<_> =
            locals.iter().map(place).filter(|it| (start..end).contains(&it.0)).collect();
        parts.insert(0, (start, self.of_site(event.site, false, trace, tallies)));
        parts.sort_by_key(|part| part.0);
        for (at, &(start, object)) in parts.iter().enumerate() {
            self.put(start, parts.get(at + 1).map_or(end, |next| next.0), object);
        }
    }

    fn of_site(
        &mut self,
        site: u32,
        allocated: bool,
        trace: &Trace,
        tallies: &mut Tallies,
    ) -> Option<u32> {
        *self.by_site.entry(site).or_insert_with(|| {
            let lines = tallies.spots.own_lines(&trace.sites()[site as usize], trace.modules());
            let (place, caller) =
                (lines.first()?.clone(), lines.get(1).filter(|_| allocated).cloned());
            let what = if allocated { "the memory allocated in" } else { "a local variable of" };
            let name = format!("{what} {}", place.function.as_deref().unwrap_or("a function"));
            Some(tallies.evidence.number(Object {
                name,
                file: place.file,
                line: place.line,
                allocated,
                caller,
            }))
        })
    }
}
