//! `weir serve`: choosing the back ends, putting a server together, and running it. No other code
//! knows which back ends are in use.

mod backends;
pub mod bucket;
mod destinations;
mod embedded_backup;
mod foundation;
mod identity;
mod logging;
mod moving;
mod quality;
mod read_only;
mod services;
mod stopping;
mod storage;
mod team;
mod tls;
mod welcome;
mod worker;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use prometheus_client::registry::Registry;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use weir_api::{Gate, Guard, LogId, PostgresListener};
use weir_api_types::Role;
use weir_capture::{Reason, Routes};
use weir_core::{Clock, SystemClock};
use weir_jobs::data_dir::DataDir;
use weir_listen::{Listener, Sockets};
use weir_runtime::{JobHandle, Supervisor};

use self::foundation::Foundation;
pub use self::moving::move_store;
use self::storage::{Embedded, Storage};
use self::tls::Certificate;
pub use self::welcome::Welcome;
use crate::cli::Serve;
use crate::config::{self, Config};

const MAX_ADMIN_CONNECTIONS: u32 = 256;
/// File descriptors reserved for the log, the store and queries, and for connections that are being
/// refused, come from SQL clients or go to upstreams.
const OTHER_OPEN_FILES: u64 = 1_536;

pub fn serve(flags: Serve) -> Result<()> {
    let sockets = Sockets::inherit()?;
    serve_with(config::load(flags)?, sockets, welcome::print)
}

/// Runs the server until it is stopped. Calls `greet` if this start created the first project.
pub fn serve_with(config: Config, sockets: Sockets, greet: impl FnOnce(&Welcome)) -> Result<()> {
    config.check_combination()?;
    logging::start(&config.logging);
    // Initialize OpenSSL first, or librdkafka would have it freed at exit while threads use it.
    openssl::init();
    let runtime = weir_process::server_runtime()?;
    let result = runtime.block_on(run(config, sockets, greet));
    // Do not wait for the remaining threads, since one may hang on a dead disk.
    runtime.shutdown_background();
    result
}

