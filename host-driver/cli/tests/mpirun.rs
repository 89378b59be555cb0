//! `ferrule mpirun` and `ferrule env`, on stand-ins for the launchers that print what they were given.

mod common;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use common::{fails_saying, ferrule, succeeds};
use tempfile::TempDir;

const OPEN_MPI: &str = "mpirun (Open MPI) 4.1.4";
const MPICH: &str = "HYDRA build details:\n Version: 5.0.2\n '--with-device=ch4:ucx,ofi' '--x'";

/// A script cannot be run while a child of another test still has it open for writing.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// A folder that has an MPI's programs, and the provider in `lib`.
struct Installation {
    folder: TempDir,
    _turn: std::sync::LockResult<std::sync::MutexGuard<'static, ()>>,
}

impl Installation {
    fn new(version: &str) -> Self {
        let it = Self { _turn: ONE_AT_A_TIME.lock(), folder: tempfile::tempdir().unwrap() };
        let launcher = format!(
            "if [ \"$1\" = --version ]; then echo \"{version}\"; exit; fi\n\
             printf '<%s>' \"$@\"; echo; export -p; exit ${{STATUS:-0}}"
        );
        it.script("mpirun", &launcher);
        it.script("ompi_info", "echo mca:mtl:ofi:version:component:4.1.4");
        fs::create_dir(it.path("lib")).unwrap();
        for library in ["lib/libferrule-fi.so", "lib/libferrule_mpi.so"] {
            fs::write(it.path(library), "").unwrap();
        }
        it
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    fn script(&self, name: &str, text: &str) {
        fs::write(self.path(name), format!("#!/bin/sh\n{text}\n")).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o700)).unwrap();
    }

    fn ferrule(&self, arguments: &str) -> Command {
        let mut command = ferrule(arguments);
        command.env_clear().env("PATH", self.folder.path()).current_dir(self.folder.path());
        command.env("FI_PROVIDER_PATH", "missing:lib");
        command
    }

    fn mpirun(&self, arguments: &str) -> Command {
        self.ferrule(&format!("mpirun {arguments}"))
    }
}

/// The launcher's arguments, each in angle brackets, and its variables as `NAME=VALUE`.
fn launch(command: &mut Command) -> (String, Vec<String>) {
    let printed = succeeds(command);
    let mut lines = printed.lines();
    let arguments = lines.next().unwrap().into();
    (arguments, lines.map(|line| line.replace("export ", "").replace(['\'', '"'], "")).collect())
}

#[track_caller]
fn assert_has(variables: &[String], wanted: &[&str]) {
    for wanted in wanted {
        assert!(variables.iter().any(|it| it == wanted), "no {wanted} in {variables:#?}");
    }
}

#[test]
fn mpich_gets_its_settings_and_the_arguments_as_they_are() {
    let mpi = Installation::new(MPICH);
    let mut command = mpi.mpirun("-n 4 --link UDP -hosts a,b ./app -n 5 --link x --help");
    let (arguments, variables) = launch(command.arg("two words").env("FI_PROVIDER", "tcp"));
    assert_eq!(arguments, "<-n><4><-hosts><a,b><./app><-n><5><--link><x><--help><two words>");
    let lib = mpi.path("lib").display().to_string();
    assert_has(&variables, &["FI_PROVIDER=ferrule", "FERRULE_LINK=udp", "MPIR_CVAR_NOLOCAL=1"]);
    assert_has(&variables, &["MPIR_CVAR_CH4_NETMOD=ofi", &format!("FI_PROVIDER_PATH={lib}")]);
    assert_has(&variables, &[&format!("FERRULE_NOTIFY_LIBRARY={lib}/libferrule_mpi.so")]);

    let (arguments, variables) = launch(mpi.mpirun("-np 2 app").env("MPIR_CVAR_NOLOCAL", "0"));
    assert_eq!(arguments, "<-np><2><app>");
    assert_has(&variables, &["MPIR_CVAR_NOLOCAL=0"]);
}

#[test]
fn open_mpi_exports_the_variables_to_every_program() {
    let mpi = Installation::new(OPEN_MPI);
    let mut command = mpi.mpirun("-n 1 one : -n 2 two");
    let (arguments, variables) =
        launch(command.env("FERRULE_STATS", "here").env("OMPI_MCA_pml", "ucx"));
    let exports = "<-x><FERRULE_NOTIFY_LIBRARY><-x><FERRULE_ONE_HOST><-x><FERRULE_STATS>\
        <-x><FI_PROVIDER><-x><FI_PROVIDER_PATH><-x><LD_PRELOAD>";
    assert_eq!(arguments, format!("<-n><1>{exports}<one><:>{exports}<-n><2><two>"));
    assert_has(&variables, &["OMPI_MCA_pml=cm", "OMPI_MCA_mtl=ofi", "OMPI_MCA_btl=self"]);
}

