//! Sharing under each way to synchronise, the objects that advice names, and the other compilers.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Installed, names_the_fault};
use crate::tools;

const POSIX: &str = "join condition polled semaphore flag fence countdown barrier broadcast";
const CXX: &str = "barrier latch semaphore future wait condition";
const OPENMP: &str = "barrier lock critical ordered taskloop taskwait depend";

/// Each argument of `faults.c`, its one cure, that cure's object, and the comment on the object's line.
const FAULTS: [[&str; 4]; 12] = [
    ["reader_first", "pad", "pair", "/* pair */"],
    ["writer_first", "pad", "pair", "/* pair */"],
    ["heap", "pad", "the memory allocated in allocate", "/* heap */"],
    ["local", "pad", "sums", "/* local */"],
    ["spins", "pad", "spins", "/* spins */"],
    ["mutex", "split-lock", "mutex", "/* mutex */"],
    ["homemade", "split-lock", "homemade", "/* homemade */"],
    ["total", "reduce", "total", "/* total */"],
    ["tickets", "pad", "slots", ""],
    ["readers", "pad", "slots", ""],
    ["columns", "interchange", "matrices", "/* matrices */"],
    ["rows", "tile", "matrices", "/* matrices */"],
];

pub fn check(installed: &Installed) -> Result<()> {
    let programs = [("clang", "clang"), ("clang", "libomp-dev"), ("gfortran", "gfortran")];
    tools::install(programs.into_iter().chain([("cmake", "cmake"), ("make", "make")]))?;
    let (gcc, clang) = ("./ferrule cc -O2", "env FERRULE_CC=clang ./ferrule cc -O2");
    turns(installed, &format!("{gcc} turns.c"), POSIX, &["early", "late"])?;
    turns(installed, "./ferrule c++ -O1 -std=c++20 turns.cc", CXX, &["early", "late"])?;
    for compiler in [clang, gcc] {
        turns(installed, &format!("{compiler} -fopenmp constructs.c"), OPENMP, &["late"])?;
        installed.run(&format!("{compiler} faults.c -o faults"))?;
        faults(installed)?;
    }
    installed.run("./turns many_tasks late")?;
    gaps(installed)?;
    other_builds(installed)
}

/// Work that is kept apart shares nothing, and work that is not does, though it took turns.
fn turns(installed: &Installed, build: &str, ways: &str, orders: &[&str]) -> Result<()> {
    installed.run(&format!("{build} -o turns"))?;
    for way in ways.split(' ') {
        for order in orders {
            let report = installed.profile(&format!("-- ./turns {way} {order}"))?;
            let total = &report["analyses"][0]["total"];
            let conflicts = ["false_sharing", "contention"].map(|key| total[key].as_u64());
            ensure!(
                conflicts.iter().all(|count| matches!(count, Some(..50)))
                    && total["events"].as_u64() > Some(20_000),
                "`{way} {order}` of `{build}` keeps its threads apart, but has {total:#}"
            );
        }
        let report = installed.profile(&format!("-- ./turns {way} before"))?;
        eprint!("{way}: ");
        names_the_fault(installed, &report, "pad", "turns.h")?;
    }
    Ok(())
}

fn only_suggestion<'a>(report: &'a Value, cure: &str, name: &str) -> Result<&'a Value> {
    let (all, warnings) = (&report["suggestions"], &report["warnings"]);
    ensure!(
        all[0]["cure"] == cure && all[0]["object"]["name"] == name && all[1].is_null(),
        "expected only {cure} for {name}, not {all:#} with warnings {warnings}"
    );
    Ok(&all[0])
}

fn faults(installed: &Installed) -> Result<()> {
    for [fault, cure, name, mark] in FAULTS {
        let report = installed.profile(&format!("-- ./faults {fault}"))?;
        let found = only_suggestion(&report, cure, name)?;
        let (file, mark) =
            if mark.is_empty() { ("turns.h", "The object.") } else { ("faults.c", mark) };
        let is_in_file = found["object"]["file"].as_str().is_some_and(|path| path.ends_with(file));
        ensure!(
            is_in_file
                && found["object"]["line"] == installed.line_of(file, mark)?
                && report["warnings"] == json!([]),
            "`{fault}` is not at `{mark}`: {found:#} with warnings {}",
            report["warnings"]
        );
        let side = |at: usize| {
            ["thread", "writes", "offset", "bytes", "function"]
                .map(|key| &found["parties"][at][key])
        };
        let expected = match fault {
            "reader_first" => json!([[2, true, 8, 8, "part"], [1, false, 0, 8, "part"]]),
            "writer_first" => json!([[1, true, 8, 8, "part"], [2, false, 0, 8, "part"]]),
            "heap" | "local" => json!([[1, true, 0, 8, "f"], [2, false, 8, 8, "f"]]),
            _ => continue,
        };
        ensure!(
            json!([side(0), side(1)]) == expected,
            "`{fault}` has the wrong parties: {found:#}"
        );
    }
    for harmless in ["writers", "freed", "stack"] {
        let found = &installed.profile(&format!("-- ./faults {harmless}"))?["suggestions"];
        ensure!(*found == json!([]), "`{harmless}` shares nothing, but has {found:#}");
    }
    Ok(())
}

fn gaps(installed: &Installed) -> Result<()> {
    for (arguments, events) in [
        ("--paused -- ./faults started", 20_000..20_100),
        ("--sample 3 -- ./faults long", 4_000_000..4_300_000),
        ("--sample 100 -- ./faults long", 2_000_000..2_200_000),
    ] {
        let report = installed.profile(arguments)?;
        only_suggestion(&report, "pad", "slots")?;
        let found = report["analyses"][0]["total"]["events"].as_u64().unwrap_or(0);
        ensure!(
            events.contains(&found) && report["warnings"].to_string().contains("has gaps"),
            "`{arguments}` recorded {found} events, with warnings {}",
            report["warnings"]
        );
    }
    Ok(())
}

fn other_builds(installed: &Installed) -> Result<()> {
    installed.run("./ferrule fc -O2 -fopenmp counters.f90 -o counters")?;
    let report = installed.profile("-- ./counters")?;
    only_suggestion(&report, "pad", "counters")?;
    names_the_fault(installed, &report, "pad", "counters.f90")?;
    let compiler = format!("-DCMAKE_C_COMPILER={};cc", installed.path("ferrule").display());
    tools::read(installed.command("cmake -S . -B built -DCMAKE_C_FLAGS=-O2").arg(compiler))?;
    installed.run("cmake --build built")?;
    names_the_fault(
        installed,
        &installed.profile("-- built/histogram 50000")?,
        "pad",
        "histogram.c",
    )
}
