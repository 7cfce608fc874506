//! Scrubbing the data directory, erasure, retention and reference data.

use std::sync::Arc;

use tokio::task::block_in_place;
use weir_runtime::Spec;

use super::{Jobs, SECOND, Settings};
use crate::erasure;
use crate::projects::REFRESH_INTERVAL;
use crate::services::Services;

pub fn jobs(services: &Services, settings: &Settings) -> Jobs {
    let Services { scrubber, references, disk, purger, remover, .. } = services;
    let mut jobs = vec![
        Spec::every(SECOND / 2, "checking the data directory")
            .runs(scrubber, |it| async move { block_in_place(|| it.check_files()) }),
        Spec::every(5 * SECOND, "checking the data directory's documents")
            .rests(50)
            .runs(scrubber, |it| async move { block_in_place(|| it.check_documents()) }),
        Spec::every(60 * SECOND, "sweeping snapshots")
            .runs(references, |it| async move { Ok(block_in_place(|| it.library.sweep())?) }),
    ];
    if !settings.is_pipeline {
        return jobs;
    }
    let splits = Arc::new((services.projects.clone(), services.identity.clone()));
    let persons = Arc::new((services.identity.clone(), disk.clone()));
    jobs.extend([
        Spec::every(60 * SECOND, "converting the file of persons")
            .runs(&persons, |it| async move { block_in_place(|| it.0.convert_file(&it.1)) }),
        Spec::every(SECOND / 2, "measuring the data directory")
            .rests(50)
            .runs(disk, |it| async move { Ok(block_in_place(|| it.fs.measure())?) }),
        Spec::every(SECOND / 4, erasure::JOB)
            .needs_lease()
            .runs(purger, |it| async move { it.carry_out_erasures().await }),
        Spec::every(15 * SECOND, "finishing splits and forced merges").logs_failures().runs(
            &splits,
            |it| async move {
                // A crash can leave a split or a forced merge of persons half done.
                for project in it.0.current().all() {
                    it.1.persons.project(&project.name).finish_pending_operation().await?;
                }
                Ok(())
            },
        ),
        Spec::every(REFRESH_INTERVAL, "fetching snapshots")
            .runs(references, |it| async move { it.fetch_snapshots().await }),
        Spec::every(SECOND / 2, "taking snapshots of persons")
            .needs_lease()
            .runs(references, |it| async move { it.renew_person_snapshots().await }),
        Spec::every(references.expiry_interval, "expiring reference data")
            .needs_lease()
            .runs(references, |it| async move { it.expire_references().await }),
    ]);
    jobs.extend(remover.expiry_interval().map(|interval| {
        Spec::every(interval, "expiring rows")
            .needs_lease()
            .runs(remover, |it| async move { it.expire_rows().await })
    }));
    jobs
}
