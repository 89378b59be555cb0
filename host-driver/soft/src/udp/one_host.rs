//! Whether the peers of a NIC of no job are all on its own host.
//!
//! Only the command that starts a job knows whether the job may grow to other hosts, and only the
//! launcher knows where the ranks went. So both have to say so.

use std::env;

use ferrule_device::variables::ONE_HOST;

use super::UdpOptions;
use crate::Host;

/// The variable's value for a host other than the launcher's.
const ELSEWHERE: &str = "elsewhere";

/// Where Open MPI and MPICH put the number of ranks on this host, and in the job.
const SIZES: [[&str; 2]; 2] =
    [["OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"], ["MPI_LOCALNRANKS", "PMI_SIZE"]];

/// Ranks that a wrapper has moved to other network namespaces are on hosts of their own.
fn here() -> Option<String> {
    Host::current().ok().map(|host| format!("{:x}", host.loopback()))
}

impl UdpOptions {
    /// The variable that tells ranks that their launcher has just one host: this one, or another.
    #[doc(hidden)]
    pub fn one_host_variable(is_here: bool) -> Option<(&'static str, String)> {
        Some((ONE_HOST.name(), if is_here { here()? } else { ELSEWHERE.into() }))
    }
}

/// Whether this process is a rank of an MPI job that has just this host.
pub fn is_certain() -> bool {
    let has_one_host = ONE_HOST
        .get()
        .is_some_and(|host| host == ELSEWHERE || here().is_some_and(|it| host == *it));
    let is_spread = SIZES.iter().any(|names| match names.map(env::var_os) {
        [Some(local), Some(all)] => local != all,
        _ => false,
    });
    has_one_host && !is_spread
}
