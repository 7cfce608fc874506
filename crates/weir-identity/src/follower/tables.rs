//! The embedded follower as rows for SQL, a page at a time.

use std::ops::Bound;

use redb::{ReadOnlyTable, ReadableTable};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use weir_core::derived_person_id;
use weir_core::erasure::Erasures;

use crate::key::parts_of;
use crate::persons::Fold;
use crate::{Entity, EntityKey, Error, Head, Subject};

const PAGE_BYTES: usize = 1 << 20;
/// So that a page takes a bounded time even if it has no rows.
const PAGE_ENTITIES: usize = 50_000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Table {
    /// Pairs of the person id that a linked id would have alone, and the one that it has.
    Links,
    Persons,
    Groups,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PageRequest {
    pub table: Table,
    pub after: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Page {
    /// A line of JSON for each, with times in microseconds.
    pub rows: String,
    /// What the next page comes after, if there may be one.
    pub last: Option<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Row<'a> {
    Link(Uuid, Uuid),
    Person {
        project: &'a str,
        person_id: Uuid,
        distinct_ids: Vec<String>,
        properties: String,
        is_identified: bool,
        created_at: i64,
    },
    Group {
        project: &'a str,
        group_type: &'a str,
        group_key: &'a str,
        properties: String,
        created_at: i64,
    },
}

/// All persons and groups at one moment.
pub struct Snapshot {
    entities: ReadOnlyTable<&'static [u8], &'static [u8]>,
}

fn unreadable(error: impl std::error::Error) -> Error {
    Error::unavailable("persons cannot be read", &error)
}

impl Snapshot {
    pub(super) fn new(entities: ReadOnlyTable<&'static [u8], &'static [u8]>) -> Self {
        Self { entities }
    }

    /// Blocks. With a project, has its rows alone.
    pub fn page(
        &self,
        request: &PageRequest,
        project: Option<&str>,
        erasures: &Erasures,
    ) -> Result<Page, Error> {
        let prefix = project.map_or(String::new(), |project| format!("{project}:"));
        let start = match &request.after {
            Some(key) => Bound::Excluded(key.as_bytes()),
            None => Bound::Included(prefix.as_bytes()),
        };
        let (mut page, range) = (Page::default(), (start, Bound::<&[u8]>::Unbounded));
        for (count, entry) in self.entities.range(range).map_err(unreadable)?.enumerate() {
            let (key, value) = entry.map_err(unreadable)?;
            let key = str::from_utf8(key.value()).map_err(unreadable)?;
            if !key.starts_with(&prefix) {
                break;
            }
            if let Some(mut row) = self.row(request.table, key, value.value())? {
                if let Row::Person { person_id, .. } = &mut row {
                    *person_id = erasures.person_id(*person_id);
                }
                page.rows.extend([&serde_json::to_string(&row).map_err(unreadable)?, "\n"]);
            }
            if page.rows.len() >= PAGE_BYTES || count >= PAGE_ENTITIES {
                page.last = Some(key.into());
                break;
            }
        }
        Ok(page)
    }

    fn row<'a>(&self, table: Table, key: &'a str, value: &[u8]) -> Result<Option<Row<'a>>, Error> {
        Ok(match (table, parts_of(key)) {
            (Table::Links, Some((project, Subject::DistinctId(id)))) => {
                let person = |id| derived_person_id(project, id);
                Head::decode(value)?
                    .link
                    .as_ref()
                    .map(|link| Row::Link(person(id), person(&link.root)))
            }
            (Table::Persons, Some((project, Subject::DistinctId(id)))) => {
                self.person(project, id, Entity::decode(value)?)?
            }
            (Table::Groups, Some((project, Subject::Group { kind, key }))) => {
                let Entity { head, properties, .. } = Entity::decode(value)?;
                head.created_at_micros.map(|created_at| {
                    let properties = properties.to_json();
                    Row::Group { project, group_type: kind, group_key: key, properties, created_at }
                })
            }
            _ => None,
        })
    }

    fn person<'a>(
        &self,
        project: &'a str,
        id: &str,
        mut root: Entity,
    ) -> Result<Option<Row<'a>>, Error> {
        let Some(mut fold) = Fold::start(id, &mut root).filter(|_| root.head.link.is_none()) else {
            return Ok(None);
        };
        for id in &root.members {
            let value = self.entities.get(EntityKey::of_id(project, id).as_bytes());
            if let Some(value) = value.map_err(unreadable)? {
                fold.add(id, Entity::decode(value.value())?);
            }
        }
        let mut distinct_ids = Vec::from_iter(fold.ids.into_iter().map(|id| id.distinct_id));
        distinct_ids.sort();
        Ok(Some(Row::Person {
            project,
            person_id: derived_person_id(project, id),
            distinct_ids,
            properties: fold.properties.to_json(),
            is_identified: fold.is_identified,
            created_at: fold.created_at_micros,
        }))
    }
}
