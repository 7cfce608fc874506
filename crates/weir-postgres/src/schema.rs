//! Versioned migrations of Weir's tables.

use anyhow::{Result, ensure};
use tokio_postgres::Client;

/// The schema migrations, in order. Never edit one that has been released.
const MIGRATIONS: [&str; 2] = [include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];

/// Brings the tables up to date. All steps are one message and one transaction, so they finish even
/// if this node stops waiting, and hold no lock for a node that is cut off.
pub async fn migrate(client: &Client) -> Result<()> {
    let exists = client.query_one("SELECT to_regclass('weir_migrations') IS NOT NULL", &[]).await?;
    let (known, sql) = (MIGRATIONS.len() as i32, "SELECT max(version) FROM weir_migrations");
    let applied =
        if exists.try_get(0)? { client.query_one(sql, &[]).await?.try_get(0)? } else { 0 };
    ensure!(
        applied <= known,
        "its tables have version {applied}, and this Weir knows version {known}. \
         Run the release that migrated them, or a later one"
    );
    if applied == known {
        return Ok(());
    }
    // The lock makes nodes that start together take turns. Its number spells `weir`.
    let mut script = String::from(
        "SELECT pg_advisory_xact_lock(2003134834);
         CREATE TABLE IF NOT EXISTS weir_migrations (version integer PRIMARY KEY);",
    );
    for (version, statements) in (1..).zip(MIGRATIONS) {
        script += &format!(
            "DO $step$ BEGIN
                INSERT INTO weir_migrations VALUES ({version}) ON CONFLICT DO NOTHING;
                IF FOUND THEN {statements} END IF;
             END $step$;"
        );
    }
    Ok(client.batch_execute(&script).await?)
}
