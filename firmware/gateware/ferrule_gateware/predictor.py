"""Guesses the core's branches and returns. It checks each guess, so a wrong one costs only time.

By itself the core takes a branch to be taken if it leads backwards, and does not guess returns.
"""

from migen import READ_FIRST, If, Memory, Mux, Signal

from .block import Block
from .bus import Fetch
from .memory import Table

WORD_BITS, DEPTH_BITS = 13, 4
BRANCH, JAL, JALR, RETURN = 0b110_0011, 0b110_1111, 0b110_0111, 0x8067
RETURN_ADDRESS = 1


class Predictor(Block):
    def __init__(self, fetch: Fetch) -> None:
        # The instruction being decoded, which `advances` replaces.
        self.instruction, self.next_pc, self.advances = Signal(32), Signal(32), Signal()
        # An instruction leaves each of three stages. In the last, its guess may be known wrong.
        self.decodes, self.executes, self.resolves = Signal(), Signal(), Signal()
        self.was_wrong = Signal()
        self._guess_branches(fetch)
        self._guess_returns()

    def _kept(self, value: Signal, when: Signal) -> Signal:
        kept = Signal(len(value))
        self.sync += If(when, kept.eq(value))
        return kept

    def _resolved(self, value: Signal) -> Signal:
        """`value` as it was when the instruction in the last stage was decoded."""
        return self._kept(self._kept(value, self.decodes), self.executes)

    def _guess_branches(self, fetch: Fetch) -> None:
        """A counter for each half of a word says if the branch that ends there defies the rule."""
        last_half = self._resolved(self.wire(WORD_BITS + 1, self.next_pc[1:])) - 1
        place = self.wire(WORD_BITS + 1, last_half)
        is_branch = self._resolved(self.wire(1, self.instruction[:7] == BRANCH))
        counter, learnt, counters = Signal(2), Signal(2), []
        for half in range(2):
            memory = Memory(2, 2**WORD_BITS, name=f"guesses_{half}")
            reader = memory.get_port(has_re=True, mode=READ_FIRST)
            writer = memory.get_port(write_capable=True, mode=READ_FIRST)
            self.specials += memory, reader, writer
            self.comb += [reader.adr.eq(fetch.address), reader.re.eq(fetch.moves)]
            self.sync += [
                writer.adr.eq(place[1:]),
                writer.dat_w.eq(learnt),
                writer.we.eq(self.resolves & is_branch & (place[0] == half)),
            ]
            # The core needs a guess to stand for as long as its instruction waits.
            counters.append(self._kept(reader.dat_r, self.advances))
        self.comb += counter.eq(Mux(self.next_pc[1], *counters))
        self.dissents = self.wire(1, counter[1])
        old = self._resolved(counter)
        more, less = Mux(old == 3, 3, old + 1), Mux(old == 0, 0, old - 1)
        self.comb += learnt.eq(Mux(old[1] ^ self.was_wrong, more, less))

    def _guess_returns(self) -> None:
        opcode, link = self.instruction[:7], self.instruction[7:12]
        is_call = self.wire(1, ((opcode == JAL) | (opcode == JALR)) & (link == RETURN_ADDRESS))
        self.is_return = self.wire(1, self.instruction == RETURN)
        step = self.wire(DEPTH_BITS, Mux(self.is_return, 2**DEPTH_BITS - 1, is_call))

        # The stack's top as it is being decoded, and as it stands after a wrong guess.
        top, sure = Signal(DEPTH_BITS), Signal(DEPTH_BITS)
        self.stack = Table(32, 2**DEPTH_BITS)
        self.stack.write(self.wire(DEPTH_BITS, top + 1), self.next_pc, self.decodes & is_call)
        self.target = self.stack.read(top)
        self.last_target = self._kept(self.target, self.decodes)
        surer = self.wire(DEPTH_BITS, sure + self._resolved(step))
        self.sync += [
            If(self.decodes, top.eq(top + step)),
            If(self.resolves, sure.eq(surer), If(self.was_wrong, top.eq(surer))),
        ]
