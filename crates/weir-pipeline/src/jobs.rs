//! Wraps the topic consumers and the catalog consumer as supervised jobs. Each gets its own thread,
//! since its work is mostly CPU-bound decompression and encoding.
//!
//! A consumer that gives no heartbeat for `wedged_after` raises the `wedged` alert, and the
//! supervisor restarts it [`weir_runtime::HANG_AFTER`] later. If its last write lands after all,
//! the store sees the repeated batch as it does after a crash.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use weir_runtime::{Job, Spec, long_step};

use crate::{Lane, Pipeline, catalog};

impl Pipeline {
    /// The job that consumes one topic. It ends when drained after a call to [`Self::drain`].
    pub fn lane_job(self: &Arc<Self>, lane: Lane, wedged_after: Duration) -> Box<dyn Job> {
        let (spec, thread) =
            (Spec::continuous(format!("consuming {}", lane.topic)), format!("lane-{}", lane.topic));
        spec.runs_on_thread(
            thread,
            &Arc::new((self.clone(), lane, wedged_after)),
            |it| async move {
                let (pipeline, lane, wedged_after) = &*it;
                let _patience = long_step(*wedged_after);
                pipeline.run(lane).await;
                Ok(())
            },
        )
    }

    /// The job that consumes the catalog topic. It ends once [`Self::drain`] has been called.
    pub fn catalog_job(self: &Arc<Self>, wedged_after: Duration) -> Box<dyn Job> {
        let spec = Spec::continuous(format!("consuming {}", catalog::topic()));
        spec.runs_on_thread(
            "catalog".into(),
            &Arc::new((self.clone(), wedged_after)),
            |it| async move {
                let (pipeline, _patience) = (&it.0, long_step(it.1));
                let catalog = &pipeline.observers.as_ref().context("there is no catalog")?.catalog;
                catalog.run_second_pass(&pipeline.draining).await;
                ensure!(pipeline.draining.is_cancelled(), catalog.fault().unwrap_or_default());
                Ok(())
            },
        )
    }
}
