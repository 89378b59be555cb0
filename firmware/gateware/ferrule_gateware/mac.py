"""Joins our logic to LiteEth's MAC. Boards and the simulator share this."""

from liteeth.mac.core import LiteEthMACCore
from litex.gen import LiteXModule

from .block import Block
from .logic import Logic


class Mac(Block):
    def __init__(self, logic: Logic, phy: LiteXModule) -> None:
        self.core = LiteEthMACCore(phy, dw=32)
        self.comb += [
            # LiteEth's 8-bit PHYs leave this at zero, and its MAC then passes any check sequence.
            phy.source.last_be.eq(phy.source.last),
            logic.sender.source.connect(self.core.sink),
            self.core.source.connect(logic.ring.sink),
        ]
