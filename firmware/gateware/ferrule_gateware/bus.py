"""The core's way to the local memories, which it shares with the mover and the hauler.

A load or store takes one cycle, and one more if it lies in two words. A load from a slow window
takes three or five. A store that gives a command lasts until the mover is done with it, and an
access to the hauler's bytes until that is. So a command looks instant.
"""

from migen import Cat, If, Mux, Signal

from .abi import MAP
from .block import Block, bits_of, pick
from .dma.hauler import WINDOW_BITS, is_in
from .dma.mover import Mover
from .memory import Decoder, Port


class Bus(Block):
    """`valid` starts an access. It is over, with its `loaded`, once `waits` is low after that."""

    def __init__(self, memories: Decoder, mover: Mover, flash_busy: Signal) -> None:
        self.valid, self.writes, self.size_log2 = Signal(), Signal(), Signal(2)
        self.address, self.stored = Signal(32), Signal(32)
        hauler = mover.hauler

        skip = self.address[:2]
        span = self.wire(8, self.wire(8, pick(self.size_log2, 0b1, 0b11, 0b1111)) << skip)
        lanes = self._rotated(self.stored, self.wire(2, 0 - skip))

        # Whether an access clashes with the hauler is known too late to stop it. So a load is made
        # again, and a store starts a cycle later, unless it is to a register or near the stack.
        low_bits = MAP.CODE_BYTES.bit_length() - 2
        is_low = is_in(self.address, MAP.SRAM) & (self.address[low_bits:WINDOW_BITS] == 0)
        is_safe = is_low | is_in(self.address, MAP.REGISTERS)
        defers = self.wire(1, hauler.guards & self.writes & ~is_safe)
        shares_port = ~self.writes & is_in(self.address, MAP.SEND_BUFFERS)
        clashes = self.wire(1, hauler.guards & (hauler.is_near(self.address) | shares_port))
        is_slow = self.wire(1, memories.is_slow & ~self.writes)

        # What is left of the last access. It has the bus while it `goes_on`, for its first word
        # while that `is_pending` and then for its second.
        lasts, goes_on, is_pending, is_blocked = (Signal() for _ in range(4))
        is_store, was_slow, last_span, last_lanes = Signal(), Signal(), Signal(8), Signal(32)
        first_word, second_word, first_byte = Signal(30), Signal(30), Signal(2)
        # A slow word is asked for twice, so that its first answer comes when the second is due.
        repeats = Signal()
        is_split, starts_late = last_span[4:] != 0, self.wire(1, defers | clashes | is_slow)
        self.sync += [
            If(is_blocked, is_blocked.eq(hauler.guards), goes_on.eq(~hauler.guards))
            .Elif(repeats, repeats.eq(0))
            .Elif(is_pending & is_split, is_pending.eq(0), repeats.eq(was_slow))
            .Else(is_pending.eq(0), lasts.eq(0), goes_on.eq(0)),
            If(
                self.valid,
                is_pending.eq(starts_late),
                is_blocked.eq(clashes),
                repeats.eq(is_slow),
                lasts.eq(starts_late | (span[4:] != 0)),
                goes_on.eq((starts_late | (span[4:] != 0)) & ~clashes),
            ),
            # These matter only after a valid access, so they need not wait to hear of one.
            If(
                ~lasts,
                is_store.eq(self.writes),
                was_slow.eq(is_slow),
                last_span.eq(span),
                last_lanes.eq(lanes),
                first_word.eq(self.address[2:]),
                second_word.eq(self.address[2:] + 1),
                first_byte.eq(skip),
            ),
        ]
        self.waits = self.wire(1, lasts | ~mover.idle | flash_busy)

        fresh, resumed, fetching = memories.masters
        rest = Mux(is_pending, last_span[:4], last_span[4:])
        fetched = Mux(mover.has_bus, mover.fetcher.address, hauler.fetcher.address)
        self.comb += [
            Cat(memories.turns).eq(Cat(self.valid, goes_on)),
            hauler.has_bus.eq(~(self.valid | goes_on | mover.has_bus)),
            fresh.address.eq(self.address[2:]),
            fresh.reading.eq(self.valid & ~self.writes),
            fresh.byte_enables.eq(Mux(self.valid & self.writes & ~defers, span[:4], 0)),
            fresh.written.eq(lanes),
            resumed.address.eq(Mux(is_pending, first_word, second_word)),
            resumed.reading.eq(goes_on & ~is_store),
            resumed.byte_enables.eq(Mux(goes_on & is_store, rest, 0)),
            resumed.written.eq(last_lanes),
            fetching.address.eq(fetched),
            fetching.reading.eq(mover.probes),
            fetching.written.eq(last_lanes),
        ]

        # Block RAM answers late in the cycle. So all choices are made before, and the answer passes
        # only a few gates.
        earlier = self.delayed(32, fresh.data)
        is_earlier = self.delayed(4, memories.muted)
        is_slower = self.delayed(4, Mux(goes_on & was_slow, ~memories.muted, 0))
        self.comb += [
            mover.word.eq(earlier | memories.slow_data),
            memories.muted.eq(Mux(goes_on & ~is_pending, last_span[:4], 0)),
            memories.added.eq(
                (earlier & bits_of(is_earlier)) | (memories.slow_data & bits_of(is_slower))
            ),
        ]
        self.loaded = self._rotated(fresh.data, first_byte)

    def _rotated(self, word: Signal, first_byte: Signal) -> Signal:
        """The bytes of `word` from `first_byte` on, and then those before it."""
        for turns, bits in zip(first_byte, (8, 16), strict=True):
            word = self.wire(32, Mux(turns, Cat(word[bits:], word[:bits]), word))
        return word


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
