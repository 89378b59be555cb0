//! The constants of one-sided MPI, in the two ABIs whose windows the layer serves.

use std::ffi::{CStr, c_int};
use std::sync::LazyLock;

use super::error::Class;
use crate::layer::abi::{Abi, Code, Handle, MPICH_INT};
use crate::layer::loaded;

pub struct Dialect {
    pub is_open_mpi: bool,
    /// The bits of a word that are a handle's.
    pub mask: usize,
    pub no_rank: c_int,
    pub exclusive: c_int,
    pub shared: c_int,
    /// Assertions.
    pub no_check: c_int,
    pub no_succeed: c_int,
    pub assertions: c_int,
    /// Keys of attributes, and values of the second.
    pub flavor_key: c_int,
    pub model_key: c_int,
    pub unified: c_int,
    pub separate: c_int,
    /// `MPI_COMBINER_NAMED`, which the others follow in one order.
    pub first_combiner: c_int,
    pub order_c: c_int,
    pub distribute_block: c_int,
    pub distribute_cyclic: c_int,
    pub byte: Handle,
    pub comm_self: Handle,
    pub no_comm: Handle,
    pub no_datatype: Handle,
    pub no_group: Handle,
    pub no_info: Handle,
    pub errors_are_fatal: Handle,
    pub errors_return: Handle,
    /// In the order of `elements::OPERATIONS`.
    pub operations: [Handle; 14],
}

static DIALECT: LazyLock<Option<Dialect>> = LazyLock::new(|| match Abi::get() {
    Abi::OpenMpi(_) => Some(Dialect::open_mpi()),
    Abi::Mpich { int: MPICH_INT, .. } => Some(Dialect::mpich()),
    _ => None,
});

impl Dialect {
    pub fn known() -> Option<&'static Self> {
        DIALECT.as_ref()
    }

    #[inline]
    pub fn get() -> &'static Self {
        Self::known().expect("no window of another MPI is served")
    }

    fn open_mpi() -> Self {
        let object = |name: &CStr| Handle(loaded::of_mpi(name));
        Self {
            is_open_mpi: true,
            mask: usize::MAX,
            no_rank: -2,
            exclusive: 1,
            shared: 2,
            no_check: 1,
            no_succeed: 16,
            assertions: 31,
            flavor_key: 10,
            model_key: 11,
            unified: 0,
            separate: 1,
            first_combiner: 0,
            order_c: 0,
            distribute_block: 0,
            distribute_cyclic: 1,
            byte: object(c"ompi_mpi_byte"),
            comm_self: object(c"ompi_mpi_comm_self"),
            no_comm: object(c"ompi_mpi_comm_null"),
            no_datatype: object(c"ompi_mpi_datatype_null"),
            no_group: object(c"ompi_mpi_group_null"),
            no_info: object(c"ompi_mpi_info_null"),
            errors_are_fatal: object(c"ompi_mpi_errors_are_fatal"),
            errors_return: object(c"ompi_mpi_errors_return"),
            operations: [
                c"ompi_mpi_op_max",
                c"ompi_mpi_op_min",
                c"ompi_mpi_op_sum",
                c"ompi_mpi_op_prod",
                c"ompi_mpi_op_land",
                c"ompi_mpi_op_band",
                c"ompi_mpi_op_lor",
                c"ompi_mpi_op_bor",
                c"ompi_mpi_op_lxor",
                c"ompi_mpi_op_bxor",
                c"ompi_mpi_op_minloc",
                c"ompi_mpi_op_maxloc",
                c"ompi_mpi_op_replace",
                c"ompi_mpi_op_no_op",
            ]
            .map(object),
        }
    }

    fn mpich() -> Self {
        Self {
            is_open_mpi: false,
            mask: u32::MAX as usize,
            no_rank: -1,
            exclusive: 234,
            shared: 235,
            no_check: 1 << 10,
            no_succeed: 1 << 14,
            assertions: 31 << 10,
            flavor_key: 0x6600_0007,
            model_key: 0x6600_0009,
            unified: 2,
            separate: 1,
            first_combiner: 1,
            order_c: 56,
            distribute_block: 121,
            distribute_cyclic: 122,
            byte: Handle(0x4c00_010d),
            comm_self: Handle(0x4400_0001),
            no_comm: Handle(0x0400_0000),
            no_datatype: Handle(0x0c00_0000),
            no_group: Handle(0x0800_0000),
            no_info: Handle(0x1c00_0000),
            errors_are_fatal: Handle(0x5400_0000),
            errors_return: Handle(0x5400_0001),
            operations: std::array::from_fn(|index| Handle(0x5800_0001 + index)),
        }
    }

    pub fn code(&self, class: Class) -> Code {
        class.codes()[usize::from(!self.is_open_mpi)]
    }

    /// A handle that can be compared.
    #[inline]
    pub fn clean(&self, handle: Handle) -> Handle {
        Handle(handle.0 & self.mask)
    }

    /// Whether `handle` is neither `null` nor zero.
    pub fn is_some(&self, handle: Handle, null: Handle) -> bool {
        ![Handle(0), null].contains(&self.clean(handle))
    }

    /// # Safety
    /// `list` has more than `index` of the MPI's own handles.
    pub unsafe fn read(&self, list: *const Handle, index: usize) -> Handle {
        let abi = Abi::get();
        // SAFETY: the caller's promise.
        unsafe { abi.read(list.byte_add(index * abi.handle_bytes())) }
    }
}
