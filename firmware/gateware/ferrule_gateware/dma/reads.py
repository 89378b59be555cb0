"""Reads in flight: a ticket for each, and a PCIe tag for each of its requests.

Every tag ends, by its last completion, an error or a time-out. A ticket's buffer goes to no other
read while one of its tags lives.
"""

from migen import FSM, C, Cat, If, Mux, NextState, NextValue, Signal, log2_int
from migen.genlib.coding import PriorityEncoder

from ..abi import DMA, MAP
from ..block import Block
from ..memory import Port, Ram, Table
from ..pcie.packets import Parser

TAGS = 16
TAG_BITS = log2_int(TAGS)
TICKET_BITS = log2_int(DMA.TICKETS)
OFFSET_BITS = log2_int(MAP.BUFFER_BYTES)
# Enough for the requests of one read, at the smallest size that a host can set.
COUNT_BITS = (DMA.MAX_READ // 128 + 2).bit_length()
# The most completions that answer one request.
MOST_COMPLETIONS = 512 // 64


class Reads(Block):
    def __init__(self, packet: Parser, link_up: Signal, hold: Signal, largest_ram: int) -> None:
        # `take` gives the core the `vacant` ticket.
        self.has_ticket, self.take, self.vacant = Signal(), Signal(), Signal(TICKET_BITS)
        # The ticket whose requests are being sent, until `all_issued`. `abandon` fails it.
        self.current, self.is_held = Signal(TICKET_BITS), Signal()
        self.all_issued, self.abandon = Signal(), Signal()
        # `issue` spends `tag` on a request whose bytes stop at `end` in the current buffer, and
        # that may get so many `completions`.
        self.has_room, self.issue = Signal(), Signal()
        self.tag, self.end = Signal(TAG_BITS), Signal(OFFSET_BITS)
        self.completions = Signal(max=MOST_COMPLETIONS + 1)
        self.release, self.released = Signal(), Signal(TICKET_BITS)
        # A bit for a buffer that is still being copied.
        self.borrowed = Signal(DMA.TICKETS)

        self.ram = Ram("read_buffers", min(DMA.TICKETS * MAP.BUFFER_BYTES, largest_ram))
        self.buffers = self.ram.port(writable=False)
        self.states = Port(writable=False)

        # The tag that a completion or a time-out is about, with its ticket, and what happens to it.
        self._subject, self._owner = Signal(TAG_BITS), Signal(TICKET_BITS)
        self._ends, self._fails = Signal(), Signal()
        self._track_tickets(hold)
        self._track_tags(packet, link_up)

    def _track_tickets(self, hold: Signal) -> None:
        count = DMA.TICKETS
        held, queued, waiting, failed = (Signal(count) for _ in range(4))
        self.later = self.wire(count, queued | waiting)
        self.vacancies = vacancies = PriorityEncoder(count)
        self.comb += [
            vacancies.i.eq(~(held | self.later | self.borrowed)),
            self.is_held.eq(self.bit(held, self.current)),
        ]

        # Requests are counted apart as they start and end, so that each table has one writer.
        self.started, self.ended = Table(COUNT_BITS, count), Table(COUNT_BITS, count)
        self.started.write(self.current, self.started.read(self.current) + 1, self.issue)
        ended = self.wire(COUNT_BITS, self.ended.read(self._owner) + 1)
        self.ended.write(self._owner, ended, self._ends)
        is_over = self._ends & (ended == self.started.read(self._owner))

        taken = self.one_hot(count, self.vacant, self.take)
        released = self.one_hot(count, self.released, self.release)
        self.sync += [
            self.has_ticket.eq(~vacancies.n),
            self.vacant.eq(vacancies.o),
            queued.eq((queued & ~self.one_hot(count, self.current, self.all_issued)) | taken),
            held.eq(Mux(hold, 0, (held & ~released) | taken)),
            waiting.eq(
                (waiting & ~self.one_hot(count, self._owner, is_over))
                | self.one_hot(count, self.current, self.issue)
            ),
            failed.eq(
                (failed & ~taken)
                | self.one_hot(count, self._owner, self._fails)
                | self.one_hot(count, self.current, self.abandon)
            ),
        ]
        asked = self.states.address[:TICKET_BITS]
        outcome = Mux(self.bit(failed, asked), DMA.FAILED, DMA.DONE)
        self.sync += self.states.data.eq(Mux(self.bit(self.later, asked), DMA.LATER, outcome))

    def _track_tags(self, packet: Parser, link_up: Signal) -> None:
        live, aged = Signal(TAGS), Signal(TAGS)
        self.requests = Table(OFFSET_BITS + TICKET_BITS, TAGS)
        self.requests.write(self.tag, Cat(self.end, self.current), self.issue)
        request = self.requests.read(self._subject)

        # An endpoint must tell its host that it has endless room, and ask for no more than it has.
        self.promises = Table(len(self.completions), TAGS)
        self.promises.write(self.tag, self.completions, self.issue)
        credit = Signal(max=DMA.COMPLETIONS + 1, reset=DMA.COMPLETIONS)
        repaid = Mux(self._ends, self.promises.read(self._subject), 0)
        self.sync += credit.eq(credit + repaid - Mux(self.issue, self.completions, 0))

        # Tags go round, so a completion that comes after its time-out seldom meets a new request.
        has_tag = self.wire(1, ~self.bit(live, self.tag))
        self.sync += If(self.issue | ~has_tag, self.tag.eq(self.tag + 1))
        self.comb += self.has_room.eq(has_tag & (credit >= MOST_COMPLETIONS))

        # A hand visits each tag once in a time-out, and ends one that it meets for the second time.
        period = DMA.TIMEOUT_CYCLES // TAGS
        hand, timer, visits = Signal(TAG_BITS), Signal(max=period), Signal()
        self.sync += If(visits, timer.eq(period - 1), hand.eq(hand + 1)).Elif(
            timer != 0, timer.eq(timer - 1)
        )
        issued = self.one_hot(TAGS, self.tag, self.issue)
        self.sync += [
            live.eq((live & ~self.one_hot(TAGS, self._subject, self._ends)) | issued),
            aged.eq((aged | self.one_hot(TAGS, hand, visits)) & ~issued),
        ]

        sink, buffer = packet.completions, self.ram.port()
        position = Signal(OFFSET_BITS - 2)
        expected, is_last, is_bad = Signal(), Signal(), Signal()
        # A completion says how many bytes of its request are left, its own included.
        start = self.wire(OFFSET_BITS, request[:OFFSET_BITS] - packet.bytes_left)
        reach = self.wire(13, packet.bytes_left + packet.first_byte)
        refused = self.wire(1, (packet.status != 0) | ~packet.has_data)
        self.sync += self._owner.eq(request[OFFSET_BITS:])
        # The buffers lie all over the chip, so a word takes a cycle to get there.
        stores = Signal()
        self.sync += [
            buffer.address.eq(Cat(position, self._owner)),
            buffer.written.eq(sink.data),
            buffer.byte_enables.eq(Mux(stores, 0xF, 0)),
        ]

        self.fsm = fsm = FSM("IDLE")
        fsm.act(
            "IDLE",
            If(
                timer == 0,
                visits.eq(1),
                NextValue(self._subject, hand),
                If(self.bit(self.wire(TAGS, live & aged), hand), NextState("EXPIRE")),
            ).Elif(sink.valid, NextValue(self._subject, packet.tag), NextState("LOOK_UP")),
        )
        fsm.act(
            "EXPIRE",
            NextValue(expected, 1),
            NextValue(is_last, 1),
            NextValue(is_bad, 1),
            NextState("SETTLE"),
        )
        fsm.act(
            "LOOK_UP",
            NextValue(position, start[2:]),
            NextValue(expected, (packet.tag < TAGS) & self.bit(live, self._subject)),
            NextValue(is_last, refused | (reach <= Cat(C(0, 2), packet.words))),
            NextValue(is_bad, refused | packet.poisoned),
            NextState("STORE"),
        )
        fsm.act(
            "STORE",
            sink.ready.eq(1),
            If(
                sink.valid,
                stores.eq(expected & ~is_bad),
                NextValue(position, position + 1),
                If(sink.last, NextState("SETTLE")),
            ),
            If(~link_up, NextState("IDLE")),
        )
        fsm.act(
            "SETTLE",
            self._ends.eq(expected & is_last),
            self._fails.eq(expected & is_bad),
            NextState("IDLE"),
        )
