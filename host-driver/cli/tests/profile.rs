//! `ferrule profile`, on NIC operations. What needs a C compiler or a browser is a system test.

mod common;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use common::{fails_saying, ferrule, stderr, succeeds};
use ferrule::{AtomicOp, Job, Policy, WindowOptions, Work, named_region};
use serde_json::{Value, json};

#[inline(never)]
fn draw_ticket(queue: &mut ferrule::Queue, counter: ferrule::Remote) -> u64 {
    queue.fetch(counter, AtomicOp::Sum, 1_u64).unwrap()
}

#[inline(never)]
fn take_turn(queue: &mut ferrule::Queue, counter: ferrule::Remote) -> u64 {
    queue.fetch(counter, AtomicOp::Sum, 2_u64).unwrap()
}

/// A rank of the other tests' jobs. Its last argument is a size.
#[test]
#[ignore = "the other tests run it"]
fn program() {
    let size: u64 = env::args().next_back().unwrap().parse().unwrap_or(1);
    let mut job = Job::join().unwrap();
    let cached = WindowOptions::new().policy(Policy::WriteBack);
    let windows = [job.domain().window(1 << 16), job.domain().window_with(8, cached)];
    let next = (job.rank() + 1) as usize % job.ranks() as usize;
    let [plain, cached] =
        windows.each_ref().map(|own| job.exchange(own.as_ref().unwrap()).unwrap()[next]);
    let mut queue = job.domain().queue().unwrap();
    for word in 0..100 * size {
        // Two call stacks of the same depth.
        draw_ticket(&mut queue, plain.at(0));
        take_turn(&mut queue, cached.at(0));
        let _outer = named_region("fill");
        drop(named_region("nothing"));
        queue.post(Work::put_value(plain.at(64 + 8 * word), word).more()).unwrap();
    }
    queue.flush().unwrap();
    job.barrier().unwrap();
    if env::var_os("IS_KILLED").is_some() {
        // SAFETY: it takes no pointer.
        unsafe { libc::raise(libc::SIGKILL) };
    }
    // With its queue still open.
    std::process::exit(0);
}

fn profile(folder: &Path, options: &str, size: &str) -> Command {
    let mut command = ferrule(&format!("profile --json report.json {options} --"));
    command.current_dir(folder).arg(env!("CARGO_BIN_EXE_ferrule")).args(["run", "-n", "2", "--"]);
    command.arg(env::current_exe().unwrap()).args(["--ignored", "--exact", "program", size]);
    command
}

fn report(folder: &Path) -> Value {
    serde_json::from_slice(&fs::read(folder.join("report.json")).unwrap()).unwrap()
}

#[track_caller]
fn find<'a>(list: &'a Value, key: &str, part: &str) -> &'a Value {
    let has_part = |item: &&Value| item[key].as_str().unwrap().contains(part);
    list.as_array()
        .unwrap()
        .iter()
        .find(has_part)
        .unwrap_or_else(|| panic!("no {part} in {list:#}"))
}

#[test]
fn operations_are_counted_where_the_program_posts_them() {
    let folder = tempfile::tempdir().unwrap();
    let text = succeeds(&mut profile(folder.path(), "--html page.html", "1"));
    let report = report(folder.path());
    let regions = &report["analyses"][0]["regions"];
    for (name, communication, reuse) in
        [("draw_ticket", 8, 792), ("take_turn", 8, 792), ("fill", 800, 0)]
    {
        let pair = |from, to| {
            let ratio = f64::from(reuse) / f64::from(communication);
            json!({"from": from, "to": to, "communication_bytes": communication, "reuse_bytes": reuse, "reuse_ratio": ratio})
        };
        assert_eq!(find(regions, "name", name)["pairs"], json!([pair(0, 1), pair(1, 0)]), "{name}");
    }
    let [suggestion] = &report["suggestions"].as_array().unwrap()[..] else { panic!("{text}") };
    assert_eq!(suggestion["cure"], "cache");
    assert!(suggestion["function"].as_str().unwrap().contains("draw_ticket"), "{text}");
    assert!(!report["warnings"].to_string().contains("cut short"), "{report}");
    assert!(text.contains("1. cache at "), "{text}");
    assert!(fs::read_to_string(folder.path().join("page.html")).unwrap().contains("<h3>fill</h3>"));
}

#[test]
fn kept_runs_at_several_sizes_give_the_same_report_again() {
    let folder = tempfile::tempdir().unwrap();
    succeeds(&mut profile(folder.path(), "--keep kept --sizes 4,1,2", "{}"));
    let first = report(folder.path());
    let exponent = &find(&first["scaling"], "region", "fill")["communication_exponent"];
    assert!((exponent.as_f64().unwrap() - 1.0).abs() < 1e-9);
    for traces in ["--trace kept", "--trace kept/size-1 --trace kept/size-2 --trace kept/size-4"] {
        let again = format!("profile --json report.json --sizes 1,2,4 {traces}");
        succeeds(ferrule(&again).current_dir(folder.path()));
        assert_eq!(report(folder.path()), first);
    }
    fails_saying(&mut profile(folder.path(), "--keep kept/size-1", "1"), &["has traces already"]);
}

