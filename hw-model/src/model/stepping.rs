//! All ranks on one thread, each as a state machine, which is far quicker than a thread for each.

use ferrule_abi::Peer;
use ferrule_device::Deadlock;

use super::Fabric;
use super::hosts::{Caller, Signal, Wait};
use super::time::{HORIZON, Picoseconds};

/// Between these calls a rank must not wait for its device, which would take every rank's time.
impl Fabric {
    /// Sends off the doorbells of `rank`.
    pub fn snoop(&self, rank: Peer) {
        self.turns.lock().world.snoop(rank);
    }

    /// The same, and the rank is resumed at `time`, or with none, once its NIC has
    /// written a word that its driver polls.
    pub fn suspend(&self, rank: Peer, time: Option<Picoseconds>) {
        let world = &mut self.turns.lock().world;
        world.snoop(rank);
        let wait = match time {
            Some(time) => Wait::until(time.min(HORIZON).max(world.now)),
            None => Wait { signal: Some((rank, Signal::Write)), earliest: world.now, due: None },
        };
        world.hosts.begin(Caller::Rank(rank), wait);
    }

    /// Runs the fabric until a suspended rank goes on, and gives that rank and the time. There must
    /// be one.
    pub fn resume(&self) -> Result<(Peer, Picoseconds), Deadlock> {
        let world = &mut self.turns.lock().world;
        let caller @ Caller::Rank(rank) = world.run(Caller::Rank(0)) else { return Err(Deadlock) };
        world.hosts.end(caller).map(|()| (rank, world.now))
    }
}
