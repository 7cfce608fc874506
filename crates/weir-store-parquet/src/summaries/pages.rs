//! The embedded summaries as rows for SQL, a page at a time.

use std::ops::Bound;

use redb::{ReadOnlyTable, ReadTransaction, ReadableTable};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_identity::follower::Page;

use super::{COUNTS, CountKey, CountValue, DEFINITIONS, PROGRESS, SeenValue, TermKey, definition};
use weir_store::summaries::{Definition, Kind, Progress};

const PAGE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Table {
    EventDefinitions,
    PropertyDefinitions,
    /// Of closed windows, with times in microseconds.
    Counts,
}

/// All summaries at one moment.
pub struct Snapshot {
    pub progress: Option<Progress>,
    definitions: ReadOnlyTable<TermKey<'static>, SeenValue<'static>>,
    counts: ReadOnlyTable<CountKey<'static>, CountValue>,
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Snapshot {
    pub(super) fn of(transaction: &ReadTransaction) -> Result<Self, redb::Error> {
        Ok(Self {
            progress: transaction
                .open_table(PROGRESS)?
                .get(())?
                .map(|it| Progress::from_micros(it.value())),
            definitions: transaction.open_table(DEFINITIONS)?,
            counts: transaction.open_table(COUNTS)?,
        })
    }

    /// Blocks. With a project, has its rows alone.
    pub fn page(
        &self,
        table: Table,
        after: Option<&str>,
        project: Option<&str>,
    ) -> Result<Page, Failure> {
        match table {
            Table::EventDefinitions => self.definitions(Kind::Event, after, project),
            Table::PropertyDefinitions => self.definitions(Kind::Property, after, project),
            Table::Counts => self.counts(after, project),
        }
    }

    fn definitions(
        &self,
        kind: Kind,
        after: Option<&str>,
        project: Option<&str>,
    ) -> Result<Page, Failure> {
        let (start, name): (String, String) = after.map_or(
            Ok((project.unwrap_or_default().into(), String::new())),
            serde_json::from_str,
        )?;
        let (mut page, mut types) = (Page::default(), Vec::<Definition>::new());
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
                page.rows.extend(row_of(std::mem::take(&mut types)).map(line));
                if page.rows.len() >= PAGE_BYTES {
                    page.last = Some(json!([next.term.project, next.term.name]).to_string());
                    break;
                }
            }
            types.push(next);
        }
        page.rows.extend(row_of(types).map(line));
        Ok(page)
    }

    fn counts(&self, after: Option<&str>, project: Option<&str>) -> Result<Page, Failure> {
        let mut page = Page::default();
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
            page.rows.extend((start < closed_until).then(|| line(row)));
            if page.rows.len() >= PAGE_BYTES {
                page.last = Some(json!([owner, start, event]).to_string());
                break;
            }
        }
        Ok(page)
    }
}

/// With the columns of both tables.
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

fn line(row: Value) -> String {
    format!("{row}\n")
}
