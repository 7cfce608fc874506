//! What an event asks of persons and groups. Most events ask nothing, and are told apart
//! without being parsed.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use weir_core::json::{Cursor, Kind, SyntaxError, Value};
use weir_core::{Event, Warnings, is_illegal_to_merge};

use crate::entity::MergeKind;
use crate::rules::{MAX_ID_BYTES, MAX_PROPERTY_BYTES};
use crate::{Action, EntityKey, Properties, Subject, Write};

#[derive(Debug, Default)]
pub(crate) struct Intent {
    pub update: Option<(EntityKey, Properties)>,
    /// The source. The target is the event's own distinct id.
    pub merge: Option<(MergeKind, String)>,
    pub warnings: Warnings,
}

fn may_have_updates(properties: &[u8]) -> bool {
    static FINDERS: LazyLock<[Finder; 3]> =
        LazyLock::new(|| ["$set", "$unset", "\\u00"].map(Finder::new));
    let [set, unset, escape] = &*FINDERS;
    let is_printable = |at: usize| matches!(properties.get(at + 4), Some(b'2' | b'5'..=b'7'));
    set.find(properties).is_some()
        || unset.find(properties).is_some()
        || escape.find_iter(properties).any(is_printable)
}

/// The members of `properties` that concern persons and groups, unless they are null.
#[derive(Default)]
struct Fields<'a> {
    set: Option<Value<'a>>,
    set_once: Option<Value<'a>>,
    unset: Option<Value<'a>>,
    process_person_profile: Option<Value<'a>>,
    anon_distinct_id: Option<Value<'a>>,
    alias: Option<Value<'a>>,
    group_type: Option<Value<'a>>,
    group_key: Option<Value<'a>>,
    group_set: Option<Value<'a>>,
}

impl<'a> Fields<'a> {
    fn of(properties: &'a str) -> Result<Self, SyntaxError> {
        let mut fields = Self::default();
        Cursor::new(properties.as_bytes()).object(|key, cursor| {
            let field = match &*key.name() {
                b"$set" => &mut fields.set,
                b"$set_once" => &mut fields.set_once,
                b"$unset" => &mut fields.unset,
                b"$process_person_profile" => &mut fields.process_person_profile,
                b"$anon_distinct_id" => &mut fields.anon_distinct_id,
                b"alias" => &mut fields.alias,
                b"$group_type" => &mut fields.group_type,
                b"$group_key" => &mut fields.group_key,
                b"$group_set" => &mut fields.group_set,
                _ => &mut None,
            };
            *field = Some(cursor.value()?).filter(|value| value.kind() != Kind::Null);
            Ok(())
        })?;
        Ok(fields)
    }
}

impl Intent {
    pub fn of(event: &Event) -> Option<Self> {
        let merge_kind = [MergeKind::Identify, MergeKind::Alias, MergeKind::Forced]
            .into_iter()
            .find(|kind| kind.event_name() == event.name);
        match event.name {
            "$exception" | "$$heatmap" => return None,
            "$groupidentify" | "$set" => {}
            _ if merge_kind.is_some() || may_have_updates(event.properties.as_bytes()) => {}
            _ => return None,
        }
        let mut intent = Self::default();
        match Fields::of(event.properties) {
            Ok(fields) if event.name == "$groupidentify" => intent.read_group(event, &fields),
            Ok(fields) => intent.read_person(event, &fields, merge_kind),
            Err(_) => intent.warnings |= Warnings::INVALID_PROFILE_UPDATE,
        }
        Some(intent)
    }

    fn read_person(&mut self, event: &Event, fields: &Fields, merge_kind: Option<MergeKind>) {
        let patch = self.read_patch(
            event,
            [
                (Action::SetOnce, fields.set_once),
                (Action::Set, fields.set),
                (Action::Unset, fields.unset),
            ],
        );
        if patch.is_empty() && merge_kind.is_none() && event.name != "$set" {
            return;
        }
        let flag = fields.process_person_profile;
        if event.warnings.contains(Warnings::PERSON_PROCESSING_DISABLED)
            || flag.is_some_and(|flag| flag.raw() == b"false")
        {
            return self.warnings |= Warnings::PERSON_PROCESSING_DISABLED;
        }
        if flag.is_some_and(|flag| flag.kind() != Kind::Boolean) {
            self.warnings |= Warnings::INVALID_PROCESS_PERSON_PROFILE;
        }
        if event.distinct_id.len() > MAX_ID_BYTES {
            return self.warnings |= Warnings::ID_TOO_LONG;
        }
        self.update = Some((EntityKey::of_id(event.project, event.distinct_id), patch));

        let is_identify = merge_kind == Some(MergeKind::Identify);
        let source = if is_identify { fields.anon_distinct_id } else { fields.alias };
        let Some((kind, source)) = merge_kind.zip(source) else { return };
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

    fn read_group(&mut self, event: &Event, fields: &Fields) {
        let [kind, key] = [fields.group_type, fields.group_key].map(|field| {
            let field = field.filter(|it| matches!(it.kind(), Kind::String | Kind::Number));
            field.map(Value::text).filter(|text| !text.trim().is_empty())
        });
        let Some((kind, key)) = kind.as_deref().zip(key.as_deref()) else {
            return self.warnings |= Warnings::INVALID_PROFILE_UPDATE;
        };
        if kind.len() + key.len() > MAX_ID_BYTES {
            return self.warnings |= Warnings::ID_TOO_LONG;
        }
        let patch = self.read_patch(event, [(Action::Set, fields.group_set)]);
        self.update = Some((EntityKey::new(event.project, Subject::Group { kind, key }), patch));
    }

    fn read_patch<const N: usize>(
        &mut self,
        event: &Event,
        fields: [(Action, Option<Value>); N],
    ) -> Properties {
        let mut patch = Properties::default();
        for (action, field) in fields {
            let Some(field) = field else { continue };
            let mut add = |name: &str, value: &[u8]| {
                let value = if action == Action::Unset { &[] } else { value };
                let (at_micros, value) = (event.timestamp.0, String::from_utf8_lossy(value).into());
                patch.add(name, Write { at_micros, event: event.uuid, action, value });
            };
            let mut cursor = Cursor::new(field.raw());
            let read = match (action, field.kind()) {
                // It could never be kept, and would take many times its size to hold.
                _ if field.raw().len() > MAX_PROPERTY_BYTES => {
                    self.warnings |= Warnings::PROFILE_TOO_LARGE;
                    continue;
                }
                (Action::Unset, Kind::Array) => {
                    cursor.array(|cursor| cursor.value().map(|name| add(&name.text(), b"")))
                }
                // PHP writes an empty object so.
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
