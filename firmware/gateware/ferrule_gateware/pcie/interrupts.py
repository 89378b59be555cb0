"""MSI-X. A raised vector stays pending until it can be sent, and then is sent once."""

from migen import FSM, Cat, If, Mux, NextState, NextValue, Signal

from ..abi import BAR, CARD
from ..block import Block
from ..memory import Port, Ram, Window
from .link import Link
from .packets import Requester

VECTORS = CARD.CONTEXTS
ENTRY_BYTES = 16
ADDRESS_LOW, ADDRESS_HIGH, DATA, CONTROL = range(4)


class Interrupts(Block):
    def __init__(self, link: Link, hold: Signal) -> None:
        self.raised = Signal(VECTORS)
        self.requester = requester = Requester(link.id)
        self.table = Ram("msix_table", VECTORS * ENTRY_BYTES)

        # The masks are registers, since a reset must set them.
        masked, pending = Signal(VECTORS, reset=2**VECTORS - 1), Signal(VECTORS)
        entries, stored = Port(), self.table.port()
        is_control = self.wire(1, entries.address[:2] == CONTROL)
        addressed = self.wire(len(Signal(max=VECTORS)), entries.address[2:])
        changed = self.one_hot(VECTORS, addressed, is_control & entries.byte_enables[0])
        self.sync += masked.eq(Mux(entries.written[0], masked | changed, masked & ~changed))
        mask = self.delayed(1, self.bit(masked, addressed))
        self.comb += [
            stored.address.eq(entries.address),
            stored.byte_enables.eq(entries.byte_enables),
            stored.written.eq(entries.written),
            entries.data.eq(Mux(self.delayed(1, is_control), mask, stored.data)),
        ]
        bits = Port(writable=False)
        self.sync += bits.data.eq(Mux(bits.address == 0, pending, 0))
        self.windows = [
            Window(BAR.MSIX_TABLE, VECTORS * ENTRY_BYTES, entries),
            Window(BAR.MSIX_PENDING, 8, bits),
        ]

        vector, field, taking = Signal(max=VECTORS), Signal(2), Signal()
        entry = self.table.port(writable=False)
        allowed = link.msix_enabled & ~link.msix_masked & link.bus_master & ~hold
        due = self.bit(self.wire(VECTORS, pending & ~masked), vector)
        taken = self.one_hot(VECTORS, vector, taking)
        self.sync += pending.eq(Mux(hold, 0, (pending & ~taken) | self.raised))
        self.comb += [
            entry.address.eq(Cat(field, vector)),
            requester.is_write.eq(1),
            requester.words.eq(1),
            requester.first_enables.eq(0xF),
            requester.payload.valid.eq(1),
            # The packet's header leaves time for this.
            requester.payload.data.eq(self.delayed(32, entry.data)),
        ]
        self.fsm = fsm = FSM("SCAN")
        fsm.act(
            "SCAN",
            field.eq(ADDRESS_LOW),
            If(allowed & due, taking.eq(1), NextState("LOW")).Else(NextValue(vector, vector + 1)),
        )
        fsm.act(
            "LOW",
            field.eq(ADDRESS_HIGH),
            NextValue(requester.address[:32], entry.data),
            NextState("HIGH"),
        )
        fsm.act(
            "HIGH", field.eq(DATA), NextValue(requester.address[32:], entry.data), NextState("SEND")
        )
        fsm.act(
            "SEND",
            field.eq(DATA),
            requester.valid.eq(1),
            If(requester.done, NextValue(vector, vector + 1), NextState("SCAN")),
        )
        self.idle = fsm.ongoing("SCAN")
