"""The SQRL Acorn CLE-215+ on the LiteX Acorn Baseboard Mini: Artix-7, with Ethernet over SFP."""

from collections.abc import Sequence
from pathlib import Path

from liteeth.phy.a7_1000basex import A7_1000BASEX
from liteeth.phy.a7_gtp import QPLL, QPLLSettings
from litex.build.generic_platform import IOStandard, Misc, Pins, Subsignal
from litex.soc.cores.clock import S7PLL
from litex_boards.platforms.sqrl_acorn import Platform
from migen import ClockDomain

from ..abi import BOARD, CARD
from .series7 import Series7Card


def signals(**pins: str) -> list[Subsignal]:
    return [Subsignal(name, Pins(pin)) for name, pin in pins.items()]


LVCMOS33 = IOStandard("LVCMOS33")
# The baseboard gives one of the module's four lanes to the slot, and another to its first SFP cage.
PINS = [
    (
        "pcie_x1",
        0,
        Subsignal("rst_n", Pins("J1"), LVCMOS33, Misc("PULLUP=TRUE")),
        *signals(clk_p="F6", clk_n="E6", rx_p="D9", rx_n="C9", tx_p="D7", tx_n="C7"),
    ),
    ("sfp", 0, *signals(txp="D5", txn="C5", rxp="D11", rxn="C11")),
    ("spiflash", 0, *signals(cs_n="T19", mosi="P22", miso="R22", wp="P21", hold="R21"), LVCMOS33),
]
PCIE_LANE = "[get_cells -hierarchical -filter {{NAME=~pcie_s7/*gtp_channel.gtpe2_channel_i}}]"
# Where a transceiver's PLL takes its reference from.
FROM_PINS, FROM_FABRIC = 0b001, 0b111


class Card(Series7Card):
    def __init__(self, rom: Sequence[int], folder: Path) -> None:
        platform = Platform(variant="cle-215+")
        platform.add_extension(PINS)
        # It would write three more bitstreams, for a way of booting that we do not use.
        platform.toolchain.additional_commands = []
        super().__init__(BOARD.ACORN, platform, rom, folder)

        self.cd_eth_ref = ClockDomain("eth_ref")
        self.ethernet_pll = S7PLL(speedgrade=-2)
        self.ethernet_pll.register_clkin(self.clock_200_mhz, 200e6)
        self.ethernet_pll.create_clkout(self.cd_eth_ref, 156.25e6, margin=0)
        # Both lanes are in one quad, whose two PLLs each make 2.5 GHz.
        self.quad = QPLL(
            gtrefclk0=self.pcie.pcie_refclk,
            qpllsettings0=QPLLSettings(FROM_PINS, fbdiv=5, fbdiv_45=5, refclk_div=1),
            gtgrefclk1=self.cd_eth_ref.clk,
            qpllsettings1=QPLLSettings(FROM_FABRIC, fbdiv=4, fbdiv_45=4, refclk_div=1),
        )
        # Vivado takes a reference from the fabric for an error, and the board has no other.
        platform.add_platform_command("set_property SEVERITY {{Warning}} [get_drc_checks REQP-49]")
        self.pcie.use_external_qpll(self.quad.channels[0])
        platform.toolchain.pre_placement_commands += [
            f"reset_property LOC {PCIE_LANE}",
            f"set_property LOC GTPE2_CHANNEL_X0Y7 {PCIE_LANE}",
        ]

        # The module swaps the wires of both pairs, and the baseboard swaps those that send back.
        phy = A7_1000BASEX(
            self.quad.channels[1], platform.request("sfp"), CARD.CLOCK_HZ, False, rx_polarity=1
        )
        for clock in [phy.txoutclk, phy.rxoutclk]:
            platform.add_period_constraint(clock, 1e9 / 62.5e6)
        self.add_ethernet(phy, [phy.txoutclk, phy.rxoutclk])
