//! `ferrule cc`, `ferrule c++` and `ferrule fc`: GCC or Clang with the thread sanitizer's
//! instrumentation, and our runtime in place of the sanitizer's. The runtime's source is in this
//! binary, so nothing else is installed.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use ferrule::variables::{self, Text};
use ferrule_profile::runtime;

/// Gives the flag to the compiler proper alone, so that GCC does not link the sanitizer.
const SPECS: &str = "*cc1_options:\n+ -fsanitize=thread -Wno-tsan\n\n";

/// These follow the user's flags. Code that finds the sanitizer's macro would call functions that
/// only the sanitizer has.
const FLAGS: &str = "-g -fno-lto -U_FORTIFY_SOURCE -U__SANITIZE_THREAD__ -DFERRULE_PROFILE";
/// Copies must stay calls for the runtime to see them.
const C_FLAGS: &str = "-fno-builtin-memcpy -fno-builtin-memmove -fno-builtin-memset";
const GCC_FLAGS: &str = "-fno-tree-loop-distribute-patterns";
/// Clang would leave out a read that a write follows, and it has no other way to link no sanitizer.
const CLANG_FLAGS: &str = "-fsanitize=thread -fno-sanitize-link-runtime -Qunused-arguments \
    -Xclang -mllvm -Xclang -tsan-instrument-read-before-write";

const STOPS_BEFORE_LINKING: [&str; 7] = ["-c", "-S", "-E", "-M", "-MM", "-r", "-fsyntax-only"];

/// What a library that the program loads must find in it, to share its runtime.
const EXPORTS: [&str; 5] =
    ["__tsan_*", "__wrap_*", "ferrule_region_*", "ferrule_profile_*", "ompt_start_tool"];

#[derive(clap::Args)]
#[command(disable_help_flag = true, disable_version_flag = true)]
pub struct Options {
    /// The compiler's arguments. FERRULE_CC, FERRULE_CXX and FERRULE_FC name another GCC, Clang, or
    /// a wrapper of one such as mpicc.
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn c(options: &Options) -> Result<ExitCode> {
    compile(options, variables::CC, "gcc")
}

pub fn cxx(options: &Options) -> Result<ExitCode> {
    compile(options, variables::CXX, "g++")
}

pub fn fortran(options: &Options) -> Result<ExitCode> {
    compile(options, variables::FC, "gfortran")
}

fn compile(Options { arguments }: &Options, variable: Text, default: &str) -> Result<ExitCode> {
    let (compiler, variable) = (variable.get().unwrap_or(default.into()), variable.name());
    if arguments == &["--help"] || arguments == &["-h"] {
        return crate::print(&format!(
            "Runs {default} with these arguments, and prepares the program for `ferrule profile`.\n\
             {variable} names another GCC, Clang, or a wrapper of one."
        ));
    }
    let cannot_start = || {
        format!("cannot start {}; install it, or name a compiler in {variable}", compiler.display())
    };
    let version = Command::new(&compiler).arg("--version").output().with_context(cannot_start)?;
    let is_clang = String::from_utf8_lossy(&version.stdout).contains("clang version");
    let has = |flags: &[&str]| arguments.iter().any(|word| flags.iter().any(|flag| word == flag));
    let folder = tempfile::tempdir().context("cannot make a temporary folder; check TMPDIR")?;

    let mut command = Command::new(&compiler);
    let has_input =
        arguments.iter().any(|word| word == "-" || !word.as_encoded_bytes().starts_with(b"-"));
    if has_input && !has(&STOPS_BEFORE_LINKING) {
        ensure!(
            !has(&["-static", "-static-pie"]),
            "a statically linked program cannot be profiled; leave out -static"
        );
        let links = |names: &[&str]| arguments.iter().any(|word| names_library(word, names));
        let is_openmp = |word: &OsString| {
            word == "-fopenmp" || word.as_encoded_bytes().starts_with(b"-fopenmp=")
        };
        let parts = [
            (
                "-DFERRULE_OPENMP",
                arguments.iter().any(is_openmp) || links(&["gomp", "omp", "iomp5"]),
            ),
            (
                "-DFERRULE_CXX",
                (default == "g++" || links(&["stdc++"])) && !has(&["-stdlib=libc++"]),
            ),
        ];
        let parts = parts.into_iter().filter_map(|(part, is_needed)| is_needed.then_some(part));
        command.args(runtime_flags(&compiler, folder.path(), parts)?);
    }
    command.args(arguments.iter().filter(|word| *word != "-fsanitize=thread"));
    let flags = [
        FLAGS,
        if default == "gfortran" { "" } else { C_FLAGS },
        if is_clang { CLANG_FLAGS } else { GCC_FLAGS },
    ];
    command.args(flags.iter().flat_map(|flags| flags.split_whitespace()));
    if !is_clang {
        let specs = folder.path().join("ferrule.specs");
        fs::write(&specs, SPECS)?;
        command.arg("-specs").arg(specs);
    }
    Ok(super::exit_code(command.status().with_context(cannot_start)?))
}

/// By `-l`, or by its path as CMake does.
fn names_library(word: &OsString, names: &[&str]) -> bool {
    let file = Path::new(word).file_name().unwrap_or_default().to_string_lossy();
    let name =
        file.strip_prefix("-l").or_else(|| Some(file.strip_prefix("lib")?.split_once('.')?.0));
    name.is_some_and(|name| names.contains(&name))
}

/// Compiles the runtime, and returns the flags that link it. They go first, since the linker drops
/// a library that nothing before it needs.
fn runtime_flags<'a>(
    compiler: &OsString,
    folder: &Path,
    parts: impl Iterator<Item = &'a str>,
) -> Result<Vec<OsString>> {
    let folder = folder.join(runtime::FOLDER);
    fs::create_dir(&folder)?;
    runtime::FILES.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
    let (mut command, object) = (Command::new(compiler), folder.join("runtime.o"));
    command
        .args("-x c -std=gnu11 -O2 -g1 -fPIC -fexceptions -U_FORTIFY_SOURCE -c".split(' '))
        .args(parts);
    command.arg(folder.join(runtime::FILES[0].0)).arg("-o").arg(&object);
    let compiled = if command.status()?.success() { fs::read(&object)? } else { Vec::new() };
    let wrapped = runtime::wrapped(&compiled).with_context(|| {
        format!("{} cannot compile the profiler's runtime; use GCC or Clang", compiler.display())
    })?;
    let wrapped = wrapped.iter().map(|name| format!(",--wrap={name}"));
    let exports = EXPORTS.iter().map(|names| format!(",--export-dynamic-symbol={names}"));
    let options = format!("-Wl{}", String::from_iter(wrapped.chain(exports)));
    Ok(vec!["-Xlinker".into(), object.into(), options.into(), "-pthread".into(), "-ldl".into()])
}
