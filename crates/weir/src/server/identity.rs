//! Choosing and opening the changelog, its followers, and the way to each owner.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use prometheus_client::registry::Registry;
use tokio::task::block_in_place;
use weir_core::Clock;
use weir_fs::{Fs, OsFs};
use weir_identity::cluster::{Etcd, MemberOptions, Membership, Rank};
use weir_identity::follower::{EmbeddedFollower, Feeds, Follower, Sink};
use weir_identity::remote::Peer;
use weir_identity::{Owner, Persons, Route, Router};
use weir_log::changelog::Changelog;
use weir_log::disk::DiskChangelog;
use weir_log::kafka::{KafkaChangelog, KafkaOptions};
use weir_store_clickhouse::ProfileSink;

use super::parts::{Parts, id_of_log};
use super::postgres_follower::PostgresFollower;
use super::state::StateMonitor;
use crate::config::{Config, Role};
use crate::data_dir::random_bytes;

pub const PERSONS_FILE: &str = "persons.redb";
/// A commit to redb rewrites a page for nearly every person in it, so few and large is cheapest.
const REDB_LINGER: Duration = Duration::from_secs(5);
const REMOTE_LINGER: Duration = Duration::from_millis(500);

type IfEmbedded = Option<Arc<EmbeddedFollower>>;

pub struct Identity {
    pub persons: Arc<Persons>,
    pub router: Arc<Router>,
    pub owner: Arc<Owner>,
    pub feeds: Arc<Feeds>,
    pub follower: Arc<dyn Follower>,
    pub redb: Option<Arc<EmbeddedFollower>>,
    pub membership: Option<Arc<Membership>>,
    /// What calls from other nodes must bear. They learn it from etcd.
    pub token: String,
    disk_changelog: Option<Arc<DiskChangelog>>,
}

impl Identity {
    /// `address` is the admin listener's.
    pub async fn open(
        config: &Config,
        state: &StateMonitor,
        parts: &Parts,
        address: &str,
        clock: Arc<dyn Clock>,
        registry: &mut Registry,
    ) -> Result<Self> {
        let registry = registry.sub_registry_with_prefix("identity");
        let dir = identity_dir(&parts.dir, config.uses_clickhouse());
        let (changelog, disk_changelog) =
            open_changelog(config, (&dir, parts.disk.clone()), clock.clone(), registry).await?;
        let changelog_id = changelog.id().to_owned();

        let (follower, redb) = open_follower(config, &dir, &changelog_id)?;
        if let Some((redb, loss)) = redb.as_ref().zip(state.loss_of_persons()) {
            redb.file.set_fault(loss);
        }
        let linger = if redb.is_some() { REDB_LINGER } else { REMOTE_LINGER };
        let mut sinks = vec![(follower.clone() as Arc<dyn Sink>, linger)];
        if let Some(store) = parts.clickhouse.clone() {
            sinks.push((
                Arc::new(ProfileSink { store, changelog_id: changelog_id.clone() }),
                REMOTE_LINGER,
            ));
        }
        let owner = Owner::new(
            changelog.clone(),
            follower.clone(),
            clock,
            config.identity.options(),
            registry,
        );
        let feeds = Feeds::start(changelog, owner.clone(), sinks, registry);

        let (etcd, rank, token) =
            (open_etcd(config)?, rank(config), hex::encode(random_bytes::<24>()));
        let owns_all = etcd.is_none() && rank != Rank::Router;
        let route = if owns_all { Route::Local } else { Route::Nobody };
        let router = Arc::new(Router::new(owner.clone(), route, registry));
        if owns_all {
            owner.hold((0..owner.partitions()).collect()).await;
        }
        let membership = etcd.map(|etcd| {
            let address =
                config.identity.advertise.as_deref().unwrap_or(address).trim_end_matches('/');
            let url =
                if address.contains("://") { address.into() } else { format!("http://{address}") };
            let (token, lease) = (token.clone(), config.etcd.lease.0);
            let options = MemberOptions { changelog_id, url, token, rank, lease };
            Peer::network()
                .map(|it| Membership::join(etcd, it, options, owner.clone(), router.clone()))
        });
        let (membership, persons) =
            (membership.transpose()?, Arc::new(Persons::new(router.clone(), registry)));
        Ok(Self {
            persons,
            router,
            owner,
            feeds,
            follower,
            redb,
            membership,
            token,
            disk_changelog,
        })
    }

