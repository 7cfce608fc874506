//! Finds the names that are new to this process. Most events have the same shape (names and types)
//! as an earlier event, which a single hash shows.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use parking_lot::Mutex;
use weir_core::json::{self, Cursor};
use weir_core::{Event, Timestamp};
use weir_store::summaries::{Definition, Kind, Seen, Term};

use super::shape::{PropertyShape, for_each_property};
use super::{CatalogOptions, MAX_NAME_BYTES, OVER_CAP, TOO_LONG};

/// Limits on the caches of shapes and names. A full cache is cleared, which only repeats records.
const MAX_SHAPES: usize = 100_000;
const MAX_NAMES: usize = 200_000;
/// Limits memory while the topic is down. A name past the limit is found when it next occurs.
const MAX_UNSENT: usize = 200_000;
const MAX_SDK_CHARS: usize = 100;

pub(super) struct FirstPass {
    options: CatalogOptions,
    hasher: RandomState,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The earliest receipt time of each shape, by a hash of the shape and its `precision` period.
    shapes: HashMap<u64, Timestamp>,
    projects: HashMap<String, Project>,
    names: usize,
    unsent: HashMap<Term, Seen>,
}

#[derive(Default)]
struct Project {
    /// The names already seen: one map for each [`Kind`].
    names: [HashMap<Box<[u8]>, Sent>; 3],
}

/// For each variant (such as a type) of a name, the earliest and latest sighting sent to the topic.
type Sent = Vec<(&'static str, Timestamp, Timestamp)>;

impl FirstPass {
    pub fn new(options: CatalogOptions) -> Self {
        Self { options, hasher: RandomState::default(), state: Mutex::default() }
    }

    /// Queues the events' new names for the catalog topic, and returns the number of events.
    pub fn observe<'a>(&self, events: impl Iterator<Item = &'a Event<'a>>) -> u64 {
        let mut last = PropertyShape::default();
        let shape_of = |event: &'a Event| {
            let (period, properties) = (
                event.received_at.floor(self.options.precision),
                last.hash_of(event.properties, &self.hasher),
            );
            (self.hasher.hash_one((event.project, event.name, period, properties)), event)
        };
        let shapes = Vec::from_iter(events.map(shape_of));
        let state = &mut *self.state.lock();
        for &(shape, event) in &shapes {
            if state.shapes.get(&shape).is_some_and(|first| *first <= event.received_at) {
                continue;
            }
            if state.names >= MAX_NAMES.max(4 * self.options.max_names) {
                (state.projects, state.names) = Default::default();
            }
            if state.shapes.len() >= MAX_SHAPES {
                state.shapes.clear();
            }
            if state.unsent.len() < MAX_UNSENT {
                state.shapes.insert(shape, event.received_at);
                state.take_in(event, self.options);
            }
        }
        shapes.len() as u64
    }

    pub fn take_unsent(&self) -> Vec<Definition> {
        let unsent = std::mem::take(&mut self.state.lock().unsent);
        unsent.into_iter().map(|(term, seen)| Definition { term, seen }).collect()
    }

    pub fn put_back(&self, definitions: Vec<Definition>) {
        let unsent = &mut self.state.lock().unsent;
        definitions.into_iter().for_each(|definition| add(unsent, definition));
    }

    /// The projects whose cached names have reached `max_names` and must be reloaded. Junk names
    /// may have crowded out names that the store has, or the store may have deleted some.
    pub fn due_for_names(&self) -> Vec<String> {
        let is_full = |it: &Project| it.names.iter().any(|it| it.len() >= self.options.max_names);
        let projects = &self.state.lock().projects;
        projects.iter().filter(|(_, it)| is_full(it)).map(|(name, _)| name.clone()).collect()
    }

    /// Replaces a project's cached names with the names that the store has.
    pub fn set_names(&self, project: &str, known: Vec<Definition>) {
        let state = &mut *self.state.lock();
        let (mut old, mut new) =
            (state.projects.remove(project).unwrap_or_default(), Project::default());
        state.names -= old.names.iter().map(HashMap::len).sum::<usize>();
        for Definition { term: Term { kind, name, .. }, .. } in known {
            let sent = old.names[kind as usize].remove(name.as_bytes()).unwrap_or_default();
            new.names[kind as usize].entry(name.into_bytes().into()).or_insert(sent);
        }
        state.names += new.names.iter().map(HashMap::len).sum::<usize>();
        state.projects.insert(project.into(), new);
        state.shapes.clear();
    }
}

impl State {
    fn take_in(&mut self, event: &Event, options: CatalogOptions) {
        let Self { projects, names: count, unsent, .. } = self;
        let (project, at, mut sdk) =
            (projects.entry(event.project.into()).or_default(), event.received_at, None);
        let mut sight = |kind: Kind, name: &[u8], variant: &'static str| {
            let names = &project.names[kind as usize];
            let (kind, name, variant) = if name.len() > MAX_NAME_BYTES {
                (Kind::Unlisted, kind.name().as_bytes(), TOO_LONG)
            } else if names.len() >= options.max_names && !names.contains_key(name) {
                (Kind::Unlisted, kind.name().as_bytes(), OVER_CAP)
            } else {
                (kind, name, variant)
            };
            let names = &mut project.names[kind as usize];
            let sent = match names.get_mut(name) {
                Some(sent) => sent,
                None => {
                    *count += 1;
                    names.entry(name.into()).or_default()
                }
            };
            match sent.iter_mut().find(|it| it.0 == variant) {
                Some((_, first, last)) if *first <= at && at.floor(options.precision) <= *last => {
                    return;
                }
                Some((_, first, last)) => (*first, *last) = (at.min(*first), at.max(*last)),
                None => sent.push((variant, at, at)),
            }
            let name = String::from_utf8_lossy(name).into();
            let first_sdk = sdk.get_or_insert_with(|| sdk_of(event)).clone();
            let term = Term { project: event.project.into(), kind, name, variant: variant.into() };
            add(unsent, Definition { term, seen: Seen { first: at, first_sdk, last: at } });
        };
        sight(Kind::Event, event.name.as_bytes(), "");
        for_each_property(event.properties, |key, value| {
            sight(Kind::Property, &key.name(), value.kind().name())
        });
    }
}

pub(super) fn add(all: &mut HashMap<Term, Seen>, Definition { term, seen }: Definition) {
    all.entry(term).and_modify(|old| old.merge(seen.clone())).or_insert(seen);
}

fn sdk_of(event: &Event) -> String {
    let found = Cursor::new(event.properties.as_bytes()).members(["$lib", "$lib_version"]);
    let words = Vec::from_iter(found.into_iter().flatten().flatten().map(json::Value::text));
    format!("{:.MAX_SDK_CHARS$}", words.join(" "))
}