#[test]
fn each_open_mpi_gets_its_workarounds() {
    for (version, is_4) in [("orterun (OpenRTE) 4.1.4", true), ("mpirun (Open MPI) 5.0.4", false)] {
        let mpi = Installation::new(version);
        let (_, variables) = launch(mpi.mpirun("app").env("FERRULE_WINDOWS", "mpi"));
        assert_has(&variables, &["OMPI_MCA_osc_rdma_acc_use_amo=0", "OMPI_MCA_btl=self,ofi"]);
        assert_eq!(variables.contains(&"OMPI_MCA_osc_rdma_priority=90".into()), is_4);
    }
}

#[test]
fn mpich_keeps_its_one_sided_calls_only_if_it_has_the_windows() {
    for (windows, are_off) in [("nic", true), ("mpi", false)] {
        let mpi = Installation::new(MPICH);
        let (_, variables) = launch(mpi.mpirun("app").env("FERRULE_WINDOWS", windows));
        assert_eq!(variables.contains(&"MPIR_CVAR_CH4_OFI_ENABLE_RMA=0".into()), are_off);
    }
}

#[test]
fn a_sites_choice_of_transports_does_not_take_windows_off_the_provider() {
    let mpi = Installation::new(OPEN_MPI);
    let site = [("OMPI_MCA_btl", "^openib"), ("OMPI_MCA_osc", "ucx")];
    let (_, variables) = launch(mpi.mpirun("app").envs(site));
    assert_has(&variables, &["OMPI_MCA_btl=self,ofi", "OMPI_MCA_osc=^ucx"]);
}

#[test]
fn libraries_in_the_temporary_folder_serve_only_a_job_on_this_host() {
    let mpi = Installation::new(MPICH);
    let folder = "ferrule-libraries-7";
    fs::rename(mpi.path("lib"), mpi.path(folder)).unwrap();
    succeeds(mpi.mpirun("app").env("FI_PROVIDER_PATH", folder));
    let mut spread = mpi.mpirun("-hosts n[1-2] app");
    fails_saying(spread.env("FI_PROVIDER_PATH", folder), &["set XDG_DATA_HOME"]);
    let env = fails_saying(mpi.ferrule("env").env("FI_PROVIDER_PATH", folder), &["XDG_DATA_HOME"]);
    assert_eq!(env.stdout, b"false\n");
}

#[test]
fn intel_mpi_gets_its_settings() {
    let mpi = Installation::new("Intel(R) MPI Library for Linux* OS, Version 2021.17");
    let (_, variables) = launch(&mut mpi.mpirun("app"));
    assert_has(&variables, &["I_MPI_FABRICS=ofi", "MPIR_CVAR_CH4_OFI_ENABLE_RMA=0"]);
}

#[test]
fn the_layer_is_preloaded_after_the_users_own_libraries() {
    let mpi = Installation::new(MPICH);
    let layer = mpi.path("lib/libferrule_mpi.so");
    assert_has(&launch(&mut mpi.mpirun("app")).1, &[&format!("LD_PRELOAD={}", layer.display())]);
    let (_, variables) = launch(mpi.mpirun("app").env("LD_PRELOAD", "libm.so.6"));
    assert_has(&variables, &[&format!("LD_PRELOAD=libm.so.6:{}", layer.display())]);

    fs::rename(mpi.path("lib"), mpi.path("two words")).unwrap();
    let (_, variables) = launch(mpi.mpirun("app").env("FI_PROVIDER_PATH", "two words"));
    assert!(!variables.iter().any(|it| it.starts_with("LD_PRELOAD")), "{variables:#?}");
}

#[test]
fn the_status_is_the_launchers() {
    let mpi = Installation::new(MPICH);
    fs::rename(mpi.path("mpirun"), mpi.path("other")).unwrap();
    let output = mpi.mpirun("--mpirun ./other app").env("STATUS", "7").output().unwrap();
    assert_eq!(output.status.code(), Some(7));
    fails_saying(&mut mpi.mpirun("app"), &["cannot find `mpirun`", "--mpirun"]);
}

