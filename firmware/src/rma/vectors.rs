//! Vector atomics on elements that no other NIC updates meanwhile. They need no locked instruction,
//! so the common ones take many elements at a time.

use ferrule_abi::{Atomic, AtomicOp, Datatype};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::atomics::{Arguments, alu};
use crate::dma::{Span, Stream};
use crate::halt::Halt;
use crate::memory::Memory;

const BLOCK_WORDS: usize = 128;

/// Applies `atomic` to all of `span`, or to none of it if it compares, and returns those bytes. The
/// old values fill `results`, unless that is empty.
#[inline(never)]
pub fn update_alone(
    (memory, stream): (&mut impl Memory, Stream),
    span: Span,
    atomic @ Atomic { op, datatype }: Atomic,
    operands: &[u8],
    results: &mut [u8],
) -> Result<usize, Halt> {
    use Datatype::*;
    if atomic.arguments() != 1 {
        return Ok(0);
    }
    let combine = |to: &mut [u8], from: &[u8]| match (op, datatype) {
        (AtomicOp::Write, _) => each(to, from, |_, new: u8| new),
        (AtomicOp::Xor, _) => each(to, from, |a: u8, b| a ^ b),
        (AtomicOp::Sum, F64 | ComplexF64) => each(to, from, |a: f64, b| a + b),
        (AtomicOp::Sum, F32 | ComplexF32) => each(to, from, |a: f32, b| a + b),
        (AtomicOp::Sum, U64 | I64) => each(to, from, u64::wrapping_add),
        (AtomicOp::Sum, U32 | I32) => each(to, from, u32::wrapping_add),
        (AtomicOp::Sum, U16 | I16) => each(to, from, u16::wrapping_add),
        (AtomicOp::Sum, U8 | I8) => each(to, from, u8::wrapping_add),
        (AtomicOp::Min, F64) => each(to, from, |a: f64, b| if b < a { b } else { a }),
        (AtomicOp::Max, F64) => each(to, from, |a: f64, b| if b > a { b } else { a }),
        _ => one_by_one(atomic, to, from),
    };
    let operands = operands.get(..span.length as usize).unwrap_or_default();
    let (mut block, mut results) = ([0_u64; BLOCK_WORDS], results.chunks_mut(8 * BLOCK_WORDS));
    for (index, operands) in operands.chunks(8 * BLOCK_WORDS).enumerate() {
        let at = span.start + (8 * BLOCK_WORDS * index) as u64;
        let values = &mut block.as_mut_bytes()[..operands.len()];
        memory.read(stream, at, values)?;
        if let Some(old) = results.next().and_then(|it| it.get_mut(..values.len())) {
            old.copy_from_slice(values);
        }
        if op != AtomicOp::Read {
            combine(values, operands);
            memory.write(at, values);
        }
    }
    Ok(operands.len())
}

fn one_by_one(atomic: Atomic, values: &mut [u8], operands: &[u8]) {
    let width = atomic.datatype.width();
    for (value, operand) in values.chunks_exact_mut(width).zip(operands.chunks_exact(width)) {
        let new = alu::apply(atomic, alu::value(value), Arguments::parse(operand, width));
        value.copy_from_slice(&new.to_le_bytes()[..width]);
    }
}

#[inline(always)]
fn each<T: FromBytes + IntoBytes + Immutable>(
    values: &mut [u8],
    operands: &[u8],
    combine: impl Fn(T, T) -> T,
) {
    let width = size_of::<T>();
    for (value, operand) in values.chunks_exact_mut(width).zip(operands.chunks_exact(width)) {
        if let (Ok(old), Ok(operand)) = (T::read_from_bytes(value), T::read_from_bytes(operand)) {
            value.copy_from_slice(combine(old, operand).as_bytes());
        }
    }
}
