//! Vector atomics on a window that no other NIC works on. They need no locked instruction, so the
//! common ones take many elements at a time.

use ferrule_abi::{Atomic, AtomicOp, Datatype};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::dma::{Span, Stream};
use crate::halt::Halt;
use crate::memory::Memory;

const BLOCK_WORDS: usize = 128;

/// Applies `atomic` to all of `span` or to none of it, and returns those bytes. The old values fill
/// `results`, unless that is empty.
#[inline(never)]
pub fn update_alone(
    (memory, stream): (&mut impl Memory, Stream),
    span: Span,
    Atomic { op, datatype }: Atomic,
    operands: &[u8],
    results: &mut [u8],
) -> Result<usize, Halt> {
    use Datatype::*;
    let combine: fn(&mut [u8], &[u8]) = match (op, datatype) {
        (AtomicOp::Read, _) => |_, _| {},
        (AtomicOp::Write, _) => |to, from| each(to, from, |_, new: u8| new),
        (AtomicOp::Xor, _) => |to, from| each(to, from, |a: u8, b| a ^ b),
        (AtomicOp::Sum, F64 | ComplexF64) => |to, from| each(to, from, |a: f64, b| a + b),
        (AtomicOp::Sum, F32 | ComplexF32) => |to, from| each(to, from, |a: f32, b| a + b),
        (AtomicOp::Sum, U64 | I64) => |to, from| each(to, from, u64::wrapping_add),
        (AtomicOp::Sum, U32 | I32) => |to, from| each(to, from, u32::wrapping_add),
        (AtomicOp::Sum, U16 | I16) => |to, from| each(to, from, u16::wrapping_add),
        (AtomicOp::Sum, U8 | I8) => |to, from| each(to, from, u8::wrapping_add),
        _ => return Ok(0),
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
