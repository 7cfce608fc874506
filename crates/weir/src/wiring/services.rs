//! Builds the services that background jobs and the admin API use, on top of a `Foundation`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use prometheus_client::registry::Registry;
use serde_json::json;
use weir_api_types::{Role, StoreKind};
use weir_consume::BatchLimits;
use weir_core::SystemClock;
use weir_fs::Fs;
use weir_jobs::alerting::Alerting;
use weir_jobs::backup::Backups;
use weir_jobs::bucket::BucketService;
use weir_jobs::cluster::Cluster;
use weir_jobs::counters::Counters;
use weir_jobs::disk::{DiskBudget, LogSpace};
use weir_jobs::doctor::Doctor;
use weir_jobs::erasure::{Eraser, Purger, Search};
use weir_jobs::forwarding::{Forwarding, Survey};
use weir_jobs::health::{History, Monitor, Reporter};
use weir_jobs::imports::{Bookmarks, Imports};
use weir_jobs::outboxes::Outboxes;
use weir_jobs::privacy::Privacy;
use weir_jobs::projects::{ProjectBook, Readers};
use weir_jobs::quality::Plans;
use weir_jobs::queries::Sql;
use weir_jobs::rebuild::Rebuilder;
use weir_jobs::reference::ReferenceData;
use weir_jobs::retention::Remover;
use weir_jobs::schedule;
use weir_jobs::scrub::Scrubber;
use weir_jobs::services::Services;
use weir_jobs::setup::Applier;
use weir_jobs::windows::WindowCloser;
use weir_pipeline::LEAST_SLACK;
use weir_watch::{Audit, Queues, Ratios, Watch};

use super::backends::{Backends, check_same_topics, outbox_opener};
use super::embedded_backup;
use super::foundation::Foundation;
use crate::config::Config;

