//! The follower of the changelog in PostgreSQL. Keys and values are bytes, since text there
//! cannot hold NUL.

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use weir_core::Offsets;
use weir_identity::follower::{Follower, KEYS_AT_ONCE, Sink, Values};
use weir_identity::{Entity, EntityKey, Error};

use super::postgres::Postgres;
use crate::config;

/// For each statement, which must end within the connection's timeout.
const MAX_ROWS: usize = 2_000;

const POSITIONS: &str = "SELECT partition, next_offset FROM weir_entity_positions WHERE log = $1";
const PUT_VALUES: &str = "
    INSERT INTO weir_entities AS old SELECT * FROM unnest($1::bytea[], $2::bigint[], $3::bytea[])
    ON CONFLICT (key) DO UPDATE SET version = excluded.version, value = excluded.value
    WHERE old.version < excluded.version";
const DELETE: &str = "DELETE FROM weir_entities WHERE key = ANY($1)";
const KEYS: &str = "SELECT key FROM weir_entities WHERE key > $1 ORDER BY key LIMIT $2";
const PUT_POSITIONS: &str = "
    INSERT INTO weir_entity_positions SELECT $1, * FROM unnest($2::bigint[], $3::bigint[])
    ON CONFLICT (log, partition) DO UPDATE SET next_offset = excluded.next_offset";
/// One statement, so that both come from one snapshot.
const GET: &str = "
    SELECT ARRAY(
        SELECT coalesce((SELECT value FROM weir_entities WHERE key = asked), '')
        FROM unnest($1::bytea[]) WITH ORDINALITY AS keys (asked, place) ORDER BY place
    ), coalesce((SELECT next_offset FROM weir_entity_positions WHERE log = $2 AND partition = $3), 0)";

pub struct PostgresFollower {
    /// Two connections, so that no read waits behind a large write.
    reads: Postgres,
    writes: Postgres,
    changelog_id: String,
}

impl PostgresFollower {
    pub fn new(settings: &config::Postgres, changelog_id: &str) -> Result<Option<Self>> {
        let connections = Postgres::new(settings)?.zip(Postgres::new(settings)?);
        Ok(connections.map(|(reads, writes)| Self {
            reads,
            writes,
            changelog_id: changelog_id.into(),
        }))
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
        let rows = self.reads.query(POSITIONS, &[&self.changelog_id]).await.map_err(unavailable)?;
        let number = |row: &tokio_postgres::Row, column| {
            row.try_get::<usize, i64>(column).map_err(unavailable)
        };
        rows.iter().map(|row| Ok((number(row, 0)? as u32, number(row, 1)? as u64))).collect()
    }

    async fn put(&self, values: &Values, positions: &Offsets) -> Result<(), Error> {
        let (erased, values): (Vec<_>, Vec<_>) = values.iter().partition(|(_, it)| it.is_empty());
        for rows in erased.chunks(MAX_ROWS) {
            let keys = Vec::from_iter(rows.iter().map(|(key, _)| key.as_bytes()));
            self.writes.query(DELETE, &[&keys]).await.map_err(unavailable)?;
        }
        for rows in values.chunks(MAX_ROWS) {
            let keys = Vec::from_iter(rows.iter().map(|(key, _)| key.as_bytes()));
            let values = Vec::from_iter(rows.iter().map(|(_, value)| &value[..]));
            let versions = Vec::from_iter(values.iter().map(|it| Entity::version(it) as i64));
            self.writes
                .query(PUT_VALUES, &[&keys, &versions, &values])
                .await
                .map_err(unavailable)?;
        }
        let (partitions, offsets): (Vec<_>, Vec<_>) = positions
            .iter()
            .map(|(partition, offset)| (i64::from(*partition), *offset as i64))
            .unzip();
        let put =
            self.writes.query(PUT_POSITIONS, &[&self.changelog_id, &partitions, &offsets]).await;
        put.map(drop).map_err(unavailable)
    }
}

#[async_trait]
impl Follower for PostgresFollower {
    async fn get(&self, partition: u32, keys: &[&EntityKey]) -> Result<(Vec<Bytes>, u64), Error> {
        let (keys, partition) =
            (Vec::from_iter(keys.iter().map(|key| key.as_bytes())), i64::from(partition));
        let rows = self.reads.query(GET, &[&keys, &self.changelog_id, &partition]).await;
        let row = rows.map_err(unavailable)?.remove(0);
        let values: Vec<&[u8]> = row.try_get(0).map_err(unavailable)?;
        let position: i64 = row.try_get(1).map_err(unavailable)?;
        Ok((values.into_iter().map(Bytes::copy_from_slice).collect(), position as u64))
    }

    async fn keys_after(&self, key: &[u8]) -> Result<Vec<EntityKey>, Error> {
        let rows =
            self.reads.query(KEYS, &[&key, &(KEYS_AT_ONCE as i64)]).await.map_err(unavailable)?;
        let keys = rows.iter().map(|row| row.try_get(0).map(EntityKey::from_bytes).transpose());
        keys.flatten().collect::<Result<_, _>>().map_err(unavailable)
    }
}
