//! The supervisor: it makes the jobs, kills their ranks, and watches the survivors.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;

use crate::crew::{Crew, EVERYONE, FAR_MORTAL, NEAR, NEAR_MORTAL, SURVIVORS};
use crate::options::Options;
use crate::protocol::{Fault, Order, Plan, Report, Tally};
use crate::usage::History;

const LEAST_ROUNDS: u64 = 8;
/// How often the ranks of a job on one host meet as they join.
const MEETINGS: u32 = 3;
/// The longest that a victim works.
const LIFE_MS: u64 = 400;

struct Soak {
    crew: Crew,
    random: Rng,
    fault: Option<Fault>,
    tally: Tally,
    kills_in_joining: u64,
}

pub fn run(options: &Options) -> Result<()> {
    let mut soak = Soak {
        crew: Crew::start(Duration::from_secs(options.patience))?,
        random: Rng::with_seed(options.seed),
        fault: options.fault,
        tally: Tally::default(),
        kills_in_joining: 0,
    };
    let (kills_ranks, mut jobs) = (options.runs("rust"), Vec::new());
    if kills_ranks {
        jobs.push(soak.join(&SURVIVORS, None)?);
    }
    for program in options.programs.iter().filter(|it| options.runs(&it.name)) {
        for link in ["shm", "udp"] {
            jobs.push(soak.crew.launch(program, link)?);
        }
    }
    ensure!(!jobs.is_empty(), "--only names no workload; see --help");
    let mut history = History::new(jobs.iter().flatten().map(|&it| soak.crew.identity(it)));
    let start = Instant::now();
    let (mut rounds, mut minutes) = (0, 0);
    while rounds < LEAST_ROUNDS || minutes < options.minutes.into() {
        let killing = if kills_ranks { soak.kill_in_passing_job(rounds) } else { Ok(()) };
        killing
            .and_then(|()| jobs.iter().try_for_each(|job| soak.work(job)))
            .with_context(|| format!("in round {rounds} of seed {}", options.seed))?;
        history.sample()?;
        rounds += 1;
        if start.elapsed().as_secs() / 60 > minutes {
            minutes += 1;
            println!("minute {minutes}: {rounds} rounds; {}", history.latest());
        }
        thread::sleep(Duration::from_millis(options.pause));
    }
    soak.leave(&jobs.concat())?;
    soak.crew.finish()?;

    let Tally { exchanges, operations, bytes, losses } = soak.tally;
    println!("{} lasting jobs did {rounds} rounds in {:.0?}.", jobs.len(), start.elapsed());
    println!("{} ranks were killed and restarted,", if kills_ranks { rounds } else { 0 });
    println!("{} of them as they joined. The others' loss ended", soak.kills_in_joining);
    println!("{losses} exchanges with an error, and {exchanges} exchanges were verified:");
    println!("{operations} operations and {} MiB.", bytes >> 20);
    history.judge()?;
    println!("No wrong result, no hang and no growth.");
    Ok(())
}

impl Soak {
    /// Most rounds keep to shared memory, since a death on UDP takes a time-out to show.
    fn kill_in_passing_job(&mut self, number: u64) -> Result<()> {
        let (mut members, victim) = match number % 8 {
            1 => (EVERYONE.to_vec(), FAR_MORTAL),
            5 => (EVERYONE.to_vec(), NEAR_MORTAL),
            _ => (NEAR.to_vec(), NEAR_MORTAL),
        };
        if number >= LEAST_ROUNDS {
            self.random.shuffle(&mut members);
        }
        // In round 5 a rank then waits, across UDP, for a victim that has never sent it a frame.
        let meeting = MEETINGS - 1 - (number / 7) as u32 % MEETINGS;
        let early_death = (number % 7 == 5).then_some((victim, meeting));
        let mut joined = self.join(&members, early_death)?;
        if early_death.is_none() {
            let rank = members.iter().position(|&member| member == victim);
            self.start_work(&members, rank.map(|rank| rank as u32))?;
            thread::sleep(Duration::from_micros(self.random.u64(..LIFE_MS * 1000)));
            self.crew.restart(victim)?;
            joined.retain(|&member| member != victim);
            self.finish_work(&joined)?;
        }
        self.leave(&joined)
    }

    fn work(&mut self, members: &[usize]) -> Result<()> {
        self.start_work(members, None)?;
        self.finish_work(members)
    }

    /// Makes a job of `members`, and returns those that are in it. `death` names a member to kill,
    /// and at which meeting. The others then still hear of it, as if it were alive.
    fn join(&mut self, members: &[usize], death: Option<(usize, u32)>) -> Result<Vec<usize>> {
        let ranks = members.len() as u32;
        for (rank, &member) in (0..).zip(members) {
            self.crew.tell(&[member], &Order::Join { rank, ranks })?;
        }
        let (mut joining, mut joined, mut meeting) = (members.to_vec(), Vec::new(), 0);
        while !joining.is_empty() {
            let reports = self.crew.hear(&joining)?;
            let mut gathered = Vec::new();
            for (member, report) in std::mem::take(&mut joining).into_iter().zip(reports) {
                match report {
                    Report::Gather(bytes) => {
                        joining.push(member);
                        gathered.extend(bytes);
                    }
                    Report::Joined => joined.push(member),
                    Report::NotJoined(_) if death.is_some_and(|(_, at)| meeting > at) => {}
                    report => bail!("a rank could not join: {report:?}"),
                }
            }
            let gathered = (joining.len() == members.len()).then_some(gathered);
            if let Some((victim, _)) = death.filter(|&(_, at)| at == meeting) {
                self.crew.restart(victim)?;
                self.kills_in_joining += 1;
                joining.retain(|&member| member != victim);
            }
            self.crew.tell(&joining, &Order::Gathered(gathered))?;
            meeting += 1;
        }
        Ok(joined)
    }

    fn start_work(&mut self, members: &[usize], victim: Option<u32>) -> Result<()> {
        let fault = self.fault.filter(|_| victim.is_none());
        self.crew.tell(members, &Order::Work(Plan { seed: self.random.u64(..), victim, fault }))
    }

    fn finish_work(&mut self, members: &[usize]) -> Result<()> {
        for report in self.crew.hear(members)? {
            let Report::Worked(tally) = report else { bail!("a rank did not work: {report:?}") };
            self.tally += tally;
        }
        Ok(())
    }

    fn leave(&mut self, members: &[usize]) -> Result<()> {
        self.crew.tell(members, &Order::Leave)?;
        self.crew.hear(members).map(drop)
    }
}
