"""What every piece of our logic is built from."""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any, TypeAlias

from litex.gen import LiteXModule
from migen import Array, Cat, Mux, Replicate, Signal

# A Migen expression, or a number.
Value: TypeAlias = Any


class Block(LiteXModule):
    """A module that can name its expressions."""

    def wire(self, width: int, value: Value) -> Signal:
        """`value` in exactly `width` bits. Verilog would take the width from where it is used."""
        signal = Signal(width)
        self.comb += signal.eq(value)
        return signal

    def delayed(self, width: int, value: Value) -> Signal:
        """`value` as it was one cycle ago."""
        signal = Signal(width)
        self.sync += signal.eq(value)
        return signal

    def one_hot(self, width: int, index: Value, when: Value) -> Signal:
        """Bit `index` alone while `when` holds, and otherwise zero."""
        return self.wire(width, Mux(when, self.wire(width, 1) << index, 0))

    def bit(self, bits: Signal, index: Value) -> Signal:
        """Bit `index` of `bits`."""
        return self.wire(1, self.wire(len(bits), bits >> index)[0])


def pick(index: Value, *choices: Value) -> Value:
    """One of `choices`, or the last if `index` is beyond them."""
    return Array(choices)[index]


def any_of(values: Iterable[Value]) -> Value:
    """The bits that are set in any of `values`."""
    return reduce(or_, values)


def bits_of(lanes: Signal) -> Value:
    """A mask of the bytes that have their bit in `lanes`."""
    return Cat(Replicate(lane, 8) for lane in lanes)


def swap_bytes(word: Signal) -> Value:
    """PCIe carries a word's first byte in its top bits, and memory in its bottom bits."""
    return Cat(word[24:32], word[16:24], word[8:16], word[0:8])
