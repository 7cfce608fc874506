//! Waits until the store has everything that the log held at one moment. It compares offsets, so an
//! idle partition causes no wait, and clients' clocks do not matter.

use std::time::Duration;

use weir_core::{PartitionId, RETRIES};
use weir_store::Tally;

use crate::Watch;
use crate::sample::covered;

const PAUSE: Duration = Duration::from_millis(500);

impl Watch {
    /// Waits for the store to catch up, calling `waits_for` with a partition that is still behind.
    pub async fn settle(&self, mut waits_for: impl FnMut(&PartitionId)) -> Result<Tally, String> {
        let mut sample = self.sample().await?;
        // Wait for retry topics in order: each has all its records once the one before is stored.
        for failures in 0..=RETRIES {
            let mut ends = match failures {
                0 => sample.positions.clone(),
                _ if !sample.positions.iter().any(|it| it.id.topic.is_retry()) => break,
                _ => self.log.positions().await.map_err(|error| error.to_string())?,
            };
            loop {
                let tally = sample.tally.as_ref()?;
                ends.retain(|it| {
                    it.id.topic.failures() == failures && covered(tally, &it.id) < it.end
                });
                let Some(behind) = ends.first() else { break };
                waits_for(&behind.id);
                weir_runtime::heartbeat();
                tokio::time::sleep(PAUSE).await;
                sample = self.sample().await?;
            }
        }
        sample.tally
    }
}
