//! The door: HTTP requests in, durable log records out. Internal to Weir, with no stable API.
//!
//! Each protocol has a thin dialect, and all of them feed one admission step. A request is
//! either refused whole and counted, or every item in it is appended, usable or not.

mod admission;
mod body;
mod client;
mod cookieless;
mod dialects;
mod encoding;
mod form;
mod item;
mod limiter;
mod lz_string;
mod overflow;
mod projects;
mod properties;
mod refusal;
mod replay;
mod routes;
mod routing;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use ipnet::IpNet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use weir_core::{Clock, Depth};
use weir_log::{Log, Records};

use self::body::Budget;
pub use self::dialects::import::{Columns, DateOrder, SignIns, Source, TimeFault, Times};
pub use self::limiter::{HotKey, RateLimit, hottest};
pub use self::overflow::Overflow;
use self::projects::Directory;
pub use self::projects::{Key, Project, ProjectError, Projects, check_name};
pub use self::refusal::{Reason, Refusal, Refusals, Refused};
pub use self::replay::ReplayItem;
pub use self::routes::{ImportReport, ImportRow, MAX_PIECE_BYTES, Piece, router, when_full};
use self::routing::Route;
pub use self::routing::{Routing, Transform};

#[derive(Clone, Debug)]
pub struct Settings {
    pub max_body_bytes: usize,
    pub max_inflated_bytes: usize,
    pub max_event_bytes: usize,
    /// For the whole of a request's body.
    pub body_timeout: Duration,
    /// Peers whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<IpNet>,
    /// Whether an event without `$ip` gets the client's address.
    pub record_ip: bool,
    /// For each key. What is over it goes to overflow.
    pub rate_limit: RateLimit,
}

pub struct Capture {
    pub refusals: Refusals,
    pub overflow: Overflow,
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
    ) -> Self {
        let registry = registry.sub_registry_with_prefix("capture");
        let accepted = Family::default();
        registry.register("accepted_events", "Events acknowledged, by source", accepted.clone());
        Self {
            refusals: Refusals::register(clock.clone(), registry),
            overflow: Overflow::register(settings.rate_limit, registry),
            budget: Budget::register(settings.max_body_bytes, registry),
            directory: ArcSwap::from_pointee(Directory::of(projects)),
            settings,
            log,
            clock,
            accepted,
        }
    }

    /// Takes effect with the next request.
    pub fn set_projects(&self, projects: &Projects) {
        self.directory.store(Arc::new(Directory::of(projects)));
    }

    pub fn depth(&self) -> Depth {
        self.budget.depth()
    }

    async fn append(&self, admitted: Admitted) -> Result<(), Refusal> {
        let Admitted { route, mut records, forced: mut overflow, source, is_historical } = admitted;
        let count = records.count() + overflow.count();
        let topic = if is_historical { &route.historical } else { &route.events };
        if !is_historical {
            self.overflow.divert(&mut records, &mut overflow);
        }
        let append = async |topic, records: Records| match records.count() {
            0 => Ok(()),
            _ => self.log.append(topic, records).await,
        };
        tokio::try_join!(append(topic, records), append(&route.overflow, overflow))?;
        self.accepted.get_or_create(&[("source", source)]).inc_by(count);
        Ok(())
    }
}

/// The records of one request, ready for the log.
struct Admitted {
    route: Arc<Route>,
    records: Records,
    forced: Records,
    source: &'static str,
    is_historical: bool,
}