pub async fn open(
    config: &Config,
    foundation: &Foundation,
    capture_url: Option<String>,
    registry: &mut Registry,
) -> Result<Services> {
    let Foundation { name, backends, redb, meta, supervisor, state, .. } = foundation;
    let Foundation { identity, erasures, pipeline, capture, .. } = foundation;
    let (Backends { log, store, summaries, .. }, dir, health) =
        (backends, &state.dir, &config.health);
    let (persons, in_force) = (&identity.persons, &erasures.in_force);
    let outboxes = Arc::new(Outboxes {
        capture: capture.clone(),
        open_log: outbox_opener(config, dir, backends.log_disk.clone())?.into(),
    });
    let readers = Readers {
        log: log.clone(),
        pipeline: pipeline.clone(),
        capture: capture.clone(),
        outboxes: outboxes.clone(),
    };
    let projects = Arc::new(ProjectBook::open(dir, meta.clone(), readers).await?);
    if backends.disk_log.is_none() {
        check_same_topics(&**log, &**store).await?;
    }
    let cluster = Arc::new(Cluster::open(dir, meta.clone())?);
    let counters = Arc::new(Counters::open(capture.clone(), meta.clone()).await?);
    let (thresholds, clock) = (config.thresholds(), Arc::new(SystemClock));
    let watch = Arc::new(Watch::new(log.clone(), store.clone(), thresholds, clock, registry));
    let audit = Arc::new(Audit::new(watch.clone(), config.store.receipt_retention.0));
    let (engine, dialect) = backends.engine(config, redb.clone(), in_force.clone())?;
    let sql = Arc::new(Sql::new(
        engine,
        dialect,
        Some(&identity.feeds),
        projects.current.clone(),
        config.query.limits(),
    ));
    let (webhook, hold) = (config.alerts.webhook.clone(), config.alerts.hold.0);
    let alerting = Arc::new(Alerting::new(dir, name.clone(), webhook, hold, health.window.0)?);

    let destinations = super::destinations::open(
        config,
        foundation,
        (sql.clone(), projects.current.clone()),
        registry,
    );
    let forwarding = Arc::new(Forwarding {
        capture: capture.clone(),
        outboxes,
        projects: projects.clone(),
        erasures: erasures.clone(),
        counters: counters.clone(),
        client: weir_capture::upstream_client()?,
        timeout: config.forward.timeout.0,
        lag_after: health.lag_after.0,
        progress: Default::default(),
        survey: Survey::register(registry),
    });
    let windows = Arc::new(WindowCloser {
        settings: config.windows.settings(),
        slack: config.capture.body_timeout.0 + LEAST_SLACK,
        watch: watch.clone(),
        store: store.clone(),
        summaries: summaries.clone(),
        sql: sql.clone(),
        projects: projects.clone(),
        state: Default::default(),
    });
    let references = Arc::new(ReferenceData {
        library: pipeline.library.clone(),
        projects: projects.clone(),
        sql: sql.clone(),
        log: log.clone(),
        blobs: foundation.postgres.clone().map(|it| Arc::new(it) as _),
        max_bytes: config.reference.max_size.0,
        persons_every: config.reference.persons_every,
        expiry_interval: config.log.retention.0.min(Duration::from_secs(3_600)),
    });
    let remover = Arc::new(Remover {
        log: log.clone(),
        store: store.clone(),
        destinations: destinations.clone(),
        event_retention: config.store.event_retention.map(|it| it.0),
        quarantine_retention: config.store.quarantine_retention.map(|it| it.0),
        removing: Default::default(),
    });
    let (options, disk_log) = (config.log.options(), backends.disk_log.clone());
    let local_log_retention = disk_log.as_ref().map_or(Duration::ZERO, |_| options.longest_stay());
    let bucket = Arc::new(BucketService { replica: backends.replica.clone(), log: log.clone() });
    let log_space = disk_log.map(|log| -> LogSpace {
        let replica = bucket.replica.clone();
        let cached_bytes = move || replica.as_ref().map_or(0, |it| it.cached_bytes());
        Box::new(move |total| (log.spare_bytes() + cached_bytes(), options.reserve_of(total)))
    });
    let disk = Arc::new(DiskBudget { dir: dir.clone(), fs: backends.disk.clone(), log_space });
    let imports = Arc::new(Imports {
        bookmarks: Bookmarks::open(dir),
        max_backlog: config.import.max_backlog.get().into(),
        log: log.clone(),
        rules: config.rules.clone(),
        projects: projects.current.clone(),
        erasures: erasures.clone(),
        persons: persons.clone(),
    });
    let scrubber = Arc::new(Scrubber {
        state: state.clone(),
        erasures: erasures.clone(),
        references: references.clone(),
        follower: identity.follower.clone(),
        summaries: summaries.clone(),
        findings: Default::default(),
    });
    let eraser = Arc::new(Eraser {
        search: Search {
            sql: sql.in_users_dialect(),
            reader: backends.reader.clone(),
            fixes: weir_meta::Single::new(
                foundation.store_meta.clone(),
                weir_jobs::fixes::DOCUMENT,
            )
            .into(),
            persons: persons.clone(),
            erasures: in_force.clone(),
        },
        erasures: erasures.clone(),
        projects: projects.clone(),
        imports: imports.clone(),
        watch: watch.clone(),
        cluster: cluster.clone(),
        supervisor: supervisor.clone(),
        remover: remover.clone(),
        state: state.clone(),
        bucket: bucket.clone(),
        local_log_retention,
    });
    let store_layout = json!({"uses_clickhouse": config.uses_clickhouse(), "has_embedded_files": dir.join("store").try_exists()?});
    let purger = Arc::new(Purger {
        erasures: erasures.clone(),
        cluster: cluster.clone(),
        watch: watch.clone(),
        remover: remover.clone(),
        state: state.clone(),
        identity: identity.clone(),
        projects: projects.clone(),
        references: references.clone(),
        windows: windows.clone(),
        store_layout,
        checks: Default::default(),
    });
    let rebuilder = Arc::new(Rebuilder {
        state: state.clone(),
        identity: identity.clone(),
        erasures: in_force.clone(),
        pipeline: pipeline.clone(),
        windows: windows.clone(),
        projects: projects.clone(),
        sql: sql.clone(),
        running: Default::default(),
    });
    let (fixer, data_alerts) =
        super::quality::open(config, foundation, (&windows, &remover, &eraser), &bucket);
    let backups = Arc::new(Backups {
        dir: dir.clone(),
        source: embedded_backup::source(backends, redb.clone()),
        erasures: erasures.clone(),
        projects: projects.clone(),
        identity: identity.clone(),
        summaries: summaries.clone(),
        pipeline: pipeline.clone(),
        fixing: fixer.worker.working.clone(),
        running: Default::default(),
    });
    let reporter = Arc::new(Reporter {
        name: name.clone(),
        roles: config.role.clone(),
        capture_url,
        wedged_after: health.wedged_after.0,
        queues: Queues::new(config.alerts.queue_after.0, registry),
        ratios: Ratios::new(health.window.0),
        log: log.clone(),
        capture: capture.clone(),
        pipeline: pipeline.clone(),
        identity: identity.clone(),
        forwarding: forwarding.clone(),
        audit: audit.clone(),
        scrubber: scrubber.clone(),
        supervisor: supervisor.clone(),
        alerting: alerting.clone(),
        windows: windows.clone(),
        erasures: erasures.clone(),
        sql: sql.clone(),
        disk: disk.clone(),
        bucket: bucket.clone(),
    });
    let monitor = Arc::new(Monitor {
        reporter: reporter.clone(),
        watch: watch.clone(),
        cluster: cluster.clone(),
        counters: counters.clone(),
        projects: projects.clone(),
        destinations: destinations.clone(),
        data_alerts: data_alerts.firing.clone(),
        store: if config.uses_clickhouse() { StoreKind::ClickHouse } else { StoreKind::Embedded },
        history: History::open(dir),
        catalog_notes: Default::default(),
        judged: Default::default(),
    });
    let lanes = ["events", "overflow", "historical"].into_iter().zip(config.batch.limits());
    let doctor = Arc::new(Doctor {
        monitor: monitor.clone(),
        log: log.clone(),
        has_canaries: health.canary_interval.is_some(),
        has_rate_limit: config.capture_settings().rate_limit.rate > 0,
        unbounded_lanes: lanes.filter(|it| it.1.bytes.is_none()).map(|it| it.0).collect(),
        audit_interval: health.audit_interval.0,
    });
    let (audit_log, charts) = super::team::open(foundation);
    Ok(Services {
        supervisor: supervisor.clone(),
        meta: meta.clone(),
        log: log.clone(),
        summaries: summaries.clone(),
        capture: capture.clone(),
        pipeline: pipeline.clone(),
        identity: identity.clone(),
        erasures: erasures.clone(),
        applier: Arc::new(Applier {
            projects: projects.clone(),
            destinations: destinations.clone(),
            sql: sql.clone(),
        }),
        plans: Arc::new(Plans { sql: sql.clone(), projects: projects.current.clone() }),
        privacy: Arc::new(Privacy {
            sql: sql.in_users_dialect(),
            persons: persons.clone(),
            erasures: in_force.clone(),
        }),
        audit_log,
        charts,
        data_alerts,
        fixer,
        watch,
        audit,
        alerting,
        backups,
        bucket,
        cluster,
        counters,
        destinations,
        disk,
        doctor,
        eraser,
        purger,
        forwarding,
        monitor,
        reporter,
        imports,
        current_projects: projects.current.clone(),
        projects,
        sql: sql.in_users_dialect(),
        rebuilder,
        references,
        remover,
        scrubber,
        windows,
    })
}

