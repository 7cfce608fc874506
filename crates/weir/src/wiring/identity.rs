//! Opens what stores persons: their changelog, the databases fed from it (followers), and the
//! router that sends each call to the node that owns the person's partition.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use prometheus_client::registry::Registry;
use weir_api_types::Role;
use weir_core::{Clock, SystemClock};
use weir_fs::{Fs, OsFs};
use weir_identity::Feeds;
use weir_identity::cluster::{Etcd, MemberOptions, Membership, Rank};
use weir_identity::follower::{EmbeddedFollower, Follower, Sink};
use weir_identity::remote::Peer;
use weir_identity::{Owner, Persons, Route, Router};
use weir_jobs::identity::Identity;
use weir_jobs::state::StateMonitor;
use weir_log::changelog::Changelog;
use weir_log::disk::DiskChangelog;
use weir_log::kafka::{KafkaChangelog, KafkaOptions};
use weir_postgres::PostgresFollower;
use weir_runtime::Supervisor;
use weir_store_clickhouse::ProfileSink;

use super::backends::{Backends, LogDisk, id_of_log};
use crate::config::Config;

pub const PERSONS_FILE: &str = "persons.redb";
/// How long changes are batched for redb. A commit rewrites a page for nearly every person in it,
/// so a few large commits are cheapest.
const REDB_LINGER: Duration = Duration::from_secs(5);
const REMOTE_LINGER: Duration = Duration::from_millis(500);

type IfEmbedded = Option<Arc<EmbeddedFollower>>;

/// Starts the identity service. `address` is the admin listener's, where other nodes call this one.
/// Also returns the embedded persons database, if that is in use.
pub async fn open(
    config: &Config,
    state: &StateMonitor,
    parts: &Backends,
    address: &str,
    supervisor: &Arc<Supervisor>,
    registry: &mut Registry,
) -> Result<(Identity, IfEmbedded)> {
    let clock = Arc::new(SystemClock);
    let registry = registry.sub_registry_with_prefix("identity");
    let dir = identity_dir(&state.dir, config.uses_clickhouse());
    let changelog =
        open_changelog(config, (&dir, parts.log_disk.clone()), clock.clone(), registry).await?;
    let changelog_id = changelog.id().to_owned();

    let (follower, redb) = open_follower(config, &dir, &changelog_id)?;
    if let Some((redb, loss)) = redb.as_ref().zip(state.loss_of_persons()) {
        redb.file.set_fault(loss);
    }
    let linger = if redb.is_some() { REDB_LINGER } else { REMOTE_LINGER };
    let mut sinks = vec![(follower.clone() as Arc<dyn Sink>, linger)];
    if let Some(store) = parts.clickhouse.clone() {
        let profiles = ProfileSink { store, changelog_id: changelog_id.clone() };
        sinks.push((Arc::new(profiles), REMOTE_LINGER));
    }
    let owner =
        Owner::new(changelog.clone(), follower.clone(), clock, config.identity.options(), registry);
    let feeds = Feeds::start(changelog.clone(), owner.clone(), sinks, supervisor, registry);

    let (etcd, rank, token) = (open_etcd(config)?, rank(config), weir_fs::random_hex::<24>());
    let owns_all = etcd.is_none() && rank != Rank::Router;
    let route = if owns_all { Route::Local } else { Route::Nobody };
    let router = Arc::new(Router::new(owner.clone(), route, registry));
    if owns_all {
        owner.hold((0..owner.partitions()).collect()).await;
    }
    let membership = etcd.map(|etcd| {
        let address = config.identity.advertise.as_deref().unwrap_or(address).trim_end_matches('/');
        let url =
            if address.contains("://") { address.into() } else { format!("http://{address}") };
        let (token, lease) = (token.clone(), config.etcd.lease.0);
        let log = parts.log.clone();
        let reaches_kafka = Box::new(move || log.append_fault().is_none());
        let options = MemberOptions { changelog_id, url, token, rank, lease, reaches_kafka };
        Peer::network().map(|it| {
            Membership::join(etcd, it, options, owner.clone(), router.clone(), supervisor)
        })
    });
    let (membership, persons) =
        (membership.transpose()?, Arc::new(Persons::new(router.clone(), registry)));
    Ok((Identity { persons, router, owner, feeds, follower, changelog, membership, token }, redb))
}

/// The directory of the persons' changelog and database. Each kind of store has its own, since a
/// new store reading an old changelog would miss the changes that have expired.
pub fn identity_dir(data: &Path, uses_clickhouse: bool) -> PathBuf {
    data.join(if uses_clickhouse { "identity-for-clickhouse" } else { "identity" })
}

pub fn open_follower(
    config: &Config,
    dir: &Path,
    changelog_id: &str,
) -> Result<(Arc<dyn Follower>, IfEmbedded)> {
    if let Some(postgres) = config.postgres.pool()?.filter(|_| config.is_cluster()) {
        let follower = PostgresFollower { postgres, changelog_id: changelog_id.into() };
        return Ok((Arc::new(follower), None));
    }
    OsFs.create_dir_all(dir)?;
    let redb = EmbeddedFollower::new(dir.join(PERSONS_FILE), changelog_id);
    // Record person splits outside the identity directory, so that they survive its loss.
    let redb = Arc::new(redb.recording_splits(dir.parent().unwrap_or(dir)));
    Ok((redb.clone(), Some(redb)))
}

pub async fn open_changelog(
    config: &Config,
    place: (&Path, LogDisk),
    clock: Arc<dyn Clock>,
    registry: &mut Registry,
) -> Result<Arc<dyn Changelog>> {
    if let Some(options) = config.kafka_options() {
        let options =
            KafkaOptions { partitions: config.identity.partitions.get().into(), ..options };
        return Ok(Arc::new(KafkaChangelog::open(options).await?));
    }
    Ok(Arc::new(open_disk_changelog(place, clock, registry)?))
}

pub fn open_disk_changelog(
    (dir, LogDisk { fs, options }): (&Path, LogDisk),
    clock: Arc<dyn Clock>,
    registry: &mut Registry,
) -> Result<DiskChangelog> {
    let (dir, options) = (dir.join("changelog"), (options.retention, options.replication));
    OsFs.create_dir_all(&dir)?;
    let log = DiskChangelog::open(fs, clock, &dir, id_of_log(&dir)?, options, registry);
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
