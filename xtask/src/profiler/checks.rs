//! `cargo xtask system-test profile`: real programs, through an installed command.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::calls::{Jobs, MPIRUN};
use super::{Installed, KERNELS, browser, names_the_fault, threads};
use crate::tools;

const HOSTILE: &str =
    "</td></svg><img src=x onerror=alert(1)><script>document.title='x'</script>&lt;\"'";

pub fn check() -> Result<()> {
    let installed = Installed::new("dev")?;
    kernels(&installed)?;
    scaling(&installed)?;
    pthreads(&installed)?;
    browser::check(&installed, "ring.html", HOSTILE)?;
    cxx(&installed)?;
    threads::check(&installed)?;
    nic(&installed)?;
    let jobs = Jobs::new(&installed, true)?;
    mpi(&jobs)?;
    super::calls::check(&jobs)?;
    eprintln!("profile: ok");
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn matrix(region: &Value) -> impl Iterator<Item = [Option<u64>; 4]> {
    let keys = ["from", "to", "communication_bytes", "reuse_bytes"];
    items(&region["pairs"]).map(move |pair| keys.map(|key| pair[key].as_u64()))
}

fn region(report: &Value, is_wanted: impl Fn(&Value) -> bool) -> Result<&Value> {
    let regions = &report["analyses"][0]["regions"];
    items(regions)
        .find(|region| is_wanted(region))
        .with_context(|| format!("a region is missing from {regions}"))
}

/// The best suggestion names each fault, with any number of threads, and none is left once cured.
fn kernels(installed: &Installed) -> Result<()> {
    for kernel in KERNELS {
        let arguments = format!("-- ./{}.out {}", kernel.file, kernel.profiled_size);
        let build = format!("./ferrule cc -O2 -Wall -Werror -fopenmp {0} -o {0}.out", kernel.file);
        installed.run(&format!("{build} -DCURED"))?;
        let cured = &installed.profile(&arguments)?["suggestions"];
        ensure!(*cured == json!([]), "{} is cured, and still has {cured:#}", kernel.file);
        installed.run(&build)?;
        for threads in ["2", "5"] {
            tools::read(installed.profiler(&arguments).env("OMP_NUM_THREADS", threads))?;
            names_the_fault(installed, &installed.report()?, kernel.cure, kernel.file)?;
        }
    }
    Ok(())
}

fn scaling(installed: &Installed) -> Result<()> {
    let report = installed.profile("--sizes 16,32,64 --cache 16KiB -- ./product.c.out {}")?;
    let growth = &report["scaling"][0];
    let is_near = |key: &str, power: f64| {
        growth[key].as_f64().is_some_and(|found| (found - power).abs() < 0.1)
    };
    ensure!(
        is_near("events_exponent", 3.0)
            && is_near("communication_exponent", 2.0)
            && growth["outgrows_cache_at"] == 64.0,
        "a matrix product does not grow as {growth:#}"
    );
    Ok(())
}

/// The ring's matrices are exact, whether it ends, crashes, is killed or forks, and whether or not its
/// tail can be mapped.
fn pthreads(installed: &Installed) -> Result<()> {
    installed.run("./ferrule cc -O1 -D_FORTIFY_SOURCE=2 -fsanitize=thread -flto -c ring.c")?;
    installed.run("./ferrule cc ring.o -o ring")?;
    installed.run("./ferrule cc ring.o unshared.c -o unshared")?;
    installed.run("./ring unrecorded")?;
    let copy = installed.line_of("ring.c", "The copy.")?;
    for (program, ending, code, actors) in [
        ("ring", "crash", 134, 5),
        ("ring", "kill", 137, 5),
        ("unshared", "kill", 137, 5),
        ("ring", "fork", 0, 6),
        ("ring", "exit", 0, 5),
    ] {
        let arguments = format!("--html ring.html -- ./{program}");
        let output = installed.profiler(&arguments).args([HOSTILE, ending]).output()?;
        let report = installed.report().with_context(|| format!("{output:?}"))?;
        let is_cut_short = report["warnings"].to_string().contains("cut short");
        let is_slow = String::from_utf8_lossy(&output.stderr).contains("recording is slow");
        ensure!(
            output.status.code() == Some(code)
                && is_slow == (program == "unshared")
                && is_cut_short == (code != 0)
                && report["analyses"][0]["actors"] == actors,
            "the ring's {ending} gave {output:?}"
        );
        for (found, bytes, reuses) in [
            (region(&report, |region| region["name"] == HOSTILE)?, 5 * 2048, 2),
            (region(&report, |region| region["name"] == "atomics")?, 5 * 18, 0),
            (region(&report, |region| region["line"] == copy)?, 5 * 100_000, 0),
        ] {
            let ring = (1..=4).map(|from| [from, from % 4 + 1, bytes, reuses * bytes].map(Some));
            ensure!(matrix(found).eq(ring), "this is not the ring: {found:#}");
        }
    }
    installed.profile("--keep forked -- ./ring name fork")?;
    let files = installed.path("forked").read_dir()?.flatten();
    let tails = files.filter(|file| file.path().extension() == Some("tail".as_ref())).count();
    ensure!(tails == 1, "one child has recorded, but there are {tails} tails");
    let report = installed.profile("--max-events 1000 --keep kept -- ./ring name")?;
    ensure!(
        report["warnings"].to_string().contains("stops at the limit"),
        "no warning in {report}"
    );
    installed.run("touch ring")?;
    let report = installed.profile("--trace kept")?;
    ensure!(report["warnings"].to_string().contains("has changed since"), "no warning in {report}");
    Ok(())
}

/// Without optimisation, the atomic is several calls deep in the standard library.
fn cxx(installed: &Installed) -> Result<()> {
    installed.run("./ferrule c++ -DLIBRARY -fPIC -shared workers.cc -o libworkers.so")?;
    installed.run("./ferrule c++ workers.cc -L. -lworkers -Wl,-rpath,$ORIGIN -o workers")?;
    let report = installed.profile("-- ./workers")?;
    ensure!(report["suggestions"][1].is_null(), "the thread that only waits is no fault: {report}");
    names_the_fault(installed, &report, "pad", "workers.cc")
}

/// The driver's frames, inlined or not, are passed over for the benchmark's own.
fn nic(installed: &Installed) -> Result<()> {
    let report = installed.profile("-- ./ferrule bench notify --flag --seconds 0.05")?;
    let best = &report["suggestions"][0];
    let is_own = best["file"].as_str().is_some_and(|file| file.ends_with("bench/notify.rs"));
    ensure!(
        best["cure"] == "notify" && is_own,
        "a flag should give way to a notified put, not {best:#}"
    );
    Ok(())
}

/// Operations come up through the provider and Open MPI to the program's lines and ranks.
fn mpi(jobs: &Jobs<'_>) -> Result<()> {
    let installed = jobs.installed;
    installed.run("mpicc.openmpi -O2 -g tickets.c -o tickets")?;
    let report = jobs.profile(&format!("{MPIRUN} -n 3 ./tickets"))?;
    let line = installed.line_of("tickets.c", "The send.")?;
    let sends = region(&report, |region| region["line"] == line)?;
    let ring = (0..3).map(|from| [from, (from + 1) % 3, 3000, 0].map(Some));
    ensure!(matrix(sends).eq(ring), "this is not the ring: {sends:#}");
    names_the_fault(installed, &report, "cache", "tickets.c")
}
