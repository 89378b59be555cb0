//! Atomics: libfabric's operations and types in the NIC's terms.

use std::ffi::c_int;

use ferrule_abi::{Atomic, AtomicOp, Datatype, Flags, INLINE_BYTES, Opcode};
use ferrule_ofi_abi::*;
use zerocopy::IntoBytes;

use super::arrivals::Arrival;
use super::posting::Rest;
use super::{Call, Endpoint, Place};
use crate::error::{Errno, Result, require};
use crate::limits;
use crate::pieces::{self, Pieces};
use crate::resources::Resources;

/// libfabric's three families of atomic calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Plain,
    Fetching,
    Comparing,
}

/// An atomic, as a call states it.
pub struct Request {
    pub form: Form,
    pub datatype: c_int,
    pub op: c_int,
    pub local: Operands,
}

/// An atomic's local memory. A read has no `operands`.
pub struct Operands {
    pub operands: Option<Pieces>,
    pub compares: Option<Pieces>,
    pub results: Option<Pieces>,
}

#[inline(always)]
fn translate(form: Form, datatype: c_int, op: c_int) -> Option<Atomic> {
    let datatype = match datatype {
        FI_INT8 => Datatype::I8,
        FI_UINT8 => Datatype::U8,
        FI_INT16 => Datatype::I16,
        FI_UINT16 => Datatype::U16,
        FI_INT32 => Datatype::I32,
        FI_UINT32 => Datatype::U32,
        FI_INT64 => Datatype::I64,
        FI_UINT64 => Datatype::U64,
        FI_FLOAT => Datatype::F32,
        FI_DOUBLE => Datatype::F64,
        FI_FLOAT_COMPLEX => Datatype::ComplexF32,
        FI_DOUBLE_COMPLEX => Datatype::ComplexF64,
        _ => return None,
    };
    let op = match op {
        FI_MIN => AtomicOp::Min,
        FI_MAX => AtomicOp::Max,
        FI_SUM => AtomicOp::Sum,
        FI_PROD => AtomicOp::Product,
        FI_LOR => AtomicOp::LogicalOr,
        FI_LAND => AtomicOp::LogicalAnd,
        FI_BOR => AtomicOp::Or,
        FI_BAND => AtomicOp::And,
        FI_LXOR => AtomicOp::LogicalXor,
        FI_BXOR => AtomicOp::Xor,
        FI_ATOMIC_READ if form == Form::Fetching => AtomicOp::Read,
        FI_ATOMIC_WRITE => AtomicOp::Write,
        FI_CSWAP => AtomicOp::SwapIfEqual,
        FI_CSWAP_NE => AtomicOp::SwapIfNotEqual,
        FI_CSWAP_LE => AtomicOp::SwapIfLessOrEqual,
        FI_CSWAP_LT => AtomicOp::SwapIfLess,
        FI_CSWAP_GE => AtomicOp::SwapIfGreaterOrEqual,
        FI_CSWAP_GT => AtomicOp::SwapIfGreater,
        FI_MSWAP => AtomicOp::MaskedSwap,
        _ => return None,
    };
    let fits = op.accepts(datatype) && op.compares() == (form == Form::Comparing);
    fits.then_some(Atomic { op, datatype })
}

/// The size of an element, if the NIC has this atomic.
#[inline(always)]
pub fn element_bytes(form: Form, datatype: c_int, op: c_int) -> Result<usize> {
    translate(form, datatype, op).map(|it| it.datatype.width()).ok_or(Errno(FI_EOPNOTSUPP))
}

impl Operands {
    /// The bytes at the target, which each of them has.
    #[inline(always)]
    fn length(&self) -> Result<usize> {
        let all = [&self.operands, &self.compares, &self.results];
        let mut lengths = all.into_iter().flatten().map(Pieces::length);
        let length = lengths.next().unwrap_or(0);
        require(lengths.all(|other| other == length), FI_EINVAL).map(|()| length)
    }

    /// Lays the arguments out as the NIC takes them: each operand before its compare value.
    fn arrange(&self, width: usize, into: &mut [u8]) -> Result {
        match (&self.operands, &self.compares) {
            (Some(operands), Some(compares)) if into.len() == 2 * width => {
                operands.gather(into);
                compares.gather(&mut into[width..]);
            }
            (Some(operands), Some(compares)) => {
                let (operands, compares) = (operands.to_vec()?, compares.to_vec()?);
                let pairs = operands.chunks(width).zip(compares.chunks(width));
                for (to, from) in into.chunks_mut(width).zip(pairs.flat_map(<[_; 2]>::from)) {
                    to.copy_from_slice(from);
                }
            }
            (Some(operands), None) => operands.gather(into),
            (None, _) => {}
        }
        Ok(())
    }
}

impl Endpoint {
    pub fn atomic(
        &mut self,
        resources: &mut Resources,
        call: Call,
        Request { form, datatype, op, local }: Request,
        to: Place,
    ) -> Result {
        let atomic = translate(form, datatype, op).ok_or(Errno(FI_EOPNOTSUPP))?;
        let operation = match form {
            Form::Plain => (Opcode::Atomic, FI_ATOMIC | FI_WRITE),
            _ => (Opcode::FetchAtomic, FI_ATOMIC | FI_READ),
        };
        let mut draft = self.admit_outgoing(resources, &call, operation, 0)?;
        let (length, width) = (local.length()?, atomic.datatype.width());
        require(length <= limits::ATOMIC_BYTES, FI_EMSGSIZE)?;
        let arrival = match form {
            Form::Plain => Arrival::Write,
            _ if atomic.op == AtomicOp::Read => Arrival::Read,
            _ => Arrival::Exchange,
        };
        let target = (call.address, to, length >> width.trailing_zeros());
        self.aim(resources, &mut draft.descriptor, target, arrival)?;
        (draft.descriptor.atomic_op, draft.descriptor.datatype) =
            (atomic.op as u8, atomic.datatype as u8);

        let bytes = length * atomic.arguments();
        match local {
            Operands { operands: Some(operands), .. } if matches!(form, Form::Plain) => {
                self.read_from(&mut draft, operands)?
            }
            _ if bytes <= INLINE_BYTES => {
                local.arrange(width, &mut draft.descriptor.local.as_mut_bytes()[..bytes])?;
                draft.descriptor.flags |= Flags::INLINE;
                draft.rest = local.results.map(|into| Box::new(Rest::Unpack(into)));
            }
            _ => {
                let mut arguments = pieces::zeroed(bytes)?;
                local.arrange(width, &mut arguments)?;
                draft.descriptor.local = self.local(&mut arguments);
                let into = local.results.ok_or(Errno(FI_EINVAL))?;
                draft.rest = Some(Box::new(Rest::Scatter(arguments, into)));
            }
        }
        draft.descriptor.length = length as u64;
        self.post(resources, draft);
        Ok(())
    }
}
