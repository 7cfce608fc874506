//! Dropping the versions that nothing in the log or in quarantine can need.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use weir_core::{Canary, Ranges, Record, Timestamp};

use crate::server::node::Node;

/// How finely the times in quarantine are told apart.
const GRAIN: Duration = Duration::from_secs(3_600);

impl Node {
    pub async fn expire_references(&self) -> Result<()> {
        let projects = self.projects.current();
        let changed =
            Vec::from_iter(projects.all().iter().filter(|it| it.references.versions().len() > 1));
        if !changed.is_empty() {
            // The log first: what leaves it for quarantine meanwhile is then seen there. The margin
            // is for an item that came and was replayed between two looks.
            let log_start = self.log_start().await?.minus(2 * self.reference.expiry_interval);
            let (quarantined, now) = (self.times_in_quarantine().await?, self.clock.now());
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

    /// No record that the log has was appended before this.
    async fn log_start(&self) -> Result<Timestamp> {
        let mut start = self.clock.now();
        for position in self.parts.log.positions().await?.iter().filter(|it| it.start < it.end) {
            let ranges = Ranges::from([(position.id.partition, position.start..position.end)]);
            let mut scan = self.parts.log.scan(&position.id.topic, &ranges).await?;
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
        let sql = format!(
            "SELECT DISTINCT project, {} FROM quarantine",
            self.own_queries.floor("received_at", GRAIN)
        );
        let (mut answer, mut times) = (self.own_queries.run(sql, None), BTreeSet::new());
        while let Some(rows) = answer.next().await? {
            times.extend(rows.into_iter().map(|(project, micros)| (project, Timestamp(micros))));
        }
        Ok(times)
    }
}
