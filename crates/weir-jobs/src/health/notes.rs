//! Notes in `weir status` about the event catalog and time windows. They never affect health.

use std::time::Duration;

use anyhow::Result;
use weir_api_types::{
    CatalogNotes, LatenessNotes, NodeReport, TypeChange, TypeSeen, Unlisted, WindowNotes,
};
use weir_core::{Clock, SystemClock};
use weir_pipeline::Delays;
use weir_store::summaries::{Definition, Kind};

use super::Monitor;

const NOTABLE_FOR: Duration = Duration::from_secs(7 * 86_400);

impl Monitor {
    pub async fn read_summaries(&self) -> Result<()> {
        let summaries = &self.reporter.windows.summaries;
        *self.reporter.windows.state.progress.lock() = summaries.progress().await?;
        let new = catalog_notes(
            &summaries.notable_definitions(SystemClock.now().minus(NOTABLE_FOR)).await?,
        );
        let old = self.catalog_notes.lock().replace(new.clone());
        let is_new =
            |it: &&TypeChange| old.as_ref().is_some_and(|old| !old.type_changes.contains(it));
        for change in new.type_changes.iter().filter(is_new) {
            tracing::warn!(change = change.describe(), "a property has changed its type");
        }
        Ok(())
    }

    pub fn window_notes(&self, nodes: &[NodeReport]) -> WindowNotes {
        let progress = *self.reporter.windows.state.progress.lock();
        let windows = progress.map_or(self.reporter.windows.settings, |it| it.windows);
        let delays = Delays::sum(nodes.iter().map(|node| &node.delays));
        let [p50_seconds, p95_seconds, p99_seconds, p999_seconds] =
            [0.5, 0.95, 0.99, 0.999].map(|share| delays.percentile(share).as_secs_f64());
        let events = delays.events();
        WindowNotes {
            size_seconds: windows.size.as_secs(),
            bound_seconds: windows.lateness.as_secs(),
            closed_until: progress.map(|it| it.closed_until).filter(|it| it.0 > 0),
            waits_for: nodes.iter().find_map(|node| node.windows_wait_for.clone()),
            lateness: (events > 0).then(|| LatenessNotes {
                events,
                p50_seconds,
                p95_seconds,
                p99_seconds,
                p999_seconds,
                share_within_bound: delays.within_bound as f64 / events as f64,
                late: delays.late,
            }),
        }
    }
}

fn catalog_notes(definitions: &[Definition]) -> CatalogNotes {
    let mut notes = CatalogNotes::default();
    for name in definitions.chunk_by(|a, b| a.term.has_name_of(&b.term)) {
        let term = &name[0].term;
        if term.kind == Kind::Unlisted {
            notes.unlisted.extend(name.iter().map(|Definition { term, seen }| Unlisted {
                project: term.project.clone(),
                kind: term.name.clone(),
                reason: term.variant.clone(),
                first_sdk: seen.first_sdk.clone(),
                last_seen: seen.last,
            }));
            continue;
        }
        let types =
            name.iter().filter(|it| it.term.variant != "null").map(|Definition { term, seen }| {
                TypeSeen {
                    name: term.variant.clone(),
                    first_seen: seen.first,
                    first_sdk: seen.first_sdk.clone(),
                }
            });
        let mut types = Vec::from_iter(types);
        types.sort_by_key(|it| it.first_seen);
        notes.type_changes.push(TypeChange {
            project: term.project.clone(),
            property: term.name.clone(),
            types,
        });
    }
    notes.type_changes.sort_by_key(|it| std::cmp::Reverse(it.types.last().map(|it| it.first_seen)));
    notes
}
