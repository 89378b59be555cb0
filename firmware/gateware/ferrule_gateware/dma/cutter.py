"""Cuts a range at multiples of the host's size limit, and so at every 4 KiB boundary."""

from migen import FSM, If, Mux, NextState, NextValue, Signal

from ..abi import DMA
from ..block import Block, Value, pick
from ..pcie.link import Link
from ..pcie.packets import Requester

LENGTH_BITS = DMA.MAX_LENGTH.bit_length()


def bytes_from(first: Value) -> Value:
    """The byte enables of a range's first word, given the low bits of its start."""
    return pick(first, 0b1111, 0b1110, 0b1100, 0b1000)


def bytes_before(end: Value) -> Value:
    """The byte enables of a range's last word, given the low bits of its end."""
    return pick(end, 0b1111, 0b0001, 0b0011, 0b0111)


class Cutter(Block):
    """Sends a request of `size` bytes whenever it `may_go`. It `gives_up` only between two."""

    def __init__(self, link: Link, stopped: Signal, *, writes: bool) -> None:
        self.start, self.address, self.length = Signal(), Signal(64), Signal(LENGTH_BITS)
        self.may_go, self.is_unwanted = Signal(), Signal()
        self.ends, self.gives_up, self.not_bus_master = Signal(), Signal(), Signal()
        self.size = size = Signal(10)
        self.requester = requester = Requester(link.id)
        at, left = requester.address, Signal(LENGTH_BITS)

        self.fsm = fsm = FSM("IDLE")
        self.idle = fsm.ongoing("IDLE")
        fsm.act(
            "IDLE",
            NextValue(at, self.address),
            NextValue(left, self.length),
            If(self.start, NextState("PLAN")),
        )
        limit = self.delayed(10, link.max_payload_bytes if writes else link.max_read_bytes)
        room = self.wire(10, limit - (at[:9] & self.wire(9, limit - 1)))
        fsm.act(
            "PLAN",
            NextValue(size, Mux(left < room, left, room)),
            If(
                stopped | self.is_unwanted | ~link.bus_master,
                self.not_bus_master.eq(~link.bus_master & ~self.is_unwanted),
                self.gives_up.eq(1),
                self.ends.eq(1),
                NextState("IDLE"),
            ).Elif(self.may_go, NextState("REQUEST")),
        )

        # A read of no bytes asks for one word with no byte enabled, and is answered as one byte.
        self.is_flush = is_flush = self.wire(1, size == 0)
        words = self.wire(8, self.wire(10, size + at[:2] + 3)[2:])
        first = self.wire(4, bytes_from(at[:2]))
        last = self.wire(4, bytes_before(self.wire(2, at[:2] + size[:2])))
        self.comb += [
            requester.is_write.eq(writes),
            requester.words.eq(Mux(is_flush, 1, words)),
        ]
        # These are not in the header's first word, and so have a cycle to spare.
        self.sync += [
            requester.first_enables.eq(Mux(is_flush, 0, Mux(words == 1, first & last, first))),
            requester.last_enables.eq(Mux(words > 1, last, 0)),
        ]
        fsm.act(
            "REQUEST",
            requester.valid.eq(1),
            If(
                requester.done,
                NextValue(at, at + size),
                NextValue(left, left - size),
                If(left == size, self.ends.eq(1), NextState("IDLE")).Else(NextState("PLAN")),
            ),
        )
