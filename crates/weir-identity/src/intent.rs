//! The changes to persons and groups that an event asks for. Most events ask for none, and a byte
//! search finds that out without parsing them.

use std::sync::LazyLock;

use memchr::memchr_iter;
use memchr::memmem::Finder;
use uuid::Uuid;
use weir_core::json::{Cursor, Kind, Value};
use weir_core::{Event, TRANSIT, Warnings, is_illegal_to_merge};

use crate::entity::MergeKind;
use crate::rules::{MAX_ID_BYTES, MAX_PROPERTY_BYTES};
use crate::{Action, EntityKey, Properties, Subject, Write};

const PERSON_FIELDS: [&str; 6] =
    ["$set", "$set_once", "$unset", "$process_person_profile", "$anon_distinct_id", "alias"];
/// The property with a Segment call's anonymous id, if it also has a `userId`. The two are merged.
const ANONYMOUS_ID: &str = "segment_anonymousId";
const GROUP_FIELDS: [&str; 3] = ["$group_type", "$group_key", "$group_set"];

#[derive(Debug, Default)]
pub(crate) struct Intent {
    pub update: Option<(EntityKey, Properties)>,
    /// The kind of merge and its source id. The target is the event's own distinct id.
    pub merge: Option<(MergeKind, String)>,
    pub warnings: Warnings,
}

fn may_have_updates(properties: &[u8]) -> bool {
    static SET: LazyLock<Finder> = LazyLock::new(|| Finder::new("set"));
    let is_update = |at: usize| [&b"$"[..], b"$un"].iter().any(|it| properties[..at].ends_with(it));
    // A `\u` escape could spell `$set` or `$unset`.
    let is_letter =
        |at: usize| matches!(properties[at + 1..], [b'u', b'0', b'0', b'2' | b'5'..=b'7', ..]);
    SET.find_iter(properties).any(is_update) || memchr_iter(b'\\', properties).any(is_letter)
}

fn may_have_anonymous_id(properties: &[u8]) -> bool {
    static NAME: LazyLock<Finder> = LazyLock::new(|| Finder::new(ANONYMOUS_ID));
    NAME.find(properties).is_some()
}

/// The (time, id) by which an event's property writes are ordered. A future-dated event uses its
/// time of receipt, or it would override later events. Its claimed time then only breaks ties.
fn order_of(event: &Event) -> (i64, Uuid) {
    let is_ahead = event.timestamp > event.received_at.plus(TRANSIT)
        || event.warnings.contains(Warnings::FUTURE_TIMESTAMP);
    if !is_ahead {
        return (event.timestamp.0, event.uuid);
    }
    let claimed = event.client_timestamp.unwrap_or(event.timestamp);
    // Take the earlier time, since a re-imported event is received again much later.
    let at = event.received_at.min(event.timestamp);
    (at.0, Uuid::from_u64_pair(claimed.0 as u64, event.uuid.as_u64_pair().1))
}

impl Intent {
    pub fn of(event: &Event) -> Option<Self> {
        let kinds = [MergeKind::Identify, MergeKind::Alias, MergeKind::Forced];
        let merge_kind = kinds.into_iter().find(|kind| kind.event_name() == event.name);
        let properties = event.properties.as_bytes();
        let may_sign_in = merge_kind.is_none() && may_have_anonymous_id(properties);
        match event.name {
            "$exception" | "$$heatmap" => return None,
            "$groupidentify" | "$set" => {}
            _ if may_sign_in => {}
            _ if merge_kind.is_some() || may_have_updates(properties) => {}
            _ => return None,
        }
        let mut intent = Self::default();
        let mut cursor = Cursor::new(properties);
        let read = match event.name {
            "$groupidentify" => cursor.members(GROUP_FIELDS).map(|it| intent.read_group(event, it)),
            _ => cursor.members(PERSON_FIELDS).map(|it| intent.read_person(event, it, merge_kind)),
        };
        if read.is_err() {
            intent.warnings |= Warnings::INVALID_PROFILE_UPDATE;
        }
        if may_sign_in {
            intent.read_sign_in(event);
        }
        Some(intent)
    }

    fn read_sign_in(&mut self, event: &Event) {
        let fields = Cursor::new(event.properties.as_bytes())
            .members([ANONYMOUS_ID, "$process_person_profile"]);
        if let Ok([Some(source), flag]) = fields
            && self.may_change_person(event, flag)
        {
            self.read_merge(event, MergeKind::Identify, source);
        }
    }

