//! What every `Log`, `Changelog`, `Store`, `MetaStore` and `Job` must do, run against each of them.

/// Makes two tests of each function, which is given a [`Place`].
macro_rules! on_every_log {
    ($($test:ident),* $(,)?) => {
        mod disk {
            use super::*;
            $(#[test] fn $test() { wait_for(super::$test(&Place::Disk(tempfile::tempdir().unwrap()))) })*
        }
        mod kafka {
            use super::*;
            $(#[test] fn $test() { wait_for(super::$test(&Place::Kafka(Services::shared()))) })*
        }
    };
}

/// Makes two tests of each function, which is given a [`meta::Home`].
macro_rules! on_every_meta_store {
    ($($test:ident),* $(,)?) => {
        mod file {
            use crate::{conformance::meta::Home, services::wait_for};
            $(#[test] fn $test() { wait_for(super::$test(&Home::File(tempfile::tempdir().unwrap()))) })*
        }
        mod postgres {
            use crate::{conformance::meta::Home, services::{Services, wait_for}};
            $(#[test] fn $test() {
                let home = Home::Postgres(Services::shared());
                wait_for(super::$test(&home))
            })*
        }
    };
}

mod changelog;
mod job;
pub mod log;
mod meta;
pub mod store;

enum Place {
    Disk(tempfile::TempDir),
    Kafka(std::sync::Arc<crate::services::Services>),
}
