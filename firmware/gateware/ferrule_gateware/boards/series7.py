"""What all Xilinx 7-series boards share: clocks, one lane of PCIe 2.0, and the flash."""

from collections.abc import Sequence
from pathlib import Path

from litepcie.phy.s7pciephy import S7PCIEPHY
from litex.build.generic_platform import GenericPlatform
from litex.build.io import DifferentialInput
from litex.gen import LiteXModule
from litex.soc.cores.clock import S7PLL
from migen import ClockDomain, Instance, Signal
from migen.fhdl.tools import list_signals

from ..abi import BAR, CARD, PCI
from ..block import Block
from ..core import Core
from ..logic import Logic
from ..mac import Mac


class Series7Card(Block):
    """A board's pins must include `clk200`, `pcie_x1` and `spiflash`."""

    def __init__(
        self, board: int, platform: GenericPlatform, rom: Sequence[int], folder: Path
    ) -> None:
        self.platform = platform
        self.logic = Logic(board, rom)
        self.core = Core(self.logic, platform, folder)
        self._add_clock()
        self._add_pcie()
        self._add_flash()

    def add_ethernet(self, phy: LiteXModule, clocks: Sequence[Signal]) -> None:
        """`clocks` are those that all of the PHY's come from."""
        self.ethernet = phy
        self.mac = Mac(self.logic, phy)
        self.platform.add_false_path_constraints(self.cd_sys.clk, self.pcie.cd_pcie.clk, *clocks)

    def _add_clock(self) -> None:
        pins, self.clock_200_mhz = self.platform.request("clk200"), Signal()
        self.specials += DifferentialInput(pins.p, pins.n, self.clock_200_mhz)
        self.cd_sys = ClockDomain("sys")
        self.pll = S7PLL(speedgrade=-2)
        self.pll.register_clkin(self.clock_200_mhz, 200e6)
        self.pll.create_clkout(self.cd_sys, CARD.CLOCK_HZ, margin=0)

    def _add_pcie(self) -> None:
        pins, link = self.platform.request("pcie_x1"), self.logic.link
        self.pcie = pcie = S7PCIEPHY(self.platform, pins, bar0_size=BAR.BYTES, msi_type="msi-x")
        pcie.update_config(
            {
                # With this the block has room for `DMA.COMPLETIONS`, and otherwise for half.
                "Buf_Opt_BMA": True,
                "Vendor_ID": f"{PCI.VENDOR:04X}",
                "Device_ID": f"{PCI.DEVICE:04X}",
                "Class_Code_Base": f"{PCI.CLASS >> 16:02X}",
                "Class_Code_Sub": f"{PCI.CLASS >> 8 & 0xFF:02X}",
                "Class_Code_Interface": f"{PCI.CLASS & 0xFF:02X}",
                "Bar0_Scale": "Kilobytes",
                "Bar0_Size": BAR.BYTES // 1024,
                "MSIx_Table_Size": f"{CARD.CONTEXTS:X}",
                "MSIx_Table_Offset": f"{BAR.MSIX_TABLE:X}",
                "MSIx_PBA_Offset": f"{BAR.MSIX_PENDING:X}",
            }
        )
        self._excuse_clock_switch()
        pcie.pcie_phy_params["o_cfg_interrupt_msixfm"] = pcie.add_resync(link.msix_masked)
        self.comb += [
            pcie.source.connect(link.incoming),
            link.outgoing.connect(pcie.sink),
            link.up.eq(pcie._link_status.fields.status),
            link.id.eq(pcie.id),
            link.max_payload_bytes.eq(pcie.max_payload_size),
            link.max_read_bytes.eq(pcie.max_request_size),
            link.bus_master.eq(pcie._bus_master_enable.status),
            link.msix_enabled.eq(pcie._msix_enable.status),
        ]

    def _excuse_clock_switch(self) -> None:
        """The PHY changes its clock with the link's speed, through a buffer that takes the choice
        at any time. LitePCIe 2024.12 does not tell Vivado so, and the path would miss its clock.
        """
        specials = self.pcie._fragment.specials
        (switch,) = (it for it in specials if isinstance(it, Instance) and it.of == "BUFGCTRL")
        (choice,) = list_signals(switch.get_io("S0"))
        choice.attr.add("keep")
        self.platform.add_platform_command("set_false_path -through [get_nets {net}]", net=choice)

    def _add_flash(self) -> None:
        pins, flash = self.platform.request("spiflash"), self.logic.flash
        self.comb += [
            pins.cs_n.eq(~flash.selected),
            pins.mosi.eq(flash.output),
            flash.input.eq(pins.miso),
            pins.wp.eq(1),
            pins.hold.eq(1),
        ]
        # The flash's clock is the configuration clock, which only this block reaches.
        unused = {f"i_{pin}": 0 for pin in ["CLK", "GSR", "GTS", "PACK", "USRCCLKTS"]}
        self.specials += Instance(
            "STARTUPE2",
            i_USRCCLKO=flash.clock,
            i_KEYCLEARB=1,
            i_USRDONEO=1,
            i_USRDONETS=1,
            **unused,
        )
        # The link must train within 100 ms of power, so the bitstream has to load fast.
        self.platform.toolchain.bitstream_commands += [
            "set_property BITSTREAM.GENERAL.COMPRESS TRUE [current_design]",
            "set_property BITSTREAM.CONFIG.CONFIGRATE 33 [current_design]",
        ]