#[test]
fn a_run_has_a_timeline_and_is_compared_with_an_earlier_one() {
    let folder = tempfile::tempdir().unwrap();
    succeeds(&mut profile(folder.path(), "--keep kept --timeline timeline.json", "1"));
    let timeline = fs::read(folder.path().join("timeline.json")).unwrap();
    let timeline: Value = serde_json::from_slice(&timeline).unwrap();
    assert_eq!(find(&timeline["traceEvents"], "name", "fill")["ph"], "X");
    for earlier in ["report.json", "kept"] {
        let text = succeeds(&mut profile(folder.path(), &format!("--compare {earlier}"), "2"));
        let report = report(folder.path());
        let changes = report["comparison"]["changes"].as_array().unwrap();
        let fill = changes.iter().find(|change| change["region"] == "fill").unwrap();
        assert_eq!(fill["events"], json!([200, 400]));
        assert!(report["command"].as_str().unwrap().ends_with(" --exact program 2"), "{report}");
        assert!(text.contains(" --exact program 1\n") && text.contains("200 → 400"), "{text}");
    }
}

#[test]
fn short_traces_warn_and_corrupt_ones_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let limited = profile(folder.path(), "--keep . --max-events 50", "1").output().unwrap();
    assert!(limited.status.success() && stderr(&limited).contains("stops at the limit"));
    // One of each rank's events is its cached window.
    assert_eq!(report(folder.path())["analyses"][0]["total"]["events"], 2 * 49);

    let files = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    let trace: PathBuf = files.filter(|path| path.extension().unwrap() == "trace").min().unwrap();
    let mut bytes = fs::read(&trace).unwrap();
    fs::write(&trace, &bytes[..bytes.len() - 1]).unwrap();
    let cut = ferrule("profile --trace").arg(folder.path()).output().unwrap();
    assert!(cut.status.success() && stderr(&cut).contains("is cut short after byte"));
    bytes[40] ^= 1;
    fs::write(&trace, bytes).unwrap();
    fails_saying(ferrule("profile --trace").arg(&trace), &[".trace: it is corrupt at byte 20"]);
}

#[test]
fn a_killed_program_loses_no_event() {
    let folder = tempfile::tempdir().unwrap();
    let events = || report(folder.path())["analyses"][0]["total"]["events"].clone();
    // Enough for several blocks.
    succeeds(&mut profile(folder.path(), "--keep whole", "20"));
    let mut files = fs::read_dir(folder.path().join("whole")).unwrap().flatten();
    assert!(!files.any(|file| file.path().extension() == Some("tail".as_ref())));
    let all = events();
    let killed = profile(folder.path(), "", "20").env("IS_KILLED", "1").output().unwrap();
    assert!(killed.status.code() == Some(137) && stderr(&killed).contains("cut short"));
    assert_eq!(events(), all);
}

#[test]
fn a_program_that_cannot_record_still_runs() {
    let output = ferrule("bench latency --seconds 0.01")
        .env("FERRULE_PROFILE", "/dev/null/x")
        .output()
        .unwrap();
    assert!(output.status.success() && stderr(&output).contains("cannot record into /dev/null/x"));
}

#[test]
fn mistakes_are_named() {
    for (arguments, phrase) in [
        ("profile -- true", "recorded nothing"),
        ("profile -- /no/such/program", "cannot start /no/such/program"),
        ("profile --json /no/such/report.json -- true", "cannot write /no/such/report.json"),
        ("profile --compare Cargo.toml -- true", "is no profile"),
        ("profile --json same --timeline same -- true", "name the same file"),
        ("profile --sample 0 -- true", "--sample"),
        ("profile --line 48 -- true", "a line of 48 bytes"),
        ("profile --cache 0 -- true", "holds no line"),
        ("profile --sizes 1,2 -- true", "needs `{}`"),
        ("profile --sizes 1,1.0 -- true {}", "all different"),
        ("profile --sizes 0,1 -- true {}", "a number above 0"),
        ("profile --trace a --trace b", "give --sizes one for each"),
        ("profile --trace Cargo.toml", "not a Ferrule trace"),
        ("profile --trace src", "holds no .trace file"),
        ("cc -static main.c", "leave out -static"),
    ] {
        fails_saying(&mut ferrule(arguments), &[phrase]);
    }
    fails_saying(
        ferrule("c++ -c main.cc").env("FERRULE_CXX", "/no/gcc"),
        &["cannot start /no/gcc"],
    );
}
