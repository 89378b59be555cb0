"""All of our own logic, wired to the register map: what lies between core, PCIe block and MAC."""

from collections.abc import Sequence

from migen import Cat, If, Mux, ResetInserter, Signal, log2_int

from .abi import BAR, CARD, DMA, DOORBELL, ETHERNET, FAULT, MAP, REGISTER
from .block import Block
from .bus import Bus, Fetch
from .dma.mover import Command, Mover
from .dma.reads import OFFSET_BITS, Reads
from .ethernet import ReceiveRing, Sender
from .flash import Flash
from .memory import Decoder, Port, Ram, Registers, Window
from .pcie.interrupts import VECTORS, Interrupts
from .pcie.link import Link, Narrower, Widener
from .pcie.packets import Parser
from .pcie.target import Target
from .supervisor import Supervisor


class Logic(Block):
    def __init__(self, board: int, rom: Sequence[int], largest_ram: int = MAP.SRAM_BYTES) -> None:
        """A memory that is cut to `largest_ram` repeats, which only suits a test of the clock."""
        self.link = link = Link()
        self._board = board
        self._state = Signal(32)
        self.supervisor = Supervisor()
        hold, stopped = self.supervisor.hold, self.supervisor.stopped

        self.narrower = self._reset_with_link(Narrower(link))
        self.parser = self._reset_with_link(Parser(self.narrower.source))
        self.interrupts = self._reset_with_link(Interrupts(link, hold))
        self.reads = Reads(self.parser, link.up, hold, largest_ram)
        self.mover = Mover(link, self.reads, hold, stopped)
        self.sender, self.ring = Sender(stopped), ReceiveRing(hold, largest_ram)
        self.flash = Flash()

        self.rom, self.sram = Ram("rom", MAP.ROM_BYTES, rom), Ram("sram", largest_ram)
        self.mailbox = Ram("mailbox_words", CARD.MAILBOX_BYTES)
        self.doorbells = Ram("doorbells", CARD.CONTEXTS * DOORBELL.BYTES)
        self.host_registers, self.core_registers = Registers(), Registers()
        self._face_host()
        self._face_core()
        self._take_commands()
        self._keep_house()

    def _reset_with_link(self, block: Block) -> Block:
        """Whatever follows packets starts afresh when the link does."""
        block = ResetInserter()(block)
        self.comb += block.reset.eq(~self.link.up)
        return block

    def _face_host(self) -> None:
        registers, supervisor = self.host_registers, self.supervisor
        asked = Signal()
        self.sync += [
            If(registers.stored(BAR.RESET), asked.eq(registers.port.written[0])),
            If(~self.link.up, asked.eq(0)),
            supervisor.hold.eq(asked | ~self.link.up),
        ]
        registers.show(
            {
                BAR.MAGIC: BAR.MAGIC_VALUE,
                BAR.VERSION: BAR.VERSION_VALUE,
                BAR.BOARD: self._board,
                BAR.CONTEXTS: CARD.CONTEXTS,
                BAR.RESET: asked,
                BAR.STATE: self._state,
                BAR.FAULT: supervisor.fault,
                BAR.FAULT_ADDRESS: supervisor.fault_address,
            }
        )
        self.bar = Decoder(
            Window(0, Registers.BYTES, registers.port),
            *self.interrupts.windows,
            Window(BAR.MAILBOX, CARD.MAILBOX_BYTES, self.mailbox.port()),
            Window(BAR.DOORBELLS, CARD.CONTEXTS * BAR.DOORBELL_STRIDE, self._doorbell_pages()),
        )
        self.target = self._reset_with_link(Target(self.parser, self.bar.port, self.link.id))
        # While the link is down, the first sender's words are swallowed, so the mover can finish.
        cutters = [self.mover.writer, self.mover.reader.cutter]
        senders = [*(it.requester for it in cutters), self.interrupts.requester, self.target]
        self.widener = self._reset_with_link(Widener(self.link, [s.source for s in senders]))
        # The read that confirms a reset follows the card's last request.
        is_quiet = self.mover.idle & self.mover.reader.idle & self.interrupts.idle
        self.comb += self.target.may_answer.eq(~supervisor.hold | is_quiet)

    def _doorbell_pages(self) -> Port:
        """The doorbells, each context's at the start of a page."""
        pages, packed = Port(), self.doorbells.port()
        word_bits, page_bits = log2_int(DOORBELL.BYTES // 4), log2_int(BAR.DOORBELL_STRIDE // 4)
        inside = self.wire(1, pages.address[word_bits:page_bits] == 0)
        self.comb += [
            packed.address.eq(Cat(pages.address[:word_bits], pages.address[page_bits:])),
            packed.byte_enables.eq(Mux(inside, pages.byte_enables, 0)),
            packed.written.eq(pages.written),
            pages.data.eq(Mux(self.delayed(1, inside), packed.data, 0)),
        ]
        return pages

    def _face_core(self) -> None:
        send_bytes = ETHERNET.SEND_BUFFERS * MAP.BUFFER_BYTES
        built, copied = self._share_send_buffers()
        doorbell_bytes = CARD.CONTEXTS * DOORBELL.BYTES
        self.memories = Decoder(
            Window(MAP.ROM, MAP.ROM_BYTES, self.rom.port(writable=False)),
            Window(MAP.SRAM, MAP.SRAM_BYTES, self.sram.port()),
            Window(MAP.READ_BUFFERS, DMA.TICKETS * MAP.BUFFER_BYTES, self.reads.buffers),
            Window(MAP.FRAME_BUFFERS, 2 * ETHERNET.RING_BYTES, self.ring.buffers),
            Window(MAP.MAILBOX, CARD.MAILBOX_BYTES, self.mailbox.port()),
            Window(MAP.SEND_BUFFERS, send_bytes, built),
            Window(MAP.REGISTERS, Registers.BYTES, self.core_registers.port),
            Window(MAP.REGISTERS + REGISTER.READ_STATES, DMA.TICKETS * 4, self.reads.states),
            Window(MAP.REGISTERS + REGISTER.DOORBELLS, doorbell_bytes, self.doorbells.port()),
        )
        self.targets = Decoder(
            Window(MAP.ROM, MAP.ROM_BYTES, self.rom.port(writable=False)),
            Window(MAP.SRAM, MAP.SRAM_BYTES, self.sram.port()),
            Window(MAP.SEND_BUFFERS, send_bytes, copied),
        )
        self.bus = Bus(self.memories.port, self.mover.local)
        self.fetch = Fetch(self.targets.port, self.mover.copies, self.mover.is_copying)
        self.comb += [
            self.bus.mover_busy.eq(~self.mover.idle),
            self.bus.flash_busy.eq(self.flash.busy),
        ]

    def _share_send_buffers(self) -> tuple[Port, Port]:
        """Their one free port, for the core and for copies. Those cannot come from there."""
        shared, built, copied = self.sender.buffers, Port(), Port()
        is_copy = self.wire(1, copied.byte_enables != 0)
        self.comb += [
            shared.address.eq(Mux(is_copy, copied.address, built.address)),
            shared.written.eq(Mux(is_copy, copied.written, built.written)),
            shared.byte_enables.eq(copied.byte_enables | built.byte_enables),
            built.data.eq(shared.data),
        ]
        return built, copied

    def _take_commands(self) -> None:
        mover, supervisor = self.mover, self.supervisor
        stored, value = self.core_registers.stored, self.core_registers.port.written
        self.sync += [
            If(stored(REGISTER.HOST_LOW), mover.host[:32].eq(value)),
            If(stored(REGISTER.HOST_HIGH), mover.host[32:].eq(value)),
            If(stored(REGISTER.SOURCE), mover.source.eq(value)),
            If(stored(REGISTER.TARGET), mover.target.eq(value)),
        ]
        for command in Command:
            is_given = stored(getattr(REGISTER, command.name))
            self.comb += If(is_given, mover.start.eq(1), mover.command.eq(int(command)))
        interrupts = stored(REGISTER.INTERRUPT) & (value < VECTORS) & ~supervisor.stopped
        raised = self.one_hot(VECTORS, value[: log2_int(VECTORS)], interrupts)
        self.comb += [
            mover.value.eq(value),
            self.sender.send.eq(stored(REGISTER.SEND)),
            self.sender.seal.eq(stored(REGISTER.SEAL)),
            self.sender.length.eq(value),
            self.interrupts.raised.eq(Mux(supervisor.newly_faulted, 2**VECTORS - 1, raised)),
            self.reads.release.eq(stored(REGISTER.RELEASE)),
            self.reads.released.eq(value[OFFSET_BITS:]),
            self.ring.free.eq(stored(REGISTER.FRAME)),
            self.flash.start.eq(stored(REGISTER.FLASH_DATA)),
            self.flash.sent.eq(value),
        ]

    def _keep_house(self) -> None:
        registers, supervisor, mover = self.core_registers, self.supervisor, self.mover
        stored, value = registers.stored, registers.port.written
        assert 10**9 % CARD.CLOCK_HZ == 0
        time_ns, latched = Signal(64), Signal(32)
        self.sync += [
            time_ns.eq(time_ns + 10**9 // CARD.CLOCK_HZ),
            If(registers.loaded(REGISTER.TIME_LOW), latched.eq(time_ns[32:])),
            If(stored(REGISTER.STATE), self._state.eq(value)),
            If(stored(REGISTER.FLASH_SELECT), self.flash.selected.eq(value[0])),
            If(supervisor.hold, self._state.eq(0), self.flash.selected.eq(0)),
        ]
        self.comb += [supervisor.feed.eq(stored(REGISTER.WATCHDOG)), supervisor.patience.eq(value)]
        supervisor.watch(
            [self.memories, self.targets],
            [
                (stored(REGISTER.FAULT) & (value != FAULT.NONE), value),
                (mover.bad_command | self.sender.bad_command, FAULT.BAD_COMMAND),
                (mover.not_bus_master, FAULT.NOT_BUS_MASTER),
            ],
        )
        registers.show(
            {
                REGISTER.READ: mover.ticket,
                REGISTER.CHECK: mover.crc.value,
                REGISTER.SEND: self.sender.vacant,
                REGISTER.FRAME: self.ring.oldest,
                REGISTER.FRAME_LENGTH: self.ring.oldest_length,
                REGISTER.FRAME_CHECK: self.ring.oldest_check,
                REGISTER.FRAMES_DROPPED: self.ring.dropped,
                REGISTER.TIME_LOW: time_ns[:32],
                REGISTER.TIME_HIGH: latched,
                REGISTER.FAULT: supervisor.fault,
                REGISTER.BOARD: self._board,
                REGISTER.FLASH_DATA: self.flash.received,
            }
        )
