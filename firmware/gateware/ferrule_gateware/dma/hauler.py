"""Runs a write to the host, or a long copy, in the cycles that the core leaves the bus alone.

To the core it is over at once: whatever reaches for its bytes, or must follow it, waits.
"""

from migen import FSM, Cat, If, Mux, NextState, ResetInserter, Signal

from ..abi import MAP
from ..block import Block, Value
from ..memory import Port
from ..pcie.link import Link
from .copier import Copier
from .cutter import LENGTH_BITS, Cutter
from .fetcher import Fetcher

# No window of the map has more bytes than these bits count, and the top four tell them apart.
WINDOW_BITS = 20
PLACE_BITS = WINDOW_BITS + 4


def place(address: Signal) -> Value:
    """The bits of a local address that matter."""
    return Cat(address[:WINDOW_BITS], address[28:])


def is_in(address: Signal, window: int) -> Value:
    """Whether an address or a place is in the window with this base."""
    return address[-4:] == window >> 28


class Order:
    """The operands of a command."""

    def __init__(self) -> None:
        self.host, self.source, self.target = Signal(64), Signal(32), Signal(32)
        self.length = Signal(LENGTH_BITS)


class Extent:
    """The places from `start` to before `end`. A word that starts after `brink` reaches them."""

    def __init__(self) -> None:
        self.brink, self.start, self.end = (Signal(PLACE_BITS) for _ in range(3))

    def take(self, address: Signal, length: Signal) -> list[Value]:
        start = place(address)
        return [self.brink.eq(start - 4), self.start.eq(start), self.end.eq(start + length)]


class Hauler(Block):
    """`copy` or `write` starts it, with `prepare`. Its fetcher must be told what to read."""

    def __init__(
        self, link: Link, order: Order, word: Signal, hold: Signal, stopped: Signal
    ) -> None:
        self.prepare, self.copy, self.write, self.has_bus = (Signal() for _ in range(4))
        self.fetcher = fetcher = ResetInserter()(Fetcher(word))
        words = fetcher.source
        self.copier = copier = Copier(words, order.target, order.length)
        self.writer = writer = Cutter(link, stopped, writes=True)
        self._source, self._target = Extent(), Extent()
        # It changes with each write.
        self.parity = Signal()

        self.comb += [
            fetcher.pauses.eq(~self.has_bus),
            writer.start.eq(self.write),
            writer.address.eq(order.host),
            writer.length.eq(order.length),
            writer.may_go.eq(1),
            writer.requester.payload.data.eq(words.data),
            writer.requester.payload.valid.eq(words.valid),
        ]
        self.fsm = fsm = FSM("IDLE")
        self.idle, self.is_writing = fsm.ongoing("IDLE"), fsm.ongoing("WRITE")
        self.sync += [
            If(
                self.idle & self.prepare,
                *self._source.take(order.source, order.length),
                *self._target.take(order.target, order.length),
            ),
            If(self.write, self._target.end.eq(0), self.parity.eq(~self.parity)),
        ]
        fsm.act(
            "IDLE",
            fetcher.reset.eq(~self.prepare),
            fetcher.start.eq(self.prepare),
            copier.start.eq(1),
            If(self.copy, NextState("COPY")),
            If(self.write, NextState("WRITE")),
        )
        fsm.act(
            "COPY",
            copier.runs.eq(self.has_bus),
            words.ready.eq(self.has_bus),
            If(hold | copier.ends, NextState("IDLE")),
        )
        fsm.act(
            "WRITE",
            words.ready.eq(writer.requester.payload.ready),
            If(writer.ends, NextState("IDLE")),
        )
        # Whether it still needs local memory.
        goes_on = Mux(self.is_writing, fetcher.is_reading, ~self.idle)
        self.guards = self.delayed(1, self.copy | self.write | goes_on)
        # A word takes a cycle to get there.
        self.copies, self.is_storing = Port(), self.delayed(1, copier.writes)
        for field in Port.WRITING:
            self.sync += getattr(self.copies, field).eq(getattr(copier.port, field))

    def is_near(self, address: Signal) -> Value:
        """Whether its bytes may include one of the four from `address` on."""
        at = self.wire(PLACE_BITS, place(address))
        one, other = ((at > it.brink) & (at < it.end) for it in (self._source, self._target))
        return one | other

    def overlaps(self, address: Signal, length: Signal) -> Signal:
        """Whether its bytes included any of these two cycles ago."""
        start = self.wire(PLACE_BITS, place(address))
        end = self.delayed(PLACE_BITS, start + length)
        one, other = ((end > it.start) & (start < it.end) for it in (self._source, self._target))
        return self.delayed(1, one | other)

    def reads_from(self, window: int) -> Value:
        return self.guards & is_in(self._source.start, window)

    def buffer_read(self, window: int, count: int) -> Signal:
        """A bit for the one of a window's `count` buffers that it reads, if it does."""
        return self._buffer(self._source, self.reads_from(window), count)

    def buffer_written(self, window: int, count: int) -> Signal:
        """The same for one that it writes."""
        is_copying = self.guards & ~self.is_writing
        return self._buffer(self._target, is_copying & is_in(self._target.start, window), count)

    def _buffer(self, extent: Extent, is_used: Value, count: int) -> Signal:
        number = extent.start[MAP.BUFFER_BYTES.bit_length() - 1 :][: count.bit_length() - 1]
        return self.delayed(count, self.one_hot(count, number, is_used))
