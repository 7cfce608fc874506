//! Waiting until the store has everything that the log holds at one moment. It goes by offsets,
//! so an idle partition is through at once, and no clock of a client has a say.

use std::time::Duration;

use weir_core::{PartitionId, RETRIES};
use weir_store::Tally;

use crate::Watch;
use crate::sample::covered;

const PAUSE: Duration = Duration::from_millis(500);

impl Watch {
    /// While it waits, `waits_for` is called with a partition that is still behind.
    pub async fn settle(&self, mut waits_for: impl FnMut(&PartitionId)) -> Result<Tally, String> {
        let mut sample = self.sample().await?;
        // Retry topics go in order: once a topic is stored, its retries are in the next topic.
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
