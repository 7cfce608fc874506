//! Tests merges and splits against a reference model that applies one event at a time.

mod sim;

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use prometheus_client::registry::Registry;
use uuid::Uuid;
use weir_core::{Event, Timestamp, Warnings};

use self::sim::SimOwners;
use super::Persons;
use crate::entity::MergeKind::{self, Alias, Forced, Identify};
use crate::rules::MAX_IDS;

const PROJECT: &str = "shop";
const IDS: usize = 6;

#[derive(Clone, Debug)]
struct Merge {
    kind: MergeKind,
    source: usize,
    target: usize,
    uuid: Uuid,
    texts: [String; 2],
}

impl Merge {
    fn new(kind: MergeKind, source: usize, target: usize, number: usize) -> Self {
        let properties = format!(r#"{{"alias":"id{source}","$anon_distinct_id":"id{source}"}}"#);
        let uuid = Uuid::from_u128(number as u128);
        Self { kind, source, target, uuid, texts: [format!("id{target}"), properties] }
    }

    fn some(random: &mut Rng, count: usize) -> Vec<Self> {
        let merge = |number| {
            let kind = [Identify, Identify, Alias, Forced][random.usize(..4)];
            let source = random.usize(..IDS);
            Self::new(kind, source, (source + random.usize(1..IDS)) % IDS, number)
        };
        (0..count).map(merge).collect()
    }

    fn event(&self, received_at: i64) -> Event<'_> {
        Event {
            received_at: Timestamp(received_at),
            project: PROJECT,
            uuid: self.uuid,
            timestamp: Timestamp(1),
            name: self.kind.event_name(),
            distinct_id: &self.texts[0],
            properties: &self.texts[1],
            ..Event::BLANK
        }
    }
}

/// For each id: its root id, and whether that root is identified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Model([(usize, bool); IDS]);

impl Model {
    fn new() -> Self {
        Self(std::array::from_fn(|id| (id, false)))
    }

    fn mark(mut self, id: usize) -> Self {
        self.0[id].1 = true;
        self
    }

    fn merge(self, merge: &Merge) -> (Self, Warnings) {
        let ((source, is_source_known), (target, is_target_known)) =
            (self.0[merge.source], self.0[merge.target]);
        let join = |from, to| {
            Self(self.0.map(|id| if id.0 == from || id.0 == to { (to, true) } else { id }))
        };
        match merge.kind {
            _ if source == target || !is_source_known => (join(source, target), Warnings::NONE),
            Alias | Forced if !is_target_known => (join(target, source), Warnings::NONE),
            Forced => (join(source, target), Warnings::NONE),
            Identify | Alias => {
                (self.mark(merge.target), Warnings::CANNOT_MERGE_ALREADY_IDENTIFIED)
            }
        }
    }

    /// The states that the merges can reach in any order, each applied at least once. A merge that
    /// is interrupted, or races with another, may only mark its target as identified.
    fn allowed(merges: &[Merge]) -> BTreeSet<Self> {
        let (mut seen, mut waiting) = (BTreeSet::new(), vec![(Self::new(), 0)]);
        while let Some((model, done)) = waiting.pop() {
            if seen.insert((model, done)) {
                for (index, merge) in merges.iter().enumerate() {
                    waiting.push((model.merge(merge).0, done | 1 << index));
                    waiting.push((model.mark(merge.target), done));
                }
            }
        }
        let all = (1 << merges.len()) - 1;
        seen.into_iter().filter(|(_, done)| *done == all).map(|(model, _)| model).collect()
    }
}

struct World {
    owners: Arc<SimOwners>,
    persons: Persons,
}

impl World {
    fn new(seed: u64, fault_rate: f64) -> Self {
        let owners = Arc::new(SimOwners::new(seed, fault_rate));
        Self { persons: Persons::new(owners.clone(), &mut Registry::default()), owners }
    }

    async fn deliver(&self, merges: &[Merge], received_at: i64) -> Vec<Warnings> {
        let mut events = Vec::from_iter(merges.iter().map(|merge| merge.event(received_at)));
        while self.persons.apply(&mut Vec::from_iter(&mut events), false).await.is_err() {}
        events.iter().map(|event| event.warnings).collect()
    }

    fn alone<T>(&self, work: impl Future<Output = T>) -> T {
        let mut result = None;
        self.owners.run(vec![Box::pin(async { result = Some(work.await) })]);
        result.unwrap()
    }

    fn split(&self, id: usize, at: i64) -> Vec<Vec<String>> {
        self.alone(self.persons.project(PROJECT).split(&format!("id{id}"), Timestamp(at))).unwrap()
    }

