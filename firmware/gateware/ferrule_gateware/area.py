"""What the boards' FPGAs hold, and whether the card fits."""

from collections.abc import Iterable
from math import ceil

from migen import Memory

LUTS, FLIP_FLOPS, BLOCK_RAMS = "LUTs", "flip-flops", "block RAMs"
PARTS = {
    "xc7a200t": {LUTS: 134_600, FLIP_FLOPS: 269_200, BLOCK_RAMS: 365},
    "xc7k325t": {LUTS: 203_800, FLIP_FLOPS: 407_600, BLOCK_RAMS: 445},
}
# The PCIe block has 16 KiB for each direction, and the core's registers take two halves.
PCIE_BLOCK_RAMS, CORE_BLOCK_RAMS = 8, 1
DEEPEST_LUT_RAM = 64
# The bits in a word of a block of 36 Kibit. Deeper ones lose their parity bits.
WIDTHS = {1024: 36, 2048: 18, 4096: 9}


def block_rams(memory: Memory) -> int:
    """What Vivado takes at most. It rounds the depth up to a power of two."""
    if memory.depth <= DEEPEST_LUT_RAM or any(port.async_read for port in memory.ports):
        return 0
    depth = max(1 << (memory.depth - 1).bit_length(), min(WIDTHS))
    copies = max(1, len(memory.ports) - 1)
    return copies * ceil(int(memory.width) / WIDTHS.get(depth, 2**15 / depth))


def check_memories(part: str, specials: Iterable[object]) -> None:
    """Counts a whole design's block RAMs from its `specials`, without synthesis."""
    ours = sum(block_rams(it) for it in specials if isinstance(it, Memory))
    check(part, {BLOCK_RAMS: ours + CORE_BLOCK_RAMS + PCIE_BLOCK_RAMS})


def check(part: str, used: dict[str, int]) -> None:
    """Prints what is `used` of a part, and fails if that is more than it has."""
    if part not in PARTS:
        raise SystemExit(f"the size of the {part} is not known; add it to {__file__}")
    shares = ", ".join(f"{used[kind]:,} of {PARTS[part][kind]:,} {kind}" for kind in used)
    if any(used[kind] > PARTS[part][kind] for kind in used):
        raise SystemExit(f"the card needs {shares} of the {part}; cut its memories in card.rs")
    print(f"{part}: {shares}")
