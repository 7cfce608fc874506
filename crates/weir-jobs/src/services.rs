//! All of the server's services. Each job or handler takes only the few that it uses.

use std::sync::Arc;

use weir_capture::Capture;
use weir_destinations::Destinations;
use weir_log::Log;
use weir_meta::MetaStore;
use weir_pipeline::Pipeline;
use weir_runtime::Supervisor;
use weir_store::summaries::Summaries;
use weir_watch::{Audit, Watch};

use crate::alerting::Alerting;
use crate::audit_log::AuditLog;
use crate::backup::Backups;
use crate::bucket::BucketService;
use crate::charts::Charts;
use crate::cluster::Cluster;
use crate::counters::Counters;
use crate::disk::DiskBudget;
use crate::doctor::Doctor;
use crate::erasure::{Eraser, Purger};
use crate::fixes::Fixer;
use crate::forwarding::Forwarding;
use crate::health::{Monitor, Reporter};
use crate::identity::Identity;
use crate::imports::Imports;
use crate::orders::ErasureBook;
use crate::privacy::Privacy;
use crate::projects::{CurrentProjects, ProjectBook};
use crate::quality::{DataAlerts, Plans};
use crate::queries::Sql;
use crate::rebuild::Rebuilder;
use crate::reference::ReferenceData;
use crate::retention::Remover;
use crate::scrub::Scrubber;
use crate::setup::Applier;
use crate::windows::WindowCloser;

/// Finds a service by its type, as the admin API's handlers do.
pub trait Provides<T: ?Sized> {
    fn provide(&self) -> Arc<T>;
}

macro_rules! services {
    ($($name:ident: $type:ty,)*) => {
        pub struct Services {
            $(pub $name: Arc<$type>,)*
        }

        $(impl Provides<$type> for Services {
            fn provide(&self) -> Arc<$type> {
                self.$name.clone()
            }
        })*
    };
}

services! {
    supervisor: Supervisor,
    meta: dyn MetaStore,
    log: dyn Log,
    summaries: dyn Summaries,
    capture: Capture,
    pipeline: Pipeline,
    watch: Watch,
    audit: Audit,
    alerting: Alerting,
    audit_log: AuditLog,
    backups: Backups,
    charts: Charts,
    privacy: Privacy,
    bucket: BucketService,
    cluster: Cluster,
    counters: Counters,
    data_alerts: DataAlerts,
    destinations: Destinations,
    applier: Applier,
    fixer: Fixer,
    plans: Plans,
    disk: DiskBudget,
    doctor: Doctor,
    eraser: Eraser,
    purger: Purger,
    forwarding: Forwarding,
    monitor: Monitor,
    reporter: Reporter,
    identity: Identity,
    imports: Imports,
    erasures: ErasureBook,
    projects: ProjectBook,
    current_projects: CurrentProjects,
    sql: Sql,
    rebuilder: Rebuilder,
    references: ReferenceData,
    remover: Remover,
    scrubber: Scrubber,
    windows: WindowCloser,
}
