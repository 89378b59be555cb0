//! A path that drops long packets and sends no ICMP, between interfaces that take 9,000 bytes.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::system::hosts::{BRIDGE, Hosts, Launcher, address};
use crate::tools::{self, command};

const ENDS: [u32; 2] = [1, 2];
const TIME_LIMIT: &str = "timeout --kill-after 5 60";
const PORT: u16 = 47_592;

pub fn check(hosts: &Hosts, built: &Path, provider: &Path) -> Result<()> {
    let put = || {
        let mut job = hosts.launch(Launcher::Mpich, 2, 1);
        job.args(TIME_LIMIT.split(' ')).arg(built.join("ferrule"));
        job.args(["bench", "put-bandwidth", "--size", "4096"]);
        job
    };
    set_mtu(9000)?;
    drop_beyond([1500; 2])?;
    tools::read(&mut put())?;
    // The benchmark's target is its first rank.
    check_dropped(1)?;
    drop_beyond([1500, 4000])?;
    ping_pong(provider)?;
    ENDS.into_iter().try_for_each(check_dropped)?;

    // Acknowledgements pass, and so do a barrier's frames, but no piece of a put.
    drop_beyond([300; 2])?;
    let output = put().env("FERRULE_TIMEOUT", "1").output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(!output.status.success() && complaint.contains("rank 1"), "it said: {complaint}");
    hosts.set_loss(0)?;
    eprintln!("black hole: ok");
    set_mtu(1500)
}

fn on(host: u32, line: &str) -> Command {
    command(&format!("ip netns exec host{host} {line}"))
}

fn set_mtu(bytes: u32) -> Result<()> {
    ENDS.into_iter().try_for_each(|host| {
        tools::read(&mut command(&format!("ip link set port{host} mtu {bytes}")))?;
        tools::read(&mut on(host, &format!("ip link set eth0 mtu {bytes}"))).map(drop)
    })
}

/// Sets the longest packet that gets from each end to the other.
fn drop_beyond(bytes: [u32; 2]) -> Result<()> {
    ENDS.into_iter().rev().zip(bytes).try_for_each(|(receiver, bytes)| {
        let rules = format!(
            "flush ruleset; add table inet hole; \
             add chain inet hole input {{ type filter hook input priority 0; }}; \
             add rule inet hole input meta l4proto udp meta length > {bytes} counter drop; \
             add rule inet hole input ip saddr != {BRIDGE} meta length > {bytes} drop"
        );
        tools::read(on(receiver, "nft").arg(rules)).map(drop)
    })
}

fn check_dropped(receiver: u32) -> Result<()> {
    let rules = tools::read(&mut on(receiver, "nft list ruleset"))?;
    ensure!(!rules.contains("packets 0 "), "no packet was too long for the path: {rules}");
    Ok(())
}

/// Has libfabric's own tool send long messages both ways, and check them.
fn ping_pong(provider: &Path) -> Result<()> {
    let end = |host, place: String| {
        let tool = format!("{TIME_LIMIT} fi_pingpong -p ferrule -e rdm -c -S 65536 -I 20 {place}");
        let mut end = on(host, &tool);
        end.env("FI_PROVIDER_PATH", provider).env("FI_PROVIDER", "ferrule");
        end
    };
    let mut server = end(1, format!("-B {PORT}")).stdout(Stdio::null()).spawn()?;
    let is_listening = || tools::read(&mut on(1, &format!("ss -Hltn sport {PORT}")));
    while server.try_wait()?.is_none() && is_listening()?.is_empty() {
        std::thread::sleep(Duration::from_millis(10));
    }
    let client = tools::read(&mut end(2, format!("-P {PORT} {}", address(1))));
    let served = server.wait()?;
    client?;
    ensure!(served.success(), "fi_pingpong's server failed: {served}");
    Ok(())
}
