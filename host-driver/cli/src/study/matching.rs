//! What a deep list costs: the time of one match, and the rate of a stream of messages.

use anyhow::{Result, ensure};
use ferrule::model::Config;
use ferrule::{Match, Queue, To, Work};
use serde::Serialize;

use super::atomics::under_load;
use super::findings::{findings, rounded};
use super::lab::{Lab, USUAL_PRESETS, pairs};
use super::pair::{Pair, RECEIVER, SENDER, mean_us};
use super::plot::Figure;
use super::scale::Spacing;

/// The kinds of receive that the NIC hashes at once.
const HASHED_CLASSES: u64 = 8;
/// No message has this bit in its tag.
const DECOY: u64 = 1 << 62;
/// A list that is searched in order takes too long beyond this.
const DEEPEST_SEARCH: u32 = 1024;
const TABLE_LINES: [u32; 3] = [64, 512, 4096];

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(into = "&str")]
enum List {
    Posted,
    /// Beside receives of seven other classes.
    EightClasses,
    /// Beside eight others, so that this one is not hashed.
    NinthClass,
    Unexpected,
}

impl From<List> for &str {
    fn from(list: List) -> Self {
        match list {
            List::Posted => "posted",
            List::EightClasses => "posted, eight masks in use",
            List::NinthClass => "posted, with a ninth mask",
            List::Unexpected => "unexpected",
        }
    }
}

fn post_send(sender: &mut Queue, tag: u64) -> Result<()> {
    let work = Work::send_value(To::rank(RECEIVER).tag(tag), !tag);
    Ok(sender.post(work.more()).map_err(|no| no.error)?)
}

fn post_receive(receiver: &mut Queue, tag: u64) -> Result<()> {
    let work = Work::receive_value::<u64>(Match::rank(SENDER).tag(tag));
    Ok(receiver.post(work.id(tag).more()).map_err(|no| no.error)?)
}

fn expect(receiver: &mut Queue, tag: u64) -> Result<()> {
    let receive = receiver.wait()?;
    let found = (receive.id(), receive.value::<u64>()?);
    ensure!(found == (tag, !tag), "verification failed: tag {tag} was due, not {receive:?}");
    Ok(())
}

/// From posting the partner of a random entry until the receive completes. The entry is then replaced.
fn match_time(config: &Config, list: List, depth: u32, rounds: u32) -> Result<f64> {
    let mut pair = Pair::new(config)?;
    let other_classes = match list {
        List::EightClasses => HASHED_CLASSES - 1,
        List::NinthClass => HASHED_CLASSES,
        _ => 0,
    };
    for ignore in 1..=other_classes {
        let work = Work::receive_value::<u64>(Match::rank(SENDER).tag_ignoring(DECOY, ignore));
        pair.receiver.post(work).map_err(|no| no.error)?;
    }
    let add_entry = |pair: &mut Pair, tag| match list {
        List::Unexpected => post_send(&mut pair.sender, tag),
        _ => post_receive(&mut pair.receiver, tag),
    };
    (0..depth.into()).try_for_each(|tag| add_entry(&mut pair, tag))?;
    let mut random = fastrand::Rng::with_seed(1);
    let mean = mean_us(rounds, |round| {
        // The first waits for the whole list, and has the NIC index it if it is of messages.
        let tag = if round == 0 { depth - 1 } else { random.u32(..depth) }.into();
        let time = pair.time(|Pair { sender, receiver, .. }| {
            match list {
                List::Unexpected => post_receive(receiver, tag)?,
                _ => post_send(sender, tag).map(|()| sender.ring())?,
            }
            expect(receiver, tag)
        })?;
        add_entry(&mut pair, tag).map(|()| time)
    })?;
    pair.sender.flush()?;
    Ok(mean)
}

