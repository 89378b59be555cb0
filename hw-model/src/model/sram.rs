//! A modelled NIC's own memory, which keeps count of what it hands out.

use ferrule_device::Heap;
use ferrule_firmware::platform::Sram;

#[derive(Default)]
pub struct Counted {
    pub bytes: usize,
}

impl Sram for Counted {
    type Table<T: 'static> = Box<[T]>;

    const IS_AMPLE: bool = true;

    fn table<T: Default + 'static>(&mut self, length: usize) -> Box<[T]> {
        self.bytes += length * size_of::<T>();
        Heap.table(length)
    }
}
