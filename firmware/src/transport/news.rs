//! What the next datagram to a peer tells it, and whether that may wait for the host's reply.

use core::mem::take;

use ferrule_abi::Presence;
use ferrule_abi::datagram::{DatagramFlags, Header, TAKES_TRAINS};
use ferrule_abi::wire::{LANES, Response};

use super::incoming::Incoming;
use super::pool::Pool;
use super::sender::{Path, Stage};
use super::{NEVER, Nanoseconds, Settings};
use crate::platform::Sram;

/// The calls of `emit` for which a lone response waits for the host's reply.
const HOLD_ROUNDS: u32 = 6;

impl Path {
    /// Writes the next datagram's header, but for the flags of `take_news`.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn write_header<S: Sram>(
        &self,
        header: &mut Header,
        now: Nanoseconds,
        settings: &Settings,
        (lanes, arrived): (&mut [Incoming; LANES], &Pool<S>),
    ) {
        *header = self.header(settings);
        header.echo_age_us = u32::try_from(now.saturating_sub(self.seen_at))
            .map_or(u16::MAX, |age_ns| (age_ns / 1000).try_into().unwrap_or(u16::MAX));
        header.flags = match self.stage {
            Stage::Parting(Presence::Left) => DatagramFlags::LEFT,
            Stage::Parting(_) => DatagramFlags::CRASHED,
            Stage::Gone(_) => DatagramFlags::FAREWELL,
            Stage::Unknown | Stage::Open => DatagramFlags::empty(),
        };
        header.flags.set(DatagramFlags::REASSEMBLES, S::IS_AMPLE && settings.reassembles);
        header.gaps = if S::HAS_TRAINS && settings.trains != 0 { TAKES_TRAINS } else { 0 };
        Incoming::report(lanes, arrived, header);
    }

    /// The flags that the next datagram tells once. It also acknowledges all that has come.
    #[inline(always)]
    pub fn take_news<S: Sram>(&mut self) -> DatagramFlags {
        let is_patient =
            (S::IS_AMPLE && self.trust.holds()) || (S::HAS_TRAINS && self.has_more_trains);
        let mut flags = DatagramFlags::empty();
        flags.set(DatagramFlags::PROMPT, take(&mut self.ask));
        flags.set(DatagramFlags::PATIENT, is_patient);
        flags.set(DatagramFlags::CROWDED, take(&mut self.was_crowded));
        flags.set(DatagramFlags::MEASURED, take(&mut self.was_measured));
        (self.answer_now, self.acknowledge_at) = (false, NEVER);
        flags
    }

    /// Whether all there is to send is one bare response, to a peer whose requests the host has
    /// been answering with its own. Waiting a moment then halves the datagrams of a ping-pong.
    #[inline(always)]
    pub fn holds_response<S: Sram>(
        &mut self,
        now: Nanoseconds,
        (pool, round): (&Pool<S>, u32),
        settings: &Settings,
    ) -> bool {
        let [responses, others @ ..] = &self.lanes;
        let is_recent = || {
            round.wrapping_sub(self.responded_in) <= HOLD_ROUNDS
                && now.saturating_sub(self.used_at) <= settings.ack_delay
        };
        let is_bare = |slot| usize::from(pool[slot].length) == size_of::<Response>();
        if others.iter().any(|lane| lane.unsent.is_some()) {
            self.converses = is_recent();
        } else if responses.unsent.is_some_and(is_bare) {
            if !self.holding {
                self.responded_in = round;
            } else if !is_recent() {
                self.converses = false;
            }
            self.holding = self.converses && !self.answer_now;
            return self.holding;
        }
        self.holding = false;
        false
    }
}
