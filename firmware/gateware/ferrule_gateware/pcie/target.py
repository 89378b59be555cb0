"""Serves the host's accesses to BAR 0, in order. Every read gets a completion."""

from litex.soc.interconnect import stream
from migen import FSM, C, Cat, If, Mux, NextState, NextValue, Signal, log2_int

from ..abi import BAR
from ..block import Block, Value, swap_bytes
from ..memory import Port
from .link import WORDS
from .packets import COMPLETION, Parser, first_word

MAX_READ_WORDS = 2
COMPLETER_ABORT = 0b100


def leading_gap(enables: Value) -> Value:
    """The bytes before the first enabled one, or none if none is."""
    return Mux(enables[0], 0, Mux(enables[1], 1, Mux(enables[2], 2, Mux(enables[3], 3, 0))))


class Target(Block):
    def __init__(self, packet: Parser, bar: Port, completer_id: Signal) -> None:
        self.source = source = stream.Endpoint(WORDS)
        # Reads wait for this.
        self.may_answer = Signal()
        sink = packet.requests

        index = Signal(10)
        offset = self.wire(log2_int(BAR.BYTES // 4), packet.address + index)
        enables = Mux(index == 0, packet.first_enables, Mux(sink.last, packet.last_enables, 0xF))
        # The memories lie all over the chip, so an access takes a cycle to get there.
        stored = Signal(4)
        self.sync += [
            bar.address.eq(offset),
            bar.written.eq(sink.data),
            bar.byte_enables.eq(stored),
        ]

        refused = self.wire(1, (packet.words == 0) | (packet.words > MAX_READ_WORDS))
        closing = self.wire(4, Mux(packet.words == 1, packet.first_enables, packet.last_enables))
        before = self.wire(2, leading_gap(packet.first_enables))
        after = self.wire(2, Mux(closing == 0, 3, leading_gap(closing[::-1])))
        byte_count = self.delayed(12, Cat(C(0, 2), packet.words) - before - after)
        status = self.wire(4, Mux(refused, COMPLETER_ABORT << 1, 0))
        words = self.wire(10, Mux(refused, 0, packet.words))
        header = [
            first_word(COMPLETION, words, self.wire(1, ~refused), C(0, 1)) | packet.attributes,
            Cat(byte_count, status, completer_id),
            Cat(before, packet.address[:5], C(0, 1), packet.transaction),
        ]

        value = Signal(32)
        self.fsm = fsm = FSM("IDLE")
        fsm.act(
            "IDLE",
            If(
                sink.valid & packet.has_data,
                sink.ready.eq(1),
                stored.eq(Mux(packet.poisoned, 0, enables)),
                NextValue(index, Mux(sink.last, 0, index + 1)),
            ).Elif(sink.valid & self.may_answer, NextState("HEADER0")),
        )
        endings = [NextState("HEADER1"), NextState("HEADER2")]
        endings.append(If(refused, NextState("END")).Else(NextState("ADDRESS")))
        for number, (word, then) in enumerate(zip(header, endings, strict=True)):
            fsm.act(
                f"HEADER{number}", source.valid.eq(1), source.data.eq(word), If(source.ready, then)
            )
        fsm.act("HEADER2", source.last.eq(refused))
        fsm.act("ADDRESS", NextState("FETCH"))
        fsm.act("FETCH", NextValue(value, bar.data), NextValue(index, index + 1), NextState("DATA"))
        fsm.act(
            "DATA",
            source.valid.eq(1),
            source.data.eq(swap_bytes(value)),
            source.last.eq(index == packet.words),
            If(source.ready, If(source.last, NextState("END")).Else(NextState("ADDRESS"))),
        )
        fsm.act("END", sink.ready.eq(1), NextValue(index, 0), NextState("IDLE"))
