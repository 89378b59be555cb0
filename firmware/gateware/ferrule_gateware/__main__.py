"""What `cargo xtask` runs: `python -m ferrule_gateware FOLDER COMMAND`."""

import argparse
import struct
from importlib import import_module
from pathlib import Path

from . import area, simulation, synthesis
from .abi import MAP


def write_project(folder: Path, board: str, rom: Path) -> None:
    """Writes the Verilog, the constraints and the Vivado script, if the memories fit."""
    code = rom.read_bytes()
    if len(code) > MAP.ROM_BYTES:
        raise SystemExit(f"{rom} has {len(code)} bytes, and the ROM only {MAP.ROM_BYTES}")
    words = [word for (word,) in struct.iter_unpack("<I", code.ljust(MAP.ROM_BYTES, b"\0"))]
    card = import_module(f".boards.{board}", __package__).Card(words, folder)
    design = card.get_fragment()
    area.check_memories(card.platform.device.split("-")[0], design.specials)
    card.platform.build(design, build_dir=str(folder), build_name="ferrule", run=False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ferrule_gateware")
    parser.add_argument("folder", type=lambda name: Path(name).resolve())
    commands = parser.add_subparsers(dest="command", required=True)
    project = commands.add_parser("project", help="write a board's Vivado project")
    project.add_argument("board")
    project.add_argument("rom", type=Path)
    commands.add_parser("system", help="build the whole card for Verilator")
    commands.add_parser("engine", help="the same without its core")
    commands.add_parser("area", help="synthesise the card, and check that it fits each board")
    clock = commands.add_parser("clock", help="route our logic, and check that it makes its clock")
    clock.add_argument("seeds", type=int, nargs="*", default=[1])
    clock.add_argument("--core", action="store_true", help="route the core too")
    arguments = parser.parse_args()
    match arguments.command:
        case "project":
            write_project(arguments.folder, arguments.board, arguments.rom)
        case "area":
            synthesis.check_area(arguments.folder)
        case "clock":
            synthesis.check_clock(arguments.folder, arguments.seeds, with_core=arguments.core)
        case _:
            simulation.build(arguments.folder, with_core=arguments.command == "system")


main()
