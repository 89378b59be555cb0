"""Asks the host for what the core wants read, in order, while the core goes on."""

from litex.soc.interconnect import stream
from migen import If, ResetInserter, Signal

from ..abi import DMA
from ..block import Block
from ..pcie.link import Link
from .cutter import Cutter
from .reads import OFFSET_BITS, TICKET_BITS, Reads

# A host may cut its answer at each multiple of 64 bytes.
BOUNDARY_BITS = 6


class Reader(Block):
    """`sink` has room for every ticket. What is left of a read is dropped when it is released.

    A read follows the write that was under way when it came, which it knows by its `parity`.
    """

    def __init__(
        self, link: Link, reads: Reads, stopped: Signal, is_writing: Signal, parity: Signal
    ) -> None:
        layout = [("address", 64), ("length", OFFSET_BITS), ("ticket", TICKET_BITS), ("parity", 1)]
        self.queue = stream.SyncFIFO(layout, DMA.TICKETS)
        self.sink, oldest = self.queue.sink, self.queue.source
        self.cutter = cutter = ResetInserter()(Cutter(link, stopped, writes=False))
        self.idle = self.wire(1, ~oldest.valid)
        requester, filled, follows = cutter.requester, Signal(OFFSET_BITS), Signal()

        reach = requester.address[:BOUNDARY_BITS] + cutter.size + cutter.is_flush
        self.comb += [
            cutter.reset.eq(~link.up),
            cutter.start.eq(oldest.valid),
            cutter.address.eq(oldest.address),
            cutter.length.eq(oldest.length),
            self.sink.parity.eq(parity),
            cutter.may_go.eq(reads.has_room & ~(is_writing & (follows == parity))),
            cutter.is_unwanted.eq(~reads.is_held),
            oldest.ready.eq(cutter.ends),
            requester.tag.eq(reads.tag),
            reads.issue.eq(requester.done),
            reads.all_issued.eq(cutter.ends),
            reads.abandon.eq(cutter.gives_up),
        ]
        # A request is issued with its last word, which leaves time for these.
        self.sync += [
            reads.end.eq(filled + cutter.size + cutter.is_flush),
            reads.completions.eq(self.wire(10, reach + 2**BOUNDARY_BITS - 1)[BOUNDARY_BITS:]),
        ]
        self.sync += If(
            cutter.idle,
            reads.current.eq(oldest.ticket),
            filled.eq(oldest.address[:2]),
            follows.eq(oldest.parity),
        ).Elif(requester.done, filled.eq(filled + cutter.size))
