"""Ethernet's CRC-32, a word in each cycle."""

from liteeth.mac.crc import LiteEthMACCRCEngine
from migen import If, Signal

from .block import Block, Value

POLYNOMIAL = 0x04C1_1DB7


class Crc(Block):
    """`value` covers each `word` since `restart` for which `takes` held."""

    def __init__(self, word: Value) -> None:
        self.restart, self.takes = Signal(), Signal()
        self.engine = engine = LiteEthMACCRCEngine(data_width=32, width=32, polynom=POLYNOMIAL)
        self.value = self.wire(32, ~engine.crc_prev[::-1])
        self.comb += engine.data.eq(word)
        self.sync += If(self.restart, engine.crc_prev.eq(0xFFFF_FFFF)).Elif(
            self.takes, engine.crc_prev.eq(engine.crc_next)
        )