    /// Finishes pending work, checks that each link goes to an identified root that lists the id,
    /// and returns the resulting state.
    fn settled(&self) -> Model {
        self.owners.stop_faults();
        self.alone(self.persons.project(PROJECT).finish_pending_operation()).unwrap();
        let (ids, mut model) = (self.owners.ids(), Model::new());
        for (id, entity) in &ids {
            let root_id = entity.head.root(id);
            let root = &ids[root_id];
            assert!(
                root_id == id || root.head.link.is_none() && root.head.is_identified,
                "{ids:#?}"
            );
            assert!(root_id == id || root.members.contains(id), "{ids:#?}");
            let number = |id: &str| id[2..].parse::<usize>().unwrap();
            model.0[number(id)] = (number(root_id), root.head.is_identified);
        }
        model
    }
}

#[test]
fn a_batch_has_the_outcome_and_the_warnings_of_its_events_one_by_one() {
    for seed in 0..600 {
        let (world, merges) = (World::new(seed, 0.0), Merge::some(&mut Rng::with_seed(seed), 12));
        let (mut model, mut expected) = (Model::new(), Vec::new());
        for merge in &merges {
            let (next, warnings) = model.merge(merge);
            model = next;
            expected.push(warnings);
        }
        assert_eq!(world.alone(world.deliver(&merges, 1)), expected, "seed {seed}: {merges:?}");
        assert_eq!(world.settled(), model, "seed {seed}");
    }
}

#[test]
fn any_interleaving_with_crashes_and_redeliveries_ends_where_the_model_allows() {
    for seed in 0..600 {
        let mut random = Rng::with_seed(seed);
        let (world, merges) = (World::new(seed, 0.03), Merge::some(&mut random, 5));
        let mut lanes = Vec::from_iter(merges.chunks(random.usize(1..3)));
        lanes.push(&merges[random.usize(..5)..]);
        let deliver = async |lane| drop(world.deliver(lane, 1).await);
        world.owners.run(lanes.into_iter().map(|lane| Box::pin(deliver(lane)) as _).collect());
        let model = world.settled();
        assert!(Model::allowed(&merges).contains(&model), "seed {seed}: {model:?} from {merges:?}");
    }
}

#[test]
fn splits_among_merges_and_crashes_keep_persons_whole_and_no_replay_undoes_one() {
    for seed in 0..400 {
        let mut random = Rng::with_seed(seed);
        let (world, merges) = (World::new(seed, 0.02), Merge::some(&mut random, 12));
        let (project, ids) =
            (world.persons.project(PROJECT), [(); 3].map(|()| random.usize(..IDS)));
        let deliver = async |lane| drop(world.deliver(lane, 5).await);
        // A failed split is left unfinished, as if its process had died.
        let split = async |id, at| drop(project.split(&format!("id{id}"), Timestamp(at)).await);
        let mut tasks = Vec::from_iter(merges.chunks(3).map(|lane| Box::pin(deliver(lane)) as _));
        tasks.extend([Box::pin(split(ids[0], 0)) as _, Box::pin(split(ids[1], 6)) as _]);
        world.owners.run(tasks);

        let before = world.settled();
        let left = world.split(ids[2], 10).concat();
        let after = world.settled();
        let root = before.0[ids[2]].0;
        assert_eq!(left.is_empty(), before.0.iter().filter(|id| id.0 == root).count() == 1);
        world.alone(world.deliver(&merges, 5));
        let replayed = world.settled();
        for id in (0..IDS).filter(|id| left.contains(&format!("id{id}"))) {
            assert!(after.0[id].0 != root && replayed.0[id].0 == after.0[id].0, "seed {seed}");
        }
    }
}

#[test]
fn a_split_takes_along_what_came_by_way_of_the_id_and_only_a_new_event_merges_it_again() {
    let world = World::new(0, 0.0);
    let merges = [(Identify, 1, 0), (Identify, 3, 2), (Forced, 2, 0), (Alias, 4, 3)];
    let merges = Vec::from_iter((0..).zip(merges).map(|(n, it)| Merge::new(it.0, it.1, it.2, n)));
    world.alone(world.deliver(&merges, 1));
    assert_eq!(world.split(2, 10), [["id2", "id3", "id4"]]);
    let resent = world.alone(world.deliver(&merges[2..3], 11));
    assert_eq!(resent, [Warnings::CANNOT_MERGE_AFTER_SPLIT]);
    assert_eq!(world.settled().0.map(|id| id.0), [0, 0, 2, 2, 2, 5]);
    world.alone(world.deliver(&[Merge::new(Forced, 2, 0, 9)], 11));
    assert_eq!(world.split(0, 12), [vec!["id1"], vec!["id2", "id3", "id4"]]);
}

#[test]
fn a_person_takes_no_more_ids_than_the_limit() {
    let world = World::new(0, 0.0);
    let mut merges = Vec::from_iter((1..=MAX_IDS).map(|id| Merge::new(Identify, id, 0, id)));
    merges.extend([Merge::new(Identify, 9_001, 9_000, 0), Merge::new(Forced, 9_000, 0, 0)]);
    let warnings = world.alone(world.deliver(&merges, 1));
    let (full, none) = (Warnings::CANNOT_MERGE_TOO_MANY_IDS, Warnings::NONE);
    assert_eq!(warnings[MAX_IDS - 2..], [none, full, none, full]);
}
