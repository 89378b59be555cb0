//! A Slurm cluster on the test's hosts. It has no authentication, which only a private network allows.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::hosts::{BRIDGE, HOSTS, JOB_TIME_LIMIT, address};
use crate::tools::{self, Program, command};

pub const PROGRAMS: &[Program] = &[
    ("slurmctld", "slurmctld"),
    ("slurmd", "slurmd"),
    ("srun", "slurm-client"),
    ("srun", "libpmix-dev"),
];

pub struct Slurm {
    configuration: PathBuf,
}

impl Slurm {
    /// Its daemons end with the process namespace.
    pub fn start(folder: &Path) -> Result<Self> {
        let (root, head) = (folder.display(), rustix::system::uname());
        let mut text = format!(
            "ClusterName=test\nSlurmctldHost={}({BRIDGE})\nSlurmUser=root\n\
             AuthType=auth/none\nCredType=cred/none\nProctrackType=proctrack/pgid\n\
             MailProg=/bin/true\nSlurmdParameters=config_overrides\nReturnToService=2\n\
             StateSaveLocation={root}\nSlurmdSpoolDir={root}/%n\nTmpFS={root}/%n\n\
             SlurmctldPidFile={root}/head.pid\nSlurmdPidFile={root}/%n.pid\n\
             SlurmctldLogFile={root}/head.log\nSlurmdLogFile={root}/%n.log\n",
            head.nodename().to_string_lossy().split('.').next().unwrap_or_default()
        );
        for host in HOSTS {
            text += &format!("NodeName=host{host} NodeAddr={} CPUs=1\n", address(host));
            fs::create_dir(folder.join(format!("host{host}")))?;
        }
        text += "PartitionName=all Nodes=ALL Default=YES State=UP\n";
        let slurm = Self { configuration: folder.join("slurm.conf") };
        fs::write(&slurm.configuration, text)?;
        // This plugin touches no control group unless it is asked to track processes.
        fs::write(folder.join("cgroup.conf"), "CgroupPlugin=cgroup/v1\n")?;
        tools::read(&mut slurm.command("slurmctld -c"))?;
        for host in HOSTS {
            let daemon = format!("ip netns exec host{host} unshare --uts sh -c");
            tools::read(slurm.command(&daemon).arg(format!("hostname host{host}; slurmd -c")))?;
        }
        Ok(slurm)
    }

    /// A command that can reach the cluster.
    pub fn command(&self, line: &str) -> Command {
        let mut command = command(line);
        command.env("SLURM_CONF", &self.configuration);
        command
    }

    /// The start of a command line that runs a rank on each host, with `pmi2` or `pmix`.
    pub fn launch(&self, protocol: &str) -> Command {
        let nodes = HOSTS.len();
        self.command(&format!("{JOB_TIME_LIMIT} srun --nodes {nodes} --mpi={protocol}"))
    }
}
