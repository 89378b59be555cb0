//! `libferrule_mpi.so`, which `ferrule mpirun` preloads into every rank.
//!
//! `layer` sits on MPI's profiling interface. `exports` and `notified` are the native half of notified
//! RMA: programs use `include/mpix_notify.h` and compile the files in `c` with their own MPI. Those
//! load this library, and pass it nothing whose layout depends on that MPI. Both work on one `nic`.

mod exports;
mod layer;
mod nic;
mod notified;
