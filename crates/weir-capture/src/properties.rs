//! An event's properties: the text that arrived, with members appended.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::RandomState;
use weir_core::Digest;
use weir_core::json::{Cursor, Key, Value, write_string};

use crate::item::Field;

const USUAL_ADDED_BYTES: usize = 128;

/// Builds an event's properties as JSON text. The buffer is reused for every event of a request.
#[derive(Default)]
pub(crate) struct Properties {
    /// An object, without its closing brace until it is finished.
    text: Vec<u8>,
    /// How many leading bytes of `text` are already hashed, and their hash.
    digested: (usize, Digest),
    /// Hashes of the property names written so far. `offer` skips these, so the first value wins.
    taken: HashSet<u64>,
    hasher: RandomState,
}

impl Properties {
    pub fn empty() -> Self {
        let mut empty = Self::default();
        empty.start(None);
        empty
    }

    pub fn start(&mut self, object: Field) {
        let text = object.map_or(&b"{}"[..], Value::raw);
        self.text.clear();
        self.digested = Default::default();
        self.text.reserve(text.len() + USUAL_ADDED_BYTES);
        self.text.extend_from_slice(&text[..text.len() - 1]);
    }

    /// Like [`Self::start`], given the `digest` of the object's members, to save hashing them
    /// again.
    pub fn start_digested(&mut self, object: Field, digest: Digest) {
        self.start(object);
        if digest != Digest::default() {
            self.digested = (self.text.len(), digest);
        }
    }

    /// Like [`Self::start`], but records the object's names so that [`Self::offer`] skips them.
    pub fn start_for_offers(&mut self, object: Field) {
        self.start(object);
        // Shrunk because clearing costs time in proportion to the set's capacity.
        self.taken.clear();
        self.taken.shrink_to(256);
        if let Some(object) = object {
            object.for_each_member(|key, _| _ = self.take(&key.name()));
        }
    }

    /// Appends a member. `name` must be JSON-escaped but not quoted, and `value` must be JSON.
    pub fn add(&mut self, name: &[u8], value: &[u8]) {
        if self.text.trim_ascii_end() != b"{" {
            self.text.push(b',');
        }
        for piece in [b"\"", name, b"\":", value] {
            self.text.extend_from_slice(piece);
        }
    }

    pub fn add_text(&mut self, name: &[u8], text: &str) {
        self.add(name, b"");
        write_string(&mut self.text, text);
    }

    /// Adds the member, unless an earlier `offer` or `start_for_offers` has taken its name.
    pub fn offer(&mut self, name: &[u8], value: &[u8]) {
        if self.take(name) {
            self.add(name, value);
        }
    }

    pub fn has(&self, name: &[u8]) -> bool {
        self.taken.contains(&self.hasher.hash_one(name))
    }

    pub fn add_members(&mut self, object: Value, is_kept: impl Fn(Key) -> bool) {
        object.for_each_member(|key, value| {
            if is_kept(key) {
                self.add(key.as_written(), value.raw());
            }
        });
    }

    pub fn finish(&mut self) -> &[u8] {
        self.text.push(b'}');
        &self.text
    }

    /// The object's text. Call `finish` before this, `add_after_finish` or the digest methods.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    pub fn add_after_finish(&mut self, name: &[u8], value: &[u8]) {
        self.text.pop();
        self.add(name, value);
        self.finish();
    }

    /// Appends the members of an object that has some, and no whitespace around them.
    pub fn extend_after_finish(&mut self, object: &[u8]) {
        self.text.pop();
        if self.text.trim_ascii_end() != b"{" {
            self.text.push(b',');
        }
        self.text.extend_from_slice(&object[1..]);
    }

    pub fn replace(&mut self, object: Vec<u8>) {
        (self.text, self.digested) = (object, Default::default());
    }

    pub fn digest(&mut self) -> Digest {
        let (start, digest) = self.digested;
        if self.text[start] == b'}' {
            return digest;
        }
        // With `{` for the comma at `start`, the remaining members scan as an object.
        let replaced = std::mem::replace(&mut self.text[start], b'{');
        let digest = digest_of(&self.text[start..], digest, Digest::add_property);
        self.text[start] = replaced;
        digest
    }

    pub fn digest_of_cells(&self) -> Digest {
        digest_of(&self.text, Digest::default(), Digest::add_cell)
    }

    fn take(&mut self, name: &[u8]) -> bool {
        self.taken.insert(self.hasher.hash_one(name))
    }
}

fn digest_of(object: &[u8], mut digest: Digest, add: fn(&mut Digest, &[u8], Value)) -> Digest {
    Cursor::new(object)
        .object(|key, cursor| cursor.value().map(|value| add(&mut digest, &key.name(), value)))
        .expect("properties are made of values that have been scanned");
    digest
}

/// The members of `base` that `over` lacks, then those of `over`.
pub(crate) fn merged(base: Value, over: Value) -> Vec<u8> {
    let (mut winners, mut out) = (Properties::default(), Properties::empty());
    winners.start_for_offers(Some(over));

    out.add_members(base, |key| !winners.has(&key.name()));
    out.add_members(over, |_| true);
    out.finish().to_vec()
}
