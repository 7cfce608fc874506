//! Wraps the topic consumers and the catalog consumer as supervised jobs. Each gets its own thread,
//! since its work is mostly CPU-bound decompression and encoding.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::runtime::Handle;
use weir_runtime::{Job, Spec, long_step};

use crate::{Lane, Pipeline, catalog};

impl Pipeline {
    /// The job that consumes one topic. It ends when drained after a call to [`Self::drain`].
    pub fn lane_job(self: &Arc<Self>, lane: Lane) -> Box<dyn Job> {
        let spec = Spec::continuous(format!("consuming {}", lane.topic));
        spec.runs(&Arc::new((self.clone(), lane)), |it| {
            on_thread(format!("lane-{}", it.1.topic), move |runtime| {
                let (pipeline, lane) = &*it;
                runtime.block_on(pipeline.run(lane));
                Ok(())
            })
        })
    }

    /// The job that consumes the catalog topic. It ends once [`Self::drain`] has been called.
    pub fn catalog_job(self: &Arc<Self>) -> Box<dyn Job> {
        Spec::continuous(format!("consuming {}", catalog::topic())).runs(self, |pipeline| {
            on_thread("catalog".into(), move |runtime| {
                let catalog = &pipeline.observers.as_ref().context("there is no catalog")?.catalog;
                catalog.run_second_pass(runtime, &pipeline.draining);
                ensure!(pipeline.draining.is_cancelled(), catalog.fault().unwrap_or_default());
                Ok(())
            })
        })
    }
}

async fn on_thread(
    name: String,
    work: impl FnOnce(&Handle) -> Result<()> + Send + 'static,
) -> Result<()> {
    // Disable the supervisor's hang check: a hung consumer raises the `wedged` alert instead.
    let _unwatched = long_step(Duration::MAX);
    let (runtime, (sender, receiver)) = (Handle::current(), tokio::sync::oneshot::channel());
    std::thread::Builder::new().name(name).spawn(move || sender.send(work(&runtime)))?;
    receiver.await.context("its thread panicked")?
}
