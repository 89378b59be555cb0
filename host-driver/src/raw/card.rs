//! The endpoints of a process on its card.
//!
//! The image has two shares, and Open MPI opens two endpoints in each rank. So those without messages
//! ride on another's NIC, each with a queue and a port. Those with messages cannot, since a receive
//! tells senders apart by their NICs.

use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use ferrule_card::Card;
use ferrule_core::Space;

use super::Needs;
use crate::card::OpenClient;
use crate::process::PerProcess;
use crate::soft::UdpOptions;
use crate::{Result, limits};

const _: () = assert!(limits::PORTS == u16::BITS as usize);

/// One share of the card.
pub(super) struct Share {
    pub client: OpenClient,
    pub space: Arc<Space>,
    /// A bit for each port that has ever been used, and may so hold another's messages.
    ports: AtomicU16,
}

impl Share {
    /// A NIC and a port for a new endpoint. `open` gives the card, if the process has none yet.
    pub fn for_endpoint(
        Needs { has_messages, is_notified, .. }: Needs,
        open: impl FnOnce() -> Result<Card>,
        options: &UdpOptions,
    ) -> Result<(Arc<Self>, u8)> {
        static SHARES: PerProcess<Mutex<Vec<Weak<Share>>>> = PerProcess::new();
        let mut all = SHARES.get().lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|share| share.strong_count() != 0);
        let is_usable = |it: &Arc<Self>| it.client.device.check().is_ok();
        let own: Vec<_> = all.iter().filter_map(Weak::upgrade).filter(is_usable).collect();
        // A window's notifications wake the first endpoint to expose it on a share.
        for share in own.iter().filter(|_| !is_notified) {
            // Each endpoint holds it, and so does `own`.
            let has_queue = Arc::strong_count(share) <= share.client.device.queues() as usize;
            let free = !share.ports.load(Relaxed) & if has_messages { 1 } else { !1 };
            if has_queue && free != 0 {
                share.ports.fetch_or(1 << free.trailing_zeros(), Relaxed);
                return Ok((Arc::clone(share), free.trailing_zeros() as u8));
            }
        }
        let card = own.first().map_or_else(open, |share| Ok(share.client.card.clone()))?;
        let client = OpenClient::new(card, options)?;
        let (space, port) = (Space::new(&client.device)?, u8::from(!has_messages));
        let share = Arc::new(Self { client, space, ports: (1 << port).into() });
        all.push(Arc::downgrade(&share));
        Ok((share, port))
    }
}
