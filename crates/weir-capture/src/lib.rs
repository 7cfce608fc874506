//! Capture: HTTP requests in, durable log records out. Internal to Weir, with no stable API.
//!
//! Each protocol has a decoder (a "dialect"), and all decoders feed one admission step. A request
//! is refused whole and counted, or all its items are appended, invalid ones marked for quarantine.

mod admission;
mod body;
mod client;
mod columns;
mod cookieless;
mod dialects;
mod directory;
mod draft;
mod encoding;
mod enrichment;
mod governed;
mod item;
mod limiter;
mod lz_string;
mod offline;
mod outbox;
mod overflow;
mod projects;
mod properties;
mod quota;
mod refusal;
mod rejection;
mod replay;
mod request;
mod routes;
mod skew;
mod tallies;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use ipnet::IpNet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use weir_core::{Clock, Depth, Topic};
use weir_log::{Log, Records};
use weir_transform::Rules;

use self::body::Budget;
pub use self::columns::{Columns, DateOrder, Source, TimeFault, Times};
pub use self::dialects::import::{SignIns, is_no_value};
use self::directory::Directory;
pub use self::encoding::without_bom;
pub use self::limiter::{HotKey, RateLimit, hottest};
pub use self::offline::events_in;
pub use self::outbox::{Outboxes, Outgoing};
pub use self::overflow::Overflow;
use self::projects::Route;
pub use self::projects::{
    ADMIN_NAME, AccessRole, Key, NamedToken, PlanVersion, Policy, Project, ProjectError, Projects,
    Protocol, Rates, ReadToken, Rights, Routing, SourceKind, SqlAlert, Transform, Upstream,
    WebhookSource, cause_of, check_name, upstream_client, via,
};
pub use self::quota::QuotaSettings;
use self::quota::Quotas;
pub use self::refusal::{Reason, Refusal, Refusals};
pub use self::replay::ReplayItem;
use self::routes::Proxy;
pub use self::routes::{ImportReport, ImportRow, MAX_PIECE_BYTES, Piece, Routes, refusing, routes};
use self::skew::Skews;
pub use self::tallies::{Refused, Tallies};

#[derive(Clone, Debug)]
pub struct Settings {
    pub max_body_bytes: usize,
    pub max_inflated_bytes: usize,
    pub max_event_bytes: usize,
    pub body_timeout: Duration,
    /// Peers whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<IpNet>,
    /// Whether an event without `$ip` gets the client's address.
    pub record_ip: bool,
    /// The limit for each partition key. Events over it go to overflow.
    pub rate_limit: RateLimit,
    pub quota: QuotaSettings,
    pub has_tls: bool,
    pub rules: Rules,
}

pub struct Capture {
    pub refusals: Refusals,
    pub overflow: Overflow,
    /// Counters other than refusals, such as `flags/PROJECT`. Each name contains a slash.
    pub tallies: Tallies,
    pub outboxes: Outboxes,
    quotas: Quotas,
    skews: Skews,
    proxy: Proxy,
    settings: Settings,
    log: Arc<dyn Log>,
    clock: Arc<dyn Clock>,
    directory: ArcSwap<Directory>,
    budget: Budget,
    accepted: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Capture {
    pub fn new(
        settings: Settings,
        projects: &Projects,
        log: Arc<dyn Log>,
        clock: Arc<dyn Clock>,
        registry: &mut Registry,
    ) -> reqwest::Result<Self> {
        let registry = registry.sub_registry_with_prefix("capture");
        let accepted = Family::default();
        registry.register("accepted_events", "Events acknowledged, by source", accepted.clone());
        Ok(Self {
            tallies: Tallies::new(clock.clone()),
            outboxes: Outboxes::default(),
            skews: Skews::default(),
            quotas: Quotas::new(settings.quota),
            proxy: Proxy::register(settings.max_body_bytes, registry)?,
            refusals: Refusals::register(clock.clone(), registry),
            overflow: Overflow::register(settings.rate_limit, registry),
            budget: Budget::register(settings.max_body_bytes, registry),
            directory: ArcSwap::from_pointee(Directory::of(projects)),
            settings,
            log,
            clock,
            accepted,
        })
    }

    /// Replaces the projects and their keys, from the next request on.
    pub fn set_projects(&self, projects: &Projects) {
        self.directory.store(Arc::new(self.directory.load().next(projects)));
    }

    /// The keys, marked neither public nor private, that a browser or a phone has used. This
    /// process treats them as public, but the stored projects do not say so yet.
    pub fn exposed_keys(&self) -> Vec<String> {
        self.directory.load().exposed_keys()
    }

    pub fn rates_of(&self, key: &Key) -> Rates {
        self.settings.quota.rates(key.is_public, key.quota)
    }

    pub fn depth(&self) -> Depth {
        self.budget.depth()
    }

    async fn append(&self, admitted: Admitted) -> Result<(), Refusal> {
        let Admitted { route, mut records, forced: mut overflow, is_historical, .. } = admitted;
        let count = records.count() + overflow.count();
        let topic = if is_historical { &route.historical } else { &route.events };
        if !is_historical {
            self.overflow.divert(&mut records, &mut overflow, &admitted.forced_keys);
        }
        let append = async |topic, records: Records| match records.count() {
            0 => Ok(()),
            _ => self.log.append(topic, records).await,
        };
        tokio::try_join!(append(topic, records), append(&route.overflow, overflow))?;
        self.accepted.get_or_create(&[("source", admitted.source)]).inc_by(count);
        if let Some((outbox, copies)) = admitted.copies.filter(|(_, copies)| copies.count() > 0) {
            self.post_copies(&outbox, copies).await;
        }
        Ok(())
    }
}

/// The records of one request, ready for the log.
struct Admitted {
    route: Arc<Route>,
    records: Records,
    forced: Records,
    /// The partition keys of the records forced to overflow, which are appended without a key.
    forced_keys: Vec<Vec<u8>>,
    /// The outbox's topic and the copies to forward, if the project has an upstream.
    copies: Option<(Topic, Records)>,
    source: &'static str,
    is_historical: bool,
}
