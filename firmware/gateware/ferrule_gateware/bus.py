"""The core's way to the local memories, which it shares with the mover.

A load or store takes one cycle, and one more if it lies in two words. A store that gives a command
lasts as long as that runs, which is what makes a command look instant.
"""

from migen import Cat, If, Mux, Signal

from .block import Block, Value, pick
from .memory import Port


def rotated(word: Signal, first_byte: Value) -> Value:
    """The bytes of `word` from `first_byte` on, and then those before it."""
    return pick(first_byte, word, *(Cat(word[bit:], word[:bit]) for bit in (8, 16, 24)))


class Bus(Block):
    """`valid` starts an access. It is over, with its `loaded`, once `waits` is low after that."""

    def __init__(self, memories: Port, mover: Port) -> None:
        self.valid, self.writes, self.size_log2 = Signal(), Signal(), Signal(2)
        self.address, self.stored = Signal(32), Signal(32)
        self.mover_busy, self.flash_busy = Signal(), Signal()

        skip = self.address[:2]
        span = self.wire(8, self.wire(8, pick(self.size_log2, 0b1, 0b11, 0b1111)) << skip)
        lanes = self.wire(32, rotated(self.stored, self.wire(2, 0 - skip)))

        # What the access in the last cycle has left for this one.
        is_split = self.delayed(1, self.valid & (span[4:] != 0))
        next_word = self.delayed(30, self.address[2:] + 1)
        is_store, first_byte = Signal(), Signal(2)
        self.sync += If(self.valid, is_store.eq(self.writes), first_byte.eq(skip))
        self.waits = self.wire(1, is_split | (is_store & (self.mover_busy | self.flash_busy)))

        word = Mux(is_split, next_word, self.address[2:])
        self.comb += [
            memories.address.eq(Mux(self.mover_busy, mover.address, word)),
            memories.reading.eq(
                (self.valid & ~self.writes) | (is_split & ~is_store) | mover.reading
            ),
            memories.byte_enables.eq(
                Mux(self.valid & self.writes, span[:4], 0)
                | Mux(is_split & is_store, self.delayed(4, span[4:]), 0)
            ),
            memories.written.eq(Mux(is_split, self.delayed(32, lanes), lanes)),
            mover.data.eq(memories.data),
        ]

        earlier = self.delayed(32, memories.data)
        is_earlier = self.delayed(4, Mux(is_split, pick(first_byte, 0, 0b1110, 0b1100, 0b1000), 0))
        joined = [
            Mux(is_earlier[lane], earlier[bit : bit + 8], memories.data[bit : bit + 8])
            for lane, bit in enumerate(range(0, 32, 8))
        ]
        self.loaded = self.wire(32, rotated(self.wire(32, Cat(*joined)), first_byte))


class Fetch(Block):
    """Gives the core a word of code in each cycle, through the port that copies write to.

    `word` is that of `address` when `moves` last held. Fetches may be speculative, so a stray one
    only gets zero: an illegal instruction.
    """

    def __init__(self, memories: Port, copies: Port, is_copying: Signal) -> None:
        self.address, self.moves, self.waits = Signal(30), Signal(), is_copying
        kept = Signal(32)
        self.word = self.wire(32, Mux(self.delayed(1, self.moves), memories.data, kept))
        self.sync += kept.eq(self.word)
        self.comb += [
            memories.address.eq(Mux(is_copying, copies.address, self.address)),
            memories.byte_enables.eq(copies.byte_enables),
            memories.written.eq(copies.written),
        ]
