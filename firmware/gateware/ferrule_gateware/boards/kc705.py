"""The Xilinx KC705: Kintex-7, with Ethernet over GMII."""

from collections.abc import Sequence
from pathlib import Path

from liteeth.phy.gmii import LiteEthPHYGMII
from litex_boards.platforms.xilinx_kc705 import Platform

from ..abi import BOARD
from .series7 import Series7Card


class Card(Series7Card):
    def __init__(self, rom: Sequence[int], folder: Path) -> None:
        platform = Platform()
        super().__init__(BOARD.KC705, platform, rom, folder)
        phy = LiteEthPHYGMII(platform.request("eth_clocks"), platform.request("eth"))
        self.add_ethernet(phy, [phy.crg.cd_eth_rx.clk, phy.crg.cd_eth_tx.clk])
