//! A person as users see it: the root id and its linked ids, with their properties combined.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;
use weir_core::{Timestamp, derived_person_id};

use crate::{Action, Entity, Error, Properties, Write};

/// A member's properties are left out if they would take the person past this size.
const MAX_FOLDED_BYTES: usize = 16 << 20;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Person {
    pub person_id: Uuid,
    pub is_identified: bool,
    pub created_at: Timestamp,
    /// The person's distinct ids, root first.
    pub ids: Vec<PersonId>,
    pub properties: Box<RawValue>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PersonId {
    pub distinct_id: String,
    pub linked_by: Option<LinkedBy>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LinkedBy {
    pub event: String,
    pub uuid: Uuid,
    pub timestamp: Timestamp,
    /// The other id in the event.
    pub to: String,
}

pub(crate) struct Fold {
    pub ids: Vec<PersonId>,
    pub is_identified: bool,
    pub created_at_micros: i64,
    pub properties: Properties,
    folded_bytes: usize,
}

impl Fold {
    /// Starts a person from its root id, taking its properties. `None` if the root has no event.
    pub fn start(id: &str, root: &mut Entity) -> Option<Self> {
        Some(Self {
            ids: vec![PersonId { distinct_id: id.into(), linked_by: None }],
            is_identified: root.head.is_identified,
            created_at_micros: root.head.created_at_micros?,
            folded_bytes: root.properties.size_bytes(),
            properties: std::mem::take(&mut root.properties),
        })
    }

    /// Adds a linked id and its properties. Skips an id that does not in fact link to this root.
    pub fn add(&mut self, id: &str, Entity { head, properties, .. }: Entity) {
        let Some(link) = head.link.filter(|it| it.root == self.ids[0].distinct_id) else { return };
        let linked_by = LinkedBy {
            event: link.cause.kind.event_name().into(),
            uuid: link.cause.event,
            timestamp: Timestamp(link.cause.at_micros),
            to: link.via,
        };
        self.ids.push(PersonId { distinct_id: id.into(), linked_by: Some(linked_by) });
        self.created_at_micros =
            self.created_at_micros.min(head.created_at_micros.unwrap_or(i64::MAX));
        self.folded_bytes += properties.size_bytes();
        if self.folded_bytes <= MAX_FOLDED_BYTES {
            self.properties.absorb(properties);
        } else {
            let (event, action, value) = (Uuid::nil(), Action::Set, "true".into());
            self.properties.add("$truncated", Write { at_micros: i64::MAX, event, action, value });
        }
    }

    pub fn into_person(mut self, project: &str) -> Result<Person, Error> {
        self.ids.sort_by_key(|id| id.linked_by.as_ref().map(|link| link.timestamp));
        Ok(Person {
            person_id: derived_person_id(project, &self.ids[0].distinct_id),
            is_identified: self.is_identified,
            created_at: Timestamp(self.created_at_micros),
            properties: RawValue::from_string(self.properties.to_json())
                .map_err(|error| Error::unavailable("the properties are no JSON", &error))?,
            ids: self.ids,
        })
    }
}
