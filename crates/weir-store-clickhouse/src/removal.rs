//! Erasure and retention, in steps that any process can finish.
//!
//! A step first lists its rows in `doomed_rows`. All that follows goes by that list and may be
//! repeated, so each row is counted once. Only sealed rows are listed, since the tail is counted
//! from its rows.

use std::collections::BTreeMap;

use uuid::Uuid;
use weir_core::erasure::{Erasures, Filter, IMPORT_PREFIX, Order, Removed, Scope};
use weir_core::{Frontier, Record, Rejected, Timestamp};

use super::ClickHouseStore;
use super::connection::{Failure, literal};
use super::evidence::IS_RELEASED;
use super::rows::{self, chunks};
use super::write::MAX_LOOKED_UP;
use weir_store::{Removal, StoreError};

/// In one condition. ClickHouse takes a query of 256 KiB.
const MAX_ALTERNATIVES: usize = 1_000;
const ORIGIN: &str = "origin_log, origin_topic, origin_partition, origin_offset";
const ITEM: &str =
    "cityHash64(origin_log, origin_topic, origin_partition, origin_offset, content_hash)";

/// The rows of a table that meet a condition.
enum Rows {
    Events(String),
    Items(String),
}

impl ClickHouseStore {
    /// For the hash of each id that has been erased here, when that was last ordered. `None` if
    /// those are the expected ones, as far as their count and the sum of their times can tell.
    pub(crate) async fn read_erased_ids(
        &self,
        expected: &BTreeMap<Uuid, Timestamp>,
    ) -> Result<Option<BTreeMap<Uuid, Timestamp>>, StoreError> {
        let sum = expected.values().fold(0_i64, |sum, at| sum.wrapping_add(at.0));
        let time = "toUnixTimestamp64Micro(erased_at)";
        self.with_tables(async {
            let sql = format!("SELECT count(), sumWithOverflow({time}) FROM erased_ids FINAL");
            if self.connection.select::<(usize, i64)>(&sql).await? == [(expected.len(), sum)] {
                return Ok(None);
            }
            let (sql, mut found) =
                (format!("SELECT erased, {time} FROM erased_ids FINAL"), BTreeMap::new());
            let visit = |(id, at): (Uuid, i64)| _ = found.insert(id, Timestamp(at));
            self.connection.for_each_row(&sql, visit).await?;
            Ok::<_, Failure>(Some(found))
        })
        .await
    }

    pub(super) async fn remove_rows(
        &self,
        removal: Removal<'_>,
        committed: &Frontier,
    ) -> Result<Removed, Failure> {
        let mut removed = Removed::default();
        let unfinished = "SELECT DISTINCT step FROM doomed_rows";
        for (step,) in self.connection.select::<(String,)>(unfinished).await? {
            removed = removed.plus(self.finish_step(&step).await?);
        }
        while self.seal_a_step(committed).await? {}
        let before = |time: Timestamp| format!("received_at < {}", time.to_sql());
        let (all_rows, is_expiry) = match removal {
            Removal::Erased { all, new } => (self.prepare_erasure(all, new).await?, false),
            Removal::Expired { events, items } => {
                let rows =
                    [events.map(before).map(Rows::Events), items.map(before).map(Rows::Items)];
                (rows.into_iter().flatten().collect(), true)
            }
        };
        for rows in all_rows {
            let step = self.connection.select::<(Uuid,)>("SELECT generateUUIDv4()").await?[0].0;
            self.list(&step.to_string(), is_expiry, rows).await?;
            removed = removed.plus(self.finish_step(&step.to_string()).await?);
        }
        Ok(removed)
    }

    /// What has been erased, and what has expired, of this log's rows.
    pub(super) async fn removed(&self) -> Result<[Removed; 2], Failure> {
        let sql = format!(
            "SELECT is_expiry, sum(events), sum(items) FROM removals FINAL WHERE origin_log = {}
             GROUP BY is_expiry",
            literal(&self.log_id)
        );
        let mut removed = [Removed::default(); 2];
        for (is_expiry, events, items) in self.connection.select::<(bool, _, _)>(&sql).await? {
            removed[usize::from(is_expiry)] = Removed { events, items };
        }
        Ok(removed)
    }

    pub(super) async fn mutate(&self, table: &str, change: &str) -> Result<(), Failure> {
        self.connection.execute_patiently(&format!("ALTER TABLE {table} {change}")).await
    }

