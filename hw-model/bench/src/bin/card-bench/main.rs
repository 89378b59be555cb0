//! `cargo xtask card-bench`: streams on two simulated cards, under the ordinary driver.
//!
//! Its arguments are `--json`, `--short`, `--profile`, and the names of figures.

mod streams;

use std::{env, fs};

use anyhow::{Result, ensure};
use ferrule::card::{self, Home};
use ferrule::soft::UdpOptions;
use ferrule_rtl::{Lab, Profile, Start, built};

use self::streams::{Pair, Stream};

const PLAIN: u32 = 1500;
const JUMBO: u32 = 9000;
/// What `--short` divides the work by, and the run that warms up.
const SHORT: u64 = 8;
const WARM_UP: u64 = 16;

/// Each figure's name, its MTU, its stream, and how much of that it times.
const FIGURES: [(&str, u32, Stream, u64); 12] = [
    ("put_mb_s", PLAIN, Stream::PutKibibytes, 1024),
    ("put_jumbo_mb_s", JUMBO, Stream::PutKibibytes, 1024),
    ("cached_adds_s", PLAIN, Stream::CachedAdds, 16_384),
    ("cached_adds_jumbo_s", JUMBO, Stream::CachedAdds, 16_384),
    ("single_adds_s", PLAIN, Stream::SingleAdds, 4096),
    ("missed_adds_s", PLAIN, Stream::MissedAdds, 4096),
    ("messages_s", PLAIN, Stream::Messages, 1024),
    ("fetch_add_us", PLAIN, Stream::FetchAdds, 32),
    ("transient_fetch_add_us", PLAIN, Stream::TransientFetchAdds, 32),
    ("get_us", PLAIN, Stream::Gets, 32),
    ("put_us", PLAIN, Stream::Puts, 32),
    ("message_us", PLAIN, Stream::PingPong, 32),
];

fn measure(figure: (&str, u32, Stream, u64), is_profiled: bool) -> Result<f64> {
    let ((name, mtu, stream, count), lab) = (figure, Lab::pair(Start::built()?));
    let cards = [lab.open(0)?, lab.open(1)?];
    let devices = card::devices(&cards.each_ref().map(Home::Card), &UdpOptions::new().mtu(mtu))?;
    let mut pair = Pair::new(&devices, stream, count)?;
    pair.run(count.div_ceil(WARM_UP), |work| work())?;

    let (mut seconds, mut profiles) = (0.0, [None, None]);
    pair.run(count, |work| {
        let swap = |card, new| lab.with_board(card, |it| std::mem::replace(&mut it.profile, new));
        let start = devices[0].now();
        (0..2).for_each(|card| _ = swap(card, is_profiled.then(Profile::default)));
        work()?;
        profiles = [0, 1].map(|card| swap(card, None));
        seconds = (devices[0].now() - start).as_secs_f64();
        Ok(())
    })?;
    for (profile, role) in profiles.iter().flatten().zip(["initiator", "target"]) {
        eprintln!("{name}, at the {role}:\n{}", profile.by_function(count)?);
        fs::write(built(&format!("image/{name}-{role}.cycles")), profile.by_address())?;
    }
    Ok(match stream {
        Stream::PutKibibytes => count as f64 * 1024.0 / seconds / 1e6,
        Stream::FetchAdds
        | Stream::TransientFetchAdds
        | Stream::Gets
        | Stream::Puts
        | Stream::PingPong => seconds / count as f64 * 1e6,
        _ => (count as f64 / seconds).round(),
    })
}

fn main() -> Result<()> {
    let (flags, names): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|it| it.starts_with("--"));
    let [is_json, is_short, is_profiled] =
        ["--json", "--short", "--profile"].map(|flag| flags.iter().any(|it| it == flag));
    let known = FIGURES.map(|figure| figure.0);
    for name in &names {
        ensure!(
            known.contains(&name.as_str()),
            "no figure is called {name}; choose from {known:?}"
        );
    }
    let mut members = vec![r#""version": 1, "simulated": true"#.to_owned()];
    for (name, mtu, stream, count) in FIGURES {
        if names.is_empty() || names.iter().any(|it| it == name) {
            let count = if is_short { count / SHORT } else { count };
            let value = (10.0 * measure((name, mtu, stream, count), is_profiled)?).round() / 10.0;
            members.push(format!(r#""{name}": {value}"#));
            if !is_json {
                println!("{name:<20} {value:>9}  simulated");
            }
        }
    }
    if is_json {
        println!("{{{}}}", members.join(", "));
    }
    Ok(())
}
