//! The one table of an endpoint's operations in flight.
//!
//! It is a slab whose insertion is always inlined. A record that is passed to a function goes
//! through the stack, and copying it from there costs a message a tenth of its time.

use ferrule_abi::Completion;

use super::loans::Loan;

/// What few operations need, or only those across a bus.
#[derive(Default)]
pub(super) struct Rare {
    /// A multi-receive's completions so far and, once known, in all.
    pub parts: (u64, u64),
    pub loan: Option<Loan>,
    /// On a device that can fail: its turn among those posted, and how it would fail.
    pub owed: Option<(u64, Completion)>,
}

struct Place<T> {
    record: Option<T>,
    rare: Option<Box<Rare>>,
    next_vacant: u32,
}

/// A front's record `T` of each operation, by its place.
pub struct Table<T> {
    places: Vec<Place<T>>,
    vacant: u32,
    records: u32,
}

impl<T> Table<T> {
    pub(super) fn new() -> Self {
        Self { places: Vec::new(), vacant: 0, records: 0 }
    }

    /// How many records it has.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.records as usize
    }

    /// The place that the next record will get.
    #[inline(always)]
    pub fn next_place(&self) -> usize {
        self.vacant as usize
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, record: Option<T>) -> u32 {
        let index = self.vacant;
        self.records += u32::from(record.is_some());
        let place = match self.places.get_mut(index as usize) {
            Some(place) => place,
            None => self.grow(),
        };
        // A vacant place owns nothing, which the compiler cannot know.
        std::mem::forget(std::mem::replace(&mut place.record, record));
        self.vacant = place.next_vacant;
        index
    }

    #[cold]
    fn grow(&mut self) -> &mut Place<T> {
        self.places.push_mut(Place { record: None, rare: None, next_vacant: self.vacant + 1 })
    }

    /// The record at `place`.
    #[inline(always)]
    pub fn get_mut(&mut self, place: usize) -> Option<&mut T> {
        self.places.get_mut(place)?.record.as_mut()
    }

    /// Takes it out, once its operation has had its last completion.
    #[inline(always)]
    pub fn remove(&mut self, index: usize) -> Option<T> {
        let place = self.places.get_mut(index)?;
        let record = place.record.take()?;
        place.next_vacant = std::mem::replace(&mut self.vacant, index as u32);
        self.records -= 1;
        Some(record)
    }

    /// Each record, with its place.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.places.iter().enumerate().filter_map(|(index, it)| Some((index, it.record.as_ref()?)))
    }

    pub(super) fn rare(&mut self, place: usize) -> &mut Rare {
        self.places[place].rare.get_or_insert_default()
    }

    /// For an operation that the NIC is done with. A place with no record is vacant again.
    pub(super) fn take_rare(&mut self, index: usize) -> Option<Box<Rare>> {
        let place = self.places.get_mut(index)?;
        let rare = place.rare.take()?;
        if place.record.is_none() {
            place.next_vacant = std::mem::replace(&mut self.vacant, index as u32);
        }
        Some(rare)
    }

    pub(super) fn owed(&self) -> impl Iterator<Item = (u64, Completion)> {
        self.places.iter().filter_map(|place| place.rare.as_ref()?.owed)
    }
}
