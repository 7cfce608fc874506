//! Starting a consumer for each topic and a forwarder for each upstream. Projects get new ones
//! while the server runs.

use std::sync::Arc;
use std::time::Duration;

use weir_consume::BatchLimits;
use weir_core::Purpose;
use weir_pipeline::{Lane, Pipeline};
use weir_runtime::{Spec, Supervisor};

use super::{Jobs, SECOND, Settings};
use crate::forwarding::Forwarding;
use crate::services::Services;

struct Starter {
    supervisor: Arc<Supervisor>,
    pipeline: Arc<Pipeline>,
    forwarding: Arc<Forwarding>,
    limits: [BatchLimits; 3],
    is_shared: bool,
    wedged_after: Duration,
}

impl Starter {
    fn start(&self) {
        let Self {
            supervisor, pipeline, limits: [events, overflow, historical], is_shared, ..
        } = self;
        for topic in self.forwarding.projects.current().topics() {
            let limits = match topic.purpose() {
                Purpose::Events | Purpose::Retry(_) => *events,
                Purpose::Overflow => *overflow,
                Purpose::Historical => *historical,
            };
            supervisor.start(
                pipeline.lane_job(Lane { topic, limits, is_shared: *is_shared }, self.wedged_after),
            );
        }
        self.forwarding.start_forwarders(supervisor);
    }
}

pub fn jobs(services: &Services, settings: &Settings) -> Jobs {
    let Services { supervisor, pipeline, forwarding, .. } = services;
    let mut jobs = vec![
        Spec::every(SECOND / 5, "opening outboxes")
            .runs(forwarding, |it| async move { it.outboxes.open(&it.projects.current()).await }),
        Spec::every(SECOND, "counting forwarded events")
            .runs(forwarding, |it| async move { it.survey().await.map(drop) }),
    ];
    if settings.is_pipeline {
        let wedged_after = services.monitor.reporter.wedged_after;
        let starter = Arc::new(Starter {
            supervisor: supervisor.clone(),
            pipeline: pipeline.clone(),
            forwarding: forwarding.clone(),
            limits: settings.batch_limits,
            is_shared: settings.is_log_shared,
            wedged_after,
        });
        // Start consumers before capture opens, so that even an immediate shutdown drains the log.
        starter.start();
        jobs.push(pipeline.catalog_job(wedged_after));
        jobs.push(Spec::every(SECOND / 5, "starting lanes").runs(&starter, |it| async move {
            if !it.supervisor.stopping.is_cancelled() {
                it.start();
            }
            Ok(())
        }));
    }
    jobs
}
