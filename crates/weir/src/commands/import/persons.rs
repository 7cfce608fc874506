//! Imports files of persons. Rows are held in a temporary database until all events are stored,
//! since they must override what the events set, and since PostHog's export scatters the ids of one
//! person throughout the file.

use anyhow::{Context, Result};
use redb::{Database, ReadableTable, TableDefinition, WriteTransaction};
use serde::de::DeserializeOwned;
use serde_json::Value;
use uuid::Uuid;
use weir_core::{Timestamp, derived_person_id};
use weir_identity::{Authority, Restored};
use weir_import::import::{ImportSource, object_in};

/// Maps a distinct id to its version and its person's key. The key is empty for a deleted id.
const IDS: TableDefinition<&str, (i64, &str)> = TableDefinition::new("ids");
/// Maps a person's key to its version and a serialized [`Restored`], which may lack its ids.
const PERSONS: TableDefinition<&str, (i64, &str)> = TableDefinition::new("persons");
const MEMBERS: TableDefinition<(&str, &str), ()> = TableDefinition::new("members");
const CACHE_BYTES: usize = 32 << 20;

pub struct Persons {
    transaction: WriteTransaction,
    _database: Database,
}

/// One input row. Its numbers, booleans and objects may be inside strings, as in CSV or Parquet.
struct Fields<'a>(weir_core::json::Value<'a>);

impl Fields<'_> {
    fn get(&self, name: &str) -> Option<weir_core::json::Value<'_>> {
        self.0.members([name])[0].filter(|it| it.raw() != b"null")
    }

    /// Returns a field's text as written, so that ids match those in the same export's events.
    fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(|it| it.text().into_owned()).filter(|it| !it.trim().is_empty())
    }

    fn need(&self, name: &str) -> Result<String, String> {
        self.text(name).ok_or(format!("`{name}` is missing, null or blank"))
    }

    fn json<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(&self.get(name)?.as_key().to_lowercase()).ok()
    }

    fn is_true(&self, name: &str) -> bool {
        self.json::<Value>(name).is_some_and(|it| it == true || it == 1)
    }

    fn time(&self, name: &str) -> Option<Timestamp> {
        Timestamp::parse(&self.text(name)?).filter(|it| it.is_queryable())
    }

    /// The row as a person, with no ids yet.
    fn person(&self, authority: Authority, as_of: &str) -> Result<Restored, String> {
        let properties =
            self.text("properties").or(self.text("$properties")).unwrap_or("{}".into());
        serde_json::from_str::<serde::de::IgnoredAny>(&properties)
            .ok()
            .and(object_in(properties.as_bytes()))
            .ok_or("`properties` is no JSON object")?;
        // A person with no time counts as older than every erasure and event.
        let created_at = self.time("created_at").unwrap_or_default();
        let (as_of, is_identified) =
            (self.time(as_of).unwrap_or(created_at), self.is_true("is_identified"));
        let (root, members) = (String::new(), Vec::new());
        Ok(Restored { root, members, is_identified, properties, created_at, as_of, authority })
    }
}

impl Persons {
    pub fn new() -> Result<Self> {
        // The file is unlinked at once, so nothing is left if the import is killed.
        let database = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .create(tempfile::NamedTempFile::new()?.path())?;
        Ok(Self { transaction: database.begin_write()?, _database: database })
    }

