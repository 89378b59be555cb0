//! Runs libfabric's `fi_pingpong`.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result};

use super::TIME_LIMIT;
use super::server::Server;
use crate::provider;
use crate::tools::{self, command};

/// A provider, and the bytes of a message.
#[derive(Clone, Copy, PartialEq)]
pub struct PingPong(pub &'static str, pub u64);

impl PingPong {
    /// The microseconds of one way.
    pub fn measure(self, cpus: [usize; 2]) -> Result<f64> {
        self.time("shm", cpus)
    }

    /// The same on our provider, which crosses the network when this one does.
    pub fn measure_ours(self, cpus: [usize; 2]) -> Result<f64> {
        Self("ferrule", self.1).time(if self.0 == "tcp" { "udp" } else { "shm" }, cpus)
    }

    fn time(self, link: &str, cpus: [usize; 2]) -> Result<f64> {
        // Its check of the data takes longer than a transfer, so that has a run of its own.
        self.run("-c -I 10", link, cpus)?;
        let printed = self.run(if self.1 > 8 { "-I 1000" } else { "-I 50000" }, link, cpus)?;
        // Its column of times has only two decimals, and that of MB/s has more digits.
        let rate = printed.split_whitespace().nth_back(2).and_then(|word| word.parse::<f64>().ok());
        let rate = rate.filter(|rate| rate.is_normal());
        Ok(self.1 as f64
            / rate.with_context(|| format!("fi_pingpong printed no rate:\n{printed}"))?)
    }

    fn run(
        self,
        options: &str,
        link: &str,
        [client_cpu, server_cpu]: [usize; 2],
    ) -> Result<String> {
        let (Self(provider, bytes), folder) = (self, folder()?);
        let pingpong = |cpu: usize, ends: String| {
            let work = format!("-p {provider} -e rdm -S {bytes} {options} {ends}");
            let mut pingpong =
                command(&format!("{TIME_LIMIT} taskset -c {cpu} fi_pingpong {work}"));
            pingpong.env("FI_PROVIDER_PATH", folder).env("FERRULE_LINK", link);
            pingpong.env("FERRULE_INTERFACE", "lo").env("FI_TCP_IFACE", "lo");
            pingpong
        };
        let (_server, port) = Server::start(|port| pingpong(server_cpu, format!("-B {port}")))?;
        tools::read(&mut pingpong(client_cpu, format!("-P {port} 127.0.0.1")))
    }
}

fn folder() -> Result<&'static PathBuf> {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    match FOLDER.get() {
        Some(folder) => Ok(folder),
        None => provider::build(false).map(|folder| FOLDER.get_or_init(|| folder)),
    }
}
