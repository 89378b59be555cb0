//! Tells the MPIs apart, and knows what each needs to use the provider.

use std::fmt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

pub type Variables = &'static [(&'static str, &'static str)];

/// Defaults that steer around the faults of Open MPI 4's own windows.
const OPEN_MPI_4: Variables = &[
    // Below `sm`, which then has the allocated windows of one host. They skip the provider either
    // way, and before 4.1.5 a compare-and-swap on them crashes in `rdma`.
    ("OMPI_MCA_osc_rdma_priority", "90"),
];

/// Defaults for Open MPI 4 if the layer serves its windows. Only its own would use the `ofi` BTL,
/// which takes a NIC and sleeps for a second as it closes.
const WITHOUT_BTL: Variables = &[("OMPI_MCA_btl", "self"), ("OMPI_MCA_osc", "^ucx,rdma")];

/// Defaults for Open MPI 5. Across hosts its `han` collectives take one datatype for another, and
/// deliver wrong bytes if a call has two. So `tuned`, its module 3, gets the calls that may.
const OPEN_MPI_5: Variables = &[
    ("OMPI_MCA_coll_han_allgather_dynamic_global_communicator_module", "3"),
    ("OMPI_MCA_coll_han_bcast_dynamic_global_communicator_module", "3"),
    ("OMPI_MCA_coll_han_gather_dynamic_global_communicator_module", "3"),
    ("OMPI_MCA_coll_han_scatter_dynamic_global_communicator_module", "3"),
];

/// Defaults for MPICH if the layer serves its windows. For the sake of its own one-sided calls it
/// would have every message that is no inject acknowledged.
const WITHOUT_RMA: Variables = &[("MPIR_CVAR_CH4_OFI_ENABLE_RMA", "0")];

/// Intel MPI has MPICH's ABI, and reads these.
const INTEL: Variables = &[
    // Otherwise the ranks of a host talk through its own shared memory.
    ("I_MPI_FABRICS", "ofi"),
    // It drops a window's table of keys if all ranks have one displacement unit, and then crashes
    // reading a key there. So the windows that the layer passes on use messages.
    ("MPIR_CVAR_CH4_OFI_ENABLE_RMA", "0"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    OpenMpi,
    Mpich,
}

impl fmt::Display for Family {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if *self == Self::OpenMpi { "Open MPI" } else { "MPICH" })
    }
}

fn ask(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output();
    let output =
        output.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

/// Asking for the component loads all of them, which takes a quarter of a second. So its file comes first.
fn has_ofi_mtl(ompi_info: &Path) -> Result<bool> {
    let mut paths = Command::new(ompi_info);
    paths.args(["--parsable", "--path", "pkglibdir"]);
    let paths = ask(paths.env("OMPI_MCA_mca_base_component_disable_dlopen", "1"))?;
    let folder = paths.trim().strip_prefix("path:pkglibdir:");
    Ok(folder.is_some_and(|it| Path::new(it).join("mca_mtl_ofi.so").is_file())
        || ask(Command::new(ompi_info).args(["--parsable", "--param", "mtl", "ofi"]))?
            .contains("mca:mtl:ofi:"))
}

impl Family {
    /// The launcher's MPI, and its workarounds. Fails unless that MPI can use libfabric.
    pub fn of_launcher(launcher: &Path, serves_windows: bool) -> Result<(Self, Variables)> {
        let version = ask(Command::new(launcher).arg("--version"))?;
        let name = launcher.display();
        if version.contains("(Open MPI)") || version.contains("(OpenRTE)") {
            let info = launcher.canonicalize()?.with_file_name("ompi_info");
            let has_mtl = has_ofi_mtl(&info)
                .context("install the whole of Open MPI, with ompi_info beside its launcher")?;
            ensure!(
                has_mtl,
                "the Open MPI of {name} cannot use libfabric, since it has no `ofi` MTL; \
                 use one that was configured --with-ofi"
            );
            let workarounds = match (version.contains(") 4."), serves_windows) {
                (true, true) => WITHOUT_BTL,
                (true, false) => OPEN_MPI_4,
                (false, _) => OPEN_MPI_5,
            };
            return Ok((Self::OpenMpi, workarounds));
        }
        if version.contains("Intel(R) MPI") {
            return Ok((Self::Mpich, INTEL));
        }
        if !version.contains("HYDRA build details") {
            bail!(
                "{name} is the launcher of neither Open MPI nor MPICH nor Intel MPI; name the MPI's own \
                 with --mpirun. To start the job with another, such as srun, see `ferrule env`"
            );
        }
        let device = mpich_device(&version);
        ensure!(
            device.starts_with("ch4") && (device == "ch4" || device.contains("ofi")),
            "the MPICH of {name} cannot use libfabric, since its device is {device}; \
             use one that was configured --with-device=ch4:ofi, such as conda-forge's"
        );
        Ok((Self::Mpich, if serves_windows { WITHOUT_RMA } else { &[] }))
    }

    /// The MPI that a program is linked to, if that shows. With another's launcher, each of its
    /// ranks would run as a job of one.
    pub fn of_program(program: &Path) -> Option<Self> {
        let libraries = ask(Command::new("ldd").arg(program)).ok()?;
        // MPICH first: a library that translates to it bears the other's name.
        let names = [
            ("libmpi.so.12", Self::Mpich),
            ("libmpich.so.12", Self::Mpich),
            ("libmpi.so.40", Self::OpenMpi),
        ];
        names.into_iter().find(|(name, _)| libraries.contains(name)).map(|(_, family)| family)
    }

    /// Variables that send its traffic to the provider. The launcher's own options override them.
    pub fn settings(self) -> Variables {
        match self {
            Self::OpenMpi => &[
                ("OMPI_MCA_pml", "cm"),
                ("OMPI_MCA_mtl", "ofi"),
                ("OMPI_MCA_btl", "self,ofi"),
                ("OMPI_MCA_osc", "^ucx"),
                // Version 4 reads the first two, and version 5 the last.
                ("OMPI_MCA_mtl_ofi_provider_include", "ferrule"),
                ("OMPI_MCA_btl_ofi_provider_include", "ferrule"),
                ("OMPI_MCA_opal_common_ofi_provider_include", "ferrule"),
            ],
            Self::Mpich => &[("MPIR_CVAR_CH4_NETMOD", "ofi")],
        }
    }

    /// Variables that the user's own override.
    pub fn defaults(self) -> Variables {
        match self {
            // More ranks than cores are allowed, as under `ferrule run`.
            Self::OpenMpi => &[
                ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
                ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
                // Network atomics abort on a minimum or a bitwise operation in version 4, and take
                // every integer for unsigned in version 5. With these, one element is updated by
                // compare-and-swap, and several by a get and a put.
                ("OMPI_MCA_osc_rdma_acc_use_amo", "0"),
                ("OMPI_MCA_osc_rdma_network_max_amo", "1"),
            ],
            // Otherwise the ranks of a host talk through MPICH's own shared memory.
            Self::Mpich => &[("MPIR_CVAR_NOLOCAL", "1")],
        }
    }
}

/// The device that Hydra's `--version` says that MPICH was configured with, or else its default.
fn mpich_device(version: &str) -> &str {
    if let Some((_, rest)) = version.rsplit_once("--with-device=") {
        return rest.split(['\'', ' ', '\n']).next().unwrap_or_default();
    }
    let number = version.split_whitespace().skip_while(|&word| word != "Version:").nth(1);
    // The default changed in 3.4.
    if number.is_some_and(|number| ("1".."3.4").contains(&number)) { "ch3" } else { "ch4" }
}
