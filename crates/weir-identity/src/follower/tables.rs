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
/// An estimate of a row's columns of fixed size.
const ROW_BYTES: usize = 64;
/// The most entities scanned for one page, which bounds its time even if none yields a row.
const PAGE_ENTITIES: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Table {
    /// One row per linked id: `from` is its person id before linking, `to` is its current one.
    Links,
    Persons,
    Groups,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PageRequest {
    pub table: Table,
    pub after: Option<String>,
}

pub struct Page<T> {
    /// The rows. Each serializes as an object of its columns, with times in microseconds.
    pub rows: Vec<T>,
    /// The key to ask for the next page with. `None` on the last page.
    pub last: Option<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Row {
    Link {
        from: Uuid,
        to: Uuid,
    },
    Person {
        project: String,
        person_id: Uuid,
        distinct_ids: Vec<String>,
        properties: String,
        is_identified: bool,
        created_at: i64,
    },
    Group {
        project: String,
        group_type: String,
        group_key: String,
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

    /// Reads one page of a table, with blocking I/O. With `project`, only that project's rows.
    pub fn page(
        &self,
        request: &PageRequest,
        project: Option<&str>,
        erasures: &Erasures,
    ) -> Result<Page<impl Serialize + use<>>, Error> {
        let prefix = project.map_or(String::new(), |project| format!("{project}:"));
        let start = match &request.after {
            Some(key) => Bound::Excluded(key.as_bytes()),
            None => Bound::Included(prefix.as_bytes()),
        };
        let range = (start, Bound::<&[u8]>::Unbounded);
        let (mut rows, mut size_bytes) = (Vec::new(), 0);
        for (count, entry) in self.entities.range(range).map_err(unreadable)?.enumerate() {
            let (key, value) = entry.map_err(unreadable)?;
            let key = str::from_utf8(key.value()).map_err(unreadable)?;
            if !key.starts_with(&prefix) {
                break;
            }
            if let Some(mut row) = self.row(request.table, key, value.value())? {
                size_bytes += ROW_BYTES + key.len();
                match &mut row {
                    Row::Link { .. } => {}
                    Row::Person { person_id, distinct_ids, properties, .. } => {
                        *person_id = erasures.person_id(*person_id);
                        size_bytes +=
                            properties.len() + distinct_ids.iter().map(String::len).sum::<usize>();
                    }
                    Row::Group { properties, .. } => size_bytes += properties.len(),
                }
                rows.push(row);
            }
            if size_bytes >= PAGE_BYTES || count >= PAGE_ENTITIES {
                return Ok(Page { rows, last: Some(key.into()) });
            }
        }
        Ok(Page { rows, last: None })
    }

    fn row(&self, table: Table, key: &str, value: &[u8]) -> Result<Option<Row>, Error> {
        Ok(match (table, parts_of(key)) {
            (Table::Links, Some((project, Subject::DistinctId(id)))) => {
                let person = |id: &str| derived_person_id(project, id);
                let link = Head::decode(value)?.link;
                link.as_ref().map(|link| Row::Link { from: person(id), to: person(&link.root) })
            }
            (Table::Persons, Some((project, Subject::DistinctId(id)))) => {
                self.person(project, id, Entity::decode(value)?)?
            }
            (Table::Groups, Some((project, Subject::Group { kind, key }))) => {
                let Entity { head, properties, .. } = Entity::decode(value)?;
                head.created_at_micros.map(|created_at| {
                    let [project, group_type, group_key] = [project, kind, key].map(String::from);
                    let properties = properties.to_json();
                    Row::Group { project, group_type, group_key, properties, created_at }
                })
            }
            _ => None,
        })
    }

    fn person(&self, project: &str, id: &str, mut root: Entity) -> Result<Option<Row>, Error> {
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
            project: project.into(),
            person_id: derived_person_id(project, id),
            distinct_ids,
            properties: fold.properties.to_json(),
            is_identified: fold.is_identified,
            created_at: fold.created_at_micros,
        }))
    }
}
