//! How long rows stay, and how full the data directory is.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::block_in_place;
use weir_core::Depth;
use weir_fs::Fs;
use weir_log::disk::DiskOptions;
use weir_store::Removal;
use weir_watch::DISK_QUEUE;

use super::node::Node;
use crate::config::Config;

pub struct Room {
    event_retention: Option<Duration>,
    quarantine_retention: Option<Duration>,
    pub log: DiskOptions,
    /// Held through each removal, since ClickHouse would count the rows of two at once twice.
    pub removing: tokio::sync::Mutex<()>,
}

impl Room {
    pub fn of(config: &Config) -> Self {
        Self {
            event_retention: config.store.event_retention.map(|it| it.0),
            quarantine_retention: config.store.quarantine_retention.map(|it| it.0),
            log: config.log.options(),
            removing: Default::default(),
        }
    }

    /// Each round writes some parts again, so it is no more often than need be.
    pub fn expiry_interval(&self) -> Option<Duration> {
        let shortest = self.event_retention.into_iter().chain(self.quarantine_retention).min()?;
        Some((shortest / 24).clamp(Duration::from_secs(1), Duration::from_secs(6 * 3_600)))
    }
}

impl Node {
    pub async fn expire_rows(&self) -> Result<()> {
        let _removing = self.room.removing.lock().await;
        let [events, items] = [self.room.event_retention, self.room.quarantine_retention]
            .map(|retention| retention.map(|it| self.clock.now().minus(it)));
        let expired = self
            .parts
            .store
            .remove(
                Removal::Expired { events, items },
                &weir_watch::committed(&self.parts.log.positions().await?),
            )
            .await?;
        if expired.total() > 0 {
            tracing::info!(events = expired.events, items = expired.items, "rows have expired");
        }
        Ok(())
    }

    pub async fn measure_disk(&self) -> Result<()> {
        let started = Instant::now();
        block_in_place(|| self.parts.disk.measure())?;
        // So that even very many files take little of the time.
        tokio::time::sleep(started.elapsed() * 50).await;
        Ok(())
    }

    /// What must stay in the data directory, against the most that capture lets it hold.
    pub fn disk_depth(&self) -> Option<Depth> {
        let (log, disk) = (self.parts.disk_log.as_ref()?, &self.parts.disk);
        // The log's writers report a disk that does not answer.
        let (space, used) = (disk.space(&self.parts.dir).ok()?, disk.used_bytes());
        let advice = "Capture then answers 503. Raise disk.max_size or free the disk, or make room \
                      with `weir events delete`, `weir quarantine delete`, `weir person erase` \
                      or store.event_retention";
        Some(Depth {
            queue: DISK_QUEUE.into(),
            held: used.saturating_sub(log.spare_bytes()),
            capacity: (used + space.free_bytes)
                .saturating_sub(self.room.log.reserve_of(space.total_bytes)),
            advice: Some(advice),
        })
    }
}
