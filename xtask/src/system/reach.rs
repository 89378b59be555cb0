//! Ranks find each other with no setting, whatever their namespaces and their hosts' interfaces, and
//! a job on one host stays on loopback. Each case runs a Ferrule job and MPI jobs.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::hosts::{BRIDGE, Hosts, Launcher, Privilege, address};
use crate::mpi::{Built, Installation, OPEN_MPI_PROGRAMS};
use crate::tools::{self, Workspace, command};

const TIME_LIMIT: &str = "timeout --kill-after 5 60";
const FALLBACK: &str = "use UDP, as they cannot share memory";

/// What the suite has built and installed.
#[derive(clap::Args)]
pub struct Setup {
    #[command(flatten)]
    built: Built,
    mpich: PathBuf,
    programs: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Job {
    Ferrule,
    Mpich,
    OpenMpi,
}

pub fn run() -> Result<()> {
    let others = [("ip", "iproute2"), ("nft", "nftables"), ("strace", "strace")];
    tools::install(OPEN_MPI_PROGRAMS.iter().copied().chain(others))?;
    tools::run(&mut command("cargo test --workspace --test ranks -- --ignored lossy_network"))?;
    let setup = Setup {
        built: Built::new(true)?,
        mpich: crate::conda::mpich()?,
        programs: Workspace::load()?.target_directory()?.join("reach"),
    };
    fs::create_dir_all(&setup.programs)?;
    for job in [Job::Mpich, Job::OpenMpi] {
        tools::read(setup.mpi(job).compiler(&setup.program(job)).arg("xtask/src/system/reach.c"))?;
    }
    let Setup { built, mpich, programs } = setup;
    let mut inside = Hosts::enter(Privilege::User, "inside-reach")?;
    tools::run(inside.args([built.command, built.provider, mpich, programs]))
}

pub fn run_inside(setup: &Setup) -> Result<()> {
    let hosts = Hosts::create("reach")?;
    shell(&format!("ip route add default via {}", address(4)))?;
    let outcomes = [
        ("confined ranks", check_confined_ranks(setup)),
        ("Yama", check_ptracer(setup)),
        ("a foreign /proc", check_foreign_proc(setup)),
        ("loopback", check_loopback(setup, &hosts)),
    ];
    let layouts = LAYOUTS.iter().map(|layout| (layout.name, layout.check(setup, &hosts)));
    let mut failures = 0;
    for (name, outcome) in outcomes.into_iter().chain(layouts) {
        failures += u32::from(outcome.is_err());
        eprintln!(
            "{name}: {}",
            outcome.map_or_else(|error| format!("{error:#}"), |()| "ok".into())
        );
    }
    ensure!(failures == 0, "{failures} cases failed");
    Ok(())
}

fn shell(script: &str) -> Result<String> {
    tools::read(command("sh -ec").arg(script))
}

/// Runs `check` on each of `cases` at once, since a job spends most of its time asleep.
fn side_by_side<T: Sync + std::fmt::Debug>(
    cases: &[T],
    check: impl Fn(&T) -> Result<()> + Sync,
) -> Result<()> {
    let check = |case| check(case).with_context(|| format!("{case:?}"));
    std::thread::scope(|scope| {
        let threads: Vec<_> = cases.iter().map(|case| scope.spawn(|| check(case))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a case panicked"))
    })
}

/// Whether `job` succeeded, and all that it printed.
fn outcome(job: &mut Command) -> Result<(bool, String)> {
    // Open MPIs that start together would race to make the same folder.
    let folder = tempfile::tempdir()?;
    let output = job.env("TMPDIR", folder.path()).output()?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    Ok((output.status.success(), said))
}

fn succeeds(job: &mut Command) -> Result<String> {
    let (has_passed, said) = outcome(job)?;
    ensure!(has_passed, "the job failed:\n{said}");
    Ok(said)
}

impl Setup {
    fn mpi(&self, job: Job) -> Installation {
        if job == Job::OpenMpi {
            Installation::open_mpi()
        } else {
            Installation::mpich(&self.mpich)
        }
    }

    fn program(&self, job: Job) -> PathBuf {
        self.programs.join(format!("{job:?}"))
    }

    /// The start of a command line, with none of the suites' settings.
    fn launcher(&self, job: Job) -> Command {
        let mut launcher = command(TIME_LIMIT);
        if job == Job::Ferrule {
            launcher.arg(self.mpich.join("bin/mpiexec"));
        } else {
            launcher = self.built.mpirun(&self.mpi(job));
        }
        launcher.env_remove("FERRULE_INTERFACE").env_remove("FERRULE_MTU");
        launcher.env("OMPI_MCA_mpi_yield_when_idle", "1");
        launcher
    }

    fn add_rank<'a>(&self, launcher: &'a mut Command, job: Job) -> &'a mut Command {
        match job {
            Job::Ferrule => {
                launcher.arg(&self.built.command).args(["bench", "gups", "--table-log2", "10"])
            }
            _ => launcher.arg(self.program(job)),
        }
    }

