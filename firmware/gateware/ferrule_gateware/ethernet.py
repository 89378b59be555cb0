"""Queues between LiteEth's MAC and the core. The core sees only whole, undamaged frames."""

from liteeth.common import eth_phy_description
from litex.soc.interconnect import stream
from migen import FSM, C, Cat, If, Mux, NextState, NextValue, ResetInserter, Signal, log2_int

from .abi import ETHERNET, MAP
from .block import Block, Value, pick
from .crc import Crc
from .dma.fetcher import Fetcher
from .memory import Ram, Table
from .screen import Screen

MIN_FRAME = 60
# Keeps the wire busy while the next frame is sealed.
SEND_QUEUE_WORDS = 1024
SLOT_BITS = log2_int(ETHERNET.FRAMES)
OFFSET_BITS = log2_int(MAP.BUFFER_BYTES)
GRAIN_BITS = log2_int(ETHERNET.RING_GRAIN)
PLACE_BITS = log2_int(ETHERNET.RING_BYTES) - GRAIN_BITS
# Where in its buffer the checked part of a datagram starts. Its CRC is in the word before.
CHECKED_WORD, _rest = divmod(ETHERNET.FRAME_OFFSET + ETHERNET.CHECKED_FROM, 4)
assert _rest == 0


class Sender(Block):
    """Seals and sends the frames that the core has built, in order, while the core goes on.

    It reads faster than the wire drains, so a frame never has a gap. One that has begun goes on.
    """

    def __init__(self, stopped: Signal) -> None:
        self.ram = Ram("send_buffers", ETHERNET.SEND_BUFFERS * MAP.BUFFER_BYTES)
        self.buffers, port = self.ram.port(), self.ram.port()
        # `send` and `seal` hand over the `vacant` buffer.
        self.send, self.seal, self.length = Signal(), Signal(), Signal(32)
        # A bit for a buffer that a copy is still filling.
        self.unfinished = Signal(ETHERNET.SEND_BUFFERS)
        self.queue = stream.SyncFIFO(eth_phy_description(32), SEND_QUEUE_WORDS, buffered=True)
        self.source, frames = self.queue.source, self.queue.sink

        bits = log2_int(ETHERNET.SEND_BUFFERS)
        head, tail = Signal(bits + 1), Signal(bits + 1)
        is_full = self.wire(1, (head ^ tail) == ETHERNET.SEND_BUFFERS)
        start = C(ETHERNET.FRAME_OFFSET, OFFSET_BITS)
        self.vacant = self.wire(32, Mux(is_full, 0, Cat(start, tail[:bits]) | MAP.SEND_BUFFERS))
        is_unsealable = (self.length <= ETHERNET.CHECKED_FROM) | (
            self.length[:2] != ETHERNET.CHECKED_FROM % 4
        )
        is_given = self.wire(1, self.send | self.seal)
        is_bad = is_full | (self.length > ETHERNET.MAX_FRAME) | (self.seal & is_unsealable)
        self.bad_command = self.wire(1, is_given & is_bad)
        takes = self.wire(1, is_given & ~is_bad & (self.length != 0) & ~stopped)
        self.orders = Table(OFFSET_BITS + 1, ETHERNET.SEND_BUFFERS)
        self.orders.write(tail[:bits], Cat(self.length[:OFFSET_BITS], self.seal), takes)
        self.sync += If(takes, tail.eq(tail + 1))
        order = self.orders.read(head[:bits])
        length, seals = order[:OFFSET_BITS], order[OFFSET_BITS]

        self.fetcher = fetcher = ResetInserter()(Fetcher(self.delayed(32, port.data)))
        words = fetcher.source
        self.crc = Crc(words.data)
        self.fsm = fsm = FSM("IDLE")
        crc_word = Cat(C(CHECKED_WORD - 1, OFFSET_BITS - 2), head[:bits])
        self.comb += [
            port.address.eq(Mux(fsm.ongoing("SEAL"), crc_word, fetcher.address)),
            port.written.eq(self.crc.value),
            frames.data.eq(words.data),
            frames.last.eq(words.last),
            frames.last_be.eq(Mux(words.last, pick(length[:2], 0b1000, 0b1, 0b10, 0b100), 0)),
        ]
        fsm.act(
            "IDLE",
            fetcher.reset.eq(1),
            If(stopped, NextValue(head, tail)).Elif(
                (head != tail) & ~self.bit(self.unfinished, head[:bits]),
                If(seals, NextState("REWIND")).Else(NextState("BEGIN")),
            ),
        )
        fsm.act(
            "REWIND",
            self.crc.restart.eq(1),
            fetcher.start.eq(1),
            fetcher.first_byte.eq(Cat(C(4 * CHECKED_WORD, OFFSET_BITS), head[:bits])),
            fetcher.words.eq(self.wire(OFFSET_BITS, length - ETHERNET.CHECKED_FROM)[2:]),
            NextState("CHECK"),
        )
        fsm.act(
            "CHECK",
            words.ready.eq(1),
            self.crc.takes.eq(words.valid),
            If(words.valid & words.last, NextState("SEAL")),
        )
        fsm.act("SEAL", port.byte_enables.eq(0xF), NextState("BEGIN"))
        fsm.act(
            "BEGIN",
            fetcher.start.eq(1),
            fetcher.first_byte.eq(Cat(start, head[:bits])),
            fetcher.words.eq(self.wire(OFFSET_BITS, length + 3)[2:]),
            NextState("SEND"),
        )
        fsm.act(
            "SEND",
            words.ready.eq(frames.ready),
            frames.valid.eq(words.valid),
            If(
                words.valid & words.last & frames.ready,
                NextValue(head, head + 1),
                NextState("IDLE"),
            ),
        )


