//! The components that resolve distinct ids to persons, and operations that span all of them.

use std::sync::Arc;

use anyhow::Result;
use tokio::task::block_in_place;
use weir_fs::Fs;
use weir_identity::Feeds;
use weir_identity::cluster::Membership;
use weir_identity::follower::Follower;
use weir_identity::{Owner, Persons, Router};
use weir_log::changelog::Changelog;

use crate::disk::DiskBudget;

pub struct Identity {
    pub persons: Arc<Persons>,
    pub router: Arc<Router>,
    pub owner: Arc<Owner>,
    pub feeds: Arc<Feeds>,
    pub follower: Arc<dyn Follower>,
    pub changelog: Arc<dyn Changelog>,
    pub membership: Option<Arc<Membership>>,
    /// The bearer token for calls from other nodes, which read it from etcd.
    pub token: String,
}

impl Identity {
    /// Removes erased values from the local files that outlive them: the changelog's segments, and
    /// the follower's free pages.
    pub async fn purge_files(&self) -> Result<()> {
        // The first trim closes the segment that holds the erased values; the second deletes it.
        self.changelog.trim().await?;
        let ends = self.changelog.ends().await?;
        self.feeds.flush_all().await?;
        self.changelog.release(&ends)?;
        self.changelog.trim().await?;
        Ok(self.follower.purge()?)
    }

    /// Converts a file of persons that an earlier release wrote. Persons change again once it is done.
    pub(crate) fn convert_file(&self, disk: &DiskBudget) -> Result<()> {
        let Some(follower) = self.follower.as_embedded().filter(|it| it.fault().is_none()) else {
            return Ok(());
        };
        if !follower.has_format_1()? {
            return Ok(());
        }
        // The copy is smaller, unless nearly every id is linked.
        let needed_bytes = std::fs::metadata(follower.file.path())?.len();
        let has_space = disk.fs.space(&disk.dir)?.free_bytes > needed_bytes;
        anyhow::ensure!(
            has_space,
            "the disk needs {} MiB of free space for it",
            needed_bytes >> 20
        );
        Ok(follower.purge()?)
    }

    /// Fails if the local file of persons is damaged.
    pub(crate) fn check_file(&self) -> Result<()> {
        self.follower.file().map_or(Ok(()), |it| it.check()).map_err(anyhow::Error::msg)
    }

    pub fn problems(&self) -> Vec<String> {
        if let Some(fault) = self.follower.fault() {
            return vec![format!(
                "Persons can be neither read nor changed: {fault}. No event is lost: they wait in \
                 the log. Run `weir person rebuild`."
            )];
        }
        let membership = self.membership.iter().flat_map(|it| it.problems());
        membership.chain(self.owner.problems()).chain(self.feeds.problems()).collect()
    }

    pub async fn stop(&self) {
        match &self.membership {
            Some(membership) => membership.leave().await,
            None => self.owner.hold([].into()).await,
        }
        block_in_place(|| {
            if let Err(error) = self.changelog.close() {
                tracing::warn!(%error, "the changelog could not note where it ends");
            }
            self.follower.file().iter().for_each(|file| file.close());
        });
    }
}