    /// Removes erased values from the files that outlive them: redb's free pages, and the changelog.
    pub async fn purge_files(&self) -> Result<()> {
        if let Some(changelog) = &self.disk_changelog {
            // The first trim closes the segment that has them, and the second deletes it.
            changelog.trim().await?;
            let ends = changelog.ends().await?;
            self.feeds.flush_all().await?;
            changelog.release(&ends)?;
            changelog.trim().await?;
        }
        Ok(self.redb.iter().try_for_each(|redb| redb.rewrite())?)
    }

    pub fn repair_splits(&self) -> Result<()> {
        let mut whole = self.redb.iter().filter(|redb| redb.fault().is_none());
        Ok(whole.try_for_each(|redb| redb.repair_splits())?)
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
            if let Some(Err(error)) = self.disk_changelog.as_ref().map(|log| log.close()) {
                tracing::warn!(%error, "the changelog could not note where it ends");
            }
            self.redb.iter().for_each(|redb| redb.close());
        });
    }
}

/// As with the log: what the changelog has let go of, another store would never get.
pub fn identity_dir(data: &Path, uses_clickhouse: bool) -> PathBuf {
    data.join(if uses_clickhouse { "identity-for-clickhouse" } else { "identity" })
}

pub fn open_follower(
    config: &Config,
    dir: &Path,
    changelog_id: &str,
) -> Result<(Arc<dyn Follower>, IfEmbedded)> {
    let postgres =
        config.is_cluster().then(|| PostgresFollower::new(&config.postgres, changelog_id));
    if let Some(postgres) = postgres.transpose()?.flatten() {
        return Ok((Arc::new(postgres), None));
    }
    OsFs.create_dir_all(dir)?;
    let redb = EmbeddedFollower::new(dir.join(PERSONS_FILE), changelog_id);
    // Beside the directory, so that it outlives the loss of that.
    let redb = Arc::new(redb.recording_splits(dir.parent().unwrap_or(dir)));
    Ok((redb.clone(), Some(redb)))
}

pub async fn open_changelog(
    config: &Config,
    place: (&Path, Arc<dyn Fs>),
    clock: Arc<dyn Clock>,
    registry: &mut Registry,
) -> Result<(Arc<dyn Changelog>, Option<Arc<DiskChangelog>>)> {
    if let Some(options) = config.kafka_options() {
        let options =
            KafkaOptions { partitions: config.identity.partitions.get().into(), ..options };
        return Ok((Arc::new(KafkaChangelog::open(options).await?), None));
    }
    let log = Arc::new(open_disk_changelog(config, place, clock, registry)?);
    Ok((log.clone(), Some(log)))
}

pub fn open_disk_changelog(
    config: &Config,
    (dir, fs): (&Path, Arc<dyn Fs>),
    clock: Arc<dyn Clock>,
    registry: &mut Registry,
) -> Result<DiskChangelog> {
    let (dir, retention) = (dir.join("changelog"), config.log.retention.0);
    OsFs.create_dir_all(&dir)?;
    let log = DiskChangelog::open(fs, clock, &dir, id_of_log(&dir)?, retention, registry);
    log.context("the changelog of persons cannot be opened")
}

fn open_etcd(config: &Config) -> Result<Option<Etcd>> {
    match (config.is_cluster(), config.etcd.endpoints.is_empty()) {
        (true, false) => {
            return Ok(Some(Etcd::new(&config.etcd.endpoints, config.etcd.ca_file.as_deref())?));
        }
        (true, true) => tracing::warn!("without etcd.endpoints, run only one pipeline node"),
        (false, false) => {
            tracing::warn!("the embedded log and store serve one process, so etcd is not used")
        }
        (false, true) => {}
    }
    Ok(None)
}

fn rank(config: &Config) -> Rank {
    match (config.has(Role::Identity), config.has(Role::Pipeline)) {
        (true, _) => Rank::Identity,
        (false, true) => Rank::Pipeline,
        (false, false) => Rank::Router,
    }
}
