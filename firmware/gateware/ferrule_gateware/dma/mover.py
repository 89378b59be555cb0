"""Runs the core's commands, one at a time, and leaves writes and long copies to the hauler.

A command that is stopped ends between packets, so no packet is ever cut short.
"""

from enum import IntEnum

from migen import FSM, Case, Cat, If, Mux, NextState, NextValue, ResetInserter, Signal

from ..abi import DMA, MAP
from ..block import Block, Value, pick
from ..crc import Crc
from ..pcie.link import Link
from .copier import Copier
from .cutter import LENGTH_BITS
from .fetcher import Fetcher
from .hauler import WINDOW_BITS, Hauler, Order, is_in
from .reader import Reader
from .reads import OFFSET_BITS, TICKET_BITS, Reads


class Command(IntEnum):
    """Their registers have the same names."""

    READ = 0
    WRITE = 1
    COPY = 2
    CHECK = 3
    LINGER = 4
    INTERRUPT = 5


def is_data(address: Signal) -> Value:
    """Whether it is in the part of SRAM that has no code."""
    return is_in(address, MAP.SRAM) & (address[MAP.CODE_BYTES.bit_length() - 1 : WINDOW_BITS] != 0)


class Mover(Block):
    """`word` is what the local bus gave in the last cycle. It needs that bus while it `has_bus`."""

    def __init__(self, link: Link, reads: Reads, hold: Signal, stopped: Signal) -> None:
        self.order, self.word = Order(), Signal(32)
        self.start, self.command, self.value = Signal(), Signal(max=len(Command)), Signal(32)
        self.ticket, self.bad_command = Signal(32), Signal()
        # The vector is the order's length.
        self.interrupts = Signal()

        # While a command starts, it `probes` whether there is any memory at its source.
        self.has_bus, self.probes = Signal(), Signal()
        self.fetcher = ResetInserter()(Fetcher(self.word))
        self.copier = Copier(self.fetcher.source, self.order.target, self.order.length)
        self.hauler = hauler = Hauler(link, self.order, self.word, hold, stopped)
        self.reader = Reader(link, reads, stopped, hauler.is_writing, hauler.parity)
        self.not_bus_master = hauler.writer.not_bus_master | self.reader.cutter.not_bus_master

        self._running = Signal(max=len(Command))
        self.fsm = fsm = FSM("IDLE")
        self.idle, self.is_copying = Signal(reset=1), Signal()
        self.is_quiet = self.wire(1, self.idle & hauler.idle)
        self._dispatch(reads, hold)
        self._check(hold)
        self._linger(reads, hold)
        # These steer much, so each has a register of its own.
        fsm.finalize()
        comes = {name: fsm.next_state == code for name, code in fsm.encoding.items()}
        self.sync += [
            self.idle.eq(comes["IDLE"]),
            self.is_copying.eq(comes["COPY"]),
            self.has_bus.eq(comes["START"] | comes["COPY"] | comes["CHECK"]),
        ]

    def _dispatch(self, reads: Reads, hold: Signal) -> None:
        fetcher, hauler, running, order = self.fetcher, self.hauler, self._running, self.order
        length, huge, asked = order.length, Signal(), self.reader.sink
        is_free = hauler.idle | (self.command == Command.READ) | (self.command == Command.LINGER)
        is_long, is_long_read = Signal(), Signal()
        self.comb += fetcher.reset.eq(self.idle)
        self.sync += If(
            self.idle,
            running.eq(self.command),
            length.eq(self.value),
            huge.eq(self.value[LENGTH_BITS:] != 0),
            is_long.eq(self.value[:LENGTH_BITS] > DMA.MAX_LENGTH),
            is_long_read.eq(self.value[:LENGTH_BITS] > DMA.MAX_READ),
        )
        self.fsm.act(
            "IDLE", If(self.start, If(is_free, NextState("START")).Else(NextState("MEASURE")))
        )

        is_buffer = is_in(order.source, MAP.READ_BUFFERS) | is_in(order.source, MAP.FRAME_BUFFERS)
        may_go_on = self.wire(
            1,
            self.delayed(1, is_data(order.source) | is_buffer)
            & (length[DMA.HAULED_BYTES.bit_length() - 1 :] != 0),
        )
        suits_target = is_data(order.target) | is_in(order.target, MAP.SEND_BUFFERS)
        is_hauled = self.wire(1, may_go_on & self.delayed(1, suits_target))
        may_pass = ~hauler.overlaps(order.source, length) & Mux(
            running == Command.COPY,
            ~is_hauled & ~hauler.overlaps(order.target, length),
            running == Command.CHECK,
        )
        for state, then in [("MEASURE", "COMPARE"), ("COMPARE", "QUEUE")]:
            self.fsm.act(state, If(hauler.idle, NextState("START")).Else(NextState(then)))
        self.fsm.act("QUEUE", If(hauler.idle | may_pass, NextState("START")))

        # Words are fetched as the destination has them.
        lead = self.wire(2, pick(running, 0, order.host[:2], order.target[:2], 0))
        first_byte = self.wire(32, order.source - lead)
        words = self.wire(LENGTH_BITS + 1, length + lead + 3)[2:]
        for it in [fetcher, hauler.fetcher]:
            self.comb += [it.first_byte.eq(first_byte), it.words.eq(words)]
        is_starting = self.fsm.ongoing("START")
        fetcher.sync += If(self.idle, fetcher.address.eq(order.source[2:]))
        self.comb += [
            hauler.prepare.eq(is_starting),
            self.copier.start.eq(is_starting),
            self.copier.runs.eq(self.is_copying),
            asked.valid.eq(reads.take),
            asked.address.eq(order.host),
            asked.length.eq(length),
            asked.ticket.eq(reads.vacant),
        ]
        is_read = running == Command.READ
        is_bad = (
            huge
            | is_long
            | (is_read & is_long_read)
            | ((running == Command.CHECK) & (length[:2] != 0))
        )
        ticket = Cat(self.wire(OFFSET_BITS, order.host[:2]), reads.vacant) | MAP.READ_BUFFERS
        beginnings = {
            int(Command.WRITE): [hauler.write.eq(1), If(~may_go_on, NextState("WRITE"))],
            int(Command.COPY): If(is_hauled, hauler.copy.eq(1)).Else(NextState("COPY")),
            int(Command.CHECK): NextState("CHECK"),
        }
        self.fsm.act(
            "START",
            NextState("IDLE"),
            fetcher.start.eq(1),
            If(is_read, NextValue(self.ticket, 0)),
            If(running == Command.LINGER, NextState("LINGER"))
            .Elif(running == Command.INTERRUPT, self.interrupts.eq(~huge))
            .Elif(is_bad, self.bad_command.eq(1))
            .Elif(is_read, If(reads.has_ticket, reads.take.eq(1), NextValue(self.ticket, ticket)))
            .Elif(length != 0, self.probes.eq(1), Case(running, beginnings)),
        )
        self.fsm.act("WRITE", If(~hauler.fetcher.is_reading, NextState("IDLE")))
        self.fsm.act(
            "COPY",
            fetcher.source.ready.eq(1),
            If(hold | self.copier.ends, NextState("IDLE")),
        )

    def _check(self, hold: Signal) -> None:
        words = self.fetcher.source
        self.crc = Crc(words.data)
        self.fsm.act("START", self.crc.restart.eq(self._running == Command.CHECK))
        self.fsm.act(
            "CHECK",
            words.ready.eq(1),
            self.crc.takes.eq(words.valid),
            If(hold | (words.valid & words.last), NextState("IDLE")),
        )

    def _linger(self, reads: Reads, hold: Signal) -> None:
        patience = Signal(max=DMA.LINGER_CYCLES + 1)
        # The value is a ticket.
        number = self.order.length[OFFSET_BITS:][:TICKET_BITS]
        is_later = self.delayed(1, self.bit(reads.later, number))
        # The core has better things to do than to wait for a read that is behind a long write.
        is_hopeless = self.hauler.is_writing & self.hauler.guards
        self.fsm.act("START", NextValue(patience, DMA.LINGER_CYCLES))
        self.fsm.act(
            "LINGER",
            NextValue(patience, patience - 1),
            If(hold | ~is_later | is_hopeless | (patience == 0), NextState("IDLE")),
        )
