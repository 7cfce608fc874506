//! Waiting until the store has everything that the log holds at one moment. It goes by offsets,
//! so an idle partition is through at once, and no clock of a client has a say.

use std::time::Duration;

use weir_core::{PartitionId, RETRIES};
use weir_store::Tally;

use crate::Watch;
use crate::sample::{Sample, covered};

const PAUSE: Duration = Duration::from_millis(500);

impl Watch {
    /// `waits_for` is told a partition that is not through yet.
    pub async fn settle(&self, mut waits_for: impl FnMut(&PartitionId)) -> Result<Tally, String> {
        let mut sample = Sample::take(&*self.log, &*self.store).await?;
        // An event that leaves one topic for a retry is in the next by then.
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
                tokio::time::sleep(PAUSE).await;
                sample = Sample::take(&*self.log, &*self.store).await?;
            }
        }
        sample.tally
    }
}
