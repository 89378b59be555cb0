//! The call that made a datatype, and where that puts its parts.

use std::ffi::c_int;
use std::sync::LazyLock;

use super::dialect::Dialect;
use super::elements::Family;
use super::error::Result;
use crate::layer::abi::Handle;
use crate::layer::{loaded, pmpi};

/// In the order of both ABIs. Three are there twice, since Fortran had calls of its own.
const COMBINERS: [Combiner; 20] = {
    use Combiner::*;
    [
        Predefined(None),
        Same,
        Contiguous,
        Vector,
        ByteVector,
        ByteVector,
        Indexed,
        ByteIndexed,
        ByteIndexed,
        Blocks,
        Structure,
        Structure,
        Subarray,
        Distributed,
        Predefined(Some(Family::Real)),
        Predefined(Some(Family::Complex)),
        Predefined(Some(Family::Signed)),
        Same,
        ByteBlocks,
        Predefined(Some(Family::Pair)),
    ]
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Combiner {
    Predefined(Option<Family>),
    /// A duplicate, or one with another extent.
    Same,
    Contiguous,
    Vector,
    ByteVector,
    Indexed,
    ByteIndexed,
    Blocks,
    ByteBlocks,
    Structure,
    Subarray,
    Distributed,
}

/// With MPI-4's counts, the older calls refuse a datatype that was made with those.
static HAS_LARGE_COUNTS: LazyLock<bool> =
    LazyLock::new(|| loaded::mpi().and_then(|it| it.find(c"PMPI_Type_get_contents_c")).is_some());

pub struct Recipe {
    combiner: Combiner,
    /// In the order of the call's arguments.
    numbers: Vec<isize>,
    /// The caller frees those that are not predefined.
    pub parts: Vec<Handle>,
}

/// A dimension of an array: its size, and the start and length of each stretch that is taken.
type Dimension = (isize, Vec<(isize, isize)>);

impl Recipe {
    pub unsafe fn of(dialect: &Dialect, datatype: Handle) -> Result<Self> {
        let (mut counts, mut code) = ([0_i64; 4], 0);
        // SAFETY: the caller passes a datatype, and each list has the room that the envelope asks.
        unsafe {
            if *HAS_LARGE_COUNTS {
                let [ints, addresses, large, parts] = &mut counts;
                pmpi::Type_get_envelope_c(datatype, ints, addresses, large, parts, &mut code)?;
            } else {
                let [mut ints, mut addresses, mut parts] = [0; 3];
                pmpi::Type_get_envelope(
                    datatype,
                    &mut ints,
                    &mut addresses,
                    &mut parts,
                    &mut code,
                )?;
                counts = [ints, addresses, 0, parts].map(i64::from);
            }
            let Some(&combiner) = COMBINERS.get((code - dialect.first_combiner) as usize) else {
                refuse!(Type, "the layer knows no combiner {code}; set FERRULE_WINDOWS=mpi")
            };
            if let Combiner::Predefined(_) = combiner {
                return Ok(Self { combiner, numbers: Vec::new(), parts: Vec::new() });
            }
            let [a, b, c, d] = counts;
            let (mut ints, mut addresses) = (vec![0; a as usize], vec![0; b as usize]);
            let (mut large, mut parts) = (vec![0; c as usize], vec![Handle(0); d as usize]);
            let (i, j, k, l) =
                (ints.as_mut_ptr(), addresses.as_mut_ptr(), large.as_mut_ptr(), parts.as_mut_ptr());
            match *HAS_LARGE_COUNTS {
                true => pmpi::Type_get_contents_c(datatype, a, b, c, d, i, j, k, l),
                false => pmpi::Type_get_contents(datatype, a as _, b as _, d as _, i, j, l),
            }?;
            let mut numbers: Vec<_> =
                ints.into_iter().map(|it| it as isize).chain(addresses).collect();
            let before = match combiner {
                Combiner::Subarray => 1,
                Combiner::Distributed => 3,
                _ => 0,
            };
            numbers.splice(before..before, large);
            let parts = (0..parts.len()).map(|index| dialect.read(parts.as_ptr(), index)).collect();
            Ok(Self { combiner, numbers, parts })
        }
    }

    pub fn is_predefined(&self) -> bool {
        matches!(self.combiner, Combiner::Predefined(_))
    }

    /// Of a predefined datatype that has no name.
    pub fn family(&self) -> Option<Family> {
        if let Combiner::Predefined(family) = self.combiner { family } else { None }
    }

    /// Gives `put` the offset and the count of each block of one part, in order.
    pub fn place(
        &self,
        dialect: &Dialect,
        part: usize,
        extent: isize,
        put: &mut dyn FnMut(isize, usize),
    ) {
        use Combiner::*;
        let numbers = &self.numbers[..];
        let count = numbers.first().map_or(0, |&it| it as usize);
        let unit = if matches!(self.combiner, Vector | Indexed | Blocks) { extent } else { 1 };
        let mut block = |offset: isize, count: isize| put(offset * unit, count as usize);
        match self.combiner {
            Predefined(_) | Same => block(0, 1),
            Contiguous => block(0, numbers[0]),
            Vector | ByteVector => {
                (0..numbers[0]).for_each(|at| block(at * numbers[2], numbers[1]))
            }
            Indexed | ByteIndexed => {
                (1..=count).for_each(|at| block(numbers[count + at], numbers[at]));
            }
            Blocks | ByteBlocks => {
                numbers[2..].iter().for_each(|&offset| block(offset, numbers[1]))
            }
            Structure => block(numbers[1 + count + part], numbers[1 + part]),
            Subarray | Distributed => {
                let mut dimensions = match self.combiner {
                    Subarray => self.subarray(),
                    _ => self.distribution(dialect),
                };
                if numbers.last() != Some(&(dialect.order_c as isize)) {
                    dimensions.reverse();
                }
                walk(&dimensions, 0, &mut |index, count| block(index * extent, count));
            }
        }
    }

    fn subarray(&self) -> Vec<Dimension> {
        let count = self.numbers[0] as usize;
        let dimension = |at: usize| {
            let [size, length, start] = [0, 1, 2].map(|list| self.numbers[1 + list * count + at]);
            (size, vec![(start, length)])
        };
        (0..count).map(dimension).collect()
    }

    fn distribution(&self, dialect: &Dialect) -> Vec<Dimension> {
        let (mut ranks, rank, count) = (self.numbers[0], self.numbers[1], self.numbers[2] as usize);
        let dimension = |at: usize| {
            let [size, kind, argument, shares] =
                [0, 1, 2, 3].map(|list| self.numbers[3 + list * count + at]);
            // Ranks fill their grid by rows, whatever the array's order.
            ranks /= shares;
            let (share, kind) = (rank / ranks % shares, kind as c_int);
            let block = match argument {
                _ if kind != dialect.distribute_block && kind != dialect.distribute_cyclic => size,
                1.. => argument,
                _ if kind == dialect.distribute_block => (size + shares - 1) / shares,
                _ => 1,
            };
            let starts = (share * block..size).step_by((shares * block).max(1) as usize);
            (size, starts.map(|start| (start, block.min(size - start))).collect())
        };
        (0..count).map(dimension).collect()
    }
}

/// Gives `put` each stretch of the last dimension, by the index of its first element.
fn walk(dimensions: &[Dimension], outer: isize, put: &mut dyn FnMut(isize, isize)) {
    let Some(((size, stretches), inner)) = dimensions.split_first() else { return };
    for &(start, length) in stretches {
        let first = outer * size + start;
        match inner {
            [] => put(first, length),
            _ => (first..first + length).for_each(|index| walk(inner, index, put)),
        }
    }
}
