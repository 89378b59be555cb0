//! Host memory for a NIC that runs on the host's own CPU, whose cache is then the NIC's cache.

use ferrule_abi::{Atomic, AtomicOp, Counters, Datatype, Descriptor, HostAddress};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Memory;
use crate::atomics::{Arguments, Element, alu};
use crate::dma::{Span, Stream};
use crate::halt::Halt;
use crate::platform::Coherent;

/// Works on host memory in place. Atomics use the CPU's, since several NICs may share a page.
#[derive(Debug)]
pub struct Direct<C>(pub C);

impl<C: Coherent> Direct<C> {
    #[inline(never)]
    fn update_any(&mut self, at: HostAddress, atomic: Atomic, arguments: Arguments) -> u128 {
        self.0.update(at, atomic.datatype.width(), |old| alu::apply(atomic, old, arguments))
    }
}

impl<C: Coherent> Memory for Direct<C> {
    const DIRECT: bool = true;
    type Bus = C;
    type Place = HostAddress;

    #[inline(always)]
    fn bus(&mut self) -> &mut C {
        &mut self.0
    }

    #[inline(always)]
    fn load<T: FromBytes + IntoBytes>(&mut self, _: Stream, from: HostAddress) -> Result<T, Halt> {
        Ok(self.0.load(from))
    }

    #[inline(always)]
    fn find_descriptors(
        &mut self,
        _: Stream,
        first: HostAddress,
        count: u32,
    ) -> Option<(HostAddress, u32)> {
        Some((first, count))
    }

    #[inline(always)]
    fn with_descriptors<R>(
        first: HostAddress,
        count: u32,
        work: impl FnOnce(&[Descriptor]) -> Option<R>,
    ) -> Option<R> {
        C::with_descriptors(first, count, work)
    }

    #[inline(always)]
    fn store<T: IntoBytes + Immutable>(&mut self, to: HostAddress, value: T) {
        self.0.store(to, value);
    }

    #[inline(always)]
    fn publish(&mut self, to: HostAddress, word: u64) {
        self.0.publish(to, word);
    }

    #[inline(always)]
    fn table_entry<T: FromBytes + IntoBytes>(&mut self, from: HostAddress) -> Result<T, Halt> {
        Ok(self.0.load(from))
    }

    #[inline(always)]
    fn resident_entry<T: FromBytes + IntoBytes>(&mut self, from: HostAddress) -> Option<T> {
        Some(self.0.load(from))
    }

    #[inline(always)]
    fn set_table_entry<T: IntoBytes + Immutable>(&mut self, to: HostAddress, value: T) {
        self.0.store(to, value);
    }

    fn grow(&mut self, area: HostAddress, bytes: u64) -> Option<HostAddress> {
        self.0.grow(area, bytes)
    }

    #[inline(always)]
    fn read(&mut self, _: Stream, from: HostAddress, into: &mut [u8]) -> Result<(), Halt> {
        self.0.read(from, into);
        Ok(())
    }

    #[inline(always)]
    fn write(&mut self, to: HostAddress, bytes: &[u8]) {
        self.0.write(to, bytes);
    }

    #[inline(always)]
    fn copy(&mut self, to: HostAddress, from: Span) -> Result<(), Halt> {
        self.0.copy(to, from.start, from.length as usize);
        Ok(())
    }

    #[inline(always)]
    fn update(
        &mut self,
        _: Stream,
        element: Element,
        atomic: Atomic,
        arguments: Arguments,
    ) -> Result<u128, Halt> {
        let at = element.address;
        if !matches!(atomic.datatype, Datatype::U64 | Datatype::I64) {
            if (atomic.op, atomic.datatype) == (AtomicOp::Sum, Datatype::F64) {
                let addend = f64::from_bits(arguments.operand as u64);
                let add = |old| (f64::from_bits(old) + addend).to_bits();
                return Ok(self.0.update_word(at, add).into());
            }
            return Ok(self.update_any(at, atomic, arguments));
        }
        let (operand, compare) = (arguments.operand as u64, arguments.compare as u64);
        let old = match atomic.op {
            AtomicOp::Sum => self.0.add_word(at, operand),
            AtomicOp::Xor => self.0.xor_word(at, operand),
            _ => self.0.update_word(at, |old| alu::apply_integer(atomic, old, operand, compare)),
        };
        Ok(old.into())
    }

    #[inline(always)]
    fn expect_write(&mut self, to: HostAddress) {
        self.0.prefetch(to);
    }

    #[inline(always)]
    fn expect_word(&mut self, from: HostAddress) {
        self.0.prefetch_for_reading(from);
    }

    fn report(&self, counters: &mut Counters) {
        let (visits, sends) = (self.0.visits(), self.0.sends_beside());
        counters.descriptors += visits + sends;
        counters.messages_sent += sends;
        counters.direct_operations += visits;
    }
}
