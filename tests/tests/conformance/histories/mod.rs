//! Random histories agree with flat memory.
//!
//! A history is a few epochs. In each, the windows are cut at random bytes into plots, and a plot
//! belongs to one queue, to the host, or to everyone's commuting atomics. So actors meet in every
//! line and word, and yet each result follows from the order of posting alone.

mod actor;
pub mod draw;
mod history;
mod operations;

use ferrule::{Policy, Result};
use ferrule_tests::{Rig, for_each_seed, on_every_rig};

use self::history::run;

on_every_rig!(every_policy_agrees_with_flat_memory);

fn every_policy_agrees_with_flat_memory(rig: &Rig) -> Result<()> {
    for_each_seed(6, |random| run(rig, Policy::ALL, random));
    Ok(())
}

fn on_drawn_models(policies: &[Policy]) {
    for_each_seed(40, |random| {
        // Each set of policies gets models of its own.
        random.seed(random.get_seed() << 8 | policies[0] as u64 | (policies.len() as u64) << 4);
        let model = draw::model(random);
        println!("{model:?}");
        run(&Rig::model(model), policies, random)
    });
}

#[test]
fn transient_windows_on_drawn_models() {
    on_drawn_models(&[Policy::Transient]);
}

#[test]
fn write_through_windows_on_drawn_models() {
    on_drawn_models(&[Policy::WriteThrough]);
}

#[test]
fn write_back_windows_on_drawn_models() {
    on_drawn_models(&[Policy::WriteBack]);
}

#[test]
fn mixed_windows_on_drawn_faulty_networks() {
    for_each_seed(20, |random| {
        let model = draw::faulty_model(random);
        println!("{model:?}");
        run(&Rig::model(model), Policy::ALL, random)
    });
}

#[test]
fn mixed_windows_on_drawn_models() {
    on_drawn_models(Policy::ALL);
}