pub fn start_jobs(config: &Config, backends: &Backends, services: &Services) -> Result<()> {
    let (Services { supervisor, meta, .. }, second) = (services, Duration::from_secs(1));
    let (is_pipeline, audit_interval) =
        (config.has(Role::Pipeline), config.health.audit_interval.0);
    if meta.is_shared() && !config.is_cluster() {
        // These nodes share only metadata, so each runs the leader's jobs on its own log and store.
        supervisor.lead_alone();
    } else if is_pipeline {
        supervisor.stand_for_leader(meta.clone(), services.cluster.directory_id.clone());
    }
    // Cap batches at 1/64 of the disk. A batch must fit in the free space that the log reserves, or
    // a full log could never drain into the store.
    let disk_bytes = backends.disk.space(&services.disk.dir)?.total_bytes;
    let largest = backends.parquet.as_ref().map(|_| (disk_bytes / 64) as usize);
    let settings = schedule::Settings {
        is_pipeline,
        is_log_shared: backends.disk_log.is_none(),
        batch_limits: config
            .batch
            .limits()
            .map(|it| BatchLimits { bytes: it.bytes.into_iter().chain(largest).min(), ..it }),
        // Check less often on ClickHouse, where each health check runs a query over recent rows.
        health_interval: if config.uses_clickhouse() { 3 * second } else { second },
        audit_interval,
        // The embedded log frees space only after old records are audited, so audit them often.
        // Kafka's retention leaves hours for that.
        old_records_interval: if backends.disk_log.is_some() {
            second / 10
        } else {
            3 * audit_interval
        },
        sweep_after: config.overflow.sweep_after.0,
        has_canaries: config.health.canary_interval.is_some(),
    };
    for job in schedule::all(services, &settings).into_iter().chain(backends.jobs(config)) {
        supervisor.start(job);
    }
    Ok(())
}
