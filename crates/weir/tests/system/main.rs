//! The real binary on real services, driven as its users drive it.

mod analytics;
mod backup;
mod bucket;
mod catalog;
mod checker;
mod cluster;
mod commands;
mod conformance;
mod damage;
mod destinations;
mod drill;
mod durability;
mod enrichment;
mod erasure;
mod export;
mod exposure;
mod failure_modes;
mod hard_inputs;
mod harness;
mod health;
mod import;
mod inspect;
mod leaks;
mod limits;
mod monitoring;
mod moving;
mod overflow;
mod persons;
mod privacy;
mod protocols;
mod quality;
mod readers;
mod recorded;
mod reference;
mod released;
mod replay;
mod retention;
mod sdk_answers;
mod services;
mod shredding;
mod sql;
mod state;
mod team;
mod transforms;
mod upstream;
mod way_in;
mod windows;

/// Makes two tests of each function: one embedded, and one on Kafka, ClickHouse and
/// PostgreSQL. The function is given a server to start.
#[macro_export]
macro_rules! in_every_mode {
    ($($test:ident),* $(,)?) => {
        mod embedded {
            $(#[test] fn $test() { super::$test($crate::harness::Weir::new()) })*
        }
        mod cluster {
            $(#[test] fn $test() { super::$test($crate::harness::Weir::in_cluster()) })*
        }
    };
}
