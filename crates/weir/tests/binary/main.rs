//! The real binary, driven as its users drive it.

mod commands;
mod durability;
mod hard_inputs;
mod harness;
mod import;
mod limits;
mod load;
mod protocols;
mod recorded;

/// Makes a test of each function for every log and store. It is given a server to start.
#[macro_export]
macro_rules! in_every_mode {
    ($($test:ident),* $(,)?) => {
        mod embedded {
            $(#[test] fn $test() { super::$test($crate::harness::Weir::new()) })*
        }
    };
}
