//! Deletes the versions of reference data that no event in the log or in quarantine still needs.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use weir_core::{Canary, Clock, Ranges, Record, SystemClock, Timestamp};
use weir_runtime::heartbeat;

use super::ReferenceData;

/// Quarantined items' receipt times are rounded down to this when matched against versions.
const GRAIN: Duration = Duration::from_secs(3_600);

impl ReferenceData {
    pub async fn expire_references(&self) -> Result<()> {
        let projects = self.projects.current();
        let changed =
            Vec::from_iter(projects.all().iter().filter(|it| it.references.versions().len() > 1));
        if !changed.is_empty() {
            // Read the log before quarantine, so that an event moving between them is not missed.
            // The margin covers an item that was quarantined and replayed between two runs.
            let log_start = self.log_start().await?.minus(2 * self.expiry_interval);
            let (quarantined, now) = (self.times_in_quarantine().await?, SystemClock.now());
            let expire = self.projects.change(|projects| {
                for name in changed.iter().map(|it| &it.name) {
                    let is_quarantined = |since: Timestamp, end| {
                        let first = quarantined.range((name.clone(), since.floor(GRAIN))..).next();
                        first.is_some_and(|(project, at)| project == name && *at < end)
                    };
                    projects
                        .change_references(name, |it| it.expire(log_start, is_quarantined, now))?;
                }
                Ok(())
            });
            expire.await?;
        }
        self.tidy_shared_snapshots().await
    }

    /// The earliest receipt time among the first records of the log's partitions.
    async fn log_start(&self) -> Result<Timestamp> {
        let mut start = SystemClock.now();
        for position in self.log.positions().await?.iter().filter(|it| it.start < it.end) {
            heartbeat();
            let ranges = Ranges::from([(position.id.partition, position.start..position.end)]);
            let mut scan = self.log.scan(&position.id.topic, &ranges).await?;
            while let Some(records) = scan.next().await? {
                let time = |value| {
                    let canary = Canary::decode(value).map(Record::Event);
                    canary.or(Record::decode_any(value).ok()).map(|it| it.received_at())
                };
                if let Some(first) = records.iter().find_map(|it| time(&it.value)) {
                    start = start.min(first);
                    break;
                }
            }
        }
        Ok(start)
    }

    async fn times_in_quarantine(&self) -> Result<BTreeSet<(String, Timestamp)>> {
        let hour = self.sql.floor("received_at", GRAIN);
        let sql = format!("SELECT DISTINCT project, {hour} FROM quarantine");
        let (mut answer, mut times) = (self.sql.run(sql, None), BTreeSet::new());
        while let Some(rows) = answer.next().await? {
            times.extend(rows.into_iter().map(|(project, micros)| (project, Timestamp(micros))));
        }
        Ok(times)
    }
}
