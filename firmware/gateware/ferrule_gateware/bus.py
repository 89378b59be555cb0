"""The core's way to the local memories, which it shares with the mover and the hauler.

A load or store takes one cycle, and one more if it lies in two words. A store that gives a command
lasts until the mover is done with it, and an access to the hauler's bytes until that is. So a
command looks instant.
"""

from migen import Cat, If, Mux, Signal

from .abi import MAP
from .block import Block, Value, pick
from .dma.hauler import WINDOW_BITS, is_in
from .dma.mover import Mover
from .memory import Port


def rotated(word: Signal, first_byte: Value) -> Value:
    """The bytes of `word` from `first_byte` on, and then those before it."""
    return pick(first_byte, word, *(Cat(word[bit:], word[:bit]) for bit in (8, 16, 24)))


class Bus(Block):
    """`valid` starts an access. It is over, with its `loaded`, once `waits` is low after that."""

    def __init__(
        self, memories: Port, written_at: Signal, mover: Mover, flash_busy: Signal
    ) -> None:
        self.valid, self.writes, self.size_log2 = Signal(), Signal(), Signal(2)
        self.address, self.stored = Signal(32), Signal(32)
        hauler = mover.hauler

        skip = self.address[:2]
        span = self.wire(8, self.wire(8, pick(self.size_log2, 0b1, 0b11, 0b1111)) << skip)
        lanes = self.wire(32, rotated(self.stored, self.wire(2, 0 - skip)))

        # Whether an access clashes with the hauler is known too late to stop it. So a load is made
        # again, and a store starts a cycle later, unless it is to a register or near the stack.
        low_bits = MAP.CODE_BYTES.bit_length() - 2
        is_low = is_in(self.address, MAP.SRAM) & (self.address[low_bits:WINDOW_BITS] == 0)
        is_safe = is_low | is_in(self.address, MAP.REGISTERS)
        defers = self.wire(1, hauler.guards & self.writes & ~is_safe)
        shares_port = ~self.writes & is_in(self.address, MAP.SEND_BUFFERS)
        clashes = self.wire(1, hauler.guards & (hauler.is_near(self.address) | shares_port))
        is_pending, is_split, is_blocked = Signal(), Signal(), Signal()

        # What is left of the last access. It has the bus while it `goes_on`.
        is_store, first_byte, goes_on = Signal(), Signal(2), Signal()
        word, rest, last_lanes = Signal(30), Signal(8), Signal(32)
        self.sync += [
            If(is_blocked, is_blocked.eq(hauler.guards), goes_on.eq(~hauler.guards))
            .Elif(
                is_pending,
                is_pending.eq(0),
                is_split.eq(rest[4:] != 0),
                goes_on.eq(rest[4:] != 0),
                word.eq(word + 1),
                rest.eq(rest[4:]),
            )
            .Else(is_split.eq(0), goes_on.eq(0)),
            If(
                self.valid,
                is_store.eq(self.writes),
                first_byte.eq(skip),
                last_lanes.eq(lanes),
                If(
                    defers | clashes,
                    is_pending.eq(1),
                    is_blocked.eq(clashes),
                    goes_on.eq(~clashes),
                    word.eq(self.address[2:]),
                    rest.eq(span),
                ).Else(
                    is_split.eq(span[4:] != 0),
                    goes_on.eq(span[4:] != 0),
                    word.eq(self.address[2:] + 1),
                    rest.eq(span[4:]),
                ),
            ),
        ]
        self.waits = self.wire(1, is_pending | is_split | (is_store & (~mover.idle | flash_busy)))

        fetched = Mux(mover.has_bus, mover.fetcher.address, hauler.fetcher.address)
        self.comb += [
            hauler.has_bus.eq(~(self.valid | goes_on | mover.has_bus)),
            memories.address.eq(Mux(self.valid, self.address[2:], Mux(goes_on, word, fetched))),
            memories.reading.eq((self.valid & ~self.writes) | (goes_on & ~is_store) | mover.probes),
            memories.byte_enables.eq(
                Mux(self.valid & self.writes & ~defers, span[:4], 0)
                | Mux(goes_on & is_store, rest[:4], 0)
            ),
            written_at.eq(Mux(self.valid, self.address[2:], word)),
            memories.written.eq(Mux(self.valid, lanes, last_lanes)),
        ]

        earlier = self.delayed(32, memories.data)
        self.comb += mover.word.eq(earlier)
        is_earlier = self.delayed(4, Mux(is_split, pick(first_byte, 0, 0b1110, 0b1100, 0b1000), 0))
        joined = [
            Mux(is_earlier[lane], earlier[bit : bit + 8], memories.data[bit : bit + 8])
            for lane, bit in enumerate(range(0, 32, 8))
        ]
        self.loaded = self.wire(32, rotated(self.wire(32, Cat(*joined)), first_byte))


class Fetch(Block):
    """Gives the core a word of code in each cycle, unless a copy has the port.

    `word` is that of `address` when `moves` last held. Fetches may be speculative, so a stray one
    only gets zero: an illegal instruction.
    """

    def __init__(self, memories: Port, is_copying: Signal) -> None:
        self.address, self.moves, self.waits = Signal(30), Signal(), is_copying
        kept = Signal(32)
        self.word = self.wire(32, Mux(self.delayed(1, self.moves), memories.data, kept))
        self.sync += kept.eq(self.word)
        self.comb += memories.address.eq(self.address)
