"""Memories and address decoding. Every port takes an access each cycle, and answers in the next."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from migen import READ_FIRST, Case, If, Memory, Mux, Signal, log2_int

from .block import Block, Value, any_of, bits_of


class Port:
    """One access to a 32-bit word."""

    WRITING = ("address", "written", "byte_enables")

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

    def is_at(self, offset: int) -> Value:
        return self.port.address == offset // 4

    def stored(self, offset: int) -> Signal:
        return self.wire(1, self.port.byte_enables[0] & self.is_at(offset))

    def loaded(self, offset: int) -> Signal:
        return self.wire(1, self.port.reading & self.is_at(offset))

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
    # It answers a cycle later than the others, which keeps it out of their way.
    is_slow: bool = False
    # Only the first master reaches it, and so needs no multiplexer.
    is_private: bool = False


class Decoder(Block):
    """Gives each access to the window that has its address. Elsewhere reads give zero.

    The first of the `masters` whose turn it is has the access, or else the last. No other may read
    or write. Each address is decoded by itself, since the turns are known later.
    """

    def __init__(self, *windows: Window, masters: int = 1) -> None:
        self.masters = ports = [Port() for _ in range(masters)]
        self.turns = [Signal() for _ in ports[1:]]
        # The bytes of this access that read as zero, and bits to set in the last one's answer.
        self.muted, self.added = Signal(4), Signal(32)
        # Whether the first master's address is in a slow window.
        self.is_slow = Signal()

        answers, slow_answers = [self.added], [Signal(32)]
        takers: dict[Port, list[Value]] = {port: [] for port in ports}
        for base, size, inner, is_slow, is_private in windows:
            reaching = ports[:1] if is_private else ports
            hits = {port: self._has(base, size, port.address) for port in reaching}
            bits = log2_int(size // 4, need_pow2=False)
            self.comb += [
                inner.address.eq(self._in_turn([port.address[:bits] for port in reaching])),
                inner.written.eq(self._in_turn([port.written for port in reaching])),
                inner.reading.eq(any_of(hit & port.reading for port, hit in hits.items())),
                inner.byte_enables.eq(
                    any_of(Mux(hit, port.byte_enables, 0) for port, hit in hits.items())
                ),
            ]
            chosen = self.wire(1, self._in_turn([hits.get(port, 0) for port in ports]))
            if is_slow:
                self.comb += If(hits[ports[0]], self.is_slow.eq(1))
                slow_answers.append(Mux(self.delayed(1, chosen), inner.data, 0))
            else:
                answers.append(inner.data & bits_of(self.delayed(4, Mux(chosen, ~self.muted, 0))))
            for port, hit in hits.items():
                takers[port].append(hit if inner.writable else hit & (port.byte_enables == 0))
        data = self.wire(32, any_of(answers))
        self.comb += [port.data.eq(data) for port in ports]
        self.slow_data = self.delayed(32, any_of(slow_answers))
        # The last cycle's access had no taker.
        strays = ((it.reading | (it.byte_enables != 0)) & ~any_of(takers[it]) for it in ports)
        self.stray = self.delayed(1, any_of(strays))
        self.stray_address = self.delayed(30, self._in_turn([port.address for port in ports]))

    def _in_turn(self, values: list[Value]) -> Value:
        chosen = values[-1]
        for turn, value in reversed(list(zip(self.turns, values[:-1], strict=False))):
            chosen = Mux(turn, value, chosen)
        return chosen

    def _has(self, base: int, size: int, address: Signal) -> Signal:
        grain = (base | size) & -(base | size)
        part = address[log2_int(grain // 4) :]
        return self.wire(1, any_of(part == at // grain for at in range(base, base + size, grain)))
