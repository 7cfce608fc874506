//! The embedded follower as rows for SQL, a page at a time.

use std::ops::Bound;

use redb::{ReadTransaction, ReadableTable, ReadableTableMetadata};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use weir_core::derived_person_id;
use weir_core::erasure::Erasures;
use weir_fs::FilePin;

use super::entities::EntityReader;
use super::links::{LinkReader, links_of};
use crate::key::parts_of;
use crate::persons::Fold;
use crate::{Entity, EntityKey, Error, Subject};

const PAGE_BYTES: usize = 1 << 20;
/// An estimate of a row's columns of fixed size.
const ROW_BYTES: usize = 64;
/// The most entities scanned for one page, which bounds its time even if none yields a row.
const PAGE_ENTITIES: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Table {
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
    entities: EntityReader,
    /// `None` until a file of format 1 has been converted.
    index: Option<LinkReader>,
    _file: FilePin,
}

fn unreadable(error: impl std::error::Error) -> Error {
    Error::unavailable("persons cannot be read", &error)
}

impl Snapshot {
    pub(super) fn new(transaction: &ReadTransaction, _file: FilePin) -> Result<Self, redb::Error> {
        Ok(Self {
            entities: EntityReader::open(transaction)?,
            index: LinkReader::open(transaction)?,
            _file,
        })
    }

    /// How many ids are linked. Without that, [`Self::resolve`] and [`Self::ids_of`] cannot be used.
    pub fn link_count(&self) -> Result<Option<u64>, Error> {
        self.index.as_ref().map(|it| it.links.len()).transpose().map_err(unreadable)
    }

    fn index(&self) -> Result<&LinkReader, Error> {
        self.index.as_ref().ok_or_else(|| Error::Unavailable("the links have no index yet".into()))
    }

    /// Replaces each derived person id that is linked by the id of its person.
    pub fn resolve(&self, ids: &mut [Uuid]) -> Result<(), Error> {
        for id in ids {
            let root = self.index()?.links.get(id.as_u128()).map_err(unreadable)?;
            *id = root.map_or(*id, |it| Uuid::from_u128(it.value()));
        }
        Ok(())
    }

    /// Whether [`Self::ids_of`] is complete, which it may not be during a forced merge or a split.
    pub fn lists_all_ids(&self) -> Result<bool, Error> {
        self.index.as_ref().map_or(Ok(false), |it| it.operations.is_empty()).map_err(unreadable)
    }

    /// The project of a person who has several distinct ids, and a list that has all of those.
    pub fn ids_of(&self, person: Uuid) -> Result<Option<(String, Vec<String>)>, Error> {
        let Some(key) = self.index()?.roots.get(person.as_u128()).map_err(unreadable)? else {
            return Ok(None);
        };
        let members = Entity::decode(&self.entities.get(key.value()).map_err(unreadable)?)?.members;
        Ok(match parts_of(str::from_utf8(key.value()).map_err(unreadable)?) {
            Some((project, Subject::DistinctId(root))) => {
                Some((project.into(), members.into_iter().chain([root.into()]).collect()))
            }
            _ => None,
        })
    }

    /// A page of all links: each linked id's derived person id, and the id of its person.
    pub fn links(&self, after: Option<&str>) -> Result<Page<[Uuid; 2]>, Error> {
        let (mut rows, mut last) = (Vec::new(), None);
        if let Some(index) = &self.index {
            let after = after.map(str::parse::<u128>).transpose().map_err(unreadable)?;
            let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
            for row in index.links.range(range).map_err(unreadable)?.take(PAGE_ENTITIES) {
                let (id, root) = row.map_err(unreadable)?;
                rows.push([id.value(), root.value()].map(Uuid::from_u128));
            }
            let last = rows.get(PAGE_ENTITIES - 1).map(|[id, _]| id.as_u128().to_string());
            return Ok(Page { rows, last });
        }
        for entry in self
            .entities
            .after(after.unwrap_or_default().as_bytes())
            .map_err(unreadable)?
            .take(PAGE_ENTITIES)
        {
            let (key, value) = entry.map_err(unreadable)?;
            if let Some((id, Some(root), _)) = links_of(&key, &value).map_err(unreadable)? {
                rows.push([id, root].map(Uuid::from_u128));
            }
            last = Some(key);
        }
        Ok(Page { rows, last: last.map(|key| String::from_utf8_lossy(&key).into()) })
    }

    /// Reads one page of a table, with blocking I/O. With `project`, only that project's rows.
    pub fn page(
        &self,
        request: &PageRequest,
        project: Option<&str>,
        erasures: &Erasures,
    ) -> Result<Page<impl Serialize + use<>>, Error> {
        let prefix = project.map_or(String::new(), |project| format!("{project}:"));
        let start = request.after.as_ref().unwrap_or(&prefix).as_bytes();
        let (mut rows, mut size_bytes) = (Vec::new(), 0);
        for (count, entry) in self.entities.after(start).map_err(unreadable)?.enumerate() {
            let (key, value) = entry.map_err(unreadable)?;
            let key = str::from_utf8(&key).map_err(unreadable)?;
            if !key.starts_with(&prefix) {
                break;
            }
            if let Some(mut row) = self.row(request.table, key, &value)? {
                size_bytes += ROW_BYTES + key.len();
                match &mut row {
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
            if let value @ [_, ..] = &value.map_err(unreadable)?[..] {
                fold.add(id, Entity::decode(value)?);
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
