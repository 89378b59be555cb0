"""All of our own logic, wired to the register map: what lies between core, PCIe block and MAC."""

from collections.abc import Sequence

from migen import Cat, If, Mux, ResetInserter, Signal, log2_int

from .abi import BAR, CARD, DMA, DOORBELL, ETHERNET, FAULT, MAP, REGISTER
from .block import Block
from .bus import Bus, Fetch
from .dma.hauler import is_in
from .dma.mover import Command, Mover
from .dma.reads import OFFSET_BITS, Reads
from .ethernet import ReceiveRing, Sender
from .flash import Flash
from .memory import Choice, Decoder, Port, Ram, Registers, Window
from .pcie.interrupts import VECTORS, Interrupts
from .pcie.link import Link, Narrower, Widener
from .pcie.packets import Parser
from .pcie.target import Target
from .predictor import Predictor
from .supervisor import Supervisor

DATA_BYTES = MAP.SRAM_BYTES - MAP.CODE_BYTES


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

        self.rom = Ram("rom", MAP.ROM_BYTES, rom)
        # SRAM has two banks, so that the hauler can write to one while code comes from the other.
        is_cut = largest_ram < MAP.SRAM_BYTES
        self.code = Ram("sram_code", largest_ram // 2 if is_cut else MAP.CODE_BYTES)
        self.data = Ram("sram_data", largest_ram // 2 if is_cut else DATA_BYTES)
        self.mailbox = Ram("mailbox_words", CARD.MAILBOX_BYTES)
        self.doorbells = Ram("doorbells", CARD.CONTEXTS * DOORBELL.BYTES)
        self.host_registers, self.core_registers = Registers(), Registers()
        self._face_host()
        self._face_core()
        self._take_commands()
        self._name_card()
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
        self.target = self._reset_with_link(Target(self.parser, self.bar.masters[0], self.link.id))
        # While the link is down, the first sender's words are swallowed, so the mover can finish.
        cutters = [self.mover.hauler.writer, self.mover.reader.cutter]
        senders = [*(it.requester for it in cutters), self.interrupts.requester, self.target]
        self.widener = self._reset_with_link(Widener(self.link, [s.source for s in senders]))
        # The read that confirms a reset follows the card's last request.
        is_quiet = self.mover.is_quiet & self.mover.reader.idle & self.interrupts.idle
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
        doorbell_bytes = CARD.CONTEXTS * DOORBELL.BYTES
        code, data = (MAP.SRAM, MAP.CODE_BYTES), (MAP.SRAM + MAP.CODE_BYTES, DATA_BYTES)
        mover, hauler = self.mover, self.mover.hauler
        built, sent, fetched, patched = Port(), Port(), Port(), Port()
        states = MAP.REGISTERS + REGISTER.READ_STATES
        self.memories = Decoder(
            Window(MAP.REGISTERS, Registers.BYTES, self.core_registers.port, is_private=True),
            Window(states, DMA.TICKETS * 4, self.reads.states, is_private=True),
            Window(*code, self.code.port()),
            Window(*data, self.data.port()),
            Window(MAP.READ_BUFFERS, DMA.TICKETS * MAP.BUFFER_BYTES, self.reads.buffers),
            Window(MAP.FRAME_BUFFERS, 2 * ETHERNET.RING_BYTES, self.ring.buffers),
            Window(MAP.SEND_BUFFERS, send_bytes, built),
            Window(MAP.REGISTERS + REGISTER.DOORBELLS, doorbell_bytes, self.doorbells.port()),
            Window(MAP.ROM, MAP.ROM_BYTES, self.rom.port(writable=False), is_slow=True),
            Window(MAP.MAILBOX, CARD.MAILBOX_BYTES, self.mailbox.port(), is_slow=True),
            masters=3,
        )
        self.programs = Decoder(
            Window(MAP.ROM, MAP.ROM_BYTES, self.rom.port(writable=False)), Window(*code, fetched)
        )
        self.targets = Decoder(
            Window(*code, patched),
            Window(*data, self.data.port()),
            Window(MAP.SEND_BUFFERS, send_bytes, sent),
            masters=2,
        )
        self.comb += self.targets.turns[0].eq(mover.is_copying)
        for master, port in zip(
            self.targets.masters, [mover.copier.port, hauler.copies], strict=True
        ):
            self.comb += [getattr(master, it).eq(getattr(port, it)) for it in Port.WRITING]
        is_sending = mover.is_copying & self.delayed(1, is_in(mover.order.target, MAP.SEND_BUFFERS))
        self.submodules += [
            Choice(self.code.port(), fetched, patched, mover.is_copying),
            # The send buffers have one free port, so a copy to them cannot come from there.
            Choice(self.sender.buffers, built, sent, hauler.is_storing | is_sending),
        ]
        self.bus = Bus(self.memories, mover, self.flash.busy)
        self.fetch = Fetch(self.programs.masters[0], mover.is_copying)
        self.predictor = Predictor(self.fetch)
        self.comb += [
            self.reads.borrowed.eq(hauler.buffer_read(MAP.READ_BUFFERS, DMA.TICKETS)),
            self.ring.is_borrowed.eq(hauler.reads_from(MAP.FRAME_BUFFERS)),
            self.sender.unfinished.eq(
                hauler.buffer_written(MAP.SEND_BUFFERS, ETHERNET.SEND_BUFFERS)
            ),
        ]

    def _take_commands(self) -> None:
        mover, order, supervisor = self.mover, self.mover.order, self.supervisor
        stored, value = self.core_registers.stored, self.bus.stored
        self.sync += [
            If(stored(REGISTER.HOST_LOW), order.host[:32].eq(value)),
            If(stored(REGISTER.HOST_HIGH), order.host[32:].eq(value)),
            If(stored(REGISTER.SOURCE), order.source.eq(value)),
            If(stored(REGISTER.TARGET), order.target.eq(value)),
        ]
        for command in Command:
            offset = getattr(REGISTER, command.name)
            self.comb += [
                If(stored(offset), mover.start.eq(1)),
                If(self.core_registers.is_at(offset), mover.command.eq(int(command))),
            ]
        interrupts = mover.interrupts & (order.length < VECTORS) & ~supervisor.stopped
        raised = self.one_hot(VECTORS, order.length[: log2_int(VECTORS)], interrupts)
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

    def _name_card(self) -> None:
        stored, value = self.core_registers.stored, self.bus.stored
        screen = self.ring.screen
        self.sync += [
            If(stored(REGISTER.MAC_LOW), screen.mac[:32].eq(value)),
            If(stored(REGISTER.MAC_HIGH), screen.mac[32:].eq(value)),
            If(stored(REGISTER.IP), screen.ip.eq(value)),
            If(self.supervisor.hold, screen.ip.eq(0)),
        ]

    def _news(self) -> Signal:
        """Whether a core that has found nothing to do in its last pass should make another."""
        is_reading = self.delayed(1, (self.reads.later | self.reads.borrowed) != 0)
        is_stirred = self.delayed(1, self.bar.masters[0].byte_enables != 0) | is_reading
        was_stirred, is_fed = Signal(), self.supervisor.feed
        self.sync += was_stirred.eq(is_stirred | (was_stirred & ~is_fed))
        return self.wire(1, was_stirred | ~self.ring.is_empty)

    def _keep_house(self) -> None:
        registers, supervisor, mover = self.core_registers, self.supervisor, self.mover
        stored, value = registers.stored, self.bus.stored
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
                REGISTER.FRAME_PORT: self.ring.oldest_port,
                REGISTER.NEWS: self._news(),
                REGISTER.FRAMES_DROPPED: self.ring.dropped,
                REGISTER.TIME_LOW: time_ns[:32],
                REGISTER.TIME_HIGH: latched,
                REGISTER.FAULT: supervisor.fault,
                REGISTER.BOARD: self._board,
                REGISTER.FLASH_DATA: self.flash.received,
            }
        )
