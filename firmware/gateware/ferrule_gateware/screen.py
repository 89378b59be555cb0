"""Checks the Ethernet, IPv4 and UDP headers of each frame as it arrives, in the core's stead.

It passes only what `ferrule_net` would take as a datagram that fills its frame. Any other frame
still reaches the core, which then reads the headers itself.
"""

from migen import C, Case, Cat, If, Mux, Signal

from .block import Block, Value

IPV4, NO_OPTIONS, UDP, DO_NOT_FRAGMENT = 0x0800, 0x45, 17, 0x4000
ETHERNET_BYTES, IP_BYTES, UDP_BYTES = 14, 20, 8
# Words are counted from two bytes before the frame, which aligns the IP header.
IP_WORD, UDP_WORD = 4, 9
END_WORD = UDP_WORD + UDP_BYTES // 4


def number(half: Value) -> Value:
    """Sixteen bits in the network's order."""
    return Cat(half[8:16], half[:8])


class Screen(Block):
    """`port` is that of the frame of `length` bytes whose words it last took, or zero."""

    def __init__(self, word: Signal, takes: Signal, restarts: Signal, length: Signal) -> None:
        # The card's addresses, first byte lowest. While `ip` is zero, nothing passes.
        self.mac, self.ip = Signal(48), Signal(32)
        word, takes = self.delayed(32, word), self.delayed(1, takes)
        low, high = self.wire(16, word[:16]), self.wire(16, word[16:])
        place, fails = Signal(max=END_WORD + 1), Signal()
        ip_length, udp_length, port = Signal(16), Signal(16), Signal(16)
        faults = {
            0: high != self.mac[:16],
            1: word != self.mac[16:],
            # The source is a group.
            2: low[0],
            3: number(high) != IPV4,
            IP_WORD: low[:8] != NO_OPTIONS,
            IP_WORD + 1: (number(high) & (0xFFFF ^ DO_NOT_FRAGMENT)) != 0,
            IP_WORD + 2: low[8:] != UDP,
            IP_WORD + 4: (word != self.ip) | (self.ip == 0),
        }
        steps = {at: [If(fault, fails.eq(1))] for at, fault in faults.items()}
        steps[IP_WORD].append(ip_length.eq(number(high)))
        steps[UDP_WORD] = [port.eq(number(high))]
        steps[UDP_WORD + 1] = [udp_length.eq(number(low))]

        # A frame that is kept is long enough for all of these to settle before it ends.
        halves, total = Signal(17), Signal(20)
        is_in_ip = takes & (place >= IP_WORD) & (place < UDP_WORD)
        folded = self.delayed(17, total[:16] + total[16:])
        payload = self.delayed(17, udp_length + IP_BYTES)
        is_sound = self.delayed(1, ~fails & (folded == 0xFFFF) & (payload == ip_length))
        expected = self.delayed(17, ip_length + ETHERNET_BYTES)
        self.sync += [
            halves.eq(Mux(is_in_ip, low + high, C(0, 17))),
            total.eq(total + halves),
            If(takes & (place != END_WORD), place.eq(place + 1), Case(place, steps)),
            If(restarts, place.eq(0), fails.eq(0), total.eq(0), halves.eq(0)),
        ]
        self.port = self.wire(16, Mux(is_sound & (expected == length), port, 0))
