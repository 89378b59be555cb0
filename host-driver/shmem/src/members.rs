//! Which PEs a team or an active set has.

use std::sync::Arc;

use crate::{Call, Pe, die};

/// PEs at equal steps through a list, or through all.
#[derive(Clone)]
pub struct Members {
    list: Option<Arc<[Pe]>>,
    start: i64,
    stride: i64,
    pub size: u32,
}

impl Members {
    pub fn all(size: u32) -> Self {
        Self { list: None, start: 0, stride: 1, size }
    }

    pub fn listed(list: Arc<[Pe]>) -> Self {
        Self { size: list.len() as u32, list: Some(list), ..Self::all(0) }
    }

    #[inline(always)]
    pub fn get(&self, member: i32) -> Option<Pe> {
        let place = ((member as u32) < self.size)
            .then_some(self.start + self.stride * i64::from(member))?;
        self.list.as_ref().map_or(Some(place as Pe), |list| list.get(place as usize).copied())
    }

    pub fn position(&self, pe: Pe) -> Option<u32> {
        let place =
            self.list.as_ref().map_or(Some(pe as usize), |list| list.binary_search(&pe).ok())?;
        let distance = place as i64 - self.start;
        let member = u32::try_from(distance / self.stride).ok()?;
        (distance % self.stride == 0 && member < self.size).then_some(member)
    }

    /// `size` of them, unless one is not there or comes twice.
    pub fn subset(&self, start: i32, stride: i32, size: i32) -> Option<Self> {
        let stride = if size == 1 { 1 } else { i64::from(stride) };
        let last = i32::try_from(i64::from(start) + stride * (i64::from(size) - 1)).ok()?;
        self.get(start).and(self.get(last)).filter(|_| size > 0 && stride != 0)?;
        let (start, stride) = (self.start + self.stride * i64::from(start), self.stride * stride);
        Some(Self { list: self.list.clone(), start, stride, size: size as u32 })
    }
}

#[cold]
pub fn no_such_pe(call: Call, pe: i32, size: u32) -> ! {
    die(call, format_args!("there is no PE {pe}; the team has 0 to {}", size - 1))
}
