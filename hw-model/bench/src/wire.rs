//! The far side of GMII.

use std::collections::VecDeque;
use std::iter::repeat_n;

use crate::simulator::Pins;

const PREAMBLE: [u8; 8] = [0x55, 0x55, 0x55, 0x55, 0x55, 0x55, 0x55, 0xd5];
const GAP_BYTES: usize = 12;
/// The shortest frame, without its check sequence.
pub const MIN_FRAME: usize = 60;

/// A card's Ethernet cable.
#[derive(Default)]
pub struct Wire {
    /// Frames that the card has sent, without their check sequences, which were right.
    pub sent: VecDeque<Vec<u8>>,
    leaving: Vec<u8>,
    /// If the cable leads to another card: what has gone into it, byte by byte.
    patched: Option<Vec<Option<u8>>>,
    arriving: VecDeque<Option<u8>>,
}

impl Wire {
    /// Sends the card a frame, padded and with its check sequence.
    pub fn deliver(&mut self, frame: &[u8]) {
        let mut frame = frame.to_vec();
        frame.resize(frame.len().max(MIN_FRAME), 0);
        self.deliver_raw(&frame, crc32fast::hash(&frame));
    }

    /// Sends the card exactly this.
    pub fn deliver_raw(&mut self, frame: &[u8], check: u32) {
        let bytes = [&PREAMBLE, frame, &check.to_le_bytes()].concat();
        self.arriving.extend(bytes.into_iter().map(Some).chain(repeat_n(None, GAP_BYTES)));
    }

    /// Whether all that was delivered has reached the card's pins.
    pub fn is_idle(&self) -> bool {
        self.arriving.is_empty()
    }

    /// Gives `other` what has gone into a patched cable. It need not wait for a frame's end.
    pub(crate) fn pass_to(&mut self, other: &mut Self) {
        other.arriving.extend(self.patched.get_or_insert_default().drain(..));
        self.sent.clear();
    }

    pub(crate) fn drive(&mut self, pins: &mut Pins) {
        let byte = self.arriving.pop_front().flatten();
        (pins.rx_valid, pins.rx_data) = (byte.is_some().into(), byte.unwrap_or(0).into());
    }

    pub(crate) fn sample(&mut self, pins: &Pins) {
        if let Some(cable) = &mut self.patched {
            cable.push((pins.tx_valid != 0).then_some(pins.tx_data as u8));
        }
        if pins.tx_valid != 0 {
            self.leaving.push(pins.tx_data as u8);
        } else if !self.leaving.is_empty() {
            let rest = self.leaving.strip_prefix(&PREAMBLE).expect("a frame has a preamble");
            let (frame, check) = rest.split_last_chunk().expect("a frame has a check sequence");
            assert!(frame.len() >= MIN_FRAME, "the card sent a frame of {} bytes", frame.len());
            assert_eq!(crc32fast::hash(frame), u32::from_le_bytes(*check), "a damaged frame");
            self.sent.push_back(frame.to_vec());
            self.leaving.clear();
        }
    }
}
