//! `MetaStore` and `BlobStore`. Each call is one statement, so a node that is cut off holds no lock.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;
use weir_meta::{BlobStore, CHECKSUM_MODULUS, Document, Fenced, Lease, MetaStore, Page, Version};

use crate::Postgres;

/// Lists a page of at most 16 documents, since each may be megabytes. A shorter page is the last,
/// and ends with a row that has no key and holds the collection's checksum.
const LIST: &str = "
    WITH page AS (
        SELECT key, version, weir_micros() - version, content FROM weir_documents
        WHERE split_part(key, '/', 1) = $1 AND (version, key) > ($2, $3) ORDER BY version, key LIMIT 16
    ) SELECT * FROM page
    UNION ALL SELECT NULL, (
        SELECT (coalesce(sum(version), 0) % $4::bigint)::bigint FROM weir_documents
        WHERE split_part(key, '/', 1) = $1
    ), NULL, NULL WHERE (SELECT count(*) FROM page) < 16";
/// Writes a document by compare-and-swap.
const PUT: &str = "
    inserted AS (
        INSERT INTO weir_documents SELECT $3::text, weir_micros(), $4::text FROM fence
        WHERE holds AND $5::bigint IS NULL ON CONFLICT DO NOTHING RETURNING version
    ), updated AS (
        UPDATE weir_documents SET version = greatest(version + 1, weir_micros()), content = $4
        FROM fence WHERE holds AND key = $3 AND version = $5 RETURNING version
    ) SELECT holds, (TABLE inserted UNION ALL TABLE updated) FROM fence";
/// Begins every write. It locks the lease's row, so a takeover waits for the write.
const FENCE: &str = "WITH fence AS (
    SELECT $1::text IS NULL OR EXISTS (SELECT FROM weir_leases WHERE name = $1 AND token = $2 FOR SHARE) AS holds
)";
/// Takes a lease. Fencing tokens come from the clock, so a restored database never reuses one.
const ACQUIRE: &str = "
    INSERT INTO weir_leases AS old VALUES ($1, $2, weir_micros(), now() + make_interval(secs => $3))
    ON CONFLICT (name) DO UPDATE
    SET holder = $2, token = greatest(old.token + 1, excluded.token), expires_at = excluded.expires_at
    WHERE old.holder = $2 OR old.expires_at <= now() RETURNING token";
const RENEW: &str = "
    UPDATE weir_leases SET expires_at = now() + make_interval(secs => $3)
    WHERE name = $1 AND token = $2 RETURNING 1";

impl Postgres {
    /// Runs `rest` after [`FENCE`]. Its parameters start at `$3`, and its first column is `holds`.
    async fn fenced(&self, rest: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Row> {
        let (lease, token) = Lease::current().map(|it| (it.name, it.token)).unzip();
        let parameters = [&[&lease as _, &token as _], parameters].concat();
        let row = self.query(&format!("{FENCE}, {rest}"), &parameters).await?.remove(0);
        ensure!(row.try_get::<_, bool>(0)?, Fenced);
        Ok(row)
    }

    async fn delete_fenced(
        &self,
        table: &str,
        condition: &str,
        value: &(dyn ToSql + Sync),
    ) -> Result<()> {
        let sql = format!(
            "gone AS (DELETE FROM {table} USING fence WHERE holds AND {condition}) TABLE fence"
        );
        self.fenced(&sql, &[value]).await.map(drop)
    }
}

#[async_trait]
impl MetaStore for Postgres {
    fn is_shared(&self) -> bool {
        true
    }

    async fn list(&self, collection: &str, (version, key): (Version, &str)) -> Result<Page> {
        let mut page = Page { documents: Vec::new(), checksum: None };
        for row in self.query(LIST, &[&collection, &version, &key, &CHECKSUM_MODULUS]).await? {
            let Some(key) = row.try_get(0)? else {
                page.checksum = row.try_get(1)?;
                continue;
            };
            let age = Duration::from_micros(row.try_get::<_, i64>(2)?.max(0) as u64);
            let (version, content) = (row.try_get(1)?, row.try_get(3)?);
            page.documents.push(Document { key, version, age, content });
        }
        page.documents.sort_by(|a, b| (a.version, &a.key).cmp(&(b.version, &b.key)));
        Ok(page)
    }

    async fn put(
        &self,
        key: &str,
        content: &str,
        expected: Option<Version>,
    ) -> Result<Option<Version>> {
        Ok(self.fenced(PUT, &[&key, &content, &expected]).await?.try_get(1)?)
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.delete_fenced("weir_documents", "key = $3", &key).await
    }

    async fn acquire(
        &self,
        name: &'static str,
        holder: &str,
        ttl: Duration,
    ) -> Result<Option<Lease>> {
        let rows = self.query(ACQUIRE, &[&name, &holder, &ttl.as_secs_f64()]).await?;
        rows.first().map(|row| Ok(Lease { name, token: row.try_get(0)? })).transpose()
    }

    async fn renew(&self, Lease { name, token }: Lease, ttl: Duration) -> Result<bool> {
        Ok(!self.query(RENEW, &[&name, &token, &ttl.as_secs_f64()]).await?.is_empty())
    }
}

#[async_trait]
impl BlobStore for Postgres {
    async fn put_chunk(&self, id: &str, number: u64, bytes: &[u8]) -> Result<()> {
        let sql = "added AS (
            INSERT INTO weir_snapshots SELECT $3::text, $4::bigint, $5::bytea FROM fence WHERE holds ON CONFLICT DO NOTHING
        ) TABLE fence";
        self.fenced(sql, &[&id, &(number as i64), &bytes]).await.map(drop)
    }

    async fn get_chunk(&self, id: &str, number: u64) -> Result<Vec<u8>> {
        let sql = "SELECT bytes FROM weir_snapshots WHERE id = $1 AND piece = $2";
        let row = self.query(sql, &[&id, &(number as i64)]).await?.pop();
        Ok(row.with_context(|| format!("PostgreSQL lacks the snapshot {id}"))?.try_get(0)?)
    }

    async fn delete(&self, id: &str) -> Result<()> {
        self.delete_fenced("weir_snapshots", "id = $3", &id).await
    }

    async fn retain(&self, ids: &[&str]) -> Result<Vec<(String, u64)>> {
        let is_unused = "id <> ALL($3) AND saved_at < now() - interval '1 hour'";
        self.delete_fenced("weir_snapshots", is_unused, &ids).await?;
        let rows = self.query("SELECT id, count(*) FROM weir_snapshots GROUP BY id", &[]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get::<_, i64>(1)? as u64))).collect()
    }
}
