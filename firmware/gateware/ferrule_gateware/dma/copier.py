"""Writes a stream of words to local memory at any byte address."""

from litex.soc.interconnect import stream
from migen import If, Mux, Signal

from ..block import Block
from ..memory import Port
from .cutter import bytes_before, bytes_from


class Copier(Block):
    """`start` takes `target` and `length`. It then writes a word whenever it `runs` and has one."""

    def __init__(self, words: stream.Endpoint, target: Signal, length: Signal) -> None:
        self.start, self.runs = Signal(), Signal()
        self.port = port = Port()
        opening, closing = Signal(4), Signal(4)
        self.writes = writes = self.wire(1, self.runs & words.valid)
        self.ends = self.wire(1, writes & words.last)
        self.comb += [
            port.written.eq(words.data),
            port.byte_enables.eq(Mux(writes, opening & Mux(words.last, closing, 0xF), 0)),
        ]
        self.sync += If(
            self.start,
            port.address.eq(target[2:]),
            opening.eq(bytes_from(target[:2])),
            closing.eq(bytes_before(self.wire(2, target[:2] + length[:2]))),
        ).Elif(writes, port.address.eq(port.address + 1), opening.eq(0xF))
