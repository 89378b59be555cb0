//! Compiles what needs C's `long double`, which Rust lacks.

fn main() {
    println!("cargo::rerun-if-changed=c/long_double.c");
    cc::Build::new().file("c/long_double.c").warnings_into_errors(true).compile("long_double");
    // The library's calls of itself are none of a profiling tool's business. It has threads and fork
    // handlers, and so stays loaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic-functions,-z,nodelete");
}
