//! The steps of several traces, read as one in order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::{FileError, Step, Trace};

/// It reads nothing of a trace beyond the step that it has just given, so that step's elements come
/// next.
pub struct Steps {
    traces: Vec<Trace>,
    heads: Vec<Option<Step>>,
    order: BinaryHeap<Reverse<(u64, usize)>>,
    /// The traces whose heads are yet to be read.
    spent: Vec<usize>,
    rank: Option<u16>,
}

impl Steps {
    /// Those of one `rank`, or of all.
    pub fn new(traces: Vec<Trace>, rank: Option<u16>) -> Self {
        let (heads, spent) = (vec![None; traces.len()], (0..traces.len()).collect());
        Self { traces, heads, order: BinaryHeap::new(), spent, rank }
    }

    /// The next step, after the index of its trace.
    #[inline]
    pub fn next_step(&mut self) -> Result<Option<(usize, Step)>, FileError> {
        while let Some(index) = self.spent.pop() {
            let is_wanted = |step: &Step| self.rank.is_none_or(|rank| rank == step.rank);
            while let Some(step) = self.traces[index].next_step()? {
                if !is_wanted(&step) {
                    continue;
                }
                let place = Reverse((step.time_ns, index));
                if self.spent.is_empty() && Some(&place) > self.order.peek() {
                    self.spent.push(index);
                    return Ok(Some((index, step)));
                }
                self.heads[index] = Some(step);
                self.order.push(place);
                break;
            }
        }
        let Some(Reverse((_, index))) = self.order.pop() else { return Ok(None) };
        self.spent.push(index);
        Ok(self.heads[index].map(|step| (index, step)))
    }

    /// The traces.
    pub fn traces(&mut self) -> &mut [Trace] {
        &mut self.traces
    }
}
