//! The server's side of an import: when it must pause, how far it has got, and its persons.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::task::block_in_place;
use weir_capture::SignIns;
use weir_core::Purpose;
use weir_core::words::grouped;
use weir_fs::{Document, OsFs};
use weir_identity::{Authority, Restored};
use weir_watch::DISK_ALERT_PERCENT;

use super::node::Node;
use crate::api::{Bookmark, Restoration};
use crate::config::Config;

const FORMAT: u32 = 1;
/// Of imports that were interrupted. An older one starts from its first row.
const MAX_BOOKMARKS: usize = 100;

pub struct Imports {
    max_backlog: u64,
    /// The latest last.
    bookmarks: Mutex<(Document, Vec<Bookmark>)>,
}

impl Imports {
    pub fn open(config: &Config, dir: &Path) -> Result<Self> {
        let file = Document::new(Arc::new(OsFs), dir, "imports.json", FORMAT);
        let bookmarks = file.load().unwrap_or_else(|error| {
            tracing::warn!(%error, "interrupted imports start from their first rows");
            None
        });
        let bookmarks = Mutex::new((file, bookmarks.unwrap_or_default()));
        Ok(Self { max_backlog: config.import.max_backlog.get().into(), bookmarks })
    }

    pub fn bookmark(&self, fingerprint: &str) -> Option<Bookmark> {
        self.bookmarks.lock().1.iter().find(|it| it.fingerprint == fingerprint).cloned()
    }

    pub fn remember(&self, bookmark: Bookmark) -> Result<()> {
        self.change(|all| {
            all.retain(|it| it.fingerprint != bookmark.fingerprint);
            all.push(bookmark);
            all.drain(..all.len().saturating_sub(MAX_BOOKMARKS));
        })
    }

    /// With no fingerprint, all.
    pub fn forget(&self, fingerprint: Option<&str>) -> Result<()> {
        self.change(|all| all.retain(|it| fingerprint.is_some_and(|other| it.fingerprint != other)))
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Bookmark>)) -> Result<()> {
        block_in_place(|| {
            let (file, all) = &mut *self.bookmarks.lock();
            change(all);
            file.save(all).context("the progress of imports cannot be saved")
        })
    }
}

impl Node {
    /// An import leaves the last of the disk to live events.
    pub fn room_for_imports(&self) -> Option<u64> {
        let disk = self.disk_depth()?;
        Some((disk.capacity / 100 * DISK_ALERT_PERCENT).saturating_sub(disk.held))
    }

    /// Why an import must wait, if it must.
    pub async fn import_backlog(&self) -> Result<Option<String>> {
        let positions = self.parts.log.positions().await?;
        let ours = positions.iter().filter(|it| it.id.topic.purpose() == Purpose::Historical);
        let (pending, partitions) = ours.fold((0, 0), |(sum, count), it| {
            (sum + it.end.saturating_sub(it.committed), count + 1)
        });
        let backlog = self.parts.disk_log.as_ref().map(|log| log.backlog());
        // Each partition may have a canary under way.
        let fills_log = pending > partitions && backlog.is_some_and(|it| it.held > it.capacity / 4);
        Ok((pending >= self.imports.max_backlog + partitions || fills_log).then(|| {
            format!("{} imported events are not stored yet (import.max_backlog)", grouped(pending))
        }))
    }

    /// Leaves out those who have been erased since.
    pub async fn restore_persons(
        &self,
        project: &str,
        mut persons: Vec<Restored>,
    ) -> Result<Vec<Restoration>> {
        if let Some(redaction) = self.pipeline.rules.redaction(project) {
            for Restored { properties, .. } in &mut persons {
                let redacted = redaction.of_person(properties.as_bytes());
                *properties = String::from_utf8_lossy(&redacted).into();
            }
        }
        // A node that is cut off from PostgreSQL would bring back those who were erased elsewhere.
        let unavailable = |error| weir_identity::Error::Unavailable(format!("{error:#}"));
        self.erasures.refresh().await.map_err(unavailable)?;
        let erasures = self.erasures.in_force.load_full();
        let is_erased = |person: &Restored| {
            person
                .ids()
                .any(|id| erasures.erased_at(project, id).is_some_and(|at| person.created_at <= at))
        };
        let are_erased = Vec::from_iter(persons.iter().map(is_erased));
        let rest = Vec::from_iter(persons.into_iter().filter(|it| !is_erased(it)));
        let mut warnings = self
            .identity
            .persons
            .project(project)
            .restore(&rest, self.clock.now())
            .await?
            .into_iter();
        let outcome = |is_erased: bool| match (!is_erased).then(|| warnings.next()).flatten() {
            None => Restoration::Erased,
            Some(none) if none.is_empty() => Restoration::Whole,
            Some(some) => Restoration::InPart(Vec::from_iter(some.names()).join(", ")),
        };
        Ok(are_erased.into_iter().map(outcome).collect())
    }

    /// Unless a link is forced, the first user of a shared device keeps it, as with `$identify`.
    pub async fn link_sign_ins(&self, project: &str, sign_ins: SignIns) -> Result<()> {
        let mut persons =
            Vec::from_iter(sign_ins.into_iter().map(|((root, device), link)| Restored {
                root,
                members: vec![device],
                is_identified: false,
                properties: "{}".into(),
                created_at: link.at,
                as_of: link.at,
                authority: if link.is_forced { Authority::Merged } else { Authority::SignIn },
            }));
        persons.sort_by_key(|it| it.created_at);
        if persons.is_empty() {
            Ok(())
        } else {
            self.restore_persons(project, persons).await.map(drop)
        }
    }
}
