//! Serves the catalog and the window counts to SQL queries, a page of rows at a time.

use std::ops::Bound;

use redb::{ReadOnlyTable, ReadTransaction, ReadableTable};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_identity::follower::Page;
use weir_store::summaries::{Definition, Kind, Progress};

use super::{COUNTS, CountKey, CountValue, DEFINITIONS, PROGRESS, SeenValue, TermKey, definition};

const PAGE_ROWS: usize = 2_048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Table {
    EventDefinitions,
    PropertyDefinitions,
    /// The counts of closed windows, with times in microseconds.
    Counts,
}

/// All summaries at one moment.
pub struct Snapshot {
    pub progress: Option<Progress>,
    definitions: ReadOnlyTable<TermKey<'static>, SeenValue<'static>>,
    counts: ReadOnlyTable<CountKey<'static>, CountValue>,
}

type PageResult = Result<Page<Value>, Box<dyn std::error::Error + Send + Sync>>;

impl Snapshot {
    pub(super) fn of(transaction: &ReadTransaction) -> Result<Self, redb::Error> {
        let progress = transaction.open_table(PROGRESS)?;
        Ok(Self {
            progress: progress.get(())?.map(|it| Progress::from_micros(it.value())),
            definitions: transaction.open_table(DEFINITIONS)?,
            counts: transaction.open_table(COUNTS)?,
        })
    }

    /// Reads the page after the cursor `after`, limited to `project` if given. Does blocking I/O.
    pub fn page(&self, table: Table, after: Option<&str>, project: Option<&str>) -> PageResult {
        match table {
            Table::EventDefinitions => self.definitions(Kind::Event, after, project),
            Table::PropertyDefinitions => self.definitions(Kind::Property, after, project),
            Table::Counts => self.counts(after, project),
        }
    }

    fn definitions(&self, kind: Kind, after: Option<&str>, project: Option<&str>) -> PageResult {
        let after: Option<(String, String)> = after.map(serde_json::from_str).transpose()?;
        let (start, name) = after.unwrap_or((project.unwrap_or_default().into(), String::new()));
        let (mut page, mut types) =
            (Page { rows: Vec::new(), last: None }, Vec::<Definition>::new());
        for row in self.definitions.range((&*start, kind as u8, &*name, "")..)? {
            let (key, value) = row?;
            let next = definition(key.value(), value.value());
            if project.is_some_and(|it| it != next.term.project) {
                break;
            }
            if next.term.kind != kind {
                continue;
            }
            if types.last().is_some_and(|it| !it.term.has_name_of(&next.term)) {
                page.rows.extend(row_of(std::mem::take(&mut types)));
                if page.rows.len() >= PAGE_ROWS {
                    page.last = Some(json!([next.term.project, next.term.name]).to_string());
                    break;
                }
            }
            types.push(next);
        }
        page.rows.extend(row_of(types));
        Ok(page)
    }

    fn counts(&self, after: Option<&str>, project: Option<&str>) -> PageResult {
        let mut page = Page { rows: Vec::new(), last: None };
        let Some([size, .., closed_until]) = self.progress.map(Progress::to_micros) else {
            return Ok(page);
        };
        let after: Option<(String, i64, String)> = after.map(serde_json::from_str).transpose()?;
        let start = match &after {
            Some((project, start, event)) => Bound::Excluded((size, &**project, *start, &**event)),
            None => Bound::Included((size, project.unwrap_or_default(), i64::MIN, "")),
        };
        for row in self.counts.range((start, Bound::Excluded((size + 1, "", i64::MIN, ""))))? {
            let (key, value) = row?;
            let ((_, owner, start, event), (cutoff, events, users)) = (key.value(), value.value());
            if project.is_some_and(|it| it != owner) {
                break;
            }
            let row = json!({"project": owner, "event": event, "start": start, "cutoff": cutoff, "events": events, "users": users});
            page.rows.extend((start < closed_until).then_some(row));
            if page.rows.len() >= PAGE_ROWS {
                page.last = Some(json!([owner, start, event]).to_string());
                break;
            }
        }
        Ok(page)
    }
}

/// One name's row, with the columns of both `event_definitions` and `property_definitions`.
fn row_of(mut types: Vec<Definition>) -> Option<Value> {
    types.sort_by_key(|it| it.seen.first);
    let (first, each) = (types.first()?, types.iter());
    Some(json!({
        "project": first.term.project,
        "name": first.term.name,
        "first_seen": first.seen.first.0,
        "first_sdk": first.seen.first_sdk,
        "last_seen": each.clone().map(|it| it.seen.last.0).max(),
        "types": Vec::from_iter(each.clone().map(|it| &it.term.variant)),
        "types_first_sdk": Vec::from_iter(each.clone().map(|it| &it.seen.first_sdk)),
        "types_first_seen": Vec::from_iter(each.map(|it| it.seen.first.0)),
    }))
}
