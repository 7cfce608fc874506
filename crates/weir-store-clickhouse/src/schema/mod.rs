//! The statements that define the tables and views.

use std::collections::BTreeSet;

pub use weir_core::tables::clickhouse_literal as literal;
use weir_core::tables::user_tables;

use super::{ClickHouseOptions, members};

/// The first release wrote version 1.
pub(super) const VERSION: usize = 6;
const EVENT_ROWS: &str = include_str!("event_rows.sql");
const TABLES: &str = include_str!("tables.sql");
pub(super) const UPGRADE: &str = include_str!("upgrade.sql");
const VIEWS: &str = include_str!("views.sql");
const ROW_VERSION: &str =
    "bitNot(bitShiftLeft(toUInt128(toUnixTimestamp64Micro(now64(6))), 64) + origin_offset)";
/// The writer computes the same in `dedup`.
const SORTING_HASH: &str =
    "CRC32(concat(event, ' ', toInt32(toDate32(timestamp)), ' ', distinct_id))";

/// The tables of the rebuild.
pub(super) const SHADOW: &str = "event_rows_shadow";
pub(super) const PROGRESS: &str = "rebuild_progress";
/// A condition on `system.tables`.
pub(super) const IS_FIRST_LAYOUT: &str = "sorting_key = 'identity'";

/// The joins that give `event_rows AS rows` the columns of [`PERSON_ID`].
pub(super) const LINKS: &str = "\
LEFT ANY JOIN (
    SELECT entity, toNullable(person_id) AS linked_to
    FROM {db}.profile_rows FINAL
    WHERE NOT is_group AND person_id != entity{of_project}
) AS links ON rows.derived_person_id = links.entity
LEFT ANY JOIN (
    SELECT erased, toNullable(successor) AS new_id FROM {db}.erased_ids FINAL
) AS returned ON ifNull(links.linked_to, rows.derived_person_id) = returned.erased";
pub(super) const PERSON_ID: &str = "ifNull(new_id, ifNull(linked_to, derived_person_id))";

const BOOKKEEPING: &str = "\
CREATE DATABASE IF NOT EXISTS {db} {on_cluster};

CREATE TABLE IF NOT EXISTS {db}.migrations {on_cluster} (version UInt32, applied_at DateTime DEFAULT now())
ENGINE = {replicated}ReplacingMergeTree
ORDER BY version
SETTINGS {synced};
";

/// Table settings for fsync. Without the last two, a power cut after a merge could lose its rows.
const SYNCED: &str =
    "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1";

/// The views that users can query: those of every store, plus ClickHouse's `recent_events`.
pub(super) fn user_views() -> impl Iterator<Item = &'static str> {
    user_tables().into_iter().map(|(name, _)| name).chain(["recent_events"])
}

/// Everything that Weir would run on an empty server.
pub fn ddl(options: &ClickHouseOptions) -> String {
    script("", options)
}

/// Returns DDL for a database of views on one project's rows, and a user who can read only those.
/// The views run with their definer's rights, so that user needs none on Weir's tables.
pub fn reader_ddl(options: &ClickHouseOptions, project: &str, password: &str) -> String {
    let name = format!("`{}_read_{project}`", options.database);
    let mut script = format!("CREATE DATABASE IF NOT EXISTS {name} {{on_cluster}};\n");
    for view in user_views() {
        script += &format!(
            "CREATE OR REPLACE VIEW {name}.{view} {{on_cluster}} DEFINER = CURRENT_USER SQL SECURITY DEFINER\n  \
             AS SELECT * FROM {{db}}.{view} WHERE project = {};\n",
            literal(project)
        );
    }
    script += &format!(
        "CREATE USER IF NOT EXISTS {name} {{on_cluster}} IDENTIFIED WITH sha256_password BY {}\n  \
         DEFAULT DATABASE {name} SETTINGS readonly = 2 CONST, additional_table_filters = '{{}}' CONST;\n\
         GRANT {{on_cluster}} SELECT ON {name}.* TO {name};\n",
        literal(password)
    );
    fill(&script, options)
}

pub(super) fn script(upgrade: &str, options: &ClickHouseOptions) -> String {
    let done = format!("INSERT INTO {{db}}.migrations (version) SELECT {VERSION};\n");
    let upgrade = upgrade.replace("{members}", &members::definitions("ADD COLUMN IF NOT EXISTS "));
    let parts = [BOOKKEEPING, &table_of_events("event_rows"), TABLES, &upgrade, &views(), &done];
    fill(&parts.join("\n"), options)
}

pub(super) fn table_of_events(name: &str) -> String {
    EVENT_ROWS.replace("{table}", name).replace("{members}", &members::definitions(""))
}

/// Whether this is one of the tables that Weir reads and writes, other than `migrations`.
fn is_table(name: &str) -> bool {
    ["event_rows", SHADOW, PROGRESS].contains(&name)
        || TABLES.contains(&format!("{{db}}.{name} {{"))
}

/// The statements that define the views.
pub(super) fn views() -> String {
    VIEWS.replace("{links}", &LINKS.replace("{of_project}", "")).replace("{person_id}", PERSON_ID)
}

/// A statement, and the definitions of the views that it reads.
pub(super) fn with_its_views(sql: &str) -> String {
    let mut all = sql.to_owned();
    // A view reads only those before it.
    for view in views().rsplit(";\n") {
        let name = view.split("{db}.").nth(1).and_then(|it| it.split(' ').next());
        if name.is_some_and(|name| sources_of(&all).contains(name)) {
            all = format!("{all}\n{view}");
        }
    }
    all
}

pub(super) fn fill(template: &str, options: &ClickHouseOptions) -> String {
    let on_cluster =
        options.cluster.as_deref().map(|name| format!(" ON CLUSTER {}", literal(name)));
    template
        .replace("{db}", &format!("`{}`", options.database))
        .replace("{replicated}", if on_cluster.is_some() { "Replicated" } else { "" })
        .replace("{synced}", SYNCED)
        .replace("{version}", ROW_VERSION)
        .replace("{sorting_hash}", SORTING_HASH)
        .replace(" {on_cluster}", &on_cluster.unwrap_or_default())
}

/// The words of a statement that may name a table or a view.
fn sources_of(sql: &str) -> BTreeSet<&str> {
    let words = || sql.split_whitespace().map(|it| it.trim_start_matches("{db}."));
    let sources = words().zip(words().skip(1)).filter(|it| ["FROM", "JOIN", "IN"].contains(&it.0));
    sources.map(|it| it.1.trim_end_matches([')', ',', ';'])).collect()
}

/// Weir's tables that a statement selects from.
pub(super) fn tables_read_by(sql: &str) -> impl Iterator<Item = &str> {
    sources_of(sql).into_iter().filter(|it| is_table(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_waits_for_the_tables_behind_its_views_and_for_no_others() {
        for (sql, tables) in [
            ("SELECT 1 FROM (SELECT project FROM event_rows AS rows FINAL)", "event_rows"),
            ("SELECT 1 FROM (SELECT project FROM persons WHERE true)", "erased_ids profile_rows"),
            (
                "SELECT 1 FROM late_events",
                "count_rows erased_ids event_rows profile_rows window_progress",
            ),
        ] {
            assert_eq!(Vec::from_iter(tables_read_by(&with_its_views(sql))).join(" "), tables);
        }
    }
}
