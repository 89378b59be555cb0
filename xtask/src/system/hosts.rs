//! Four hosts on a bridge, each a network namespace. They live inside namespaces that this process
//! was started in, and vanish with it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::tools::{self, command};

pub const HOSTS: [u32; 4] = [1, 2, 3, 4];
pub const BRIDGE: &str = "10.77.0.254";
pub const IPV6_SUBNET: &str = "fd77::/64";
pub const JOB_TIME_LIMIT: &str = "timeout --kill-after 5 300";

/// Stands in for ssh: skips the options, and runs the rest on the host that is named.
const REMOTE_SHELL: &str = r#"#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=host${1##*.}
shift
exec ip netns exec "$host" unshare --uts sh -c "hostname $host; $*"
"#;

#[derive(Clone, Copy, Debug)]
pub enum Launcher {
    Mpich,
    OpenMpi,
}

/// Who the hosts' processes are to the rest of the machine.
#[derive(Clone, Copy)]
pub enum Privilege {
    /// The user, who is root only within a user namespace.
    User,
    Root,
}

pub struct Hosts(TempDir);

pub fn address(host: u32) -> String {
    format!("10.77.0.{host}")
}

fn run(line: &str) -> Result<()> {
    tools::read(&mut command(line)).map(drop)
}

impl Hosts {
    /// The start of a command that runs this program's `task` in fresh namespaces.
    pub fn enter(privilege: Privilege, task: &str) -> Result<Command> {
        let unshare = match privilege {
            Privilege::User => "unshare --user --map-root-user".into(),
            Privilege::Root => format!("{} unshare", tools::sudo()),
        };
        let mut inside =
            command(&format!("{unshare} --net --mount --pid --fork --kill-child --mount-proc"));
        inside.arg(std::env::current_exe()?).arg(task);
        Ok(inside)
    }

    /// For a task that `suite` has started through [`enter`](Self::enter). Anywhere else it refuses,
    /// since it would change the machine's own network.
    pub fn create(suite: &str) -> Result<Self> {
        let links = tools::read(&mut command("ip -oneline link show up"))?;
        ensure!(
            links.is_empty(),
            "this is no fresh namespace; use `cargo xtask system-test {suite}`"
        );
        // Where `ip netns` keeps its names.
        run("mount -t tmpfs hosts /run")?;
        run("ip link set lo up")?;
        run("ip link add switch up type bridge")?;
        run(&format!("ip address add {BRIDGE}/24 dev switch"))?;
        for host in HOSTS {
            let ip = format!("ip -n host{host}");
            run(&format!("ip netns add host{host}"))?;
            Self::plug_in(host)?;
            run(&format!("{ip} address add {}/24 dev eth0", address(host)))?;
            run(&format!("{ip} address add fd77::{host}/64 dev eth0 nodad"))?;
            run(&format!("{ip} link set lo up"))?;
        }
        let hosts = Self(tempfile::tempdir()?);
        fs::write(hosts.remote_shell(), REMOTE_SHELL)?;
        fs::set_permissions(hosts.remote_shell(), fs::Permissions::from_mode(0o700))?;
        Ok(hosts)
    }

    /// Gives a host an `eth0` on the switch, with no address.
    pub fn plug_in(host: u32) -> Result<()> {
        run(&format!("ip link add port{host} type veth peer name eth0 netns host{host}"))?;
        run(&format!("ip link set port{host} master switch up"))?;
        // A veth would carry a whole batch as one packet, which would then be dropped as one.
        run(&format!("ip -n host{host} link set eth0 gso_max_segs 1 up"))
    }

    fn remote_shell(&self) -> PathBuf {
        self.0.path().join("remote-shell")
    }

    /// Makes every host drop this many of each thousand UDP packets that reach it.
    pub fn set_loss(&self, per_mille: u32) -> Result<()> {
        self.filter(Self::loss("meta l4proto udp", per_mille))
    }

