"""The system under Verilator, as a shared library that `bench/` drives.

The vendor's blocks are left out: their sides of PCIe, GMII, SPI and the clocks become pins.
"""

import subprocess
from pathlib import Path
from types import SimpleNamespace

from liteeth.phy.gmii import LiteEthPHYGMIIRX, LiteEthPHYGMIITX
from litex.build.generic_platform import GenericPlatform
from litex.gen.fhdl.verilog import convert
from migen import ClockDomain, ClockDomainsRenamer, Signal

from .abi import BOARD
from .block import Block, Value
from .core import Core
from .logic import Logic
from .mac import Mac

BENCH = Path(__file__).parents[3] / "hw-model/bench"


class Gmii(Block):
    """LiteEth's GMII PHY without its clock buffers."""

    dw = 8

    def __init__(self) -> None:
        self.pins = pins = SimpleNamespace(
            tx_en=Signal(), tx_data=Signal(8), rx_dv=Signal(), rx_data=Signal(8)
        )
        self.tx = ClockDomainsRenamer("eth_tx")(LiteEthPHYGMIITX(pins))
        self.rx = ClockDomainsRenamer("eth_rx")(LiteEthPHYGMIIRX(pins))
        self.sink, self.source = self.tx.sink, self.rx.source


class Pinned(Block):
    """Our logic with its surroundings as pins. The bench's `pins.cpp` has the same list."""

    def __init__(self, logic: Logic) -> None:
        self.logic = logic
        self.pins: set[Signal] = set()
        self.cd_sys = ClockDomain("sys")
        self.input("core_clock", self.cd_sys.clk)
        self.input("core_reset", self.cd_sys.rst)

        link, flash = logic.link, logic.flash
        for field in ["valid", "last", "dat", "be"]:
            self.input(f"incoming_{field}", getattr(link.incoming, field))
            self.output(f"outgoing_{field}", getattr(link.outgoing, field))
        self.output("incoming_ready", link.incoming.ready)
        self.input("outgoing_ready", link.outgoing.ready)
        settings = ["max_payload_bytes", "max_read_bytes", "bus_master"]
        for field in ["up", "id", *settings, "msix_enabled", "msix_masked"]:
            self.input(f"link_{field}", getattr(link, field))
        for field in ["selected", "clock", "output"]:
            self.output(f"flash_{field}", getattr(flash, field))
        self.input("flash_input", flash.input)

    def input(self, name: str, inner: Signal) -> None:
        pin = Signal(len(inner), name_override=name)
        self.comb += inner.eq(pin)
        self.pins.add(pin)

    def output(self, name: str, inner: Value) -> None:
        pin = Signal(len(inner), name_override=name)
        self.comb += pin.eq(inner)
        self.pins.add(pin)

    def add_ethernet(self) -> None:
        self.cd_eth_rx = ClockDomain("eth_rx", reset_less=True)
        self.cd_eth_tx = ClockDomain("eth_tx", reset_less=True)
        self.input("wire_clock", self.cd_eth_rx.clk)
        self.comb += self.cd_eth_tx.clk.eq(self.cd_eth_rx.clk)
        self.phy = Gmii()
        self.mac = Mac(self.logic, self.phy)
        for field in ["rx_dv", "rx_data"]:
            self.input(field, getattr(self.phy.pins, field))
        for field in ["tx_en", "tx_data"]:
            self.output(field, getattr(self.phy.pins, field))

    def expose_bus(self) -> None:
        """Puts the core's loads and stores on pins, in its stead."""
        for field in ["valid", "writes", "size_log2", "address", "stored"]:
            self.input(f"bus_{field}", getattr(self.logic.bus, field))
        for field in ["waits", "loaded"]:
            self.output(f"bus_{field}", getattr(self.logic.bus, field))

    def write_verilog(self, folder: Path, platform: GenericPlatform) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        # One `always` for each signal, or Verilator would see loops between the blocks.
        output = convert(self, ios=self.pins, name="card", platform=platform, regular_comb=False)
        text = output.main_source
        for name, content in output.data_files.items():
            (folder / name).write_text(content)
            text = text.replace(f'"{name}"', f'"{folder / name}"')
        path = folder / "card.v"
        path.write_text(text)
        return path


def build(folder: Path, *, with_core: bool) -> None:
    """Writes `folder/card.so`. Without the core, the bench drives its data bus."""
    platform = GenericPlatform("simulated", [])
    top = Pinned(Logic(BOARD.SIMULATED, rom=[0]))
    top.add_ethernet()
    if with_core:
        top.core = Core(top.logic, platform, folder)
    else:
        top.expose_bus()
    verilog = top.write_verilog(folder, platform)
    sources = [BENCH / "pins.vlt", verilog, *(source[0] for source in platform.sources)]
    options = "--cc --exe --build -j 2 -O3 --x-assign fast --x-initial fast --no-timing"
    options += " --top-module card -Wno-fatal -Wno-lint -Wno-style -Wno-COMBDLY -Wno-INITIALDLY"
    flags = f"-fPIC -fvisibility=hidden -DWITH_CORE={int(with_core)}"
    speed = "-O2" if with_core else "-O1"
    command = ["verilator", *options.split(), "-CFLAGS", flags, "-LDFLAGS", "-shared"]
    command += ["-MAKEFLAGS", f"--silent OPT_FAST={speed} OPT_GLOBAL=-O0"]
    command += ["--Mdir", str(folder / "objects"), "-o", str(folder / "card.so")]
    subprocess.run([*command, *map(str, sources), str(BENCH / "pins.cpp")], check=True)
