//! The audit log: who changed, exported or erased what, and when.
//!
//! An entry is saved before its action begins. While the metadata store is away, entries wait in
//! memory and health says so: an outage or a full disk must not stop a backup or a deletion.
//! Each process appends to pages of its own, so nodes never contend.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use weir_api_types::{AuditEntry, AuditLogRequest};
use weir_core::{Clock, SystemClock};
use weir_meta::{MetaStore, Version, Watch};

pub const COLLECTION: &str = "audit-log";
const PAGE_ENTRIES: usize = 200;
/// The oldest pages are deleted once the later ones have this many entries.
const KEPT_ENTRIES: usize = 100_000;
const MAX_UNSAVED: usize = 10_000;
const MAX_TEXT_CHARS: usize = 500;
const SAVE_PATIENCE: Duration = Duration::from_secs(2);
/// Equal entries in a row, such as the pieces of an import, are one for this long.
const REPEATS_WITHIN: Duration = Duration::from_secs(60);

pub struct AuditLog {
    meta: Arc<dyn MetaStore>,
    unsaved: Mutex<VecDeque<AuditEntry>>,
    page: tokio::sync::Mutex<Option<Page>>,
}

#[derive(Clone)]
struct Page {
    key: String,
    version: Option<Version>,
    entries: Vec<AuditEntry>,
}

impl Page {
    /// Keys sort by time.
    fn new() -> Self {
        let key =
            format!("{COLLECTION}/{:016x}-{}", SystemClock.now().0, weir_fs::random_hex::<6>());
        Self { key, version: None, entries: Vec::new() }
    }

    fn add(&mut self, entry: AuditEntry) {
        let is_repeat = |it: &&mut AuditEntry| {
            (&it.who, &it.action, &it.project, &it.detail)
                == (&entry.who, &entry.action, &entry.project, &entry.detail)
                && entry.at.since(it.at) < REPEATS_WITHIN
        };
        match self.entries.last_mut().filter(is_repeat) {
            Some(last) => last.times += 1,
            None => self.entries.push(entry),
        }
    }
}

/// Writes an entry to the process's log, which is all that a read-only server has.
pub fn announce(who: &str, action: &str, project: Option<&str>, detail: &str) -> AuditEntry {
    let cut = |text: &str| format!("{text:.MAX_TEXT_CHARS$}");
    let (project, detail) = (project.map(cut), cut(detail));
    tracing::info!(who, action, project, detail, "audit");
    let (at, who, action) = (SystemClock.now(), who.into(), action.into());
    AuditEntry { at, who, action, project, detail, times: 1 }
}

impl AuditLog {
    pub fn new(meta: Arc<dyn MetaStore>) -> Self {
        Self { meta, unsaved: Mutex::default(), page: Default::default() }
    }

    /// If this fails, the action must not be taken.
    pub async fn record(
        self: &Arc<Self>,
        who: &str,
        action: &str,
        project: Option<&str>,
        detail: &str,
    ) -> Result<()> {
        {
            let mut unsaved = self.unsaved.lock();
            ensure!(
                unsaved.len() < MAX_UNSAVED,
                "nothing was done, because {MAX_UNSAVED} entries of the audit log cannot be saved. See `weir status`"
            );
            unsaved.push_back(announce(who, action, project, detail));
        }
        // Spawned, so that a write is not cut off when its client leaves or the patience ends.
        let log = self.clone();
        let saving = tokio::spawn(async move {
            if let Err(error) = log.save().await {
                tracing::warn!(error = format!("{error:#}"), "an entry of the audit log waits");
            }
        });
        Ok(tokio::time::timeout(SAVE_PATIENCE, saving).await.unwrap_or(Ok(()))?)
    }

    /// Saves the entries that wait.
    pub async fn save(&self) -> Result<()> {
        let current = &mut *self.page.lock().await;
        loop {
            let waiting = Vec::from_iter(self.unsaved.lock().iter().take(PAGE_ENTRIES).cloned());
            if waiting.is_empty() {
                return Ok(());
            }
            let open = current.clone().filter(|it| it.entries.len() < PAGE_ENTRIES);
            let (mut page, count) = (open.unwrap_or_else(Page::new), waiting.len());
            waiting.into_iter().for_each(|it| page.add(it));
            let content = serde_json::to_string(&page.entries)?;
            // A restore or a write in doubt has changed the page, so the entries go to a new one.
            let Some(version) = self.meta.put(&page.key, &content, page.version).await? else {
                *current = None;
                continue;
            };
            let is_new = page.version.replace(version).is_none();
            self.unsaved.lock().drain(..count);
            *current = Some(page);
            if is_new {
                self.delete_oldest().await?;
            }
        }
    }

    /// The latest entries that the request asks for, oldest first.
    pub async fn list(&self, request: &AuditLogRequest) -> Result<Vec<AuditEntry>> {
        self.save().await?;
        let is_wanted = |it: &AuditEntry| {
            (request.project.is_none() || request.project == it.project)
                && request.who.as_ref().is_none_or(|who| *who == it.who)
                && request.since.is_none_or(|since| it.at >= since)
        };
        let pages = pages(&self.meta).await?.into_iter();
        let mut entries = Vec::from_iter(pages.flat_map(|it| it.entries).filter(is_wanted));
        entries.sort_by_key(|it| it.at);
        Ok(entries.split_off(entries.len().saturating_sub(request.limit as usize)))
    }

    /// Takes over the pages of another metadata store.
    pub async fn adopt(&self, from: Arc<dyn MetaStore>) -> Result<()> {
        for Page { key, entries, .. } in pages(&from).await? {
            // No other process makes this key, so a page that exists is from an earlier attempt.
            self.meta.put(&key, &serde_json::to_string(&entries)?, None).await?;
            from.delete(&key).await?;
        }
        Ok(())
    }

    async fn delete_oldest(&self) -> Result<()> {
        let (mut pages, mut later) = (pages(&self.meta).await?, 0);
        pages.sort_by_key(|it| it.entries.last().map(|it| it.at));
        for page in pages.iter().rev() {
            if later >= KEPT_ENTRIES {
                self.meta.delete(&page.key).await?;
            }
            later += page.entries.len();
        }
        Ok(())
    }
}

async fn pages(meta: &Arc<dyn MetaStore>) -> Result<Vec<Page>> {
    let documents = Watch::new(meta.clone(), COLLECTION).poll().await?.documents;
    let page = |it: weir_meta::Document| {
        let entries = serde_json::from_str(&it.content);
        let entries = entries.with_context(|| format!("the document `{}` is damaged", it.key))?;
        Ok(Page { key: it.key, version: Some(it.version), entries })
    };
    documents.into_iter().map(page).collect()
}
