//! Rebuilds the first release's `event_rows`, which has no partitions, while Weir goes on using it.
//!
//! 1. A shadow table gets the new layout, and a materialized view copies each insert there.
//! 2. A pass over the dedup keys copies the rows that the shadow lacks, and checks each range.
//! 3. A second pass finds what the view missed meanwhile, as in a crash of ClickHouse.
//! 4. The two tables exchange their names, so that users' views stay where they are.
//! 5. After a third pass, the old table is dropped.
//!
//! Each step works out from the tables what is left to do, so any node can carry on after a crash.

use weir_core::DedupKey;

use super::block::Block;
use super::canaries::FIRST_EVENT_KEY;
use super::connection::{Failure, Result, Which};
use super::database::{Database, dedup_key};
use super::dedup::hide_copies;
use super::schema::{self, IS_FIRST_LAYOUT, PROGRESS, SHADOW, literal};

const FEED: &str = "event_rows_shadow_feed";
/// The rows in one range, which bounds the memory of a step, and how long an erasure waits for one.
const RANGE_ROWS: usize = 200_000;
const PASSES_BEFORE_EXCHANGE: u8 = 2;

pub(super) struct Layout {
    /// Whether `event_rows` is the old table.
    is_old: bool,
    pub has_shadow: bool,
    has_feed: bool,
    has_progress: bool,
    /// Changes with each table that is exchanged or made anew, so that earlier progress is void.
    id: u64,
    old_rows: u64,
}

impl Layout {
    pub async fn of(db: &Database) -> Result<Self> {
        let sql = format!(
            "SELECT toBool(countIf(name = 'event_rows' AND {IS_FIRST_LAYOUT})), toBool(countIf(name = '{SHADOW}')),
                 toBool(countIf(name = '{FEED}')), toBool(countIf(name = '{PROGRESS}')),
                 groupBitXor(cityHash64(name, uuid)), sumIf(ifNull(total_rows, 0), {IS_FIRST_LAYOUT})
             FROM system.tables
             WHERE database = currentDatabase() AND name IN ('event_rows', '{SHADOW}', '{FEED}', '{PROGRESS}')"
        );
        let (is_old, has_shadow, has_feed, has_progress, id, old_rows) = db.select(&sql).await?[0];
        Ok(Self { is_old, has_shadow, has_feed, has_progress, id, old_rows })
    }

    pub fn is_unfinished(&self) -> bool {
        self.is_old || self.has_shadow || self.has_progress
    }

    pub fn source(&self) -> &'static str {
        if self.is_old { "event_rows" } else { SHADOW }
    }

    pub fn target(&self) -> &'static str {
        if self.is_old { SHADOW } else { "event_rows" }
    }

    fn passes(&self) -> u8 {
        if self.is_old { PASSES_BEFORE_EXCHANGE } else { 1 }
    }
}

/// The pass that is under way, the first key that it has not reached, and the rows before that.
async fn progress(db: &Database, layout: &Layout) -> Result<(u8, DedupKey, u64)> {
    let sql = format!(
        "SELECT pass, toString(next_key), rows FROM {PROGRESS} WHERE layout = {} ORDER BY pass DESC, next_key DESC LIMIT 1",
        layout.id
    );
    let saved = db.select::<(u8, String, u64)>(&sql).await?.pop();
    Ok(saved.map_or((0, DedupKey(FIRST_EVENT_KEY), 0), |it| (it.0, dedup_key(&it.1), it.2)))
}

/// About how many rows the first pass has yet to copy. It is 0 only once the rebuild is done.
pub(super) async fn rows_left(db: &Database) -> Result<u64> {
    let layout = Layout::of(db).await?;
    let left = match layout {
        Layout { is_old: true, has_progress: true, .. } => match progress(db, &layout).await? {
            (0, _, copied) => layout.old_rows.saturating_sub(copied),
            _ => 0,
        },
        Layout { is_old: true, .. } => layout.old_rows,
        _ => 0,
    };
    Ok(left.max(layout.is_unfinished().into()))
}

/// Does the next step. Returns whether there was one.
pub(super) async fn step(db: &Database) -> Result<bool> {
    let _rearranging = db.rearranging.lock().await;
    let layout = Layout::of(db).await?;
    if !layout.is_unfinished() {
        return Ok(false);
    }
    if layout.is_old && !(layout.has_shadow && layout.has_feed && layout.has_progress) {
        return begin(db).await.map(|()| true);
    }
    // The feed goes first, and only after the last pass.
    if !layout.has_feed {
        return finish(db).await.map(|()| true);
    }
    match progress(db, &layout).await? {
        (pass, first, rows) if pass < layout.passes() => {
            copy_range(db, &layout, pass, first, rows).await?
        }
        _ if !is_settled(db, &layout).await? => {}
        _ if layout.is_old => {
            db.define(&format!(
                "EXCHANGE TABLES {{db}}.event_rows AND {{db}}.{SHADOW} {{on_cluster}}"
            ))
            .await?
        }
        _ => finish(db).await?,
    }
    Ok(true)
}