    /// A job with one rank behind each of `wrappers`.
    fn wrapped(&self, job: Job, wrappers: &[&str]) -> Command {
        let mut launcher = self.launcher(job);
        for (rank, wrapper) in wrappers.iter().enumerate() {
            launcher.args((rank != 0).then_some(":")).args(["-n", "1"]);
            self.add_rank(launcher.args(wrapper.split_whitespace()), job);
        }
        launcher
    }
}

/// A rank lets its parent's descendants read it, and nobody else. The call shows with or without Yama.
fn check_ptracer(setup: &Setup) -> Result<()> {
    let traced = "strace -f --seccomp-bpf -e prctl";
    for job in [Job::Ferrule, Job::Mpich] {
        let (has_passed, said) = outcome(&mut setup.wrapped(job, &[traced, ""]))?;
        let is_named =
            said.contains("PR_SET_PTRACER, ") && !said.contains("PR_SET_PTRACER, PR_SET");
        ensure!(has_passed && is_named, "it said:\n{said}");
    }
    Ok(())
}

/// Ranks that cannot share memory use UDP and say why, unless UDP is forbidden.
fn check_confined_ranks(setup: &Setup) -> Result<()> {
    let user = "unshare --user --map-root-user";
    let without = |call| {
        format!("strace -f --seccomp-bpf -o /dev/null -e {call} -e inject={call}:error=ENOSYS")
    };
    let [no_pidfd, no_memfd] = ["pidfd_open", "memfd_create"].map(without);
    for (wrappers, cause) in [
        (&[user, user][..], "user namespaces"),
        // The others can attach to it, and to each other.
        (&["", "", user, ""], "user namespaces"),
        (&[&no_pidfd, ""], "pidfd_open"),
        (&["", &no_memfd], "memfd_create"),
    ] {
        let jobs =
            [Job::Ferrule, Job::Mpich].map(|job| [(job, wrappers, ""), (job, wrappers, "shm")]);
        side_by_side(jobs.as_flattened(), |&(job, wrappers, link)| {
            let mut launch = setup.wrapped(job, wrappers);
            launch.envs((!link.is_empty()).then_some(("FERRULE_LINK", link)));
            let (has_passed, said) = outcome(&mut launch)?;
            ensure!(
                has_passed == link.is_empty()
                    && said.contains(cause)
                    && said.matches(FALLBACK).count() == usize::from(has_passed),
                "it said:\n{said}"
            );
            Ok(())
        })?;
    }
    Ok(())
}

/// Starts decoys that hold its input under every descriptor that a NIC might have, and then runs its
/// arguments in a PID namespace where they get the decoys' numbers.
const AMONG_DECOYS: &str = r#"
    for fd in {3..63}; do eval "exec $fd<&0"; done
    for decoy in {1..24}; do sleep 100 > /dev/null 2>&1 & done
    for fd in {3..63}; do eval "exec $fd<&-"; done
    unshare --pid --fork "$@" < /dev/null"#;

/// Under a `/proc` that numbers other processes, none of their descriptors is opened.
fn check_foreign_proc(setup: &Setup) -> Result<()> {
    let among_decoys = |inner: &Command| {
        let bait = tempfile::NamedTempFile::new()?;
        let mut outer = command("unshare --pid --fork --kill-child --mount-proc bash -ec");
        outer.args([AMONG_DECOYS, "decoys"]).arg(inner.get_program()).args(inner.get_args());
        outer.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        outer.stdin(File::open(&bait)?);
        let openings = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?;
        inotify::add_watch(&openings, bait.path(), WatchFlags::OPEN)?;
        let said = succeeds(&mut outer);
        ensure!(rustix::io::read(&openings, &mut [0; 256]).is_err(), "a decoy's file was opened");
        said
    };
    side_by_side(&[Job::Ferrule, Job::Mpich], |&job| {
        let said = among_decoys(&setup.wrapped(job, &["", ""]))?;
        ensure!(said.contains("another PID namespace"), "it said:\n{said}");
        Ok(())
    })?;
    let leaves_a_daemon = r#"
        daemon=$("$0" run -n 1 -- sh -c 'setsid sleep 100 > /dev/null 2>&1 & echo $!')
        ! kill -0 "$daemon""#;
    among_decoys(command("sh -ec").arg(leaves_a_daemon).arg(&setup.built.command))
        .map(drop)
        .context("`ferrule run` must end what its ranks have left")
}

