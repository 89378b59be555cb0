//! Ranks that meet through an all-gather of the program's own, in place of a launcher's store.

use std::io;

use super::store::{Store, failure};
use crate::{Rank, Result};

pub(super) struct Gather<F> {
    pub place: (Rank, u32),
    pub all_gather: F,
    /// Every rank's latest value. All are equally long.
    pub values: Vec<u8>,
}

impl<F: FnMut(&[u8], &mut [u8]) -> io::Result<()>> Store for Gather<F> {
    fn place(&mut self) -> Result<(Rank, u32)> {
        Ok(self.place)
    }

    fn put(&mut self, _key: &str, value: &str) -> Result<()> {
        self.values = vec![0; value.len() * self.place.1 as usize];
        (self.all_gather)(value.as_bytes(), &mut self.values).map_err(failure)
    }

    fn fence(&mut self) -> Result<()> {
        Ok(())
    }

    fn get(&mut self, rank: Rank, _key: &str) -> Result<String> {
        let length = self.values.len() / self.place.1 as usize;
        Ok(String::from_utf8_lossy(&self.values[rank as usize * length..][..length]).into_owned())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
