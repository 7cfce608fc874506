//! Finding the persons that a privacy request is about.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weir_core::Timestamp;

/// The most persons that one search lists, and likewise ids with mentions.
pub const MAX_FOUND: usize = 100;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FindRequest {
    pub project: Option<String>,
    pub sought: Sought,
    /// Whether to count what an erasure would remove, and to look for mentions. That reads all events.
    #[serde(default)]
    pub is_thorough: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sought {
    /// A distinct id, a `person_id` or any property's value. Case and surrounding spaces are ignored.
    Value(String),
    Property {
        name: String,
        value: String,
    },
    /// Exactly these distinct ids.
    Ids(Vec<String>),
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Found {
    pub persons: Vec<FoundPerson>,
    /// Events that have the value, or one of the persons' addresses, and belong to somebody else.
    pub mentions: Vec<Mention>,
    /// The items in quarantine that name one of the persons, and that an erasure removes.
    pub items: u64,
    /// The other items in quarantine that have the value or an address.
    pub items_with_mentions: u64,
    /// Whether there are more persons than these.
    pub has_more_persons: bool,
    pub has_more_mentions: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FoundPerson {
    pub person_id: String,
    pub distinct_ids: Vec<String>,
    pub properties: Box<RawValue>,
    /// `distinct_id`, `person_id`, or the paths of the properties that have the value.
    pub matched_by: Vec<String>,
    /// Whether the value stands for this person, as their own address does. That of whoever invited
    /// them does not.
    pub is_subject: bool,
    /// Null unless the search is thorough.
    pub events: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Mention {
    pub distinct_id: String,
    pub event: String,
    pub events: u64,
    pub latest: Timestamp,
    /// One of the events, for `weir trace`.
    pub uuid: String,
}

/// One line of a person's export.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Held {
    Person(weir_identity::Person),
    /// A row of `events`.
    Event(Box<RawValue>),
    /// A row of `quarantine`.
    QuarantineItem(Box<RawValue>),
    /// The last line, with the number of those before it.
    End(u64),
}
