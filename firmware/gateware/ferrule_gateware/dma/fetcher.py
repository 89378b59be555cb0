"""Streams local memory from any byte address, a word a cycle."""

from litex.soc.interconnect import stream
from migen import Cat, If, Signal

from ..block import Block, pick
from ..pcie.link import WORDS

DEPTH = 8
# Reads that may be on their way to the queue.
LATENCY = 3


class Fetcher(Block):
    """`start` asks for `words` from `first_byte` on. It reads one aligned word more than that.

    `newer` is the word that was at `address` two cycles ago.
    """

    def __init__(self, newer: Signal) -> None:
        self.start, self.pauses = Signal(), Signal()
        self.first_byte = Signal(32)
        self.words = Signal(18)
        self.address = Signal(30, reset_less=True)
        self.queue = queue = stream.SyncFIFO(WORDS, DEPTH)
        self.source = queue.source

        shift, left, primed = Signal(2), Signal(18), Signal()
        self.is_reading = self.wire(1, left != 0)
        reads = self.wire(1, self.is_reading & (queue.level < DEPTH - LATENCY) & ~self.pauses)
        self.sync += If(
            self.start,
            self.address.eq(self.first_byte[2:]),
            shift.eq(self.first_byte[:2]),
            left.eq(self.words),
            primed.eq(0),
        ).Elif(reads, self.address.eq(self.address + 1), left.eq(left - primed), primed.eq(1))

        older = Signal(32)
        self.sync += If(self.delayed(1, self.delayed(1, reads)), older.eq(newer))
        pair = self.wire(64, Cat(older, newer))
        self.comb += [
            queue.sink.valid.eq(self.delayed(1, self.delayed(1, reads & primed))),
            queue.sink.last.eq(self.delayed(1, self.delayed(1, left == 1))),
            queue.sink.data.eq(pick(shift, *(pair[8 * n : 8 * n + 32] for n in range(4)))),
        ]
