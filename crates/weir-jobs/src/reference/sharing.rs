//! Shares snapshots of reference data between nodes through a blob store.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};

use anyhow::{Result, ensure};
use tokio::task::block_in_place;
use weir_core::reference::Snapshot;
use weir_meta::BlobStore;
use weir_runtime::{heartbeat, long_step};

use super::ReferenceData;

const CHUNK_BYTES: u64 = 1 << 20;

impl ReferenceData {
    pub(super) async fn share(&self, Snapshot { id, size, .. }: &Snapshot) -> Result<()> {
        let Some(blobs) = &self.blobs else { return Ok(()) };
        let file = File::open(self.library.path_of(id))?;
        for chunk in 0..size.div_ceil(CHUNK_BYTES) {
            let mut bytes = Vec::new();
            block_in_place(|| (&file).take(CHUNK_BYTES).read_to_end(&mut bytes))?;
            blobs.put_chunk(id, chunk, &bytes).await?;
            heartbeat();
        }
        Ok(())
    }

    /// Deletes a snapshot here and in the blob store. Other nodes delete theirs in about an hour.
    pub async fn discard_snapshot(&self, id: &str) -> Result<()> {
        self.library.discard(id)?;
        let Some(blobs) = &self.blobs else { return Ok(()) };
        blobs.delete(id).await
    }

    /// Gets the snapshots that this node lacks, the newest first.
    pub async fn fetch_snapshots(&self) -> Result<()> {
        let Some(blobs) = &self.blobs else { return Ok(()) };
        let mut result = Ok(());
        for snapshot in self.named_snapshots().iter().rev() {
            if !self.library.path_of(&snapshot.id).try_exists()? {
                result = result.and(self.fetch(&**blobs, snapshot).await);
            }
        }
        result
    }

    /// Uploads to PostgreSQL any snapshot that a version uses and that it lacks, as after a move
    /// from a single node. Deletes unused snapshots there that are over an hour old.
    pub(super) async fn tidy_shared_snapshots(&self) -> Result<()> {
        let Some(blobs) = &self.blobs else { return Ok(()) };
        let named = self.named_snapshots();
        let ids = Vec::from_iter(named.iter().map(|it| &*it.id));
        let held = BTreeMap::from_iter(blobs.retain(&ids).await?);
        for snapshot @ Snapshot { id, size, .. } in &named {
            if held.get(id) != Some(&size.div_ceil(CHUNK_BYTES))
                && self.library.path_of(id).try_exists()?
            {
                self.share(snapshot).await?;
            }
        }
        Ok(())
    }

    async fn fetch(
        &self,
        blobs: &dyn BlobStore,
        Snapshot { id, size, taken_at, rows, crc32 }: &Snapshot,
    ) -> Result<()> {
        let library = &self.library;
        let draft = library.draft(id);
        let mut file = File::create(draft.path())?;
        for chunk in 0..size.div_ceil(CHUNK_BYTES) {
            let bytes = blobs.get_chunk(id, chunk).await?;
            block_in_place(|| file.write_all(&bytes))?;
            heartbeat();
        }
        let _step = long_step(super::LONGEST_COPY);
        let kept = block_in_place(|| library.keep(draft, *taken_at, *rows))?;
        ensure!(kept.crc32 == *crc32, "the snapshot {id} is damaged in PostgreSQL");
        Ok(())
    }

    /// The snapshots that any version names, oldest first.
    fn named_snapshots(&self) -> Vec<Snapshot> {
        let projects = self.projects.current();
        let mut named =
            Vec::from_iter(projects.all().iter().flat_map(|it| it.references.snapshots()));
        named.sort_by_key(|it| (it.taken_at, &it.id));
        named.dedup();
        named.into_iter().cloned().collect()
    }
}
