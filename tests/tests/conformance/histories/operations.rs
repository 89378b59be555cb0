//! Random operations on a plot. Each is applied to flat memory as it is drawn.

use std::ops::Range;

use fastrand::Rng;
use ferrule::{AtomicOp, RemoteWindow, Sink, Source, Work};
use ferrule_tests::oracle::Value;
use ferrule_tests::{for_every_type, pattern};
use zerocopy::IntoBytes;

use super::actor::{Actor, Expected};
use super::draw::{self, one_of};

pub type Operation = (Work<'static>, Expected);

/// Where an operation may go, and who posts it.
pub struct Site<'a> {
    pub actor: &'a mut Actor,
    pub window: RemoteWindow,
    pub flat: &'a mut [u8],
    pub plot: Range<usize>,
    /// Whether others work here too, so that only operations which commute will do.
    pub common: bool,
}

pub fn draw(site: &mut Site<'_>, random: &mut Rng) -> Operation {
    match random.u8(0..10) {
        0..2 if !site.common => put(site, random),
        2..4 if !site.common => get(site, random),
        _ => loop {
            // A one-byte type fits anywhere.
            if let Some(operation) = one_of(random, &for_every_type!(atomic))(site, random) {
                break operation;
            }
        },
    }
}

/// The arena's `range`, in two pieces.
fn halves(site: &Site<'_>, range: &Range<usize>, random: &mut Rng) -> [Sink; 2] {
    let middle = random.usize(range.start..=range.end);
    [range.start..middle, middle..range.end].map(|half| site.actor.arena.slice(half))
}

fn put(site: &mut Site<'_>, random: &mut Rng) -> Operation {
    let range = draw::part(random, &site.plot);
    let (at, data) = (site.window.at(range.start as u64), pattern(random.u64(..), range.len()));
    site.flat[range].copy_from_slice(&data);
    let staged = site.actor.stage(&data);
    let work = match data[..] {
        [byte] => Work::put_value(at, byte),
        [a, b, c, d] => Work::put_value(at, u32::from_le_bytes([a, b, c, d])),
        _ if random.bool() => Work::put(at, site.actor.arena.slice(staged)),
        _ => Work::put(at, Source::gather(halves(site, &staged, random))),
    };
    (work, Expected::Nothing)
}

fn get(site: &mut Site<'_>, random: &mut Rng) -> Operation {
    let range = draw::part(random, &site.plot);
    let (at, data) = (site.window.at(range.start as u64), site.flat[range].to_vec());
    let staged = site.actor.stage(&vec![0; data.len()]);
    let work = match data.len() {
        1 => return (Work::get_value::<u8>(at), Expected::Value(data)),
        4 => return (Work::get_value::<u32>(at), Expected::Value(data)),
        _ if random.bool() => Work::get(at, site.actor.arena.slice(staged.clone())),
        _ => Work::get(at, Sink::scatter(halves(site, &staged, random))),
    };
    (work, Expected::Bytes(staged, data))
}

/// `None` if the plot has no room for a `T`, or the operation that was drawn does not suit it.
fn atomic<T: Value>(site: &mut Site<'_>, random: &mut Rng) -> Option<Operation> {
    let width = size_of::<T>();
    let elements = site.plot.start.div_ceil(width)..site.plot.end / width;
    let op = match random.u8(0..3) {
        _ if site.common => AtomicOp::Xor,
        0 => AtomicOp::Sum,
        _ => one_of(random, AtomicOp::ALL),
    };
    let may_make_nan = !T::EXACT && matches!(op, AtomicOp::Sum | AtomicOp::Product);
    if elements.is_empty() || !T::accepts(op) || may_make_nan {
        return None;
    }
    let (is_vector, fetches) = (random.u8(0..3) == 0, !site.common && random.bool());
    let first = random.usize(elements.clone());
    let end = if is_vector { random.usize(first..=elements.end) } else { first + 1 };
    let (at, target) =
        (site.window.at((first * width) as u64), &mut site.flat[first * width..end * width]);

    let (olds, mut arguments) = (target.to_vec(), Vec::<T>::new());
    for element in target.chunks_mut(width) {
        let old = T::read_from_bytes(element).unwrap();
        let mut any = || T::read_from_bytes(&pattern(random.u64(..), width)).unwrap();
        let (operand, other) = (any(), any());
        let compare =
            if is_vector || fetches { one_of(random, &[old, other]) } else { T::default() };
        element.copy_from_slice(T::apply(op, old, operand, compare)?.as_bytes());
        arguments.extend(&[operand, compare][..1 + usize::from(op.compares())]);
    }

    if is_vector {
        let staged = site.actor.stage(arguments.as_bytes());
        let (results, local) =
            (staged.start..staged.start + olds.len(), site.actor.arena.slice(staged));
        return Some(match fetches {
            true => (Work::fetch_vector::<T>(at, op, local), Expected::Bytes(results, olds)),
            false => (Work::atomic_vector::<T>(at, op, local), Expected::Nothing),
        });
    }
    Some(match arguments[..] {
        [operand, compare] if fetches => {
            (Work::compare_swap(at, op, compare, operand), Expected::Value(olds))
        }
        _ if fetches => (Work::fetch::<T>(at, op, arguments[0]), Expected::Value(olds)),
        _ => (Work::atomic(at, op, arguments[0]), Expected::Nothing),
    })
}
