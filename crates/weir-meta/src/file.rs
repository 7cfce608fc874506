//! Metadata in the data directory: the document `a/b` is the file `a/b.json`.
//!
//! The directory's lock admits one process, so each file is read only once and leases need no file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::time::Instant;
use weir_fs::{Fs, OsFs, blocking};

use crate::{Document, Fenced, Lease, MetaStore, Page, Version};

const FORMAT: u32 = 1;

pub struct FileMetaStore {
    dir: PathBuf,
    /// Serialises disk writes. It is separate from `state`, so that a hung disk cannot block reads.
    writing: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    loaded_collections: BTreeSet<String>,
    documents: BTreeMap<String, (Version, Instant, String)>,
    /// Each lease's token, holder and expiry.
    leases: BTreeMap<&'static str, (i64, String, Instant)>,
    last_number: i64,
}

fn collection_of(key: &str) -> &str {
    key.split_once('/').map_or(key, |(collection, _)| collection)
}

impl State {
    fn insert(&mut self, key: String, content: String) -> Version {
        self.last_number += 1;
        self.documents.insert(key, (self.last_number, Instant::now(), content));
        self.last_number
    }
}

impl FileMetaStore {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.into(), writing: Default::default(), state: Mutex::default() }
    }

    fn file(&self, key: &str) -> weir_fs::Document {
        let (dir, name) = key.split_once('/').unwrap_or(("", key));
        weir_fs::Document::new(Arc::new(OsFs), &self.dir.join(dir), &format!("{name}.json"), FORMAT)
    }

    fn check_fence(&self) -> Result<()> {
        if let Some(Lease { name, token }) = Lease::current() {
            ensure!(self.state.lock().leases.get(name).is_some_and(|it| it.0 == token), Fenced);
        }
        Ok(())
    }

    fn load(&self, collection: &str) -> Result<()> {
        let (state, dir) = (&mut *self.state.lock(), self.dir.join(collection));
        if state.loaded_collections.contains(collection) {
            return Ok(());
        }
        let names = if dir.is_dir() { OsFs.list(&dir)? } else { Vec::new() };
        let names = names.iter().filter_map(|it| it.strip_suffix(".json"));
        for key in names.map(|name| format!("{collection}/{name}")).chain([collection.into()]) {
            if let Some(content) = self.file(&key).load::<Box<RawValue>>()? {
                state.insert(key, content.get().into());
            }
        }
        state.loaded_collections.insert(collection.into());
        Ok(())
    }
}

#[async_trait]
impl MetaStore for FileMetaStore {
    fn is_shared(&self) -> bool {
        false
    }

    async fn list(&self, collection: &str, after: (Version, &str)) -> Result<Page> {
        self.load(collection)?;
        let (mut documents, mut checksum) = (Vec::new(), 0);
        for (key, &(version, written_at, ref content)) in &self.state.lock().documents {
            if collection_of(key) == collection {
                checksum += version;
                documents.extend(((version, &**key) > after).then(|| {
                    let (key, content) = (key.clone(), content.clone());
                    Document { key, version, age: written_at.elapsed(), content }
                }));
            }
        }
        documents.sort_by_key(|it| it.version);
        Ok(Page { documents, checksum: Some(checksum) })
    }

    async fn put(
        &self,
        key: &str,
        content: &str,
        expected: Option<Version>,
    ) -> Result<Option<Version>> {
        let _writing = self.writing.lock().await;
        self.load(collection_of(key))?;
        self.check_fence()?;
        if self.state.lock().documents.get(key).map(|it| it.0) != expected {
            return Ok(None);
        }
        blocking(|| {
            if let Some((collection, _)) = key.split_once('/') {
                OsFs.create_dir_all(&self.dir.join(collection))?;
            }
            anyhow::Ok(self.file(key).save(&serde_json::from_str::<&RawValue>(content)?)?)
        })?;
        Ok(Some(self.state.lock().insert(key.into(), content.into())))
    }

    async fn delete(&self, key: &str) -> Result<()> {
        let _writing = self.writing.lock().await;
        self.check_fence()?;
        blocking(|| OsFs.remove(&self.dir.join(format!("{key}.json"))))?;
        self.state.lock().documents.remove(key);
        Ok(())
    }

    async fn acquire(
        &self,
        name: &'static str,
        holder: &str,
        ttl: Duration,
    ) -> Result<Option<Lease>> {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        if state.leases.get(name).is_some_and(|(_, other, expiry)| other != holder && now < *expiry)
        {
            return Ok(None);
        }
        state.last_number += 1;
        state.leases.insert(name, (state.last_number, holder.into(), now + ttl));
        Ok(Some(Lease { name, token: state.last_number }))
    }

    async fn renew(&self, Lease { name, token }: Lease, ttl: Duration) -> Result<bool> {
        let leases = &mut self.state.lock().leases;
        let held = leases.get_mut(name).filter(|it| it.0 == token);
        Ok(held.map(|(_, _, expiry)| *expiry = Instant::now() + ttl).is_some())
    }
}