    /// Adds one input row to the database. The inner error says why the row is rejected.
    pub fn add(&self, row: &[u8], source: ImportSource) -> Result<Result<(), String>> {
        let Some(row) = str::from_utf8(row).ok().and(object_in(row)).map(Fields) else {
            return Ok(Err("it is no JSON object in UTF-8".into()));
        };
        let is_weirs = source == ImportSource::WeirPersons;
        let read = match source {
            ImportSource::MixpanelPersons => {
                mixpanel_person(&row).map(|(person, key)| (person, key, None))
            }
            _ if is_weirs => {
                row.need("person_id").and_then(|key| Ok((weir_person(&row, &key)?, key, None)))
            }
            _ => row.need("person_id").and_then(|key| {
                let person = row.person(Authority::Merged, "_inserted_at")?;
                Ok((person, key, Some(row.need("distinct_id")?)))
            }),
        };
        let (person, key, id) = match read {
            Ok(read) => read,
            Err(flaw) => return Ok(Err(flaw)),
        };
        let version =
            row.json("person_version").unwrap_or(if is_weirs { person.as_of.0 } else { 0 });
        self.keep_latest(PERSONS, &key, version, &serde_json::to_string(&person)?)?;
        if let Some(id) = id {
            let version = row.json("person_distinct_id_version").unwrap_or(0);
            self.keep_latest(IDS, &id, version, if row.is_true("is_deleted") { "" } else { &key })?;
        }
        Ok(Ok(()))
    }

    pub fn for_each(self, mut visit: impl FnMut(Restored) -> Result<()>) -> Result<()> {
        let mut members = self.transaction.open_table(MEMBERS)?;
        for row in self.transaction.open_table(IDS)?.iter()? {
            let (id, person) = row?;
            members.insert((person.value().1, id.value()), ())?;
        }
        for row in self.transaction.open_table(PERSONS)?.iter()? {
            let (key, value) = row?;
            let (key, mut person) =
                (key.value(), serde_json::from_str::<Restored>(value.value().1)?);
            if person.root.is_empty() && person.authority == Authority::Merged {
                let rows = members.range((key, "")..(&*format!("{key}\0"), ""))?;
                let mut ids =
                    rows.map(|row| Ok(row?.0.value().1.to_owned())).collect::<Result<Vec<_>>>()?;
                // Prefer a non-UUID as the person's first id, since anonymous ids are UUIDs.
                let root = ids.iter().position(|id| Uuid::try_parse(id).is_err()).unwrap_or(0);
                if ids.is_empty() {
                    continue;
                }
                (person.root, person.is_identified) =
                    (ids.remove(root), person.is_identified || !ids.is_empty());
                person.members = ids;
            }
            visit(person)?;
        }
        Ok(())
    }

    fn keep_latest(
        &self,
        table: TableDefinition<&str, (i64, &str)>,
        key: &str,
        version: i64,
        value: &str,
    ) -> Result<()> {
        let mut table = self.transaction.open_table(table)?;
        if table.get(key)?.is_none_or(|old| old.value().0 <= version) {
            table
                .insert(key, (version, value))
                .context("persons cannot be kept in a temporary file")?;
        }
        Ok(())
    }
}

fn weir_person(row: &Fields, person_id: &str) -> Result<Restored, String> {
    let ids = serde_json::from_str::<Vec<String>>(&row.need("distinct_ids")?)
        .ok()
        .filter(|it| !it.is_empty());
    let (mut members, project) =
        (ids.ok_or("`distinct_ids` is no list of ids")?, row.text("project").unwrap_or_default());
    let root =
        members.iter().position(|id| derived_person_id(&project, id).to_string() == person_id);
    let root = root.or(members.iter().position(|id| Uuid::try_parse(id).is_err())).unwrap_or(0);
    let person = row.person(Authority::Exact, "exported_at")?;
    Ok(Restored { root: members.remove(root), members, ..person })
}

/// Parses a Mixpanel profile or identity mapping into a person and its key in `PERSONS`.
fn mixpanel_person(row: &Fields) -> Result<(Restored, String), String> {
    let bare = |id: String| id.strip_prefix("$device:").map(String::from).unwrap_or(id);
    let id = bare(row.text("$distinct_id").map_or_else(|| row.need("distinct_id"), Ok)?);
    let resolved = row.text("resolved_distinct_id").map(bare);
    let is_profile = row.get("properties").or(row.get("$properties")).is_some();
    let key = format!("{} {id}", if is_profile { "profile" } else { "mapping" });
    let root = resolved.unwrap_or(id.clone());
    let members = Vec::from_iter(Some(id).filter(|id| *id != root));
    Ok((Restored { root, members, ..row.person(Authority::Merged, "_inserted_at")? }, key))
}
