//! A line on standard error for a wait that may never end.
//!
//! Nothing fails, since a peer that is only slow looks the same. Only time in which the program
//! keeps asking counts, so one that computes hears nothing.

use std::time::{Duration, Instant};

use ferrule_abi::message::Pressure;

use super::Endpoint;
use super::complaints::speaker;
use super::leavers::UNMET;
use crate::resources::Resources;

/// The time between two looks at the NIC's traffic, and how many must find no more of it.
pub const LOOK: Duration = Duration::from_secs(1);
const LOOKS: u32 = 10;

#[derive(Default)]
pub struct Vigil {
    /// When the last look was, and the traffic until then.
    last: Option<(Instant, u64)>,
    vain_looks: u32,
    /// What has had its line.
    reported: Pressure,
    has_named_leaver: bool,
}

impl Vigil {
    /// Takes a look if one is due, and says whether the program has now waited long in vain.
    fn is_over(&mut self, traffic: impl FnOnce() -> u64) -> bool {
        let now = Instant::now();
        if self.last.is_some_and(|(then, _)| now - then < LOOK) {
            return false;
        }
        let traffic = traffic();
        let is_vain = self.last.replace((now, traffic)).is_some_and(|(_, seen)| seen == traffic);
        self.vain_looks = if is_vain { self.vain_looks.saturating_add(1) } else { 0 };
        self.vain_looks >= LOOKS
    }
}

impl Endpoint {
    /// Whether something may keep a wait from ever ending.
    #[inline(always)]
    pub fn may_wait_in_vain(&mut self) -> bool {
        self.nic.pressure().intersects(Pressure::CAPPED | Pressure::HELD_BACK)
            || !self.forsaken.is_empty()
    }

    /// For a call that has found nothing for the program.
    #[inline(always)]
    pub(super) fn keep_vigil(&mut self, resources: &Resources) {
        if self.may_wait_in_vain() {
            self.look_at_wait(resources);
        }
    }

    #[cold]
    #[inline(never)]
    fn look_at_wait(&mut self, resources: &Resources) {
        if !self.vigil.is_over(|| self.nic.traffic()) {
            return;
        }
        let say = |cause: String| {
            let (who, seconds) = (speaker(), (LOOKS * LOOK).as_secs());
            ferrule::process::say(format_args!("{who} has waited for {seconds} s, and {cause}"));
        };
        let news = self.nic.pressure().difference(self.vigil.reported);
        self.vigil.reported |= news;
        let cure = "receive those sooner, or raise FERRULE_UNEXPECTED_MIB";
        if news.contains(Pressure::CAPPED) {
            let cap = self.nic.cap() >> 20;
            say(format!(
                "no more messages can reach it: those that have no receive yet fill its cap of \
                 {cap} MiB; {cure}"
            ));
        }
        if news.contains(Pressure::HELD_BACK) {
            say(format!(
                "its sends are held: messages that have no receive yet fill most of their \
                 target's cap; have the target {cure} there"
            ));
        }
        if let Some(&id) = self.forsaken.keys().next()
            && !std::mem::replace(&mut self.vigil.has_named_leaver, true)
        {
            let peer = self.nic.table.get_mut(id).map(|it| it.peer).filter(|&it| it != UNMET);
            let who = peer.map_or("a peer".into(), |peer| self.identify(resources, peer));
            say(format!(
                "one of its receives names {who}, which has gone and sends no more; \
                 cancel the receive, or see that peer's output"
            ));
        }
    }
}
