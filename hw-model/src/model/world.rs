//! Every NIC and host of a fabric, and the loop that moves time on. Time never goes back.

use std::io;

use ferrule_abi::{Boot, Peer, Presence};

use super::agenda::Agenda;
use super::config::Config;
use super::event::{Appointment, Datagram, Event};
use super::hosts::{Caller, Hosts, Signal};
use super::link::Latency;
use super::network::{Interface, Switch};
use super::node::Node;
use super::time::{Picoseconds, from_ns};

pub struct World {
    pub now: Picoseconds,
    pub nodes: Vec<Node>,
    pub hosts: Hosts,
    /// Present if the network is unreliable.
    pub switch: Option<Switch>,
    /// What one call into the model costs a host.
    pub call_time: Picoseconds,
    agenda: Agenda,
    latency: Latency,
    /// The rank whose doorbells were last looked at unasked.
    patrol: Peer,
    /// When a NIC last got something done, and how long after that the transports' timers can still matter.
    worked_at: Picoseconds,
    patience: Picoseconds,
}

impl World {
    pub fn new(configs: &[Config]) -> Self {
        let (config, ranks) = (&configs[0], configs.len() as u32);
        let mut random = fastrand::Rng::with_seed(config.seed);
        let switch = config.unreliable.then(|| Switch::new(config, ranks));
        let directory = switch.as_ref().map(|switch| switch.directory.clone());
        Self {
            now: 0,
            nodes: (0..)
                .zip(configs)
                .map(|(rank, own)| Node::new(own, rank, directory.clone(), &mut random))
                .collect(),
            hosts: Hosts::new(ranks),
            call_time: from_ns(config.host.poll_ns),
            agenda: Agenda::default(),
            latency: Latency::new(&config.link),
            patrol: 0,
            switch,
            worked_at: 0,
            patience: 4 * config.timeout(),
        }
    }

    pub fn ranks(&self) -> u32 {
        self.nodes.len() as u32
    }

    pub fn start(&mut self, rank: Peer, config: &Config, boot: Boot) -> io::Result<()> {
        let peers = self.ranks();
        let node = &mut self.nodes[rank as usize];
        node.start(config, peers, boot)?;
        node.wake(self.now, &mut self.agenda);
        Ok(())
    }

    pub fn stop(&mut self, rank: Peer, presence: Presence) {
        self.nodes[rank as usize].stop(self.now, presence, &mut self.agenda);
    }

    /// Replaces a NIC of the unreliable network with a new incarnation that has not started.
    pub fn restart(&mut self, rank: Peer, config: &Config) {
        let node = &mut self.nodes[rank as usize];
        let Some(Interface { directory, contact, .. }) = node.interface.take() else { return };
        let random = &mut fastrand::Rng::with_seed(contact.key ^ self.now);
        *node = Node::new(config, rank, Some(directory), random);
        if let Some(interface) = &mut node.interface {
            interface.contact.incarnation = contact.incarnation.wrapping_add(1);
        }
        self.agenda.silence_bus(rank);
    }

    pub fn inject(&mut self, rank: Peer, datagram: &[u8]) {
        let event = Event::Arrival(Box::new(Datagram::foreign(datagram)));
        self.agenda.add(Appointment { time: self.now, rank, event });
    }

    /// Sends off what a host has stored in its doorbell pages.
    pub fn snoop(&mut self, rank: Peer) {
        self.nodes[rank as usize].snoop(self.now, &mut self.agenda);
    }

    pub fn snoop_all(&mut self) {
        (0..self.ranks()).for_each(|rank| self.snoop(rank));
    }

    /// Snoops each rank other than `busy` in turn. A thread that holds several devices may ring
    /// one and then poll only another, and looking at all each time would not scale.
    pub fn snoop_another(&mut self, busy: Peer) {
        let ranks = self.ranks();
        self.patrol = (self.patrol + 1) % ranks;
        if self.patrol == busy {
            self.patrol = (busy + 1) % ranks;
        }
        self.snoop(self.patrol);
    }

    /// Runs until the wait of `caller`, or of a rank that it takes turns with, is over, and says
    /// whose.
    pub fn run(&mut self, caller: Caller) -> Caller {
        let start = self.now;
        // No host stores anything meanwhile, so one look at every doorbell is enough.
        let mut has_snooped = false;
        // In a large fabric, that look is worth its cost only before a long wait.
        let unwatched = if self.ranks() > 256 { from_ns(1e6) } else { self.call_time };
        loop {
            let next = self.hosts.next(caller);
            if self.agenda.only_waits() {
                if caller == Caller::Outsider
                    && next.is_none_or(|(due, _)| due > self.now + unwatched)
                    && !std::mem::replace(&mut has_snooped, true)
                {
                    self.snoop_all();
                }
                // A lane that stays full is probed for ever.
                if next.is_none() && self.now > self.worked_at.max(start) + self.patience {
                    self.hosts.give_up(self.now, caller);
                    continue;
                }
            }
            if let Some(appointment) = self.agenda.next(next.map(|(due, _)| due)) {
                self.now = appointment.time;
                self.handle(appointment);
                continue;
            }
            // Before an outsider skips idle time, it must be sure that it has rung no doorbell.
            let skips = |due| caller == Caller::Outsider && due > self.now + unwatched;
            if self.agenda.is_empty() && next.is_none_or(|(due, _)| skips(due)) {
                self.snoop_all();
                if !self.agenda.is_empty() {
                    continue;
                }
            }
            let Some((due, whose)) = next else {
                self.hosts.give_up(self.now, caller);
                continue;
            };
            self.now = self.now.max(due);
            return whose;
        }
    }

    fn handle(&mut self, Appointment { time: now, rank, event }: Appointment) {
        let Self { nodes, agenda, hosts, .. } = self;
        let node = &mut nodes[rank as usize];
        match event {
            Event::Poll => {
                if node.poll(now, agenda) {
                    self.worked_at = now;
                }
            }
            Event::Wake | Event::Timer => node.wake(now, agenda),
            Event::Route(datagram) => {
                let Some(switch) = &mut self.switch else { return };
                switch.route(now, rank, datagram, agenda);
            }
            Event::Arrival(datagram) => {
                let port = node.interface.as_mut();
                let Some(through) = port.and_then(|port| port.arrive(now, *datagram)) else {
                    return;
                };
                agenda.add(wake(through, rank));
            }
            Event::Pcie(event) => {
                let Some(bus) = node.bus() else { return };
                let noticeable = bus.handle(now, event);
                agenda.take_from(&mut bus.outbox);
                if noticeable {
                    node.wake(now, agenda);
                }
            }
            Event::Interrupt(context) => hosts.raise(now, rank, Signal::Interrupt(context)),
            Event::Frame(frame) => agenda.add(match node.port() {
                Some(port) => wake(port.accept(now, *frame), rank),
                None => self.latency.credit(now, rank, &frame),
            }),
            Event::Credit(peer, lane) => {
                let Some(port) = node.port() else { return };
                port.egress.take_credit(peer, lane);
                node.wake(now, agenda);
            }
            Event::Departure(presence) => {
                for (peer, node) in (0..).zip(nodes) {
                    if let Some(port) = node.port() {
                        agenda.add(wake(port.accept_departure(now, rank, presence), peer));
                    }
                }
                return;
            }
        }
        if node.bus().is_some_and(|bus| std::mem::take(&mut bus.landed)) {
            hosts.raise(now, rank, Signal::Write);
        }
    }
}

fn wake(time: Picoseconds, rank: Peer) -> Appointment {
    Appointment { time, rank, event: Event::Wake }
}
