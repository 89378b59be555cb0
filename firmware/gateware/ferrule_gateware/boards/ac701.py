"""The Xilinx AC701: Artix-7, with Ethernet over RGMII."""

from collections.abc import Sequence
from pathlib import Path

from liteeth.phy.s7rgmii import LiteEthPHYRGMII
from litex.soc.cores.clock import S7IDELAYCTRL
from litex_boards.platforms.xilinx_ac701 import Platform
from migen import ClockDomain

from ..abi import BOARD
from .series7 import Series7Card


class Card(Series7Card):
    def __init__(self, rom: Sequence[int], folder: Path) -> None:
        platform = Platform()
        super().__init__(BOARD.AC701, platform, rom, folder)
        self.cd_idelay = ClockDomain("idelay")
        self.pll.create_clkout(self.cd_idelay, 200e6)
        self.delay_control = S7IDELAYCTRL(self.cd_idelay)
        phy = LiteEthPHYRGMII(platform.request("eth_clocks"), platform.request("eth"))
        self.add_ethernet(phy, [phy.crg.cd_eth_rx.clk, phy.crg.cd_eth_tx.clk])