/// What the sockets of MPI jobs are bound to, on a host that has a default route.
fn check_loopback(setup: &Setup, hosts: &Hosts) -> Result<()> {
    let [first, second] = [1, 2].map(address);
    let is_on = |job: &mut Command, loopback: bool| {
        let said = succeeds(job)?;
        let bound: BTreeSet<_> =
            said.lines().filter_map(|it| it.parse::<std::net::IpAddr>().ok()).collect();
        let are_right = bound.iter().all(|ip| ip.is_loopback() == loopback);
        ensure!(!bound.is_empty() && are_right, "it listened on {bound:?}: {job:?}");
        Ok(())
    };
    side_by_side(
        &[(Job::Mpich, Launcher::Mpich), (Job::OpenMpi, Launcher::OpenMpi)],
        |&(job, launcher)| {
            let here = |options: &str| {
                let mut launch = setup.launcher(job);
                setup.add_rank(launch.args(options.split_whitespace()), job);
                launch
            };
            is_on(&mut here("-n 2"), true)?;
            is_on(&mut here("--link udp -n 2 -host localhost:2"), true)?;
            is_on(here("-n 2").env("FERRULE_INTERFACE", "switch"), false)?;
            is_on(
                setup.add_rank(hosts.place(&mut setup.launcher(job), launcher, 1, 2), job),
                true,
            )?;

            // It starts on the first of its hosts, and spawns a rank on the second.
            let mut growing = setup.launcher(job);
            hosts.name(growing.args(["-n", "1"]), launcher, &format!("{first}:1,{second}:1"));
            is_on(setup.add_rank(&mut growing, job).args(["spawn", &second]), false)
        },
    )
}

/// The interfaces of two hosts. Its script runs on each, before `eth0` is plugged in, with the
/// host's number in `$N`. Nothing that leaves through `dead0` arrives.
#[derive(Debug)]
struct Layout {
    name: &'static str,
    before: &'static str,
    after: &'static str,
    /// Open MPI's launcher needs IPv4.
    jobs: &'static [Job],
}

const PRELUDE: &str = "
    docker() { ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0; }
    dead() { ip link add dead0 up type veth peer name dead1; ip link set dead1 up; ip address add $1 dev dead0; }
    v4() { ip address add 10.77.0.$N/24 dev eth0; }
    v6() { ip address add fd77::$N/64 dev eth0 nodad; }";

const ALL: &[Job] = &[Job::Ferrule, Job::Mpich, Job::OpenMpi];

const LAYOUTS: [Layout; 5] = [
    Layout {
        name: "docker0 first, and no default route",
        before: "docker; dead 192.0.2.$N/32; ip link set dead1 master docker0",
        after: "v4",
        jobs: ALL,
    },
    Layout {
        name: "an idle docker0 beside IPv6",
        before: "docker",
        after: "v6",
        jobs: &[Job::Ferrule, Job::Mpich],
    },
    Layout {
        name: "a head node with a public default route",
        before: "[ $N = 2 ] || { dead 192.0.2.1/24; ip route add default via 192.0.2.9; }",
        after: "v4; [ $N = 1 ] || ip route add default via 10.77.0.254",
        jobs: ALL,
    },
    Layout {
        name: "a common subnet that leads nowhere",
        before: "dead 192.0.2.$N/24; ip route add default via 192.0.2.9",
        after: "v6",
        jobs: &[Job::Ferrule, Job::Mpich],
    },
    Layout {
        name: "both versions of IP beside one",
        before: "",
        after: "v6; [ $N = 2 ] || v4",
        jobs: &[Job::Ferrule, Job::Mpich],
    },
];

/// Counts the datagrams and greetings, which hold keys, that leave by a wrong way.
const LEAKS: &str = "flush ruleset; add table inet leaks; add counter inet leaks keys; \
    add chain inet leaks output { type filter hook output priority 0; }; \
    add rule inet leaks output oifname != eth0 meta l4proto udp \
    @th,64,24 { 0x465255, 0x465247 } counter name keys";

impl Layout {
    fn check(&self, setup: &Setup, hosts: &Hosts) -> Result<()> {
        let on = |host, script: &str| {
            let script = format!("N={host}; {PRELUDE}\n{script}");
            tools::read(command(&format!("ip netns exec host{host} sh -ec")).arg(script))
        };
        for host in [1, 2] {
            on(host, "for it in eth0 dead0 docker0; do ip link delete $it || true; done")?;
            on(host, self.before)?;
            Hosts::plug_in(host)?;
            on(host, &format!("{}; nft '{LEAKS}'", self.after))?;
        }
        side_by_side(self.jobs, |&job| {
            let mut launch = setup.wrapped(job, &["ip netns exec host1", "ip netns exec host2"]);
            if job == Job::OpenMpi {
                launch = setup.launcher(job);
                launch.env("OMPI_MCA_oob_tcp_if_include", format!("{BRIDGE}/24"));
                setup.add_rank(hosts.place(&mut launch, Launcher::OpenMpi, 2, 1), job);
            }
            succeeds(&mut launch).map(drop)
        })?;
        [1, 2].into_iter().try_for_each(|host| {
            let counted = on(host, "nft list counter inet leaks keys")?;
            ensure!(
                counted.contains("packets 0 "),
                "keys left host {host} by a wrong way: {counted}"
            );
            Ok(())
        })
    }
}
