//! The answers in which a window differs from its shell.

use std::ffi::c_int;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::LazyLock;

use super::creation::{POLICIES, POLICY_KEY};
use super::error::Result;
use super::table;
use super::window::{Flavor, Window};
use crate::layer::abi::{Buffer, Code, Handle, SUCCESS};
use crate::layer::{loaded, pmpi};

impl Window {
    fn attribute(&self, key: c_int) -> Option<*const c_int> {
        let flavor = (key == self.dialect.flavor_key).then_some((&raw const self.flavor).cast());
        flavor.or((key == self.dialect.model_key).then_some(&raw const self.model))
    }

    /// Open MPI's Fortran reads attributes past the profiling interface, from where C's point to.
    pub unsafe fn correct_shell(&self) -> pmpi::Result {
        let keys = [self.dialect.flavor_key, self.dialect.model_key];
        for key in keys.into_iter().filter(|_| self.dialect.is_open_mpi) {
            let (mut kept, mut is_found) = (0, 0);
            // SAFETY: the shell is a window, and each of these attributes points to its own `int`.
            unsafe {
                pmpi::Win_get_attr(self.shell, key, &raw mut kept, &raw mut is_found)?;
                if let Some(value) = self.attribute(key).filter(|_| is_found != 0) {
                    with_exposed_provenance_mut::<c_int>(kept).write(*value);
                }
            }
        }
        Ok(())
    }

    /// Replaces the `value` that the shell has given.
    pub unsafe fn correct_attribute(&self, key: c_int, value: *mut usize) {
        if let Some(own) = self.attribute(key) {
            // SAFETY: the MPI has just written it.
            unsafe { value.write_unaligned(own.expose_provenance()) };
        }
    }

    pub unsafe fn get_group(&self, group: *mut Handle) -> Result {
        require!(!group.is_null(), Argument, "the group is null; give room for one");
        // SAFETY: the call's contract. Leaving out no rank makes a copy.
        Ok(unsafe { pmpi::Group_excl(self.group, 0, &0, group) }?)
    }

    /// Adds to the `info` that the shell has given.
    pub unsafe fn add_info(&self, info: *mut Handle) -> pmpi::Result {
        let policy = POLICIES[self.policy as usize].1;
        // SAFETY: the call's contract.
        unsafe { pmpi::Info_set(self.dialect.read(info, 0), POLICY_KEY.as_ptr(), policy.as_ptr()) }
    }

    /// MPI-4.1 allows this on any window but a dynamic one. A rank can load from no other's part.
    pub unsafe fn query_shared<Unit: From<i32>>(
        &self,
        rank: c_int,
        size: *mut isize,
        unit: *mut Unit,
        base: *mut Buffer,
    ) -> Result {
        require!(
            self.flavor != Flavor::Dynamic,
            Flavor,
            "a dynamic window shares no memory; use another"
        );
        let target = self.target(rank)?.unwrap_or(&self.targets[self.rank]);
        let own = Some(target.memory).filter(|_| target.rank == self.rank);
        // SAFETY: the call's contract.
        unsafe {
            size.write(own.map_or(0, |it| it.length as isize));
            unit.write((target.unit as i32).into());
            base.write(own.map_or(null_mut(), |it| with_exposed_provenance_mut(it.address)));
        }
        Ok(())
    }
}

/// MPICH's Fortran reads attributes through this, with keys that are one more than C's.
#[unsafe(export_name = "MPII_Win_get_attr")]
unsafe extern "C" fn get_for_fortran(
    shell: Handle,
    key: c_int,
    value: *mut c_int,
    found: *mut c_int,
    kind: c_int,
) -> Code {
    type Get = unsafe extern "C" fn(Handle, c_int, *mut c_int, *mut c_int, c_int) -> Code;
    const NAME: &std::ffi::CStr = c"MPII_Win_get_attr";
    static GET: LazyLock<usize> = LazyLock::new(|| {
        loaded::mpi().and_then(|it| it.find(NAME)).unwrap_or_else(|| loaded::missing(NAME))
    });
    // SAFETY: MPICH gives it this type, and has written a number at least as wide.
    unsafe {
        let code = std::mem::transmute::<usize, Get>(*GET)(shell, key, value, found, kind);
        if let Some(own) = table::find(shell).and_then(|it| it.attribute(key.wrapping_sub(1)))
            && code == SUCCESS
        {
            value.write(*own);
        }
        code
    }
}
