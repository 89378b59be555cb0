"""VexRiscv on single-cycle memory.

Only its cached variants are packaged, and making another takes Scala. So its two caches are cut out
of the pinned Verilog, and the pipeline's side of each becomes ports.
"""

import re
from pathlib import Path

import pythondata_cpu_vexriscv
from litex.build.generic_platform import GenericPlatform
from migen import ClockSignal, If, Instance, ResetSignal, Signal

from .abi import MAP
from .block import Block
from .logic import Logic

SOURCE = Path(pythondata_cpu_vexriscv.data_location) / "VexRiscv_IMAC.v"
CODE, DATA = "IBusCachedPlugin_cache_io_cpu", "dataCache_1_io_cpu"

# Each new output, with its width and what it shows. Accesses start as they leave the memory stage,
# where nothing can cancel them any more.
OUTPUTS = {
    "fetch_address": (30, "IBusCachedPlugin_iBusRsp_stages_0_input_payload[31:2]"),
    "fetch_moves": (1, f"!{CODE}_fetch_isStuck"),
    "bus_valid": (1, "memory_arbitration_isFiring && memory_MEMORY_ENABLE"),
    "bus_writes": (1, "memory_MEMORY_WR"),
    "bus_size_log2": (2, "memory_INSTRUCTION[13:12]"),
    "bus_address": (32, "memory_REGFILE_WRITE_DATA"),
    "bus_stored": (32, "memory_MEMORY_STORE_DATA_RF"),
}
INPUTS = {"fetch_word": 32, "fetch_waits": 1, "bus_loaded": 32, "bus_waits": 1}
# What stands for the caches' outputs. The others are zero: no miss, no fault, no retry.
ANSWERS = {
    f"{CODE}_fetch_data": "fetch_word",
    f"{CODE}_prefetch_haltIt": "fetch_waits",
    f"{DATA}_writeBack_data": "bus_loaded",
    f"{DATA}_writeBack_haltIt": "bus_waits",
    f"{DATA}_writeBack_exclusiveOk": "1",
    f"{DATA}_flush_ready": "1",
}


def replace(text: str, pattern: str, new: str) -> str:
    text, count = re.subn(pattern, new, text, flags=re.DOTALL)
    if count != 1:
        raise SystemExit(f"{SOURCE} has {count} of `{pattern}`; install the pinned release")
    return text


def without_caches(text: str) -> str:
    assignments = {name: value for name, (_, value) in OUTPUTS.items()}
    for cache in ["InstructionCache", "DataCache"]:
        instance = rf"\n  {cache} \w+ \(.*?\n  \);"
        for pins in re.findall(instance, text, flags=re.DOTALL):
            assignments |= dict.fromkeys(re.findall(r"\((\w+)[^()]*\),? //o", pins), "0")
        text = replace(replace(text, instance, ""), rf"module {cache} \(.*?endmodule", "")
    # The bus has put a load's bytes in place already.
    text = replace(text, rf"(assign {DATA}_writeBack_address = )\w+", r"\g<1>0")
    ports = [f"output [{width - 1}:0] {name}" for name, (width, _) in OUTPUTS.items()]
    ports += [f"input [{width - 1}:0] {name}" for name, width in INPUTS.items()]
    text = replace(text, r"(module VexRiscv \(\n)", r"\1" + "".join(f"  {it},\n" for it in ports))
    lines = [f"  assign {name} = {value};\n" for name, value in (assignments | ANSWERS).items()]
    return replace(text, "endmodule", "".join(lines) + "endmodule")


class Core(Block):
    """Its Verilog is written to `folder`."""

    def __init__(self, logic: Logic, platform: GenericPlatform, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "VexRiscv.v").write_text(without_caches(SOURCE.read_text()))
        platform.add_source(str(folder / "VexRiscv.v"))

        # It starts only once the mover has ended the last program's command.
        is_held = Signal(reset=1)
        self.sync += If(logic.supervisor.hold | logic.mover.idle, is_held.eq(logic.supervisor.hold))
        pins = {}
        for direction, names in [("o", list(OUTPUTS)), ("i", list(INPUTS))]:
            for name in names:
                block, field = name.split("_", 1)
                pins[f"{direction}_{name}"] = getattr(getattr(logic, block), field)
        for bus in ["iBusWishbone", "dBusWishbone"]:
            pins |= {f"i_{bus}_{pin}": 0 for pin in ["ACK", "DAT_MISO", "ERR"]}
        self.specials += Instance(
            "VexRiscv",
            i_clk=ClockSignal(),
            i_reset=ResetSignal() | logic.supervisor.hold | is_held,
            i_externalResetVector=MAP.ROM,
            i_timerInterrupt=logic.supervisor.faulted,
            i_softwareInterrupt=0,
            i_externalInterruptArray=0,
            **pins,
        )
