//! From a launcher and the environment to a connected job.

use std::collections::HashMap;

use ferrule_soft::{Address, Host, Obstacle};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::launcher::{Launcher, other_version};
use super::neighbours::{self, Failures};
use super::settings::Settings;
use super::{Job, clashes};
use crate::card::{self, Home, Unconnected};
use crate::soft::Progress;
use crate::soft_devices;
use crate::variables::Link;
use crate::{Error, Rank, RemoteWindow, Result};

/// "FRJ" and the version of all that ranks tell each other as they join, and in collectives.
const SIGNATURE: [u8; 8] = *b"FRJ\x02\0\0\0\0";

/// What a rank tells the others before it opens anything.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Place {
    signature: [u8; 8],
    host: Host,
    /// Zero, or a number of its own for a rank that shares memory with no other.
    island: u64,
    /// The same for the ranks of one card, and zero for a software NIC.
    card: u64,
}

pub(super) fn join(progress: Progress) -> Result<Job> {
    let settings = Settings::from_environment()?;
    match Launcher::find()? {
        Some(launcher) => meet(launcher, &settings, progress),
        None => {
            let devices = match settings.open_card()? {
                Some(card) => card::devices(&[Home::Card(&card)], &settings.udp)?,
                None => soft_devices::devices(1, progress)?,
            };
            Ok(Job::of_devices(devices)?.remove(0))
        }
    }
}

pub(super) fn meet(mut launcher: Launcher, settings: &Settings, progress: Progress) -> Result<Job> {
    let (rank, ranks) = (launcher.rank, launcher.ranks);
    let card = settings.open_card()?;
    let (mut nic, host, is_apart) = match &card {
        // A card reaches not even its own host's loopback interface.
        Some(card) => {
            (Unconnected::on_card(card, rank, ranks, &settings.udp)?, Host::new_zeroed(), true)
        }
        None => {
            let host = Host::current()
                .map_err(|cause| Error::system("identify this host", cause, "mount /proc"))?;
            (
                Unconnected::Soft(soft_devices::create(rank, ranks)?),
                host,
                settings.link == Some(Link::Udp),
            )
        }
    };
    let island = if is_apart { u64::from(rank) + 1 } else { 0 };
    let card = card.map_or(0, |card| card.session().into());
    let own = Place { signature: SIGNATURE, host, island, card };
    let places = launcher.all_gather(&own)?;
    if let Some(rank) = places.iter().position(|place| place.signature != SIGNATURE) {
        return Err(other_version(rank as Rank));
    }
    soft_devices::check_neighbours(places.iter().filter(|&&place| place == own).count())?;
    let loopback = places.iter().all(|place| place.host.shares_loopback(&host));
    let listen = |nic: &mut Unconnected| match nic {
        Unconnected::Soft(nic) => soft_devices::listen(nic, &settings.udp, loopback),
        _ => Ok(()),
    };
    let stranger = places.iter().position(|&place| place != own);
    if let Some(rank) = stranger {
        if settings.link == Some(Link::Shm) {
            return Err(Error::Invalid(format!(
                "FERRULE_LINK is shm, but rank {rank} is on another host or uses UDP, or has \
                 another PID namespace; unset it"
            )));
        }
        listen(&mut nic)?;
    }

    let mut addresses = launcher.all_gather(&nic.address())?;
    let (neighbours, parted) = attach(&mut launcher, &mut nic, &places, &addresses)?;
    if let Some((first, second, obstacle)) = parted.or_else(|| in_other_namespaces(&places)) {
        let who = format!("ranks {first} and {second}");
        if settings.link == Some(Link::Shm) {
            return Err(Error::Invalid(format!(
                "FERRULE_LINK is shm, but {who} cannot share memory: {obstacle}; unset it"
            )));
        }
        if rank == first {
            obstacle.announce(&format!("{who}, and any like them,"));
        }
        if stranger.is_none() {
            listen(&mut nic)?;
            addresses = launcher.all_gather(&nic.address())?;
        }
    }
    let ips = addresses.iter().map(|address| address.network().1.ip());
    clashes::check(places.iter().map(|place| place.card).zip(ips))?;
    if let Some(card) = places.iter().position(|place| place.card != 0) {
        if let Unconnected::Soft(nic) = &mut nic {
            nic.face(addresses[card].network().1.ip());
        }
        addresses = launcher.all_gather(&nic.address())?;
    }
    let is_neighbour = |rank: Rank| neighbours.binary_search(&rank).is_ok();
    let mut job = Job::unconnected(&nic.connect(&addresses, is_neighbour, progress)?)?;
    // This last meeting also keeps every rank alive until all have attached to it.
    let mailbox = job.channels.mailbox();
    let keys = launcher.all_gather(&mailbox.key())?;
    let mailboxes =
        (0..).zip(keys).map(|(rank, key)| RemoteWindow::new(rank, key, mailbox.length()));
    job.channels.connect(mailboxes.collect());
    launcher.finish()?;
    if neighbours.len() < ranks as usize {
        job.channels.watch_senders()?;
        // This tries the network at once.
        job.barrier().map_err(|error| {
            let cure = "let UDP through the firewall, or choose a network with FERRULE_INTERFACE";
            Error::system("reach the other ranks", std::io::Error::other(error), cure)
        })?;
    }
    Ok(job)
}

/// Two ranks of one host that cannot share memory, and why.
type Parting = (Rank, Rank, Obstacle);

/// Attaches to the ranks of this one's place. Returns those that it shares memory with, itself
/// included, and the job's first failure.
fn attach(
    launcher: &mut Launcher,
    nic: &mut Unconnected,
    places: &[Place],
    addresses: &[Address],
) -> Result<(Vec<Rank>, Option<Parting>)> {
    let beside = |rank: Rank| -> Vec<Rank> {
        (0..places.len() as Rank)
            .filter(|&it| places[it as usize] == places[rank as usize])
            .collect()
    };
    let near = beside(launcher.rank);
    let outcomes = match nic {
        Unconnected::Soft(nic) => nic.attach(addresses, &near),
        _ => Vec::new(),
    };
    let failures = launcher.all_gather(&Failures::new(&outcomes))?;
    let parted = (0..).zip(&failures).find_map(|(rank, failures)| {
        let (place, obstacle) = failures.first()?;
        Some((rank, *beside(rank).get(place)?, obstacle))
    });
    let here: Vec<_> = near.iter().map(|&rank| failures[rank as usize]).collect();
    let circle = neighbours::circle(&here, near.partition_point(|&rank| rank < launcher.rank));
    Ok((circle.into_iter().map(|place| near[place]).collect(), parted))
}

/// The first two ranks that only their PID namespaces part.
fn in_other_namespaces(places: &[Place]) -> Option<Parting> {
    let mut firsts = HashMap::new();
    (0..).zip(places).filter(|(_, place)| place.island == 0).find_map(|(rank, place)| {
        let (first, host) = *firsts.entry(place.host.loopback()).or_insert((rank, place.host));
        (host != place.host).then_some((first, rank, Obstacle::APART))
    })
}
