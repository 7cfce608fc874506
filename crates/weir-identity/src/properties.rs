//! Properties that come out the same in whatever order their writes arrive.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The most `$set_once` writes kept per property. Those after the first are needed only if an
/// `$unset` arrives late and cancels the earlier ones.
const MAX_KEPT_ONCE: usize = 8;
/// The most that a write adds to an encoded entity, beside its value.
const WRITE_OVERHEAD_BYTES: usize = 32;

/// A kind of property write. Within one event, writes apply in the order of these variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Action {
    SetOnce,
    Set,
    Unset,
}

/// One write to a property. Writes sort by event time, then by the other fields, as in ClickHouse.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Write {
    pub at_micros: i64,
    pub event: Uuid,
    pub action: Action,
    /// The value as the JSON text that was sent. Empty for [`Action::Unset`].
    pub value: String,
}

impl Write {
    /// Whether this is a `$set_once` of null, which is ignored so as not to block a real value.
    fn is_void(&self) -> bool {
        self.action == Action::SetOnce && self.value == "null"
    }
}

/// Maps each name, quoted as JSON, to its latest `Set` or `Unset` and the first few
/// [`Action::SetOnce`] writes after that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Properties(BTreeMap<String, Vec<Write>>);

pub(crate) struct TooLarge;

impl Properties {
    /// Adds a write. It replaces any with the same event and action, as a repeated JSON key does.
    pub fn add(&mut self, name: &str, write: Write) {
        if write.is_void() {
            return;
        }
        let writes = self.0.entry(serde_json::Value::from(name).to_string()).or_default();
        writes.retain(|it| (it.event, it.action) != (write.event, write.action));
        *writes = joined(writes, &[write]);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn writes(&self) -> impl Iterator<Item = (&str, &Write)> {
        self.0.iter().flat_map(|(name, writes)| writes.iter().map(move |write| (&**name, write)))
    }

    pub fn size_bytes(&self) -> usize {
        self.0.iter().map(|(name, writes)| size_of_entry(name, writes)).sum()
    }

    /// Applies `other`, and returns whether that changed anything. Refuses growth past the limit.
    pub(crate) fn join(&mut self, other: &Self, limit_bytes: usize) -> Result<bool, TooLarge> {
        let (mut changed, mut added, mut removed) = (Vec::new(), 0, 0);
        for (name, theirs) in &other.0 {
            let ours = self.0.get(name);
            let writes = joined(ours.map_or(&[], Vec::as_slice), theirs);
            if Some(&writes) != ours {
                added += size_of_entry(name, &writes);
                removed += ours.map_or(0, |ours| size_of_entry(name, ours));
                changed.push((name.clone(), writes));
            }
        }
        if added > removed && self.size_bytes() + added - removed > limit_bytes {
            return Err(TooLarge);
        }
        let has_changed = !changed.is_empty();
        self.0.extend(changed);
        Ok(has_changed)
    }

    /// Adds all of another id's writes unpruned, since any may decide the whole person's value.
    pub(crate) fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(name, it)| self.0.entry(name).or_default().extend(it));
    }

    /// The current value of each property, as a JSON object sorted by name.
    pub fn to_json(&self) -> String {
        let mut json = String::from("{");
        for (name, writes) in &self.0 {
            let overriding = writes.iter().filter(|it| it.action != Action::SetOnce).max();
            let standing = writes.iter().filter(|it| it.action != Action::Unset);
            if let Some(write) = standing.filter(|it| Some(*it) >= overriding).min() {
                json.extend([if json.len() > 1 { "," } else { "" }, name, ":", &write.value]);
            }
        }
        json + "}"
    }
}

fn size_of_entry(name: &str, writes: &[Write]) -> usize {
    name.len() + writes.iter().map(|it| it.value.len() + WRITE_OVERHEAD_BYTES).sum::<usize>()
}

fn joined(ours: &[Write], theirs: &[Write]) -> Vec<Write> {
    let mut all = Vec::from_iter(ours.iter().filter(|it| !it.is_void()).chain(theirs));
    all.sort();
    all.dedup();
    let overriding = all.iter().rposition(|write| write.action != Action::SetOnce);
    let kept = all.into_iter().skip(overriding.unwrap_or(0));
    kept.take(MAX_KEPT_ONCE + usize::from(overriding.is_some())).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patch(name: &str, at_micros: i64, action: Action, value: &str) -> Properties {
        let mut patch = Properties::default();
        patch.add(name, Write { at_micros, event: Uuid::nil(), action, value: value.into() });
        patch
    }

    #[test]
    fn any_order_with_repeats_over_any_ids_gives_what_time_order_gives() {
        for seed in 0..2_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut expected, mut patches) = (BTreeMap::new(), Vec::new());
            for at in 0..random.i64(1..=MAX_KEPT_ONCE as i64 + 1) {
                let (name, value) = (["a", "b"][random.usize(..2)], at.to_string());
                let action = [Action::SetOnce, Action::Set, Action::Unset][random.usize(..3)];
                match action {
                    Action::SetOnce => drop(expected.entry(name).or_insert(at)),
                    Action::Set => drop(expected.insert(name, at)),
                    Action::Unset => drop(expected.remove(name)),
                }
                patches.extend(vec![patch(name, at, action, &value); random.usize(1..3)]);
            }
            random.shuffle(&mut patches);
            let (mut ids, mut person) = (vec![Properties::default(); 3], Properties::default());
            for patch in &patches {
                assert!(ids[random.usize(..3)].join(patch, usize::MAX).is_ok());
            }
            ids.into_iter().for_each(|id| person.absorb(id));
            assert_eq!(person.to_json(), serde_json::json!(expected).to_string(), "seed {seed}");
        }
    }

    #[test]
    fn a_full_profile_refuses_growth_and_still_takes_changes() {
        let (mut properties, long) = (Properties::default(), "1".repeat(100));
        assert!(properties.join(&patch("a", 1, Action::Set, &long), 150).is_ok());
        assert!(properties.join(&patch("b", 2, Action::Set, &long), 150).is_err());
        assert!(properties.join(&patch("a", 3, Action::Set, "2"), 10).is_ok());
        assert_eq!(properties.to_json(), r#"{"a":2}"#);
    }
}