    fn read_person(&mut self, event: &Event, fields: [Option<Value>; 6], kind: Option<MergeKind>) {
        let [set, set_once, unset, flag, anon_distinct_id, alias] = fields;
        let writes = [(Action::SetOnce, set_once), (Action::Set, set), (Action::Unset, unset)];
        let patch = self.read_patch(event, &writes);
        if patch.is_empty() && kind.is_none() && event.name != "$set" {
            return;
        }
        if !self.may_change_person(event, flag) {
            return;
        }
        self.update = Some((EntityKey::of_id(event.project, event.distinct_id), patch));
        let is_identify = kind == Some(MergeKind::Identify);
        let source = if is_identify { anon_distinct_id } else { alias };
        if let Some((kind, source)) = kind.zip(source) {
            self.read_merge(event, kind, source);
        }
    }

    /// Whether the event may change a person. `flag` is its `$process_person_profile` property.
    fn may_change_person(&mut self, event: &Event, flag: Option<Value>) -> bool {
        if event.warnings.contains(Warnings::PERSON_PROCESSING_DISABLED)
            || flag.is_some_and(|flag| flag.raw() == b"false")
        {
            self.warnings |= Warnings::PERSON_PROCESSING_DISABLED;
            return false;
        }
        if flag.is_some_and(|flag| flag.kind() != Kind::Boolean) {
            self.warnings |= Warnings::INVALID_PROCESS_PERSON_PROFILE;
        }
        if event.distinct_id.len() > MAX_ID_BYTES {
            self.warnings |= Warnings::ID_TOO_LONG;
            return false;
        }
        true
    }

    fn read_merge(&mut self, event: &Event, kind: MergeKind, source: Value) {
        // A merge that was refused before stays refused, even if re-imported in another order.
        if event.warnings.0 & Warnings::MERGE_REFUSED.0 != 0 {
            return;
        }
        let is_scalar = !matches!(source.kind(), Kind::Object | Kind::Array);
        match source.text() {
            source if source == event.distinct_id => {}
            source
                if !is_scalar
                    || is_illegal_to_merge(&source)
                    || is_illegal_to_merge(event.distinct_id) =>
            {
                self.warnings |= Warnings::CANNOT_MERGE_WITH_ILLEGAL_DISTINCT_ID;
            }
            source if source.len() > MAX_ID_BYTES => self.warnings |= Warnings::ID_TOO_LONG,
            source => self.merge = Some((kind, source.into())),
        }
    }

    fn read_group(&mut self, event: &Event, [kind, key, set]: [Option<Value>; 3]) {
        let [kind, key] = [kind, key].map(|field| {
            let field = field.filter(|it| matches!(it.kind(), Kind::String | Kind::Number));
            field.map(Value::text).filter(|text| !text.trim().is_empty())
        });
        let Some((kind, key)) = kind.as_deref().zip(key.as_deref()) else {
            return self.warnings |= Warnings::INVALID_PROFILE_UPDATE;
        };
        if kind.len() + key.len() > MAX_ID_BYTES {
            return self.warnings |= Warnings::ID_TOO_LONG;
        }
        let patch = self.read_patch(event, &[(Action::Set, set)]);
        self.update = Some((EntityKey::new(event.project, Subject::Group { kind, key }), patch));
    }

    fn read_patch(&mut self, event: &Event, fields: &[(Action, Option<Value>)]) -> Properties {
        let (mut patch, (at_micros, uuid)) = (Properties::default(), order_of(event));
        for &(action, field) in fields {
            let Some(field) = field else { continue };
            let mut add = |name: &str, value: &[u8]| {
                let value = if action == Action::Unset { &[] } else { value };
                let value = String::from_utf8_lossy(value).into();
                patch.add(name, Write { at_micros, event: uuid, action, value });
            };
            let mut cursor = Cursor::new(field.raw());
            let read = match (action, field.kind()) {
                // Skip an oversized field: it could not be stored, and parsing inflates it.
                _ if field.raw().len() > MAX_PROPERTY_BYTES => {
                    self.warnings |= Warnings::PROFILE_TOO_LARGE;
                    continue;
                }
                (Action::Unset, Kind::Array) => {
                    cursor.array(|cursor| cursor.value().map(|name| add(&name.text(), b"")))
                }
                // PHP encodes an empty object as `[]`.
                (_, Kind::Array) if field.raw() == b"[]" => continue,
                _ => cursor.object(|key, cursor| {
                    cursor.value().map(|it| add(&String::from_utf8_lossy(&key.name()), it.raw()))
                }),
            };
            if read.is_err() {
                self.warnings |= Warnings::INVALID_PROFILE_UPDATE;
            }
        }
        if patch.size_bytes() > MAX_PROPERTY_BYTES {
            self.warnings |= Warnings::PROFILE_TOO_LARGE;
            return Properties::default();
        }
        patch
    }
}
