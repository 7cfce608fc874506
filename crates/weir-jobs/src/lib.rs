//! What a server does beside moving events: windows, erasure, retention, backup, forwarding and
//! health. Internal to Weir, with no stable API.
//!
//! Each module defines a service. [`schedule`] lists the background jobs that call the services.

pub mod alerting;
pub mod audit;
pub mod audit_log;
pub mod backup;
pub mod bucket;
pub mod charts;
pub mod cluster;
pub mod counters;
pub mod data_dir;
pub mod destinations;
pub mod disk;
pub mod doctor;
pub mod erasure;
pub mod fixes;
pub mod forwarding;
pub mod health;
pub mod identity;
pub mod imports;
pub mod orders;
pub mod outboxes;
pub mod privacy;
pub mod projects;
pub mod quality;
pub mod queries;
pub mod rebuild;
pub mod reference;
pub mod retention;
pub mod schedule;
pub mod scrub;
pub mod services;
pub mod setup;
pub mod state;
mod stored;
pub mod windows;

/// The queue name under which a disk log reports its backlog in `Log::depths`.
const LOG_QUEUE: &str = "log";
