//! The SRAM that NICs keep their tables in. Each client has an equal share, and takes it in order.

use core::mem::MaybeUninit;

use ferrule_abi::card::register;
use ferrule_firmware::card::Share;
use ferrule_firmware::platform::Sram;
use ferrule_image::registers;

use crate::ethernet::Ethernet;
use crate::sizes::TABLE_BYTES;

#[unsafe(link_section = ".tables")]
static mut TABLES: MaybeUninit<[u64; TABLE_BYTES / 8]> = MaybeUninit::uninit();

/// What is left of a share.
pub struct Arena {
    next: *mut u64,
    words: usize,
}

impl Arena {
    /// # Safety
    /// No table from a share that overlaps this one is used any more.
    pub unsafe fn new(share: Share) -> Self {
        assert!(share.client < share.clients);
        let words = TABLE_BYTES / 8 / usize::from(share.clients);
        let next = (&raw mut TABLES).cast::<u64>().wrapping_add(words * usize::from(share.client));
        Self { next, words }
    }

    #[inline(never)]
    fn take(&mut self, bytes: usize) -> *mut u64 {
        let (start, words) = (self.next, bytes.div_ceil(8));
        assert!(words <= self.words, "the tables outgrow their SRAM");
        (self.next, self.words) = (start.wrapping_add(words), self.words - words);
        start
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        defmt::info!("its tables leave {=usize} bytes of its share", 8 * self.words);
    }
}

impl Sram for Arena {
    type Table<T: 'static> = &'static mut [T];

    const HAS_TRAINS: bool = true;

    #[inline(never)]
    fn table<T: Default + 'static>(&mut self, length: usize) -> &'static mut [T] {
        const { assert!(align_of::<T>() <= 8) };
        let start = self.take(size_of::<T>().saturating_mul(length)).cast::<T>();
        // SAFETY: the memory is aligned, long enough and nobody else's, and is filled before use.
        unsafe {
            (0..length).for_each(|index| start.add(index).write(T::default()));
            core::slice::from_raw_parts_mut(start, length)
        }
    }

    #[inline(always)]
    fn checksum(bytes: &[u8]) -> u32 {
        Ethernet::known_checksum(bytes).unwrap_or_else(|| {
            registers::command::<{ register::CHECK }>(&bytes[..bytes.len() & !3]);
            registers::load(register::CHECK)
        })
    }
}
