//! Messages that are copied once, between NICs that can read each other's host memory.
//!
//! The announcement carries a [`Loan`], the receiver reads the payload, and a clearance of no bytes
//! ends the send. If reading would be slower, or fails, or the loan has been recalled, the receiver
//! clears the message as if it had come with none, and the sender pushes it or abandons it.

use ferrule_abi::message::EAGER_BYTES;
use ferrule_abi::wire::Loan;
use ferrule_abi::{HostAddress, Key, Peer, Status};
use zerocopy::transmute;

use super::records::{Arrived, Head, ORPHAN, Operation, announced, kind};
use super::transaction::Transaction;
use crate::dma::Span;
use crate::halt::Halt;
use crate::host::Platform;
use crate::platform::Outbound;

/// The most that one pass reads.
const READ_BYTES: u64 = 1 << 20;

impl Operation {
    /// Gives a matched receive the loan of its message. Returns whether it can use one.
    pub fn borrow(&mut self, message: &Arrived) -> bool {
        [self.detail.ignore, self.head.order] = message.start;
        message.announced == announced::LENT && self.wanted() > EAGER_BYTES
    }

    fn loan(&self) -> Loan {
        transmute!([self.detail.ignore, self.head.order])
    }
}

impl<P: Platform> Transaction<'_, P> {
    /// The loan of a send's payload, if its receiver may want to read that.
    pub fn lend(&mut self, send: &Head, out: &mut impl Outbound) -> Option<Loan> {
        if send.length <= EAGER_BYTES || send.flags.contains(ORPHAN) || !out.lends(send.who.peer())
        {
            return None;
        }
        let from = self.resolve(send, 0, send.length).ok()?;
        Some(out.lend(self.port.context?, Key(send.local[0]), from))
    }

    /// Moves a receive that reads on. Returns whether it now only has to send its clearance.
    pub fn run_reading(&mut self, task: &mut Operation, out: &mut impl Outbound) -> bool {
        let (peer, is_sending) = (task.head.who.peer(), self.port.sends != 0);
        let reads = task.detail.done != 0
            || (out.is_worth_reading(peer, is_sending) && !self.would_overtake(peer));
        if !(reads && self.read_on(task, out)) {
            (task.detail.done, self.port.last_pushed) = (0, task.index);
        } else if task.detail.done != task.wanted() {
            self.store(self.port.second_line(task.index), task.detail);
            return false;
        }
        task.head.kind = kind::CLEARING;
        self.save(task, kind::CLEARING);
        true
    }

    /// Whether the last message that was left to its sender is from `peer`, and still on its way. A
    /// stream of long messages should complete in order.
    fn would_overtake(&mut self, peer: Peer) -> bool {
        let last = Some(self.port.last_pushed).filter(|it| !it.is_none());
        let head = last.and_then(|it| self.load::<Head>(self.port.record(it)).ok());
        head.is_some_and(|it| it.kind == kind::AWAITING && it.who.peer() == peer)
    }

    /// Reads the next piece of a receive's loan. Returns false if the payload must be pushed.
    fn read_on(&mut self, receive: &mut Operation, out: &mut impl Outbound) -> bool {
        let (done, wanted) = (receive.detail.done, receive.wanted());
        self.port.moves = self.port.moves.wrapping_add(1);
        let (loan, length) = (receive.loan(), READ_BYTES.min(wanted - done));
        let loan = Loan { address: HostAddress(loan.address.0.wrapping_add(done)), ..loan };
        receive.detail.done = match self.resolve(&receive.head, done, length) {
            Ok(start) if out.read_loan(receive.head.who.peer(), loan, Span { start, length }) => {
                self.host.counters.messages_read += u64::from(done + length == wanted);
                done + length
            }
            Ok(_) => return false,
            // The receive's own memory is gone, which is no concern of the sender's.
            Err(halt) => {
                receive.fail(if let Halt::Failed(status) = halt { status } else { Status::Fault });
                wanted
            }
        };
        true
    }
}
