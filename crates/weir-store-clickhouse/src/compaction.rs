//! Merges each partition of `event_rows` that no longer grows into one part. `FINAL` reads such a
//! partition as a plain table, and otherwise holds a block of each part in memory.

use super::connection::Result;
use super::database::Database;
use super::schema::literal;

/// Partitions of past days and of imports that have had no new part for a minute. The rest of
/// ClickHouse's merges would wait too long for one of over 50 GB.
const DUE: &str = "
    SELECT partition_id FROM system.parts
    WHERE active AND database = currentDatabase() AND table = 'event_rows' AND partition_id != 'all'
    GROUP BY partition_id, partition
    HAVING (count() > 1 OR max(level) = 0) AND sum(bytes_on_disk) < 50e9 AND max(modification_time) < now() - 60
        AND NOT startsWith(partition, '(''1970-01-01''') AND partition != toString((toDate(now(), 'UTC'), 0))
    ORDER BY count() DESC";

pub(super) async fn compact(db: &Database) -> Result<()> {
    for (id,) in db.select::<(String,)>(DUE).await? {
        let sql = format!("OPTIMIZE TABLE event_rows PARTITION ID {} FINAL", literal(&id));
        db.execute_long(&sql, None).await?;
    }
    Ok(())
}
