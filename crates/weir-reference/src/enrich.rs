//! Adds properties to an event from the version of the reference data that it was stamped with.

use std::borrow::Cow;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use weir_core::json::{self, Cursor, Value, write_string};
use weir_core::reference::{Availability, Kind, Version};
use weir_core::{Event, Record, Warnings};

use crate::Library;

impl Library {
    /// Enriches an event; blocks. Returns the encoded record if changed, or why the event must
    /// wait.
    pub fn enrich(&self, event: Event) -> Result<Option<Vec<u8>>, String> {
        let Event { project, reference_version: number, received_at, .. } = event;
        let references = self.projects.read().get(project).cloned().unwrap_or_default();
        let mut record = Vec::new();
        match references.availability(number, received_at) {
            Availability::Coming => {
                return Err(format!(
                    "this node has yet to learn of version {number} of project `{project}`"
                ));
            }
            Availability::Gone => {
                let warnings = event.warnings | Warnings::REFERENCE_DATA_GONE;
                Record::Event(Event { warnings, ..event }).encode(&mut record);
            }
            Availability::Here(version) => {
                let Some(properties) = self.extended(&event, version)? else { return Ok(None) };
                Record::Event(Event { properties: &properties, ..event }).encode(&mut record);
            }
        }
        Ok(Some(record))
    }

    fn extended(&self, event: &Event, version: &Version) -> Result<Option<String>, String> {
        let mut sent = HashMap::<Cow<[u8]>, Value>::with_capacity(64);
        let read = Cursor::new(event.properties.as_bytes())
            .object(|key, cursor| cursor.value().map(|value| sent.extend([(key.name(), value)])));
        // Capture validates properties, so only a foreign record can fail to parse.
        let Ok(object) = read else { return Ok(None) };
        let (mut added, mut names) = (Vec::new(), HashSet::new());
        for (name, lookup) in &version.lookups {
            let key = match &lookup.by {
                None => Some(event.distinct_id.into()),
                Some(path) => value_at(&sent, path).map(Value::as_key),
            };
            let is_declined = lookup.kind == Kind::GeoIp
                && sent.get(&b"$geoip_disable"[..]).is_some_and(|it| it.is_true());
            let Some(key) = key.filter(|_| !is_declined) else { continue };
            let fault = |cause: &dyn std::fmt::Display| {
                let (number, project) = (version.number, event.project);
                let path = self.path_of(&lookup.snapshot.id).display().to_string();
                format!(
                    "`{name}` in version {number} of project `{project}` needs {path} ({cause})"
                )
            };
            let row = self.source(lookup).and_then(|it| it.row(&key)).map_err(|it| fault(&it))?;
            let Some(row) = row else { continue };
            let read = Cursor::new(&row).object(|column, cursor| {
                let value = cursor.value()?;
                let name = lookup.prefix.clone() + &String::from_utf8_lossy(&column.name());
                if value.kind() != json::Kind::Null
                    && !sent.contains_key(name.as_bytes())
                    && !names.contains(&name)
                {
                    added.push(b',');
                    write_string(&mut added, &name);
                    added.push(b':');
                    added.extend_from_slice(value.raw());
                    names.insert(name);
                }
                Ok(())
            });
            read.map_err(|it| fault(&it))?;
        }
        if added.is_empty() {
            return Ok(None);
        }
        let (object, added) = (object.raw(), &added[usize::from(sent.is_empty())..]);
        let text = [&object[..object.len() - 1], added, b"}"].concat();
        String::from_utf8(text).map(Some).map_err(|it| it.to_string())
    }
}

/// Looks up `path` as a top-level property, or else as a nested path such as `$groups.company`.
fn value_at<'a>(sent: &HashMap<Cow<[u8]>, Value<'a>>, path: &str) -> Option<Value<'a>> {
    let nested = || {
        let mut names = path.split('.');
        let outermost = *sent.get(names.next()?.as_bytes())?;
        names.try_fold(outermost, |object, name| object.members([name])[0])
    };
    sent.get(path.as_bytes()).copied().or_else(nested).filter(|it| it.kind() != json::Kind::Null)
}
