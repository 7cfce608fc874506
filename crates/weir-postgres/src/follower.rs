//! Stores persons in PostgreSQL by applying the identity changelog. Keys and values are `bytea`,
//! since PostgreSQL's `text` cannot hold NUL.

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;
use weir_core::Offsets;
use weir_core::erasure::Erasures;
use weir_identity::follower::{Follower, KEYS_AT_ONCE, Sink, Values};
use weir_identity::{Entity, EntityKey, Error, Subject};

use crate::Postgres;

/// The most rows in one statement, so that the statement ends within the timeout.
const MAX_ROWS: usize = 2_000;

const POSITIONS: &str = "SELECT partition, next_offset FROM weir_entity_positions WHERE log = $1";
const PUT_VALUES: &str = "
    INSERT INTO weir_entities AS old SELECT * FROM unnest($1::bytea[], $2::bigint[], $3::bytea[])
    ON CONFLICT (key) DO UPDATE SET version = excluded.version, value = excluded.value
    WHERE old.version < excluded.version";
const DELETE: &str = "DELETE FROM weir_entities WHERE key = ANY($1)";
const DELETE_ERASED: &str = "
    DELETE FROM weir_entities USING unnest($1::bytea[], $2::bigint[]) AS erased (id, micros)
    WHERE key = erased.id AND version <= erased.micros";
const KEYS: &str = "SELECT key FROM weir_entities WHERE key > $1 ORDER BY key LIMIT $2";
const PUT_POSITIONS: &str = "
    INSERT INTO weir_entity_positions SELECT $1, * FROM unnest($2::bigint[], $3::bigint[])
    ON CONFLICT (log, partition) DO UPDATE SET next_offset = excluded.next_offset";
/// Reads values and their changelog position in one statement, so both come from one snapshot.
const GET: &str = "
    SELECT ARRAY(
        SELECT coalesce((SELECT value FROM weir_entities WHERE key = asked), '')
        FROM unnest($1::bytea[]) WITH ORDINALITY AS keys (asked, place) ORDER BY place
    ), coalesce((SELECT next_offset FROM weir_entity_positions WHERE log = $2 AND partition = $3), 0)";

pub struct PostgresFollower {
    pub postgres: Postgres,
    pub changelog_id: String,
}

impl Postgres {
    /// Deletes the erased persons that a restore of this database has brought back. The changelog
    /// may have compacted their tombstones away, so no replay would. An entity's version is the time
    /// of its last change, which spares a person who has returned since the erasure.
    pub async fn delete_erased_persons(&self, erasures: &Erasures) -> Result<()> {
        let mut after = Vec::<u8>::new();
        while erasures.count_of_ids() > 0 {
            let rows = self.query(KEYS, &[&after, &(KEYS_AT_ONCE as i64)]).await?;
            let Some(last) = rows.last() else { break };
            after = last.try_get(0)?;
            let (mut keys, mut times) = (Vec::<&[u8]>::new(), Vec::new());
            for row in &rows {
                let bytes = row.try_get(0)?;
                if let Some(key) = EntityKey::from_bytes(bytes)
                    && let Some((project, Subject::DistinctId(id))) = key.parts()
                    && let Some(at) = erasures.erased_at(project, id)
                {
                    keys.push(bytes);
                    times.push(at.0);
                }
            }
            self.query(DELETE_ERASED, &[&keys, &times]).await?;
        }
        Ok(())
    }
}

impl PostgresFollower {
    async fn query(&self, sql: &str, values: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>, Error> {
        self.postgres.query(sql, values).await.map_err(unavailable)
    }
}

fn unavailable(error: impl Into<anyhow::Error>) -> Error {
    Error::Unavailable(format!("{:#}", error.into()))
}

#[async_trait]
impl Sink for PostgresFollower {
    fn name(&self) -> &'static str {
        "PostgreSQL"
    }

    async fn positions(&self) -> Result<Offsets, Error> {
        let rows = self.query(POSITIONS, &[&self.changelog_id]).await?;
        let number = |row: &Row, column| row.try_get::<usize, i64>(column).map_err(unavailable);
        rows.iter().map(|row| Ok((number(row, 0)? as u32, number(row, 1)? as u64))).collect()
    }

    async fn put(&self, values: &Values, positions: &Offsets) -> Result<(), Error> {
        let (erased, values): (Vec<_>, Vec<_>) = values.iter().partition(|(_, it)| it.is_empty());
        for rows in erased.chunks(MAX_ROWS) {
            let keys = Vec::from_iter(rows.iter().map(|(key, _)| key.as_bytes()));
            self.query(DELETE, &[&keys]).await?;
        }
        for rows in values.chunks(MAX_ROWS) {
            let keys = Vec::from_iter(rows.iter().map(|(key, _)| key.as_bytes()));
            let values = Vec::from_iter(rows.iter().map(|(_, value)| &value[..]));
            let versions = Vec::from_iter(values.iter().map(|it| Entity::version(it) as i64));
            self.query(PUT_VALUES, &[&keys, &versions, &values]).await?;
        }
        let partitions = Vec::from_iter(positions.keys().map(|it| i64::from(*it)));
        let offsets = Vec::from_iter(positions.values().map(|it| *it as i64));
        self.query(PUT_POSITIONS, &[&self.changelog_id, &partitions, &offsets]).await.map(drop)
    }
}

#[async_trait]
impl Follower for PostgresFollower {
    async fn get(&self, partition: u32, keys: &[&EntityKey]) -> Result<(Vec<Bytes>, u64), Error> {
        let (keys, partition) =
            (Vec::from_iter(keys.iter().map(|key| key.as_bytes())), i64::from(partition));
        let row = self.query(GET, &[&keys, &self.changelog_id, &partition]).await?.remove(0);
        let values: Vec<&[u8]> = row.try_get(0).map_err(unavailable)?;
        let position: i64 = row.try_get(1).map_err(unavailable)?;
        Ok((values.into_iter().map(Bytes::copy_from_slice).collect(), position as u64))
    }

    async fn keys_after(&self, key: &[u8]) -> Result<Vec<EntityKey>, Error> {
        let rows = self.query(KEYS, &[&key, &(KEYS_AT_ONCE as i64)]).await?;
        let keys = rows.iter().map(|row| row.try_get(0).map(EntityKey::from_bytes).transpose());
        keys.flatten().collect::<Result<_, _>>().map_err(unavailable)
    }
}
