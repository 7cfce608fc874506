//! Snapshots between nodes, through PostgreSQL.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Write};

use anyhow::{Result, ensure};
use tokio::task::block_in_place;
use weir_core::reference::Snapshot;

use crate::server::node::Node;
use crate::server::postgres::Postgres;

const PIECE_BYTES: u64 = 1 << 20;

impl Node {
    pub(super) async fn share(&self, Snapshot { id, size, .. }: &Snapshot) -> Result<()> {
        let Some(postgres) = &self.reference.postgres else { return Ok(()) };
        let file = File::open(self.pipeline.library.path_of(id))?;
        for piece in 0..size.div_ceil(PIECE_BYTES) as i64 {
            let mut bytes = Vec::new();
            block_in_place(|| (&file).take(PIECE_BYTES).read_to_end(&mut bytes))?;
            let sql = "INSERT INTO weir_snapshots (id, piece, bytes) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            postgres.query(sql, &[id, &piece, &bytes]).await?;
        }
        Ok(())
    }

    /// Other nodes sweep their copies within about an hour.
    pub async fn discard_snapshot(&self, id: &str) -> Result<()> {
        self.pipeline.library.discard(id)?;
        let Some(postgres) = &self.reference.postgres else { return Ok(()) };
        postgres.query("DELETE FROM weir_snapshots WHERE id = $1", &[&id]).await.map(drop)
    }

    /// Gets the snapshots that this node lacks, the newest first.
    pub async fn fetch_snapshots(&self) -> Result<()> {
        let Some(postgres) = &self.reference.postgres else { return Ok(()) };
        let mut result = Ok(());
        for snapshot in self.named_snapshots().iter().rev() {
            if !self.pipeline.library.path_of(&snapshot.id).try_exists()? {
                result = result.and(self.fetch(postgres, snapshot).await);
            }
        }
        result
    }

    /// Makes PostgreSQL hold the snapshots that versions name, also those of a server that had
    /// none before, and no old others.
    pub(super) async fn tidy_shared_snapshots(&self) -> Result<()> {
        let Some(postgres) = &self.reference.postgres else { return Ok(()) };
        let named = self.named_snapshots();
        let ids = Vec::from_iter(named.iter().map(|it| &it.id));
        let sql = "DELETE FROM weir_snapshots WHERE id <> ALL($1) AND saved_at < now() - interval '1 hour'";
        postgres.query(sql, &[&ids]).await?;
        let held =
            postgres.query("SELECT id, count(*) FROM weir_snapshots GROUP BY id", &[]).await?;
        let held = held.iter().map(|row| Ok((row.try_get(0)?, row.try_get::<_, i64>(1)? as u64)));
        let held = held.collect::<Result<BTreeSet<(&str, _)>>>()?;
        for snapshot @ Snapshot { id, size, .. } in &named {
            if !held.contains(&(id, size.div_ceil(PIECE_BYTES)))
                && self.pipeline.library.path_of(id).try_exists()?
            {
                self.share(snapshot).await?;
            }
        }
        Ok(())
    }

    async fn fetch(
        &self,
        postgres: &Postgres,
        Snapshot { id, size, taken_at, rows, crc32 }: &Snapshot,
    ) -> Result<()> {
        let library = &self.pipeline.library;
        let draft = library.draft(id);
        let mut file = File::create(draft.path())?;
        for piece in 0..size.div_ceil(PIECE_BYTES) as i64 {
            let sql = "SELECT bytes FROM weir_snapshots WHERE id = $1 AND piece = $2";
            let found = postgres.query(sql, &[id, &piece]).await?;
            ensure!(!found.is_empty(), "PostgreSQL lacks the snapshot {id}");
            let bytes: &[u8] = found[0].try_get(0)?;
            block_in_place(|| file.write_all(bytes))?;
        }
        let kept = block_in_place(|| library.keep(draft, *taken_at, *rows))?;
        ensure!(kept.crc32 == *crc32, "the snapshot {id} is damaged in PostgreSQL");
        Ok(())
    }

    /// From the oldest.
    fn named_snapshots(&self) -> Vec<Snapshot> {
        let projects = self.projects.current();
        let mut named =
            Vec::from_iter(projects.all().iter().flat_map(|it| it.references.snapshots()));
        named.sort_by_key(|it| (it.taken_at, &it.id));
        named.dedup();
        named.into_iter().cloned().collect()
    }
}

impl super::Settings {
    pub fn is_shared(&self) -> bool {
        self.postgres.is_some()
    }
}
