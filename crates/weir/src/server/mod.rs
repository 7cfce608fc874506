//! `weir serve`: starting, running and stopping.

mod admin;
mod alerting;
mod backup;
mod chores;
mod doctor;
mod erasure;
mod identity;
mod imports;
mod lanes;
mod listener;
mod logging;
mod moving;
mod node;
mod notes;
mod own_queries;
mod parts;
mod postgres;
mod postgres_follower;
mod problems;
mod projects;
mod queries;
mod reference;
mod reports;
mod room;
mod upkeep;
mod welcome;
mod windows;
mod worker;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::join_all;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

pub use self::erasure::ErasureBook;
use self::listener::{Listener, Serving};
pub use self::moving::move_store;
use self::node::Node;
use crate::cli::Serve;
use crate::config::{self, Config, Role};
use crate::data_dir::DataDir;

const MAX_ADMIN_CONNECTIONS: u32 = 256;
/// Files of the log, the store and queries, and connections that are being refused.
const OTHER_OPEN_FILES: u64 = 768;

pub fn serve(flags: Serve) -> Result<()> {
    let config = config::load(flags)?;
    config.check_combination()?;
    logging::start(&config.logging);
    // Before librdkafka does, whose way has OpenSSL freed at exit under threads that still use it.
    openssl::init();
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(run(config));
    // Past the deadline nothing is waited for: a thread may hang on a dead disk.
    runtime.shutdown_background();
    result
}

async fn run(config: Config) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut told_to_stop = async || {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    if config.has(Role::Worker) {
        return worker::run(config, told_to_stop()).await;
    }
    // With a handler, a limit on file sizes fails a write instead of ending the process.
    let _file_too_large = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;

    let dir = DataDir::claim(&config.data)?;
    // Before the first project is made, so that a busy port cannot swallow the welcome.
    let bind = || Listener::bind(config.listen, connection_limit(&config)?).context("--listen");
    let capture = config.has(Role::Capture).then(bind).transpose()?;
    let admin = Listener::bind(config.admin, MAX_ADMIN_CONNECTIONS).context("--admin")?;
    let admin_token = config.admin_token.clone().map_or_else(|| dir.admin_token(), Ok)?;
    let (node, first_key) = tokio::select! {
        opened = Node::open(&config, &dir.path, admin.address) => opened?,
        () = told_to_stop() => return Ok(()),
    };
    let node = Arc::new(node);

    node.lanes.start(node.projects.current().topics())?;
    upkeep::start(&node, &config)?;
    let (capture_url, admin_url) =
        (capture.as_ref().map(|it| url_of(it.address)), url_of(admin.address));
    let idle_timeout = config.capture.idle_timeout.0;
    let capture = capture.map(|listener| {
        let routes = weir_capture::router(node.capture.clone()).merge(admin::probes(node.clone()));
        let when_full = weir_capture::when_full(node.capture.clone());
        listener.serve(routes, when_full, Some(node.capture.clone()), idle_timeout)
    });
    let routes = admin::router(node.clone(), admin_token.clone());
    let admin = admin.serve(routes, admin::when_full(), None, idle_timeout);
    dir.announce(admin_url.clone(), admin_token)?;
    let (version, data) = (env!("CARGO_PKG_VERSION"), dir.path.display());
    tracing::info!(version, capture = capture_url, admin = admin_url, %data, "Weir is running");
    match (first_key, &capture_url) {
        (Some(key), Some(url)) => welcome::print(url, &key, &config.data),
        (Some(_), None) => tracing::info!("created a project; `weir project list` shows its key"),
        (None, _) => {}
    }

    told_to_stop().await;
    node.stopping.cancel();
    let deadline = config.shutdown_timeout.0;
    tracing::info!(?deadline, "stopping");
    let drain = async {
        // In a cluster, other nodes call this one until its persons are handed over.
        let is_admin_first = node.identity.membership.is_none();
        let listeners = capture.iter().chain(is_admin_first.then_some(&admin));
        // Half of the time, so that one slow client cannot use up what the store needs.
        if timeout(deadline / 2, join_all(listeners.map(Serving::close))).await.is_err() {
            tracing::warn!("some requests did not finish, and were not acknowledged");
        }
        let drained = spawn_blocking({
            let node = node.clone();
            move || drain(&node)
        });
        let drained = tokio::join!(node.sign_off(), drained).1?;
        node.identity.stop().await;
        if timeout(deadline / 10, admin.close()).await.is_err() {
            tracing::warn!("some admin requests did not finish");
        }
        drained
    };
    tokio::select! {
        Ok(drained) = timeout(deadline, drain) => return drained,
        () = tokio::time::sleep(deadline) => {}
        () = told_to_stop() => {}
    }
    tracing::warn!("stopped early; accepted events wait in the log for the next start");
    Ok(())
}

fn drain(node: &Node) -> Result<()> {
    let close = |are_retries| {
        node.parts.disk_log.iter().try_for_each(|log| log.close(|it| it.is_retry() == are_retries))
    };
    let closed = close(false);
    node.lanes.drain()?;
    closed
        .and(close(true))
        .context("the log could not note where it ends; no event is lost by that")?;
    tracing::info!("stopped with everything that was read in the store");
    Ok(())
}

/// Connections must never take the file descriptors that the log and the store need.
fn connection_limit(config: &Config) -> Result<u32> {
    let wanted = u64::from(config.capture.max_connections.get());
    let reserved = OTHER_OPEN_FILES + u64::from(MAX_ADMIN_CONNECTIONS);
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let files = (wanted + reserved).min(maximum.unwrap_or(u64::MAX));
    if current.is_some_and(|current| current < files) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(files), maximum })?;
    }
    let limit = files.saturating_sub(reserved).max(files / 4).min(wanted);
    if limit < wanted {
        tracing::warn!(limit, "the limit on open files lowers capture.max_connections");
    }
    Ok(limit as u32)
}

fn url_of(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(IpAddr::V4(Ipv4Addr::LOCALHOST));
    }
    format!("http://{address}")
}