async fn run(config: Config, mut sockets: Sockets, greet: impl FnOnce(&Welcome)) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut told_to_stop = async || {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    if config.has(Role::Worker) {
        return worker::run(config, sockets, told_to_stop()).await;
    }
    if config.bucket.read_only {
        return tokio::select! {
            ended = read_only::run(&config, sockets) => ended,
            () = told_to_stop() => Ok(()),
        };
    }
    // Handle SIGXFSZ, so that exceeding a file size limit fails the write, not the process.
    let _file_too_large = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;

    let oidc = config.oidc.settings()?;
    let dir = DataDir::claim(&config.data)?;
    // Bind first, so that connections queue during startup and a port in use fails early.
    let capture = config.has(Role::Capture).then(|| sockets.need("capture", config.listen));
    let capture = capture.transpose().context("--listen")?;
    let admin = sockets.need("admin", config.admin).context("--admin")?;
    let postgres = sockets.take("postgres", config.postgres_listen).context("--postgres-listen")?;
    let (certificate, max_connections) = (Certificate::open(&config)?, connection_limit(&config)?);
    let tls = |protocol| certificate.as_ref().map(|it| it.acceptor(protocol)).transpose();
    let scheme = if certificate.is_some() { "https" } else { "http" };
    let (capture_url, admin_url) =
        (capture.as_ref().map(|it| url_of(scheme, it.address)), url_of("http", admin.address));
    let mut registry = Registry::with_prefix("weir");
    let open = async {
        let supervisor = Supervisor::new(config.health.window.0, &mut registry);
        supervisor.adopt_spawned_jobs();
        let storage = Storage::open(&config, &dir.path, &mut registry).await?;
        let admin_token = config.admin_token.clone().map_or_else(|| dir.admin_token(), Ok)?;
        let foundation =
            foundation::open(&config, (&storage, supervisor), admin.address, &mut registry).await?;
        let services =
            services::open(&config, &foundation, capture_url.clone(), &mut registry).await?;
        let first_key = services.projects.admit(config.key.as_deref(), SystemClock.now()).await?;
        if let Some(replica) = &storage.replica {
            replica.announce_replay(services.destinations.follow_takeover()).await?;
        }
        services.monitor.report(false).await;
        anyhow::Ok((storage, foundation, Arc::new(services), first_key, admin_token))
    };
    let (storage, foundation, services, first_key, admin_token) = tokio::select! {
        opened = open => opened?,
        () = told_to_stop() => return Ok(()),
    };
    let _replicating = start_replication(&storage, &foundation)?;
    let Foundation { backends, state, supervisor, .. } = foundation;
    state.try_take_stock(services.erasures.count());
    services::start_jobs(&config, &backends, &services)?;
    supervisor.start(weir_runtime::return_free_memory());
    certificate.iter().for_each(|it| supervisor.start(it.renewing()));
    let (idle_timeout, https) = (config.capture.idle_timeout.0, tls("http/1.1")?);
    let capture = capture.map(|socket| {
        let routes =
            weir_capture::routes(services.capture.clone(), weir_api::probes(services.clone()));
        let refusing =
            |reason, detail| weir_capture::refusing(services.capture.clone(), reason, detail);
        let when_full = refusing(
            Reason::TooManyConnections,
            "too many connections are open (capture.max_connections)",
        );
        let when_closed = Some(refusing(Reason::Stopping, "the server was stopping"));
        let listener = Listener { socket, max_connections, tls: https, when_closed };
        listener.serve(
            &supervisor,
            [routes, when_full],
            Some(services.capture.clone()),
            idle_timeout,
        )
    });
    let projects = services.current_projects.clone();
    let gate = Arc::new(Gate { projects, admin_token: admin_token.clone() });
    let guard = Arc::new(Guard { gate, audit_log: Some(services.audit_log.clone()) });
    let api =
        weir_api::router(services.clone(), guard.clone(), oidc, registry, LogId(backends.log_id));
    let routes = [api, weir_api::when_full()].map(Routes::new);
    let admin = Listener::plain(admin, MAX_ADMIN_CONNECTIONS);
    let admin = admin.serve(&supervisor, routes, None, idle_timeout);
    let postgres_url = postgres.as_ref().map(|it| url_of("postgresql", it.address));
    if let Some(socket) = postgres {
        let (sql, services) = (services.sql.clone(), Some(services.clone()));
        let listener = PostgresListener::new(socket, tls("postgresql")?, guard, sql, services);
        supervisor.start(Box::new(listener));
    }
    dir.announce(admin_url.clone(), admin_token)?;
    let (version, data) = (env!("CARGO_PKG_VERSION"), dir.path.display());
    tracing::info!(version, capture = capture_url, admin = admin_url, postgres = postgres_url, %data, "Weir is running");
    match (first_key, &capture_url) {
        (Some(key), Some(url)) => {
            greet(&Welcome { url, key: &key, admin_url: &admin_url, data: &config.data })
        }
        (Some(_), None) => tracing::info!("created a project; `weir project list` shows its key"),
        (None, _) => {}
    }

    // A server that has been replaced ends at once, so that its destinations get nothing more from it.
    let ended = async {
        match &storage.replica {
            Some(replica) => replica.ended().await,
            None => std::future::pending().await,
        }
    };
    tokio::select! { () = told_to_stop() => {}, cause = ended => bail!(cause) }
    let (deadline, started) = (config.shutdown_timeout.0, Instant::now());
    let stopped =
        stopping::stop(&services, backends.disk_log, capture, admin, deadline, told_to_stop())
            .await;
    if started.elapsed() < deadline {
        let take_stock = tokio::task::spawn_blocking(move || {
            state.try_take_stock(services.erasures.count());
            if let Err(error) = services.monitor.history.save() {
                tracing::warn!(%error, "the console's charts will lack the last seconds");
            }
        });
        if tokio::time::timeout(deadline / 10, take_stock).await.is_err() {
            tracing::warn!("the inventory is behind, since the disk does not answer");
        }
    }
    stopped
}

fn start_replication(storage: &Storage, foundation: &Foundation) -> Result<Vec<JobHandle>> {
    let Foundation { backends, redb, identity, .. } = foundation;
    let (Some(replica), Some(store), Some(summaries), Some(persons)) = (
        &storage.replica,
        backends.parquet.clone(),
        backends.embedded_summaries.clone(),
        redb.clone(),
    ) else {
        return Ok(Vec::new());
    };
    replica.start(Arc::new(Embedded { store, summaries, persons, feeds: identity.feeds.clone() }))
}

/// Returns capture's connection limit, lowered to leave file descriptors for the log and the store.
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

fn url_of(scheme: &str, mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(IpAddr::V4(Ipv4Addr::LOCALHOST));
    }
    format!("{scheme}://{address}")
}
