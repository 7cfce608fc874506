//! Event ids, dedup keys and derived person ids. They are stored, so no hash here may change.

use uuid::{Builder, Uuid, Version};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::{Fingerprint, Timestamp};

/// The key by which duplicate events are recognised. Computed once, at capture, from the values as
/// sent, so that later corrections cannot give two copies different keys.
///
/// The top 16 bits are the day of the client's timestamp and, for a time-ordered uuid, the next 32
/// are the uuid's time; the rest is a hash. Recent events therefore sort together, and the search
/// for an earlier copy skips nearly all of history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DedupKey(pub u128);

impl DedupKey {
    pub fn of(
        project: &str,
        uuid: Uuid,
        event: &str,
        distinct_id: &str,
        claimed: Option<Timestamp>,
    ) -> Self {
        let day = claimed.map_or(i32::MIN, Timestamp::day);
        let hash = hash_parts(&[
            project.as_bytes(),
            uuid.as_bytes(),
            event.as_bytes(),
            distinct_id.as_bytes(),
            &day.to_le_bytes(),
        ]);
        let below_day = match uuid.get_version() {
            Some(Version::SortRand) => uuid.as_u128() >> 96 << 80 | hash >> 48,
            _ => hash >> 16,
        };
        Self(u128::from(day as u16) << 112 | below_day)
    }

    /// The key for a different event that reuses this dedup key. The two sort close together.
    pub fn variant(self, fingerprint: Fingerprint) -> Self {
        Self(self.0 >> 80 << 80 | hash_on(self.0, &fingerprint.0.to_le_bytes()) >> 48)
    }
}

/// Each part is hashed alone, so that `("ab", "c")` and `("a", "bc")` differ.
fn hash_parts(parts: &[&[u8]]) -> u128 {
    parts.iter().fold(0, |so_far, part| hash_on(so_far, part))
}

fn hash_on(so_far: u128, part: &[u8]) -> u128 {
    let mut pair = [0; 32];
    pair[..16].copy_from_slice(&u128::to_le_bytes(so_far));
    pair[16..].copy_from_slice(&xxh3_128_with_seed(part, 0).to_le_bytes());
    xxh3_128_with_seed(&pair, 0)
}

fn uuid_of(hash: u128) -> Uuid {
    Builder::from_custom_bytes(hash.to_be_bytes()).into_uuid()
}

/// A version 8 uuid that depends on nothing but `parts`.
pub fn uuid_from_parts(parts: &[&[u8]]) -> Uuid {
    uuid_of(hash_parts(parts))
}

/// Parses a sender's event id as a UUID, or hashes it into one. `None` if the id is blank.
pub fn event_uuid(sent: &str) -> Option<Uuid> {
    let sent = sent.trim();
    let derived = |_| uuid_from_parts(&[b"event", sent.as_bytes()]);
    (!sent.is_empty()).then(|| Uuid::try_parse(sent).unwrap_or_else(derived))
}

/// A version 7 uuid for an event that came without an id.
pub fn mint_uuid(now: Timestamp, random: [u8; 10]) -> Uuid {
    Builder::from_unix_timestamp_millis((now.0 / 1_000) as u64, &random).into_uuid()
}

/// The person id of a distinct id that has not been merged: a hash of the project and that id.
pub fn derived_person_id(project: &str, distinct_id: &str) -> Uuid {
    DerivedPersonIds::in_project(project).of(distinct_id)
}

/// [`derived_person_id`] for many ids of one project, at a third of the cost.
#[derive(Clone, Copy)]
pub struct DerivedPersonIds(u128);

impl DerivedPersonIds {
    pub fn in_project(project: &str) -> Self {
        Self(hash_parts(&[b"person", project.as_bytes()]))
    }

    pub fn of(self, distinct_id: &str) -> Uuid {
        uuid_of(hash_on(self.0, distinct_id.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "01a2ae0f-1025-7db1-ac03-e5e5113dfef9";

    #[test]
    fn every_spelling_of_a_uuid_is_the_same_id() {
        for spelling in [ID.to_uppercase(), ID.replace('-', ""), format!(" {ID}\n")] {
            assert_eq!(event_uuid(&spelling).unwrap().to_string(), ID);
        }
        assert_eq!(event_uuid(" "), None);
    }

    #[test]
    fn each_field_takes_part_in_the_dedup_key_and_the_time_of_day_does_not() {
        let at = Timestamp::parse;
        for uuid in [event_uuid(ID).unwrap(), Uuid::nil()] {
            let noon = at("2026-03-01T12:00:00Z");
            let dedup_key = DedupKey::of("p", uuid, "ab", "c", noon);
            assert_eq!(dedup_key, DedupKey::of("p", uuid, "ab", "c", at("2026-03-01T23:59:59Z")));
            let others = [
                DedupKey::of("q", uuid, "ab", "c", noon),
                DedupKey::of("p", Uuid::max(), "ab", "c", noon),
                DedupKey::of("p", uuid, "a", "bc", noon),
                DedupKey::of("p", uuid, "ab", "d", noon),
                DedupKey::of("p", uuid, "ab", "c", at("2026-03-02")),
                DedupKey::of("p", uuid, "ab", "c", None),
            ];
            assert!(!others.contains(&dedup_key));
        }
    }

    #[test]
    fn stored_ids_never_change() {
        let uuid = event_uuid(ID).unwrap();
        let dedup_key = DedupKey::of("shop", uuid, "paid", "u1", Timestamp::parse("2026-03-01"));
        let ids = format!(
            "{:x} {} {}",
            dedup_key.0,
            event_uuid("order-77").unwrap(),
            derived_person_id("shop", "u1")
        );
        assert_eq!(
            ids,
            "502101a2ae0f165bf4cef7cfb938f566 \
             7d685a7c-22cd-84ab-9598-9adb7a793b4e fc3a3ff0-8363-8b8b-a599-e42730ea3eb9"
        );
    }
}