    /// Gives those who return their new person ids.
    pub(super) async fn note_erased(&self, orders: &[impl AsRef<Order>]) -> Result<bool, Failure> {
        let mut ids = Vec::new();
        for Order { at, scope, .. } in orders.iter().map(AsRef::as_ref) {
            if let Scope::Persons(persons) = scope {
                ids.extend(persons.iter().map(|id| (*id, *at)));
            }
        }
        self.connection.insert(rows::ERASED, chunks(&ids, rows::erased)).await?;
        Ok(!ids.is_empty())
    }

    /// Does what changes no count, and returns the rows that are left to remove.
    async fn prepare_erasure(
        &self,
        all: &Erasures,
        new: &[impl AsRef<Order>],
    ) -> Result<Vec<Rows>, Failure> {
        let mut rows = Vec::new();
        for Order { project, at, scope, .. } in new.iter().map(AsRef::as_ref) {
            let condition = |filter: &Filter, columns| {
                let (project, filter) = (literal(project), filter.to_sql(columns, literal));
                format!("project = {project} AND received_at <= {} AND {filter}", at.to_sql())
            };
            match scope {
                Scope::Persons(_) => {}
                Scope::Events { filter, .. } => {
                    rows.push(Rows::Events(condition(filter, ["event", "timestamp"])))
                }
                Scope::Quarantine(filter) => {
                    rows.push(Rows::Items(condition(filter, ["reason", "received_at"])))
                }
            }
        }
        if !self.note_erased(new).await? {
            return Ok(rows);
        }
        // As in `Erasures::covers`.
        rows.push(Rows::Events(format!(
            "erased = derived_person_id AND (received_at <= erased_at
                 OR startsWith(origin_topic, 'historical') AND (timestamp <= erased_at
                     OR timestamp = received_at AND startsWith(key_name, '{IMPORT_PREFIX}')))"
        )));
        let ahead = new.iter().flat_map(|order| &order.as_ref().dated_ahead);
        let ahead =
            ahead.map(|(id, last)| format!("erased = '{id}' AND timestamp <= {}", last.to_sql()));
        rows.extend(Vec::from_iter(ahead).chunks(MAX_ALTERNATIVES).map(|it| {
            Rows::Events(format!(
                "startsWith(origin_topic, 'historical') AND ({})",
                it.join(" OR ")
            ))
        }));
        let items = self.covered_items(all).await?;
        rows.extend(
            items
                .chunks(MAX_LOOKED_UP)
                .map(|it| Rows::Items(format!("{ITEM} IN ({})", it.join(",")))),
        );
        self.blank_reasons(all).await?;

