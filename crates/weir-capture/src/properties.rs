//! An event's properties: the text that arrived, with members appended.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::RandomState;
use weir_core::json::{Key, Value, write_string};

use crate::item::Field;

const USUAL_ADDED_BYTES: usize = 128;

/// One buffer, used for every event of a request.
#[derive(Default)]
pub(crate) struct Properties {
    /// An object without its closing brace.
    text: Vec<u8>,
    /// Hashes of the names that `offer` must not repeat.
    taken: HashSet<u64>,
    hasher: RandomState,
}

impl Properties {
    /// Starts from an object, or from nothing.
    pub fn start(&mut self, object: Field) {
        let text = object.map_or(&b"{}"[..], Value::raw);
        self.text.clear();
        self.text.reserve(text.len() + USUAL_ADDED_BYTES);
        self.text.extend_from_slice(&text[..text.len() - 1]);
    }

    /// Starts like [`Self::start`], and lets the object's members win over what is offered.
    pub fn start_for_offers(&mut self, object: Field) {
        self.start(object);
        // Clearing takes as long as the largest earlier event was large.
        self.taken.clear();
        self.taken.shrink_to(256);
        object.into_iter().for_each(|object| {
            object.for_each_member(|key, _| {
                self.take(&key.name());
            });
        });
    }

    /// `name` is as it stands between quotes, and `value` is JSON.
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

    /// Adds the member unless one of that name is there.
    pub fn offer(&mut self, name: &[u8], value: &[u8]) {
        if self.take(name) {
            self.add(name, value);
        }
    }

    pub fn has(&self, name: &[u8]) -> bool {
        self.taken.contains(&self.hasher.hash_one(name))
    }

    /// Adds the members of an object that `is_kept` lets through.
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

    fn take(&mut self, name: &[u8]) -> bool {
        self.taken.insert(self.hasher.hash_one(name))
    }
}

/// The members of `base` that `over` lacks, then those of `over`.
pub(crate) fn merged(base: Value, over: Value) -> Vec<u8> {
    let (mut winners, mut out) = (Properties::default(), Properties::default());
    winners.start_for_offers(Some(over));
    out.start(None);
    out.add_members(base, |key| !winners.has(&key.name()));
    out.add_members(over, |_| true);
    out.finish().to_vec()
}