#[test]
fn an_mpi_without_libfabric_is_refused() {
    let hydra = "HYDRA build details:\n Version:";
    for (version, cause) in [
        (format!("{hydra} 4.0.2\n '--with-device=ch4:ucx' '--with-libfabric=ofi'"), "ch4:ucx;"),
        (format!("{hydra} 4.2\n '--with-device=ch3:nemesis'"), "ch3:nemesis;"),
        (format!("{hydra} 3.3.2\n"), "ch3;"),
    ] {
        fails_saying(
            &mut Installation::new(&version).mpirun("app"),
            &["cannot use libfabric", cause],
        );
    }
    succeeds(&mut Installation::new(&format!("{hydra} 4.2.0")).mpirun("app"));
    fails_saying(&mut Installation::new("slurm 23").mpirun("app"), &["neither Open MPI nor MPICH"]);

    let mpi = Installation::new(OPEN_MPI);
    mpi.script("ompi_info", "");
    fails_saying(&mut mpi.mpirun("app"), &["cannot use libfabric", "--with-ofi"]);
}

#[test]
fn a_program_of_another_mpi_is_refused() {
    let mpi = Installation::new(OPEN_MPI);
    mpi.script("app", "");
    mpi.script("ldd", "echo libmpi.so.40");
    succeeds(&mut mpi.mpirun("-n 2 ./app"));
    mpi.script("ldd", "echo libmpich.so.12");
    fails_saying(&mut mpi.mpirun("-n 2 ./app"), &["built with MPICH", "belongs to Open MPI"]);
}

#[test]
fn our_options_work_among_the_launchers() {
    let mpi = Installation::new(MPICH);
    fs::rename(mpi.path("mpirun"), mpi.path("other")).unwrap();
    let mut command = mpi.mpirun("-np 2 --link udp -genv A --link --mpirun=other ./app --link shm");
    let (arguments, variables) = launch(&mut command);
    assert_eq!(arguments, "<-np><2><-genv><A><--link><./app><--link><shm>");
    assert_has(&variables, &["FERRULE_LINK=udp"]);
}

#[test]
fn env_gives_a_shell_what_mpirun_gives_the_launcher() {
    for version in [OPEN_MPI, MPICH] {
        let mpi = Installation::new(version);
        let odd = "it's-$HOME-`x`-[\"\\]";
        fs::rename(mpi.path("lib"), mpi.path(odd)).unwrap();
        let (_, mut wanted) = launch(mpi.mpirun("--link udp app").env("FI_PROVIDER_PATH", odd));
        wanted.retain(|it| !it.starts_with("FERRULE_ONE_HOST="));
        let script = succeeds(mpi.ferrule("env --link udp").env("FI_PROVIDER_PATH", odd));
        let mut shell = Command::new("/bin/sh");
        shell.env_clear().env("PATH", mpi.folder.path()).current_dir(mpi.folder.path());
        assert_eq!(launch(shell.arg("-c").arg(script + "exec mpirun app")).1, wanted);
    }
}

#[test]
fn env_writes_a_module_file_and_preloads_the_layer_once() {
    let mpi = Installation::new(MPICH);
    fs::rename(mpi.path("lib"), mpi.path("$[x]")).unwrap();
    let mut command = mpi.ferrule("env --format module");
    command.env("FI_PROVIDER_PATH", "$[x]").env("LD_PRELOAD", "/old/libferrule_mpi.so");
    let module = succeeds(&mut command);
    let layer = mpi.path(r"\$\[x]/libferrule_mpi.so");
    let preload = format!("append-path LD_PRELOAD \"{}\"", layer.display());
    let lines = Vec::from_iter(module.lines().map(String::from));
    assert_has(&lines, &["#%Module", "setenv FI_PROVIDER \"ferrule\"", &preload]);
}

#[test]
fn a_device_that_cannot_run_the_job_is_refused() {
    let mpi = Installation::new(MPICH);
    succeeds(mpi.mpirun("-n 1 app").env("FERRULE_DEVICE", "model"));
    fails_saying(mpi.mpirun("-n 2 app").env("FERRULE_DEVICE", "model"), &["one process"]);
    fails_saying(mpi.mpirun("-np 2 app").env("FERRULE_DEVICE", "model"), &["one process"]);
    let absent = "vfio:ffff:ff:1f.7";
    fails_saying(mpi.mpirun("-n 2 app").env("FERRULE_DEVICE", absent), &["no broker has started"]);
}

#[test]
fn bad_options_are_refused() {
    let mpi = Installation::new(MPICH);
    fails_saying(&mut mpi.mpirun("-n 0 app"), &["-n", "65536"]);
    fails_saying(&mut mpi.mpirun("--link tcp app"), &["use shm or udp"]);
    fails_saying(&mut mpi.mpirun("-n 2"), &["ARGUMENTS"]);
}
