//! Keeping the catalog and the counts of windows up to date.

use anyhow::anyhow;
use weir_pipeline::catalog::KEEP_UP_INTERVAL;
use weir_runtime::Spec;

use super::{Jobs, SECOND, Settings};
use crate::services::Services;

pub fn jobs(services: &Services, settings: &Settings) -> Jobs {
    let Services { monitor, pipeline, windows, .. } = services;
    let reading = Spec::every(2 * SECOND, "reading the catalog").logs_failures().rests(20);
    let mut jobs = vec![reading.runs(monitor, |it| async move { it.read_summaries().await })];
    if !settings.is_pipeline {
        return jobs;
    }
    jobs.extend([
        Spec::every(KEEP_UP_INTERVAL, "updating the catalog").runs(pipeline, |it| async move {
            let Some(observers) = &it.observers else { return Ok(()) };
            observers.catalog.keep_up().await?;
            observers.catalog.fault().map_or(Ok(()), |cause| Err(anyhow!(cause)))
        }),
        Spec::every(2 * SECOND, "marking windows for correction").runs(pipeline, |it| async move {
            let Some(observers) = &it.observers else { return Ok(()) };
            Ok(observers.stragglers.try_again().await?)
        }),
        Spec::every(SECOND / 2, "closing windows")
            .needs_lease()
            .runs(windows, |it| async move { it.close_windows().await }),
        Spec::every(2 * SECOND, "correcting windows")
            .needs_lease()
            .runs(windows, |it| async move { it.correct_windows().await }),
    ]);
    jobs
}