/// Whether the layout holds once all replicas have run the statements in their queues. An exchange that
/// is still there would otherwise be followed by a second.
async fn is_settled(db: &Database, layout: &Layout) -> Result<bool> {
    db.sync_replicas("FROM event_rows", Which::All).await?;
    Ok(Layout::of(db).await?.id == layout.id)
}

fn columns() -> String {
    Block::for_event_rows(&[]).names.join(", ") + ", version, is_deleted"
}

async fn begin(db: &Database) -> Result<()> {
    tracing::info!("rebuilding ClickHouse's `event_rows` with partitions");
    db.define(&format!(
        "{}CREATE TABLE IF NOT EXISTS {{db}}.{PROGRESS} {{on_cluster}} (layout UInt64, pass UInt8, next_key UInt128, rows UInt64)
         ENGINE = {{replicated}}MergeTree ORDER BY (layout, pass, next_key) SETTINGS {{synced}};
         CREATE MATERIALIZED VIEW IF NOT EXISTS {{db}}.{FEED} {{on_cluster}} TO {{db}}.{SHADOW} AS SELECT {} FROM {{db}}.event_rows",
        schema::table_of_events(SHADOW),
        columns()
    ))
    .await
}

async fn finish(db: &Database) -> Result<()> {
    db.define(&format!(
        "DROP VIEW IF EXISTS {{db}}.{FEED} {{on_cluster}};
         DROP TABLE IF EXISTS {{db}}.{SHADOW} {{on_cluster}} SYNC SETTINGS max_table_size_to_drop = 0;
         DROP TABLE IF EXISTS {{db}}.{PROGRESS} {{on_cluster}} SYNC"
    ))
    .await?;
    tracing::info!("ClickHouse's `event_rows` is rebuilt, and the old table is dropped");
    Ok(())
}

async fn copy_range(
    db: &Database,
    layout: &Layout,
    pass: u8,
    first: DedupKey,
    rows: u64,
) -> Result<()> {
    let (source, target, columns) = (layout.source(), layout.target(), columns());
    let from = format!("identity >= toUInt128('{}')", first.0);
    let sql = format!(
        "SELECT toString(identity) FROM (
             SELECT identity FROM {source} WHERE identity > toUInt128('{}') ORDER BY identity LIMIT 1 OFFSET {RANGE_ROWS}
         )",
        first.0
    );
    let end = db.select::<(String,)>(&sql).await?.pop().map(|it| it.0);
    let range =
        end.iter().fold(from, |from, end| format!("{from} AND identity < toUInt128('{end}')"));
    let by_key = |condition: &str| {
        format!(
            "SELECT identity, maxIf(version, is_source) > maxIf(version, NOT is_source) AS is_missing FROM (
                 SELECT identity, version, true AS is_source FROM {source} WHERE {range} AND {condition}
                 UNION ALL SELECT identity, version, false FROM {target} WHERE {range}
             ) GROUP BY identity HAVING max(is_source)"
        )
    };
    let now = db.select::<(u64,)>("SELECT toUnixTimestamp64Micro(now64(6))").await?[0].0;
    let copy = format!(
        "INSERT INTO {target} ({columns}) SELECT {columns} FROM {source} FINAL
         WHERE {range} AND identity IN (SELECT identity FROM ({}) WHERE is_missing)",
        by_key("true")
    );
    db.execute_long(&copy, Some(&copy_id(db))).await?;
    hide_copies(db, target, &range).await?;

    // A later insert may have reached the one table and not yet the other.
    let is_earlier = format!("version > toUInt128('{}')", !(u128::from(now) << 64));
    let sql = format!("SELECT count(), countIf(is_missing) FROM ({})", by_key(&is_earlier));
    let (counted, missing) = db.select::<(u64, u64)>(&sql).await?[0];
    if missing > 0 {
        let message = format!(
            "the rebuilt table lacks {missing} of {counted} events, so they are copied again"
        );
        return Err(Failure { message, code: None });
    }
    let (pass, next, rows) = match end {
        Some(end) => (pass, end, rows + counted),
        None => {
            tracing::info!(
                events = rows + counted,
                "the rebuilt table has each event of the old one"
            );
            (pass + 1, FIRST_EVENT_KEY.to_string(), 0)
        }
    };
    db.execute_in_database(&format!(
        "INSERT INTO {PROGRESS} SELECT {}, {pass}, toUInt128('{next}'), {rows}",
        layout.id
    ))
    .await
}

fn copy_id(db: &Database) -> String {
    format!("weir-rebuild-{}", db.options.database)
}

/// Ends a copy that is under way, whichever node began it.
pub(super) async fn cancel_copy(db: &Database) -> Result<()> {
    db.define(&format!("KILL QUERY {{on_cluster}} WHERE query_id = {} SYNC", literal(&copy_id(db))))
        .await
}
