//! The admin queue: contexts and regions come and go here, one command at a time.

use ferrule_abi::message::Activity;
use ferrule_abi::{
    ADMIN_CONTEXT, Command, CommandCode, ContextId, Descriptor, Flags, HostAddress, Key,
    MAX_NOTIFICATIONS, Policy, Region, Registration, Status,
};
use zerocopy::transmute;

use super::Nic;
use crate::halt::Halt;
use crate::host::Platform;
use crate::memory::{Memory, regions};
use crate::notify;
use crate::platform::{Links, Outbound};
use crate::queues::Outcome;

impl<P: Platform> Nic<P> {
    #[cold]
    pub(super) fn serve_admin(&mut self) {
        let admin = &mut self.host.queues[ADMIN_CONTEXT];
        let waiting = admin.waiting(ADMIN_CONTEXT, self.host.memory.bus());
        if waiting == 0 {
            return;
        }
        if !admin.has_room(ADMIN_CONTEXT, self.host.memory.bus()) {
            return admin.forget_reads(ADMIN_CONTEXT, &mut self.host.memory);
        }
        let fetched = match admin.held.take() {
            Some(held) => Ok(held),
            None => admin.fetch(ADMIN_CONTEXT, &mut self.host.memory, waiting),
        };
        let entry: Descriptor = match fetched {
            Ok(entry) => entry,
            Err(Halt::Failed(_)) => Descriptor::default(),
            Err(_) => return,
        };
        let command: Command = transmute!(entry);
        let result = self.execute(&command);
        let admin = &mut self.host.queues[ADMIN_CONTEXT];
        let (status, value) = match result {
            Ok(value) => (Status::Success, value),
            Err(Halt::Failed(status)) => (status, [0; 2]),
            Err(halt) => {
                admin.held = Some(entry);
                // Nothing announces that a peer has finished with a withdrawn region.
                self.host.advanced |= halt == Halt::Room;
                return;
            }
        };
        let outcome = Outcome {
            opcode: command.code,
            flags: Flags::SIGNAL,
            status,
            value,
            ..Outcome::default()
        };
        admin.complete(&mut self.host.memory, outcome.completion());
        admin.consume(1);
        self.host.advanced = true;
    }

    fn execute(&mut self, command: &Command) -> Result<[u64; 2], Halt> {
        match CommandCode::decode(command.code).ok_or(Status::BadDescriptor)? {
            CommandCode::CreateContext => {
                self.host.queues.create(&command.arguments()).ok_or(Status::BadDescriptor)?;
            }
            CommandCode::DestroyContext => {
                let id = command.arguments();
                self.matching.detach_port(&mut self.host, &command.arguments())?;
                self.host.queues.destroy(id, &mut self.host.memory).ok_or(Status::BadDescriptor)?;
                self.rma.abandon(id);
                self.links.outbound().recall_context(id);
            }
            CommandCode::OpenPort => {
                self.matching.open_port(&mut self.host, &command.arguments())?
            }
            CommandCode::Register => self.register(&command.arguments())?,
            CommandCode::Deregister => self.deregister(command.arguments())?,
            CommandCode::Relocate => {
                let [key, base] = command.arguments::<[u64; 2]>();
                self.relocate(Key(key), HostAddress(base))?;
            }
            CommandCode::Synchronize => {
                let key = command.arguments();
                let region =
                    self.host.regions.open(&mut self.host.memory, key, Status::LocalKey)?;
                self.host.memory.synchronize(regions::whole(&region));
            }
            CommandCode::ReadCounters => {
                let counters = self.host.counters();
                self.host.memory.store(command.arguments::<HostAddress>(), counters);
            }
            CommandCode::ReadActivity => {
                let activity = self.activity(command.arguments()).ok_or(Status::BadDescriptor)?;
                return Ok(transmute!(activity));
            }
            CommandCode::CountOwed => {
                return Ok([
                    self.matching.queries_due().into(),
                    self.rma.owes_acknowledgement().into(),
                ]);
            }
            CommandCode::DiscardCompletions => {
                let [id, sink] = command.arguments::<[u64; 2]>();
                let context = self.host.queues.get(id as ContextId).ok_or(Status::BadDescriptor)?;
                context.completions.discard(HostAddress(sink)).ok_or(Status::BadDescriptor)?;
            }
            CommandCode::Farewell => {
                self.matching.owe_farewell(&mut self.host, command.arguments())?
            }
        }
        Ok([0; 2])
    }

    fn activity(&mut self, id: ContextId) -> Option<Activity> {
        let context = self.host.queues.get(id)?;
        let activity = self.matching.activity(context.port);
        let others = context.consumed().wrapping_add(self.rma.moves(id));
        let moves = activity.moves.wrapping_add(others << 2);
        let is_busy = context.waiting(id, self.host.memory.bus()) != 0 || self.rma.is_busy(id);
        Some(Activity { moves: moves | if is_busy { Activity::BUSY } else { 0 }, ..activity })
    }

    fn register(&mut self, registration: &Registration) -> Result<(), Halt> {
        let Registration { region, share } = registration;
        let sound = region.key != Key::NONE
            && region.base.0.checked_add(region.length).is_some()
            && Policy::decode(region.policy).is_some()
            && region.notifications <= MAX_NOTIFICATIONS
            && region.counters.0.is_multiple_of(8)
            && region.counters.0.checked_add(notify::counters(region).length).is_some();
        if !sound || self.host.regions.occupant(&mut self.host.memory, region.key)?.key != Key::NONE
        {
            return Err(Status::BadDescriptor.into());
        }
        self.host.regions.set(&mut self.host.memory, region.key, *region);
        if *share != 0 {
            self.links.outbound().export(region, *share);
        }
        Ok(())
    }

    /// Work looks its key up for each piece, so only the reads under way know the old address.
    fn relocate(&mut self, key: Key, base: HostAddress) -> Result<(), Halt> {
        let region = self.host.regions.open(&mut self.host.memory, key, Status::LocalKey)?;
        if !region.access.is_empty() || base.0.checked_add(region.length).is_none() {
            return Err(Status::BadDescriptor.into());
        }
        self.host.regions.set(&mut self.host.memory, key, Region { base, ..region });
        self.links.outbound().recall_region(key);
        self.host.memory.synchronize(regions::whole(&region));
        Ok(())
    }

    fn deregister(&mut self, key: Key) -> Result<(), Halt> {
        let region = self.host.regions.open(&mut self.host.memory, key, Status::LocalKey)?;
        if !self.links.outbound().withdraw(key) {
            return Err(Halt::Room);
        }
        self.host.regions.set(&mut self.host.memory, key, Region::default());
        self.links.outbound().recall_region(key);
        let span = regions::whole(&region);
        self.host.memory.synchronize(span);
        self.host.memory.synchronize(notify::counters(&region));
        self.rma.revoke(span);
        Ok(())
    }
}
