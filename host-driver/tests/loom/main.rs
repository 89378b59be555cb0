//! The driver's ring protocol against the real firmware, through every interleaving.
//!
//! It uses the admin context, whose rings work as any other's: an unknown command comes back as a
//! completion that echoes its code. No thread spins, and what is left is done after the join.

#![cfg(loom)]

mod offload;
mod platform;
#[allow(dead_code, reason = "the driver uses the rest")]
#[path = "../../core/src/rings/protocol.rs"]
mod protocol;

use std::rc::Rc;

use ferrule_abi::Descriptor;
use ferrule_firmware::Nic;
use loom::thread::{self, JoinHandle};

use self::platform::{Checked, Context, Handle};
use self::protocol::Protocol;

struct Host {
    rings: Protocol<Handle>,
    posted: u8,
    reaped: u8,
}

/// Building a NIC takes more than the stack of loom's first thread.
fn model(host: fn()) {
    loom::model(move || {
        thread::Builder::new().stack_size(1 << 16).spawn(host).unwrap().join().unwrap()
    });
}

fn start(work_depth: u32, completion_depth: u32) -> (Host, Box<Nic<Checked>>) {
    let context = Handle(Rc::new(Context::new(work_depth, completion_depth)));
    // SAFETY: the rings are new, and have these depths.
    let rings = unsafe { Protocol::new(context.clone(), work_depth, completion_depth) };
    (Host { rings, posted: 0, reaped: 0 }, platform::nic(context))
}

impl Host {
    fn try_post(&mut self) {
        if self.rings.vacancy().is_some() {
            self.posted += 1;
            self.rings.push(Descriptor { opcode: self.posted, ..Descriptor::default() });
            self.rings.ring();
        }
    }

    fn try_reap(&mut self) -> bool {
        let Some(completion) = self.rings.pop() else { return false };
        self.reaped += 1;
        assert_eq!(completion.seal.opcode, self.reaped);
        true
    }

    /// Everything that was posted must complete, once.
    fn finish(mut self, nic: JoinHandle<Box<Nic<Checked>>>) {
        let mut nic = nic.join().unwrap();
        while nic.poll() || self.try_reap() {}
        assert_eq!(self.reaped, self.posted);
        assert!(self.rings.is_consumed());
    }
}

fn poll_on_another_thread(mut nic: Box<Nic<Checked>>, polls: u32) -> JoinHandle<Box<Nic<Checked>>> {
    thread::spawn(move || {
        for _ in 0..polls {
            nic.poll();
        }
        nic
    })
}

#[test]
fn a_descriptor_is_rewritten_only_once_the_nic_has_read_it() {
    model(|| {
        let (mut host, nic) = start(1, 2);
        let nic = poll_on_another_thread(nic, 2);
        host.try_post();
        host.try_post();
        host.finish(nic);
    });
}

#[test]
fn a_completion_is_rewritten_only_once_the_host_has_read_it() {
    model(|| {
        let (mut host, nic) = start(2, 1);
        host.try_post();
        host.try_post();
        let nic = poll_on_another_thread(nic, 2);
        host.try_reap();
        host.try_reap();
        host.finish(nic);
    });
}

#[test]
fn a_host_that_arms_sees_the_completion_or_is_interrupted_once() {
    model(|| {
        let (mut host, nic) = start(1, 1);
        host.try_post();
        let nic = poll_on_another_thread(nic, 1);
        let seen = host.rings.progress().events;
        let must_sleep = !host.try_reap();
        if must_sleep {
            host.rings.arm(seen);
        }
        // Going to sleep makes the NIC look at the doorbells again.
        let mut nic = nic.join().unwrap();
        nic.poll();
        nic.poll();
        assert_eq!(nic.counters().interrupts, u64::from(must_sleep));
    });
}