/// Millions of messages a second into `depth` receives, which are matched in order and posted again.
fn message_rate(config: &Config, depth: u32, messages: u32) -> Result<f64> {
    let Pair { mut sender, mut receiver, fabric } = Pair::on(under_load(config)?)?;
    let (depth, messages) = (u64::from(depth), u64::from(messages));
    let mut start = fabric.now();
    // The first two lists' worth warm up. No message is sent before its receive is posted.
    for tag in 0..3 * depth + messages {
        if tag == 3 * depth {
            start = fabric.now();
        }
        if let Some(oldest) = tag.checked_sub(depth) {
            expect(&mut receiver, oldest)?;
        }
        post_receive(&mut receiver, tag)?;
        if let Some(earlier) = tag.checked_sub(depth / 2) {
            post_send(&mut sender, earlier)?;
            sender.ring();
        }
    }
    let elapsed = fabric.now() - start;
    // The receiver leaves first.
    sender.flush()?;
    Ok(rounded(messages as f64 / elapsed.as_secs_f64() / 1e6))
}

#[derive(Serialize)]
struct TimeRow<'a> {
    config: &'a str,
    list: List,
    depth: u32,
    modelled_us: f64,
}

#[derive(Serialize)]
struct RateRow<'a> {
    config: &'a str,
    table_lines: u32,
    posted: u32,
    modelled_mops: f64,
}

pub fn run(lab: &Lab) -> Result<String> {
    let nics = lab.nics(&USUAL_PRESETS)?;
    let (depths, rounds): (&[u32], _) =
        lab.unless_quick((&[1, 4, 16, 64, 256, 1024, 4096, 16_384], 64), (&[1, 256], 8));
    let lists = [List::Posted, List::EightClasses, List::NinthClass, List::Unexpected];
    let mut points = pairs(pairs(&nics, lists), depths);
    points.retain(|&((_, list), &depth)| list != List::NinthClass || depth <= DEEPEST_SEARCH);
    let times = lab.sweep(&points, |&((nic, list), &depth)| {
        let modelled_us = match_time(&nic.config, list, depth, rounds)?;
        Ok(TimeRow { config: &nic.name, list, depth, modelled_us })
    })?;
    lab.save_rows("matching", &times)?;
    let (depth, time) = (("entries in the list", Spacing::Twos), ("microseconds", Spacing::Tens));
    let mut figure = Figure::new("Matching a random entry, from post to completion", depth, time);
    times
        .iter()
        .for_each(|row| figure.add(row.config, row.list.into(), row.depth, row.modelled_us));
    lab.save_figure("matching", &figure)?;

    let (powers, messages) =
        lab.unless_quick(((2..=11).step_by(1), 4000), ((4..=8).step_by(4), 500));
    let points = pairs(pairs(&nics, TABLE_LINES), powers.map(|power| 1 << power));
    let rates = lab.sweep(&points, |&((nic, table_lines), posted)| {
        let config = nic.config.clone().firmware_table_lines(table_lines);
        let modelled_mops = message_rate(&config, posted, messages)?;
        Ok(RateRow { config: &nic.name, table_lines, posted, modelled_mops })
    })?;
    lab.save_rows("message-rate", &rates)?;
    let rate = ("million messages a second", Spacing::Tens);
    let mut figure =
        Figure::new("A stream of tagged messages", ("receives posted", Spacing::Twos), rate);
    for row in &rates {
        let series = format!("{} table lines", row.table_lines);
        figure.add(row.config, &series, row.posted, row.modelled_mops);
    }
    lab.save_figure("message-rate", &figure)?;

    let same_curve =
        |one: &TimeRow, next: &TimeRow| (one.config, one.list) == (next.config, next.list);
    let summary = times.chunk_by(same_curve).map(|rows| {
        let (first, last) = (&rows[0], &rows[rows.len() - 1]);
        let deepest = format!("{} at {}", last.modelled_us, last.depth);
        [
            first.config.into(),
            <&str>::from(first.list).into(),
            first.modelled_us.to_string(),
            deepest,
        ]
    });
    Ok(findings("modelled us for one match", ["NIC", "List", "One entry", "Deepest"], summary))
}