        // A version is the time of its change. Those from before the erasure are left by a restore,
        // and the others are of an id that has returned, which merges would take their time over.
        let theirs = "entity IN (SELECT erased FROM erased_ids)";
        let latest = "SELECT entity, max(version) FROM profile_rows AS rows
             JOIN (SELECT erased, erased_at FROM erased_ids FINAL) AS ids ON rows.entity = ids.erased
             WHERE version > toUnixTimestamp64Micro(erased_at) GROUP BY entity";
        self.mutate(
            "profile_rows",
            &format!("DELETE WHERE {theirs} AND (entity, version) NOT IN ({latest})"),
        )
        .await?;
        Ok(rows)
    }

    async fn covered_items(&self, erasures: &Erasures) -> Result<Vec<String>, Failure> {
        let sql = format!(
            "SELECT toString({ITEM}), toUnixTimestamp64Micro(received_at),
                 [project, key_name, source, reason, toValidUTF8(content), request] FROM quarantine_rows"
        );
        let mut covered = Vec::new();
        let visit = |(hash, micros, texts): (String, i64, [String; 6])| {
            let [project, key_name, source, reason, content, request] =
                texts.each_ref().map(|it| &**it);
            let (received_at, detail, original) = (Timestamp(micros), "", content.as_bytes());
            let item = Rejected {
                received_at,
                project,
                key_name,
                source,
                reason,
                detail,
                original,
                request,
            };
            covered.extend(erasures.covers(&Record::Rejected(item), true).then_some(hash));
        };
        self.connection.for_each_row(&sql, visit).await?;
        Ok(covered)
    }

    /// A worker may have named the person in its reason for dropping an event.
    async fn blank_reasons(&self, erasures: &Erasures) -> Result<(), Failure> {
        let sql = "SELECT DISTINCT toString(cityHash64(reason)), toValidUTF8(reason) FROM receipts WHERE reason != ''";
        let mut named = Vec::new();
        let visit = |(hash, reason): (String, String)| {
            named.extend(erasures.is_named_in(&reason).then_some(hash))
        };
        self.connection.for_each_row(sql, visit).await?;
        for hashes in named.chunks(MAX_LOOKED_UP) {
            let change = format!(
                "UPDATE identity = 0, reason = '' WHERE cityHash64(reason) IN ({})",
                hashes.join(",")
            );
            self.mutate("receipts", &change).await?;
        }
        Ok(())
    }

    async fn list(&self, step: &str, is_expiry: bool, rows: Rows) -> Result<(), Failure> {
        let found = match rows {
            Rows::Events(condition) => format!(
                "SELECT 'event' AS kind, identity, received_at, {ORIGIN} FROM event_rows AS rows FINAL
                 LEFT ANY JOIN (SELECT erased, erased_at FROM erased_ids FINAL) AS ids
                 ON rows.derived_person_id = ids.erased WHERE project != '' AND {condition}"
            ),
            Rows::Items(condition) => format!(
                "SELECT if({IS_RELEASED}, 'replayed_item', 'item') AS kind, toUInt128(0) AS identity,
                     received_at, {ORIGIN}
                 FROM quarantine_rows FINAL WHERE reason != '' AND {condition}"
            ),
        };
        let sql = format!(
            "INSERT INTO doomed_rows SELECT '{step}', {is_expiry}, kind, identity, received_at, {ORIGIN}
             FROM ({found}) AS found
             LEFT ANY JOIN (SELECT origin_log, origin_topic, origin_partition, next_offset FROM seals FINAL)
                 AS seals USING (origin_log, origin_topic, origin_partition)
             WHERE origin_log != {} OR origin_offset < next_offset",
            literal(&self.log_id)
        );
        self.connection.execute_patiently(&sql).await
    }

    async fn finish_step(&self, step: &str) -> Result<Removed, Failure> {
        let (step, log) = (literal(step), literal(&self.log_id));
        let listed = format!("FROM doomed_rows WHERE step = {step}");
        let counts = "countIf(kind = 'event'), countIf(kind = 'item')";
        let sql = format!("SELECT {counts}, count(), max(is_expiry) {listed}");
        let (events, items, all, is_expiry) =
            self.connection.select::<(u64, u64, u64, bool)>(&sql).await?[0];
        if all == 0 {
            return Ok(Removed::default());
        }
        let reason = literal(if is_expiry { weir_store::EXPIRED } else { "" });
        let mut statements = vec![format!(
            "INSERT INTO removals SELECT step, origin_log, is_expiry, {counts} {listed}
             GROUP BY step, origin_log, is_expiry"
        )];
        if events > 0 {
            let theirs = format!("identity IN (SELECT identity {listed} AND kind = 'event')");
            statements.extend([
                format!(
                    "ALTER TABLE receipts UPDATE identity = 0, reason = {reason},
                         outcome = if(outcome = 'written', 'erased', toString(outcome)) WHERE {theirs}"
                ),
                format!("ALTER TABLE recent_event_rows DELETE WHERE {theirs}"),
                format!("ALTER TABLE event_rows DELETE WHERE {theirs}"),
            ]);
        }
        if all > events {
            statements.extend([
                // An item is its own receipt, and the accounts count replays by their rows.
                format!(
                    "INSERT INTO receipts (outcome, reason, {ORIGIN})
                     SELECT 'erased', {reason}, {ORIGIN} {listed} AND kind = 'item' AND origin_log = {log}"
                ),
                format!(
                    "INSERT INTO quarantine_rows (received_at, {ORIGIN})
                     SELECT received_at, {ORIGIN} {listed} AND kind = 'replayed_item'"
                ),
                format!(
                    "ALTER TABLE quarantine_rows DELETE WHERE reason != ''
                     AND (received_at, {ORIGIN}) IN (SELECT received_at, {ORIGIN} {listed} AND kind != 'event')"
                ),
            ]);
        }
        statements.push(format!("ALTER TABLE doomed_rows DROP PARTITION {step}"));
        for statement in statements {
            self.connection.execute_patiently(&statement).await?;
        }
        Ok(Removed { events, items })
    }
}