    /// The rule that drops this many of each thousand such `packets`, if that is any.
    pub fn loss(packets: &str, per_mille: u32) -> Option<String> {
        Some(format!("{packets} numgen random mod 1000 <= {} drop", per_mille.checked_sub(1)?))
    }

    /// Replaces every host's rules for the packets that reach it.
    pub fn filter(&self, rules: impl IntoIterator<Item = String>) -> Result<()> {
        let start = "flush ruleset; add table inet faults; \
            add chain inet faults input { type filter hook input priority 0; }";
        let add = |all, rule| format!("{all}; add rule inet faults input {rule}");
        let rules = rules.into_iter().fold(start.to_owned(), add);
        HOSTS.iter().try_for_each(|host| {
            tools::read(command(&format!("ip netns exec host{host} nft")).arg(&rules)).map(drop)
        })
    }

    /// Routes what the third host sends to the fourth over a link with an MTU of 1,280, for good.
    pub fn add_narrow_path(&self) -> Result<()> {
        fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
        run("ip route add 10.77.0.4 dev switch mtu lock 1280")?;
        // On-link, the host would be redirected past the router.
        for interface in ["all", "switch"] {
            fs::write(format!("/proc/sys/net/ipv4/conf/{interface}/send_redirects"), "0")?;
        }
        run(&format!("ip -n host3 route add 10.77.0.4 via {BRIDGE}"))
    }

    /// The IPv4 fragments that the fourth host has received.
    pub fn fragments(&self) -> Result<u64> {
        let nstat = "ip netns exec host4 nstat --ignore --noupdate --zeros --json IpReasmReqds";
        let counts: serde_json::Value = serde_json::from_str(&tools::read(&mut command(nstat))?)?;
        counts["kernel"]["IpReasmReqds"].as_u64().context("nstat gave no count of fragments")
    }

    /// Puts 1 ms each way between the first host and the switch, for good.
    pub fn add_delay(&self) -> Result<()> {
        run("ip link set port1 nomaster")?;
        run("ip link add cable up type veth peer name socket")?;
        run("ip link set socket master switch up")?;
        super::delay::connect(["port1", "cable"], Duration::from_millis(1))
    }

    /// The start of a command line that runs `each` ranks on each of the first `hosts` hosts.
    pub fn launch(&self, launcher: Launcher, hosts: usize, each: usize) -> Command {
        let program = match launcher {
            Launcher::Mpich => "mpiexec.mpich",
            Launcher::OpenMpi => "mpirun.openmpi",
        };
        let mut launch = command(&format!("{JOB_TIME_LIMIT} {program}"));
        self.place(&mut launch, launcher, hosts, each);
        launch
    }

    /// Adds the launcher's options for that.
    pub fn place<'a>(
        &self,
        launch: &'a mut Command,
        launcher: Launcher,
        hosts: usize,
        each: usize,
    ) -> &'a mut Command {
        let names: Vec<_> =
            HOSTS[..hosts].iter().map(|&host| format!("{}:{each}", address(host))).collect();
        self.name(launch.args(["-n", &(hosts * each).to_string()]), launcher, &names.join(","))
    }

    /// Adds the options that give the launcher a list of hosts with their slots.
    pub fn name<'a>(
        &self,
        launch: &'a mut Command,
        launcher: Launcher,
        names: &str,
    ) -> &'a mut Command {
        let options = match launcher {
            Launcher::Mpich => {
                format!("-hosts {names} -localhost {BRIDGE} -launcher rsh -launcher-exec")
            }
            Launcher::OpenMpi => format!(
                "--host {names} --allow-run-as-root --bind-to none \
                 --mca plm_rsh_no_tree_spawn 1 --mca plm_rsh_agent"
            ),
        };
        launch
            .args(options.split_whitespace())
            .arg(self.remote_shell())
            .env("TMPDIR", self.0.path())
    }
}
