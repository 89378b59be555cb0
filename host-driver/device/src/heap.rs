//! The firmware's own memory, when it runs inside a host.

use std::any::Any;

use ferrule_abi::datagram::{Row, column_sums};
use ferrule_firmware::platform::Sram;

/// Takes the firmware's tables from the process's heap.
pub struct Heap;

impl Sram for Heap {
    type Table<T: 'static> = Box<[T]>;

    const IS_AMPLE: bool = true;

    fn table<T: Default + 'static>(&mut self, length: usize) -> Box<[T]> {
        let mut table = Box::<[T]>::default();
        match (&mut table as &mut dyn Any).downcast_mut::<Box<[u8]>>() {
            // Memory that comes zeroed costs nothing until it is used, and most buffers never are.
            Some(bytes) => *bytes = vec![0; length].into(),
            None => table = std::iter::repeat_with(T::default).take(length).collect(),
        }
        table
    }

    #[inline(never)]
    fn column_sums(rows: &[Row]) -> [[u64; 4]; 4] {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            #[target_feature(enable = "avx2")]
            fn wide(rows: &[Row]) -> [[u64; 4]; 4] {
                column_sums(rows)
            }
            // SAFETY: the CPU has that feature.
            return unsafe { wide(rows) };
        }
        column_sums(rows)
    }
}
