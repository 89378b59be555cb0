"""Reset, faults and the watchdog. Only the first fault after a reset is kept."""

from migen import C, Cat, If, Signal

from .abi import FAULT
from .block import Block, Value
from .memory import Decoder


class Supervisor(Block):
    def __init__(self) -> None:
        # `stopped` keeps the card away from its host and the network. `hold` resets the core too.
        self.hold, self.stopped = Signal(), Signal()
        self.faulted, self.fault, self.fault_address = Signal(), Signal(32), Signal(32)
        self.feed, self.patience = Signal(), Signal(32)
        self.newly_faulted = self.wire(1, self.faulted & ~self.delayed(1, self.faulted))

    def watch(self, decoders: list[Decoder], causes: list[tuple[Value, Value]]) -> None:
        """Takes the decoders whose strays are faults, and other conditions with their codes."""
        watchdog = Signal(32)
        self.sync += (
            If(self.hold, watchdog.eq(0))
            .Elif(self.feed, watchdog.eq(self.patience))
            .Elif(watchdog != 0, watchdog.eq(watchdog - 1))
        )
        strays = [(decoder.stray, FAULT.STRAY_ACCESS) for decoder in decoders]
        records = [
            If(happens, self.faulted.eq(1), self.fault.eq(code))
            for happens, code in [*causes, (watchdog == 1, FAULT.WATCHDOG), *strays]
        ]
        records += [
            If(decoder.stray, self.fault_address.eq(Cat(C(0, 2), decoder.stray_address)))
            for decoder in decoders
        ]
        forget = [self.faulted.eq(0), self.fault.eq(FAULT.NONE), self.fault_address.eq(0)]
        # Forgetting anew in each cycle keeps the late causes away from the registers' enables.
        self.sync += If(self.hold, *forget).Elif(~self.faulted, *forget, *records)
        # A stray source must stop its own command, a cycle before it counts as a fault.
        straying = Cat(*(decoder.stray for decoder in decoders)) != 0
        self.comb += self.stopped.eq(self.hold | self.faulted | straying)
