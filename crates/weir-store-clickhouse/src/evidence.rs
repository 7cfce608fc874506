//! The questions of the audit and of a trace.

use std::collections::{BTreeMap, HashMap};

use uuid::Uuid;
use weir_core::{
    Canary, DedupKey, Event, Loss, PartitionId, Record, Rejected, Timestamp, Topic, Warnings,
};

use super::ClickHouseStore;
use super::connection::{Failure, literal};
use super::rows;
use super::write::MAX_LOOKED_UP;
use weir_store::{
    AuditLookup, Found, LookupResult, MAX_RECEIPTS, Outcome, Receipt, Search, Summary,
};

/// The name of a receipt's outcome.
const OUTCOME: &str = "if(outcome = 'written', 'stored', toString(outcome))";
const PLACE: &str = "origin_topic, origin_partition, origin_offset";
const RECEIVED: &str = "toUnixTimestamp64Micro(received_at)";
pub(super) const IS_RELEASED: &str =
    "(origin_topic, origin_partition, origin_offset, received_at) IN released_rows";

/// Few JSON readers keep 128 bits, so it comes as text.
fn dedup_key(text: &str) -> DedupKey {
    DedupKey(text.parse().unwrap_or_default())
}

pub(super) fn list(dedup_keys: impl IntoIterator<Item = DedupKey>) -> String {
    Vec::from_iter(dedup_keys.into_iter().map(|it| format!("'{}'", it.0))).join(",")
}

impl ClickHouseStore {
    /// An item in quarantine is its own receipt.
    pub(super) async fn standings(
        &self,
        topic: &Topic,
        sought: &[AuditLookup],
    ) -> Result<Vec<LookupResult>, Failure> {
        let mut standings = Vec::new();
        for sought in sought.chunks(MAX_LOOKED_UP) {
            let ranges = AuditLookup::ranges(sought).into_iter();
            let ranges =
                ranges.map(|(partition, it)| (PartitionId { topic: topic.clone(), partition }, it));
            let within = self.within(&Vec::from_iter(ranges));
            let sql = format!(
                "SELECT origin_partition, origin_offset, {OUTCOME} FROM receipts WHERE {within}
                 UNION ALL
                 SELECT origin_partition, origin_offset, if({IS_RELEASED}, 'replayed', 'quarantined')
                 FROM quarantine_rows WHERE {within}"
            );
            let mut receipts = self.connection.select::<(u32, u64, Outcome)>(&sql).await?;
            receipts.sort_unstable();
            let receipts: HashMap<_, _> =
                receipts.into_iter().map(|(a, b, it)| ((a, b), it)).collect();

            let dedup_keys = list(sought.iter().map(|it| it.dedup_key.unwrap_or(DedupKey(0))));
            let sql = format!(
                "SELECT toString(identity), argMax(({PLACE}), version) FROM event_rows
                 WHERE identity IN ({dedup_keys}) GROUP BY identity"
            );
            let rows = self.connection.select::<(String, (Topic, u32, u64))>(&sql).await?;
            let rows: HashMap<_, _> =
                rows.into_iter().map(|(id, at)| (dedup_key(&id), at)).collect();
            standings.extend(sought.iter().map(|&AuditLookup { partition, offset, dedup_key }| {
                let row = dedup_key.and_then(|dedup_key| rows.get(&dedup_key));
                let is_another =
                    row.is_some_and(|at| (&at.0, at.1, at.2) != (topic, partition, offset));
                let receipt = receipts.get(&(partition, offset)).map(|outcome| match outcome {
                    Outcome::Stored if is_another => Outcome::Duplicate,
                    outcome => *outcome,
                });
                LookupResult {
                    receipt,
                    has_row: row.is_some() || receipt == Some(Outcome::Quarantined),
                }
            }));
        }
        Ok(standings)
    }

    pub(super) async fn count_distinct(&self) -> Result<u64, Failure> {
        let log = literal(&self.log_id);
        let sql = format!("SELECT count() FROM event_rows FINAL WHERE origin_log = {log}");
        let rows = self.connection.select::<(u64,)>(&sql).await?.first().map_or(0, |row| row.0);
        Ok(rows + self.removed().await?[1].events)
    }

    pub(super) async fn echoes(&self) -> Result<BTreeMap<PartitionId, Canary>, Failure> {
        let sql = format!(
            "SELECT origin_topic, origin_partition, {RECEIVED}, uuid, distinct_id, properties
             FROM canary_rows FINAL WHERE origin_log = {}",
            literal(&self.log_id)
        );
        let echo = |(topic, partition, micros, uuid, distinct_id, properties)| {
            let sent_at = Timestamp(micros);
            (PartitionId { topic, partition }, Canary { sent_at, uuid, distinct_id, properties })
        };
        Ok(self.connection.select(&sql).await?.into_iter().map(echo).collect())
    }

