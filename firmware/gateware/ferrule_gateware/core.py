"""VexRiscv on single-cycle memory.

Only its cached variants are packaged, and making another takes Scala. So its two caches are cut out
of the pinned Verilog, and the pipeline's side of each becomes ports. So do its guesses.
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
    "predictor_instruction": (32, "decode_INSTRUCTION"),
    "predictor_next_pc": (32, "IBusCachedPlugin_decodePc_pcPlus"),
    "predictor_advances": (1, "IBusCachedPlugin_decompressor_output_ready"),
    "predictor_decodes": (1, "decode_arbitration_isFiring"),
    "predictor_executes": (1, "execute_arbitration_isFiring"),
    "predictor_resolves": (1, "memory_arbitration_isFiring"),
    "predictor_was_wrong": (1, "memory_BRANCH_DO"),
}
INPUTS = {"fetch_word": 32, "fetch_waits": 1, "bus_loaded": 32, "bus_waits": 1}
INPUTS |= {"predictor_dissents": 1, "predictor_is_return": 1}
INPUTS |= {"predictor_target": 32, "predictor_last_target": 32}
# What stands for the caches' outputs. The others are zero: no miss, no fault, no retry.
ANSWERS = {
    f"{CODE}_fetch_data": "fetch_word",
    f"{CODE}_prefetch_haltIt": "fetch_waits",
    f"{DATA}_writeBack_data": "bus_loaded",
    f"{DATA}_writeBack_haltIt": "bus_waits",
    f"{DATA}_writeBack_exclusiveOk": "1",
    f"{DATA}_flush_ready": "1",
}


def pin(logic: Logic, name: str) -> Signal:
    """What one of the new ports is joined to."""
    block, field = name.split("_", 1)
    return getattr(getattr(logic, block), field)


def replace(text: str, pattern: str, new: str) -> str:
    text, count = re.subn(pattern, new, text, flags=re.DOTALL)
    if count != 1:
        raise SystemExit(f"{SOURCE} has {count} of `{pattern}`; install the pinned release")
    return text


def with_predictor(text: str) -> str:
    jumps = r"(assign IBusCachedPlugin_decodePrediction_cmd_hadBranch = )([^;]* && )(\w+\[31\])"
    text = replace(text, jumps, r"\1predictor_is_return || \2(\3 ^ predictor_dissents)")
    target = r"(assign IBusCachedPlugin_predictionJumpInterface_payload = )"
    text = replace(text, target, r"\1predictor_is_return ? predictor_target : ")
    # A return is the only guessed jump whose opcode has bits 3 and 2 like this.
    is_return = "execute_PREDICTION_HAD_BRANCHED2 && execute_INSTRUCTION[3:2] == 2'b01"
    is_wrong = f"({is_return} && execute_RS1 != predictor_last_target)"
    return replace(text, r"(assign execute_BRANCH_DO = )", rf"\1{is_wrong} || ")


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
        (folder / "VexRiscv.v").write_text(without_caches(with_predictor(SOURCE.read_text())))
        platform.add_source(str(folder / "VexRiscv.v"))

        # It starts only once the last program's command is over, and the flash is ready.
        is_held = Signal(reset=1)
        hold = logic.supervisor.hold
        self.sync += If(hold | (logic.mover.is_quiet & ~logic.bus.waits), is_held.eq(hold))
        pins = {f"o_{name}": pin(logic, name) for name in OUTPUTS}
        pins |= {f"i_{name}": pin(logic, name) for name in INPUTS}
        for bus in ["iBusWishbone", "dBusWishbone"]:
            pins |= {f"i_{bus}_{pin}": 0 for pin in ["ACK", "DAT_MISO", "ERR"]}
        self.specials += Instance(
            "VexRiscv",
            i_clk=ClockSignal(),
            i_reset=ResetSignal() | hold | is_held,
            i_externalResetVector=MAP.ROM,
            i_timerInterrupt=logic.supervisor.faulted,
            i_softwareInterrupt=0,
            i_externalInterruptArray=0,
            **pins,
        )