class ReceiveRing(Block):
    """Frames lie one after another. The core sees the memory twice, so that none wraps for it."""

    def __init__(self, hold: Signal, largest_ram: int) -> None:
        self.sink = sink = stream.Endpoint(eth_phy_description(32))
        self.ram = Ram("frame_buffers", min(ETHERNET.RING_BYTES, largest_ram))
        self.buffers = self.ram.port(writable=False)
        # While a frame `is_borrowed` by a copy, none that is freed makes room.
        self.free, self.is_borrowed, self.dropped = Signal(), Signal(), Signal(32)

        head, tail = Signal(SLOT_BITS + 1), Signal(SLOT_BITS + 1)
        self.is_empty = is_empty = self.wire(1, head == tail)
        # Where the oldest frame and the next one start, in grains.
        front, back = Signal(PLACE_BITS + 1), Signal(PLACE_BITS + 1)
        most = (ETHERNET.RING_BYTES - MAP.BUFFER_BYTES) // ETHERNET.RING_GRAIN
        kept = Signal(PLACE_BITS + 1)
        self.sync += If(~self.is_borrowed, kept.eq(front))
        is_crowded = self.wire(PLACE_BITS + 1, back - kept) > most
        is_full = self.delayed(1, ((head ^ tail) == ETHERNET.FRAMES) | is_crowded)
        start = Cat(C(ETHERNET.FRAME_OFFSET, GRAIN_BITS), front[:PLACE_BITS]) | MAP.FRAME_BUFFERS
        self.lengths, self.checks = Table(OFFSET_BITS, ETHERNET.FRAMES), Table(32, ETHERNET.FRAMES)
        self.oldest = self.wire(32, Mux(is_empty, 0, start))
        self.oldest_length = self.lengths.read(head[:SLOT_BITS])
        self.oldest_check = self.checks.read(head[:SLOT_BITS])

        # A frame starts in the middle of a word, so each word that is stored has halves of two.
        assert ETHERNET.FRAME_OFFSET % 4 == 2
        port, carried = self.ram.port(), Signal(16)
        words, length = Signal(OFFSET_BITS - 2), Signal(OFFSET_BITS)
        spoilt, keeps, drops = Signal(), Signal(), Signal()
        position = self.wire(OFFSET_BITS - 2, words + ETHERNET.FRAME_OFFSET // 4)
        ends = sink.last_be
        last_bytes = Mux(ends[0], 1, Mux(ends[1], 2, Mux(ends[2], 3, 4)))
        word = self.wire(32, Cat(carried, sink.data[:16]))
        self.sync += [
            port.address.eq(Cat(C(0, GRAIN_BITS - 2), back) + position),
            port.written.eq(word),
        ]
        self.crc = Crc(word)
        self.comb += self.crc.restart.eq(position < CHECKED_WORD)
        self.fsm = fsm = FSM("RECEIVE")
        fsm.act(
            "RECEIVE",
            sink.ready.eq(1),
            If(
                sink.valid,
                self.crc.takes.eq(1),
                NextValue(carried, sink.data[16:]),
                NextValue(words, words + 1),
                NextValue(length, Cat(C(0, 2), words) + last_bytes),
                If(
                    is_full | (words > ETHERNET.MAX_FRAME // 4) | (sink.last & (sink.error != 0)),
                    NextValue(spoilt, 1),
                ),
                If(sink.last, NextState("JUDGE")),
            ),
        )
        fsm.act(
            "JUDGE",
            drops.eq(spoilt | (length < MIN_FRAME) | (length > ETHERNET.MAX_FRAME)),
            keeps.eq(~drops),
            NextValue(words, 0),
            NextValue(spoilt, 0),
            NextState("COUNT"),
        )
        # `is_full` follows a cycle late.
        fsm.act("COUNT", NextState("RECEIVE"))
        self.sync += port.byte_enables.eq(Mux(is_full | fsm.ongoing("COUNT"), 0, 0xF))
        self.lengths.write(tail[:SLOT_BITS], length, keeps)
        self.screen = Screen(word, self.crc.takes, fsm.ongoing("COUNT"), length)
        self.ports = Table(16, ETHERNET.FRAMES)
        self.ports.write(tail[:SLOT_BITS], self.screen.port, keeps)
        self.oldest_port = self.ports.read(head[:SLOT_BITS])
        self.checks.write(tail[:SLOT_BITS], self.crc.value, keeps)
        self.sync += [
            If(keeps & ~hold, tail.eq(tail + 1), back.eq(back + self._grains(length))),
            If(hold, head.eq(tail), front.eq(back)).Elif(
                self.free & ~is_empty,
                head.eq(head + 1),
                front.eq(front + self._grains(self.oldest_length)),
            ),
            If(hold, self.dropped.eq(0)).Elif(drops, self.dropped.eq(self.dropped + 1)),
        ]

    def _grains(self, length: Signal) -> Value:
        reach = length + (ETHERNET.FRAME_OFFSET + ETHERNET.RING_GRAIN - 1)
        return self.wire(OFFSET_BITS + 1, reach)[GRAIN_BITS:]