    pub(super) async fn missing(&self) -> Result<Vec<Loss>, Failure> {
        let sql = format!(
            "SELECT origin_topic, arrayJoin(ranges) FROM findings FINAL WHERE origin_log = {}",
            literal(&self.log_id)
        );
        let loss = |(topic, (partition, start, end, cause))| Loss {
            place: PartitionId { topic, partition },
            offsets: start..end,
            cause,
        };
        Ok(self
            .connection
            .select::<(_, (_, u64, u64, _))>(&sql)
            .await?
            .into_iter()
            .map(loss)
            .collect())
    }

    pub(super) async fn save_missing(
        &self,
        topic: &Topic,
        missing: &[Loss],
    ) -> Result<(), Failure> {
        let row = [(&*self.log_id, topic.as_str(), missing)];
        self.connection.insert(rows::FINDINGS, rows::chunks(&row, rows::findings)).await
    }

    pub(super) async fn search(&self, search: &Search) -> Result<Vec<Found>, Failure> {
        let Search { project, text, uuid, mentions: [id, other], limit } = search;
        let project = project.as_deref().map_or("!= ''".into(), |it| format!("= {}", literal(it)));
        let (text, id, other) = (literal(text), literal(id), literal(other));
        let newest = format!("AND project {project} ORDER BY received_at DESC LIMIT {limit}");
        let mut found = Vec::new();
        let mut add = |(topic, partition, offset), record: Record| {
            let (place, summary) = (PartitionId { topic, partition }, Summary::of(&record));
            found.push(Found { place, offset, summary });
        };

        let sql = format!(
            "SELECT ({PLACE}), {RECEIVED}, uuid, warnings, toString(identity), project, key_name,
                 event, distinct_id
             FROM event_rows FINAL WHERE (uuid = '{uuid}' OR distinct_id = {text}) {newest}"
        );
        type EventRow =
            ((Topic, u32, u64), i64, Uuid, Vec<String>, String, String, String, String, String);
        for row in self.connection.select::<EventRow>(&sql).await? {
            let (
                place,
                micros,
                uuid,
                warnings,
                id,
                ref project,
                ref key_name,
                ref name,
                ref distinct_id,
            ) = row;
            let (received_at, dedup_key) = (Timestamp(micros), dedup_key(&id));
            let warnings =
                warnings.iter().fold(Warnings::NONE, |all, it| all | Warnings::named(it));
            let (timestamp, client_timestamp, properties) = (received_at, None, "");
            add(
                place,
                Record::Event(Event {
                    received_at,
                    project,
                    key_name,
                    dedup_key,
                    uuid,
                    timestamp,
                    client_timestamp,
                    warnings,
                    name,
                    distinct_id,
                    properties,
                    ..Event::BLANK
                }),
            );
        }

        let once_events = Rejected::ONCE_EVENTS.map(literal).join(", ");
        let sql = format!(
            "SELECT ({PLACE}), {RECEIVED}, [project, key_name, source, reason, toValidUTF8(detail),
                 if(source IN ({once_events}), toValidUTF8(content), '')]
             FROM quarantine_rows FINAL
             WHERE (position(content, {id}) > 0 OR position(content, {other}) > 0)
                 AND NOT {IS_RELEASED} {newest}"
        );
        for (place, micros, texts) in self.connection.select::<(_, _, [String; 6])>(&sql).await? {
            let [project, key_name, source, reason, detail, original] =
                texts.each_ref().map(|it| &**it);
            let (received_at, original) = (Timestamp(micros), original.as_bytes());
            add(
                place,
                Record::Rejected(Rejected {
                    received_at,
                    project,
                    key_name,
                    source,
                    reason,
                    detail,
                    original,
                    request: "",
                }),
            );
        }
        Found::trim(&mut found, *limit);
        Ok(found)
    }

    pub(super) async fn search_receipts(
        &self,
        dedup_keys: &[DedupKey],
    ) -> Result<Vec<Receipt>, Failure> {
        let sql = format!(
            "SELECT DISTINCT {PLACE}, toString(identity), {OUTCOME}, reason FROM receipts
             WHERE origin_log = {} AND identity IN ({}) LIMIT {MAX_RECEIPTS}",
            literal(&self.log_id),
            list(dedup_keys.iter().copied())
        );
        let receipt = |(topic, partition, offset, id, outcome, reason): (_, _, _, String, _, _)| {
            let place = PartitionId { topic, partition };
            Receipt { place, offset, dedup_key: dedup_key(&id), outcome, reason }
        };
        Ok(self.connection.select(&sql).await?.into_iter().map(receipt).collect())
    }
}
