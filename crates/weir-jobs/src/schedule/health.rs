//! The checks behind health, and alerts.

use tokio::task::block_in_place;
use weir_core::{Clock, SystemClock};
use weir_runtime::Spec;

use super::{Jobs, SECOND, Settings};
use crate::audit::{AuditOldRecords, Rerun};
use crate::services::Services;

pub fn jobs(services: &Services, settings: &Settings) -> Jobs {
    let Services { monitor, reporter, watch, audit, .. } = services;
    let mut jobs = vec![
        Spec::every(settings.health_interval, "health").checker().runs(monitor, |it| async move {
            let status = it.status().await.status;
            it.history.note(SystemClock.now(), &status);
            Ok(())
        }),
        Spec::every(15 * SECOND, "saving the console's history")
            .logs_failures()
            .runs(monitor, |it| async move { Ok(block_in_place(|| it.history.save())?) }),
        Spec::every(SECOND, "queues").checker().runs(reporter, |it| async move {
            block_in_place(|| it.observe_queues());
            Ok(())
        }),
        Spec::every(SECOND / 2, "alerts").checker().runs(monitor, |it| async move {
            if !it.reporter.supervisor.stopping.is_cancelled() {
                it.reporter
                    .alerting
                    .observe([it.latest_problems(), it.data_alerts.known().problems()].concat());
            }
            Ok(())
        }),
        Spec::every(60 * SECOND, "reading the topics' settings")
            .logs_failures()
            .runs(watch, |it| async move { Ok(it.review().await?) }),
    ];
    if services.alerting.has_webhook() {
        let spec = Spec::every(2 * SECOND, "posting alerts").logs_failures();
        jobs.push(spec.runs(monitor, |it| async move { it.post_alerts().await }));
    }
    if settings.has_canaries {
        let spec = Spec::every(SECOND / 4, "sending canaries").logs_failures();
        jobs.push(spec.runs(monitor, |it| async move {
            // A send is not cancelled midway, or its canary would count as an event for a while.
            if it.reporter.supervisor.stopping.is_cancelled() {
                return Ok(());
            }
            Ok(it.watch.send_canaries().await?)
        }));
    }
    if settings.is_pipeline {
        let (pipeline, destinations) = (services.pipeline.clone(), services.destinations.clone());
        let fixes = services.fixer.worker.book.clone();
        let (rerun, interval) =
            (Rerun { pipeline, destinations, fixes }, settings.old_records_interval);
        jobs.extend([
            Spec::every(10 * SECOND, "sealing")
                .checker()
                .runs(watch, |it| async move { Ok(it.seal().await?) }),
            Spec::every(settings.audit_interval, "audit")
                .checker()
                .needs_lease()
                .runs(audit, |it| async move { Ok(it.sample().await?) }),
            Box::new(AuditOldRecords { audit: audit.clone(), rerun, interval }),
        ]);
    }
    jobs
}
