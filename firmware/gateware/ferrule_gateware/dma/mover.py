"""Runs the core's commands, one at a time.

A command that is stopped ends between packets, so no packet is ever cut short.
"""

from enum import IntEnum

from migen import FSM, Case, Cat, If, Mux, NextState, NextValue, ResetInserter, Signal

from ..abi import DMA, MAP
from ..block import Block, pick
from ..crc import Crc
from ..memory import Port
from ..pcie.link import Link
from .cutter import LENGTH_BITS, Cutter, bytes_before, bytes_from
from .fetcher import Fetcher
from .reader import Reader
from .reads import OFFSET_BITS, TICKET_BITS, Reads


class Command(IntEnum):
    """In the order of their registers, which have the same names."""

    READ = 0
    WRITE = 1
    COPY = 2
    CHECK = 3
    LINGER = 4


class Mover(Block):
    def __init__(self, link: Link, reads: Reads, hold: Signal, stopped: Signal) -> None:
        self.host, self.source, self.target = Signal(64), Signal(32), Signal(32)
        self.start, self.command, self.value = Signal(), Signal(max=len(Command)), Signal(32)
        self.ticket, self.bad_command = Signal(32), Signal()

        self.local, self.copies = Port(), Port()
        self.fetcher = ResetInserter()(Fetcher(self.local.data))
        self.reader = Reader(link, reads, stopped)
        self.writer = Cutter(link, stopped, writes=True)
        self.not_bus_master = self.writer.not_bus_master | self.reader.cutter.not_bus_master

        self._running = Signal(max=len(Command))
        self._length = Signal(LENGTH_BITS)
        self.fsm = FSM("IDLE")
        self.idle, self.is_copying = self.fsm.ongoing("IDLE"), self.fsm.ongoing("COPY")
        self._dispatch(reads)
        self._write()
        self._copy(hold)
        self._check(hold)
        self._linger(reads, hold)

    def _dispatch(self, reads: Reads) -> None:
        fetcher, running, length = self.fetcher, self._running, self._length
        huge, asked = Signal(), self.reader.sink
        self.fsm.act(
            "IDLE",
            fetcher.reset.eq(1),
            NextValue(running, self.command),
            NextValue(length, self.value),
            NextValue(huge, self.value[LENGTH_BITS:] != 0),
            If(self.start, NextState("START")),
        )

        # Words are fetched as the destination has them.
        lead = self.wire(2, pick(running, 0, self.host[:2], self.target[:2], 0))
        self.comb += [
            fetcher.first_byte.eq(self.source - lead),
            fetcher.words.eq(self.wire(LENGTH_BITS + 1, length + lead + 3)[2:]),
            self.local.address.eq(Mux(self.fsm.ongoing("START"), self.source[2:], fetcher.address)),
            asked.valid.eq(reads.take),
            asked.address.eq(self.host),
            asked.length.eq(length),
            asked.ticket.eq(reads.vacant),
        ]
        is_read = running == Command.READ
        is_bad = (
            huge
            | (length > DMA.MAX_LENGTH)
            | (is_read & (length > DMA.MAX_READ))
            | ((running == Command.CHECK) & (length[:2] != 0))
        )
        ticket = Cat(self.wire(OFFSET_BITS, self.host[:2]), reads.vacant) | MAP.READ_BUFFERS
        first_states = {
            int(Command.WRITE): [self.writer.start.eq(1), NextState("WRITE")],
            int(Command.COPY): NextState("COPY"),
            int(Command.CHECK): NextState("CHECK"),
        }
        self.fsm.act(
            "START",
            NextState("IDLE"),
            If(is_read, NextValue(self.ticket, 0)),
            If(running == Command.LINGER, NextState("LINGER"))
            .Elif(is_bad, self.bad_command.eq(1))
            .Elif(is_read, If(reads.has_ticket, reads.take.eq(1), NextValue(self.ticket, ticket)))
            .Elif(
                length != 0,
                fetcher.start.eq(1),
                self.local.reading.eq(1),
                Case(running, first_states),
            ),
        )

    def _write(self) -> None:
        writer, words = self.writer, self.fetcher.source
        self.comb += [
            writer.address.eq(self.host),
            writer.length.eq(self._length),
            writer.may_go.eq(1),
            writer.requester.payload.data.eq(words.data),
            writer.requester.payload.valid.eq(words.valid),
        ]
        self.fsm.act(
            "WRITE",
            words.ready.eq(writer.requester.payload.ready),
            If(writer.ends, NextState("IDLE")),
        )

    def _copy(self, hold: Signal) -> None:
        words, port, opening = self.fetcher.source, self.copies, Signal(4)
        closing = self.delayed(4, bytes_before(self.wire(2, self.target[:2] + self._length[:2])))
        self.comb += port.written.eq(words.data)
        self.fsm.act(
            "START",
            NextValue(port.address, self.target[2:]),
            NextValue(opening, bytes_from(self.target[:2])),
        )
        self.fsm.act(
            "COPY",
            words.ready.eq(1),
            If(
                words.valid,
                port.byte_enables.eq(opening & Mux(words.last, closing, 0xF)),
                NextValue(port.address, port.address + 1),
                NextValue(opening, 0xF),
            ),
            If(hold | (words.valid & words.last), NextState("IDLE")),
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
        is_later = self.delayed(1, self.bit(reads.later, self._length[OFFSET_BITS:][:TICKET_BITS]))
        self.fsm.act("START", NextValue(patience, DMA.LINGER_CYCLES))
        self.fsm.act(
            "LINGER",
            NextValue(patience, patience - 1),
            If(hold | ~is_later | (patience == 0), NextState("IDLE")),
        )
