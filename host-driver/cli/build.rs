//! Only a package with a build script has an `OUT_DIR`, from which `ferrule-embed` finds the libraries.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
}
