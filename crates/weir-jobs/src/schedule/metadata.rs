//! Keeping this node in step with the metadata store, and maintaining capture.

use weir_runtime::Spec;

use super::{Jobs, SECOND, Settings};
use crate::cluster::REPORT_INTERVAL;
use crate::projects::REFRESH_INTERVAL;
use crate::services::Services;

pub fn jobs(services: &Services, settings: &Settings) -> Jobs {
    let Services { monitor, projects, erasures, capture, audit_log, .. } = services;
    // These jobs only log failures, since `reporting` already shows a metadata outage in health.
    let quiet = |interval, name| Spec::every(interval, name).logs_failures();
    // Random, so that the nodes of a fleet do not all take the limiter's lock in the same second.
    let sweep_after = settings.sweep_after.mul_f64(1.0 + fastrand::f64() / 6.0);
    vec![
        quiet(REPORT_INTERVAL, "reporting").runs(monitor, |it| async move {
            it.report(false).await;
            Ok(())
        }),
        quiet(REFRESH_INTERVAL, "refreshing projects")
            .runs(projects, |it| async move { it.refresh().await }),
        quiet(REFRESH_INTERVAL, "refreshing erasures")
            .runs(erasures, |it| async move { it.refresh().await }),
        Spec::every(2 * SECOND, "saving the audit log")
            .runs(audit_log, |it| async move { it.save().await }),
        quiet(600 * SECOND, "rotating cookieless salts")
            .runs(projects, |it| async move { it.rotate_salts().await }),
        quiet(sweep_after, "sweeping the limiter").runs(capture, |it| async move {
            it.overflow.sweep();
            Ok(())
        }),
    ]
}
