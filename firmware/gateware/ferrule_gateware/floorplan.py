"""Where the core's memories go on the ECP5-85F.

A load joins the same bit of every byte of every memory, and a signal takes half a cycle from a
corner of the chip to its middle. nextpnr scatters those block RAMs, so each two bits of a byte get
a quarter of the chip.
"""

import json
from pathlib import Path

MEMORIES = ["sram_code", "sram_data", "read_buffers", "frame_buffers", "send_buffers"]
# The blocks of these hold bits of all quarters, so they go in the middle.
SMALL_MEMORIES = ["doorbells", "rom", "msix_table"]
MIDDLE = [f"X{58 + 2 * n}/Y{y}/EBR{n}" for y in (46, 70, 22, 82) for n in range(4)]
QUARTERS = [
    [f"X{x + 2 * n}/Y{y}/EBR{n}" for y in rows for x in columns for n in range(4)]
    for columns in [(22, 31, 40, 49), (69, 78, 87, 96)]
    for rows in [(22, 46), (70, 82)]
]


def place_memories(netlist: Path) -> None:
    """Writes the places into a netlist of Yosys, which numbers a memory's blocks by their bits."""
    design = json.loads(netlist.read_text())
    cells = design["modules"]["card"]["cells"]

    def blocks(memory: str) -> list[str]:
        return [name for index in range(32) if (name := f"{memory}.0.{index}") in cells]

    small = [name for memory in SMALL_MEMORIES for name in blocks(memory)]
    places = dict(zip(small, MIDDLE, strict=False))
    by_bit = sorted(
        (index * 32 // len(names), name)
        for names in map(blocks, MEMORIES)
        for index, name in enumerate(names)
    )
    for number, quarter in enumerate(QUARTERS):
        places |= zip(
            (name for bit, name in by_bit if bit % 8 // 2 == number), quarter, strict=True
        )
    for name, place in places.items():
        cells[name]["attributes"]["BEL"] = place
    netlist.write_text(json.dumps(design))
