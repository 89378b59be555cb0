//! Our logic without the core, against an erratic host. Each case plays the core's part.

/// Makes a test of each case, on so many seeds.
macro_rules! cases {
    ($($case:ident: $seeds:literal),* $(,)?) => {
        mod case {
            $(
                #[test]
                #[ignore = "needs Verilator: run `cargo xtask system-test rtl`"]
                fn $case() {
                    ferrule_tests::for_each_seed($seeds, |rng| {
                        super::$case(&mut crate::rig::Rig::new(rng));
                        Ok(())
                    });
                }
            )*
        }
    };
}

mod ethernet;
mod faults;
mod host_side;
mod moves;
mod reads;
mod rig;
mod screen;
