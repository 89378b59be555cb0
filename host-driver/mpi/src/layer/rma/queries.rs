//! The answers in which a window differs from its shell.

use std::ffi::c_int;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::LazyLock;

use super::creation::{POLICIES, POLICY_KEY};
use super::error::Result;
use super::table;
use super::window::{Flavor, Window};
use crate::layer::abi::{Buffer, Code, Handle, SUCCESS, open_mpi};
use crate::layer::{loaded, pmpi};

impl Window {
    pub fn base(&self) -> usize {
        self.targets[self.rank].memory.address
    }

    fn attribute(&self, key: c_int) -> Option<*const c_int> {
        let flavor = (key == self.dialect.flavor_key).then_some((&raw const self.flavor).cast());
        flavor.or((key == self.dialect.model_key).then_some(&raw const self.model))
    }

    /// Open MPI's Fortran reads attributes past the profiling interface, from where C's point to.
    pub unsafe fn correct_shell(&self) -> pmpi::Result {
        if self.dialect.is_open_mpi {
            // SAFETY: the attributes have these types.
            unsafe {
                self.overwrite(self.dialect.flavor_key, self.flavor as c_int)?;
                self.overwrite(self.dialect.model_key, self.model)?;
                self.overwrite(open_mpi::WIN_SIZE, self.targets[self.rank].memory.length)?;
            }
        }
        Ok(())
    }

    unsafe fn overwrite<T>(&self, key: c_int, value: T) -> pmpi::Result {
        let (mut kept, mut is_found) = (0, 0);
        // SAFETY: the shell is a window, and the caller's attribute points to its own `T`.
        unsafe {
            pmpi::Win_get_attr(self.shell, key, &raw mut kept, &raw mut is_found)?;
            if is_found != 0 {
                with_exposed_provenance_mut::<T>(kept).write(value);
            }
        }
        Ok(())
    }

    /// Replaces the `value` that the shell has given.
    pub unsafe fn correct_attribute(&self, key: c_int, value: *mut usize) {
        let base = (self.dialect.is_open_mpi && key == open_mpi::WIN_BASE).then(|| self.base());
        if let Some(own) = base.or(self.attribute(key).map(|it| it.expose_provenance())) {
            // SAFETY: the MPI has just written it.
            unsafe { value.write_unaligned(own) };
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
        let first = || self.targets.iter().find(|it| it.memory.length != 0);
        let target = self.target(rank)?.or_else(first).unwrap_or(&self.targets[0]);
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
unsafe extern "C" fn get_for_mpich(
    shell: Handle,
    key: c_int,
    value: *mut c_int,
    found: *mut c_int,
    kind: c_int,
) -> Code {
    type Get = unsafe extern "C" fn(Handle, c_int, *mut c_int, *mut c_int, c_int) -> Code;
    static GET: LazyLock<usize> = LazyLock::new(|| loaded::own(c"MPII_Win_get_attr"));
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

/// Open MPI's Fortran reads them through this. Of a window's, only the base has no place to correct.
#[unsafe(export_name = "ompi_attr_get_aint")]
unsafe extern "C" fn get_for_open_mpi(
    attributes: Buffer,
    key: c_int,
    value: *mut usize,
    found: *mut c_int,
) -> Code {
    type Get = unsafe extern "C" fn(Buffer, c_int, *mut usize, *mut c_int) -> Code;
    static GET: LazyLock<usize> = LazyLock::new(|| loaded::own(c"ompi_attr_get_aint"));
    // SAFETY: Open MPI gives it this type, and has written both.
    unsafe {
        let code = std::mem::transmute::<usize, Get>(*GET)(attributes, key, value, found);
        if code == SUCCESS && key == open_mpi::WIN_BASE && *found != 0 {
            *value = table::true_base(*value).unwrap_or(*value);
        }
        code
    }
}
