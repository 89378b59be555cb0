"""Memories and address decoding. Every port takes an access each cycle, and answers in the next."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from migen import READ_FIRST, Case, Memory, Mux, Signal, log2_int

from .block import Block, Value


class Port:
    """One access to a 32-bit word."""

    def __init__(self, *, writable: bool = True) -> None:
        self.writable = writable
        self.address = Signal(30)
        # `data` always follows `address`. This says that the read is meant.
        self.reading = Signal()
        self.byte_enables = Signal(4)
        self.written = Signal(32)
        self.data = Signal(32)


class Ram(Block):
    """Block RAM with up to two ports."""

    def __init__(self, name: str, size: int, content: Sequence[int] | None = None) -> None:
        assert size.bit_count() == 1, "Vivado would round it up to a power of two"
        self.memory = Memory(32, size // 4, init=content, name=name)

    def port(self, *, writable: bool = True) -> Port:
        # Only in read-first mode may one port of a 7-series RAM read what the other is writing.
        inner = self.memory.get_port(write_capable=writable, we_granularity=8, mode=READ_FIRST)
        self.specials += inner
        port = Port(writable=writable)
        self.comb += [inner.adr.eq(port.address), port.data.eq(inner.dat_r)]
        if writable:
            self.comb += [inner.we.eq(port.byte_enables), inner.dat_w.eq(port.written)]
        return port


class Table(Block):
    """A small memory that is read within the cycle."""

    def __init__(self, width: int, depth: int) -> None:
        self.memory = Memory(width, depth, init=[0] * depth)

    def read(self, index: Value) -> Signal:
        port = self.memory.get_port(async_read=True)
        self.specials += port
        self.comb += port.adr.eq(index)
        return port.dat_r

    def write(self, index: Value, value: Value, when: Value) -> None:
        port = self.memory.get_port(write_capable=True, async_read=True)
        self.specials += port
        self.comb += [port.adr.eq(index), port.dat_w.eq(value), port.we.eq(when)]


class Registers(Block):
    """Words at byte offsets, behind one port."""

    BYTES = 0x80

    def __init__(self) -> None:
        self.port = Port()

    def stored(self, offset: int) -> Signal:
        return self.wire(1, self.port.byte_enables[0] & (self.port.address == offset // 4))

    def loaded(self, offset: int) -> Signal:
        return self.wire(1, self.port.reading & (self.port.address == offset // 4))

    def show(self, values: Mapping[int, Value]) -> None:
        """Says what loads give. Other offsets give zero."""
        cases = {offset // 4: self.port.data.eq(value) for offset, value in values.items()}
        self.sync += [self.port.data.eq(0), Case(self.port.address, cases)]


class Choice(Block):
    """Gives `shared` to one of two ports: the `second` while that `has_turn`."""

    def __init__(self, shared: Port, first: Port, second: Port, has_turn: Value) -> None:
        self.comb += [
            shared.address.eq(Mux(has_turn, second.address, first.address)),
            shared.written.eq(Mux(has_turn, second.written, first.written)),
            shared.byte_enables.eq(second.byte_enables | first.byte_enables),
            first.data.eq(shared.data),
        ]


class Window(NamedTuple):
    """Where a port is. That gets as many low bits of an address as the size takes."""

    base: int
    size: int
    port: Port


class Decoder(Block):
    """Gives each access to the window that has its address. Elsewhere reads give zero.

    Writes may get their address sooner from elsewhere: `written_at` is the port's while it writes.
    """

    def __init__(self, *windows: Window, written_at: Signal | None = None) -> None:
        self.port = port = Port()
        writing = self.wire(1, port.byte_enables != 0)
        answers, takers = [], []
        for base, size, inner in windows:
            bits, chosen = log2_int(size // 4, need_pow2=False), self._has(base, size, port.address)
            is_written = chosen if written_at is None else self._has(base, size, written_at)
            self.comb += [
                inner.address.eq(port.address[:bits]),
                inner.reading.eq(chosen & port.reading),
                inner.byte_enables.eq(Mux(is_written, port.byte_enables, 0)),
                inner.written.eq(port.written),
            ]
            answers.append(Mux(self.delayed(1, chosen), inner.data, 0))
            takers.append(chosen if inner.writable else chosen & ~writing)
        self.comb += port.data.eq(reduce(or_, answers))
        # The last cycle's access had no taker.
        self.stray = self.delayed(1, (port.reading | writing) & ~reduce(or_, takers))
        self.stray_address = self.delayed(30, port.address)

    def _has(self, base: int, size: int, address: Signal) -> Signal:
        grain = (base | size) & -(base | size)
        part = address[log2_int(grain // 4) :]
        return self.wire(
            1, reduce(or_, (part == at // grain for at in range(base, base + size, grain)))
        )
