//! Content hashes that tell a retry from a different event with the same dedup key. They are
//! stored, so no hash function here may change.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Timestamp;
use crate::json::{Cursor, Kind, Value};

/// A hash of an object's members that ignores their order and spacing, at any depth. An SDK that
/// keeps its queue on disk may write them in another order when it retries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Digest(pub u64);

impl Digest {
    /// Adds a property to the hash, except `$ip`, since a phone may retry from another network.
    #[inline]
    pub fn add_property(&mut self, name: &[u8], value: Value) {
        if name != b"$ip" {
            self.add(name, hash_of(value, 0));
        }
    }

    /// Adds a cell of an imported row, ignoring types and blanks, which depend on the file format.
    pub fn add_cell(&mut self, name: &[u8], value: Value) {
        match value.kind() {
            Kind::Null => {}
            Kind::Object | Kind::Array => self.add(name, hash_of(value, 0)),
            _ => {
                let text = value.text();
                // Longer numbers are hashed as text, since a float would round them.
                let number = text.parse().ok().filter(|_| text.len() <= f64::DIGITS as usize);
                let number = number.map(|it: f64| xxh3_64(&it.to_le_bytes()));
                if !text.is_empty() {
                    self.add(name, number.unwrap_or_else(|| xxh3_64(text.as_bytes())));
                }
            }
        }
    }

    #[inline]
    fn add(&mut self, name: &[u8], value_hash: u64) {
        self.0 = self.0.wrapping_add(xxh3_64_with_seed(name, value_hash));
    }
}

/// Member order is ignored down to this depth. Deeper values are hashed raw, to bound rescanning.
const MAX_UNORDERED_DEPTH: u32 = 6;

#[inline]
fn hash_of(value: Value, depth: u32) -> u64 {
    match value.kind() {
        Kind::Object | Kind::Array if depth < MAX_UNORDERED_DEPTH => {
            hash_of_container(value, depth)
        }
        _ => xxh3_64(value.raw()),
    }
}

fn hash_of_container(container: Value, depth: u32) -> u64 {
    let (mut digest, mut cursor) = (Digest(container.kind() as u64), Cursor::new(container.raw()));
    let scanned = match container.kind() {
        Kind::Object => cursor.object(|key, cursor| {
            cursor.value().map(|value| digest.add(&key.name(), hash_of(value, depth + 1)))
        }),
        _ => cursor.array(|cursor| {
            let before = digest.0.to_le_bytes();
            cursor.value().map(|value| digest.add(&before, hash_of(value, depth + 1)))
        }),
    };
    // The scanner has not checked what is nested too deeply, and such an item is rejected anyway.
    scanned.map_or(0, |_| digest.0)
}

/// A short hash of an event's properties and client timestamp. The lowest bit marks an import.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(pub u32);

impl Fingerprint {
    pub const NONE: Self = Self(0);

    pub fn of(properties: Digest, claimed: Option<Timestamp>, is_imported: bool) -> Self {
        let claimed = claimed.map_or(i64::MIN, |time| time.0);
        let hash = xxh3_64_with_seed(&claimed.to_le_bytes(), properties.0) as u32;
        Self((hash & !1).max(2) | u32::from(is_imported))
    }

    /// Whether the two events may be copies of one event. True also if they cannot be compared: one
    /// has no fingerprint, or one was imported and the other sent live.
    pub fn matches(self, other: Self) -> bool {
        self == other || self == Self::NONE || other == Self::NONE || (self.0 ^ other.0) & 1 == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(text: &str, add: fn(&mut Digest, &[u8], Value)) -> Digest {
        let (mut digest, object) = (Digest::default(), Cursor::new(text.as_bytes()).value());
        object.unwrap().for_each_member(|key, value| add(&mut digest, &key.name(), value));
        digest
    }

    #[test]
    fn only_order_spacing_and_the_address_leave_a_digest_as_it_is() {
        let of = |text| digest(text, Digest::add_property);
        let sent = of(r#"{"a":1,"b":2,"o":{"x":[1,2],"y":{}}}"#);
        assert_eq!(sent, of(r#"{"o": {"y": { }, "x": [1, 2]}, "b": 2, "a": 1, "$ip": "::1"}"#));
        for other in [
            r#"{"a":2,"b":1,"o":{"x":[1,2],"y":{}}}"#,
            r#"{"a":"1","b":2,"o":{"x":[1,2],"y":{}}}"#,
            r#"{"a":1,"b":2,"o":{"x":[2,1],"y":{}}}"#,
            r#"{"a":1,"b":2,"o":{"x":[1,2],"y":[]}}"#,
            r#"{"a":1,"b":2,"o":{"x":[1,2]},"y":{}}"#,
            r#"{"a":1,"b":2,"o":{"x":[1,2],"y":{}},"c":null}"#,
        ] {
            assert_ne!(sent, of(other), "{other}");
        }
    }

    #[test]
    fn a_row_has_one_digest_however_its_file_was_saved() {
        let of = |text| digest(text, Digest::add_cell);
        assert_eq!(of(r#"{"n":7,"ok":true,"note":null}"#), of(r#"{"ok":"true","n":7.0}"#));
        assert_ne!(of(r#"{"n":7}"#), of(r#"{"n":8}"#));
    }

    #[test]
    fn fingerprints_conflict_only_within_one_way_in_and_never_change() {
        let properties = digest(r#"{"a":[1,{"b":"c"}]}"#, Digest::add_property);
        let of =
            |micros, is_imported| Fingerprint::of(properties, Some(Timestamp(micros)), is_imported);
        assert!(!of(1, false).matches(of(2, false)) && !of(1, true).matches(of(2, true)));
        assert!(of(1, false).matches(of(2, true)) && of(1, false).matches(Fingerprint::NONE));
        assert_eq!(of(1, false).0, 2_651_404_814);
    }
}
