use super::*;

const STEP: Duration = Duration::from_millis(10);
const LIMITS: DispatchLimits = DispatchLimits {
    count: 50,
    bytes: 1 << 20,
    latency_target: Duration::from_secs(2),
    split_after: Duration::from_secs(10),
    patience: Duration::from_secs(60),
};

/// A key, and the item's number among those of that key.
type Item = (u32, u32);

/// Simulated workers on a simulated clock. Asserts that each key's items complete in order.
struct World {
    dispatcher: Dispatcher<Item>,
    now: Instant,
    concurrency: usize,
    under_way: Vec<(Instant, SubBatch<Item>)>,
    /// For each key, how many items were pushed and how many have completed.
    counts: BTreeMap<u32, (u32, u32)>,
}

impl World {
    fn new(workers: &[&str]) -> Self {
        let mut dispatcher = Dispatcher::new(LIMITS);
        dispatcher.set_workers(workers);
        let (under_way, counts) = Default::default();
        Self { dispatcher, now: Instant::now(), concurrency: 4, under_way, counts }
    }

    fn push(&mut self, key: u32) {
        let (pushed, _) = self.counts.entry(key).or_default();
        self.dispatcher.push((key, *pushed), key % 2, Some(&key.to_le_bytes()), 100, self.now);
        *pushed += 1;
    }

    /// If a sub-batch is to fail, `fails` returns the number of parts to split it into.
    fn step(
        &mut self,
        mut latency: impl FnMut(&SubBatch<Item>) -> Duration,
        mut fails: impl FnMut(&SubBatch<Item>) -> Option<usize>,
    ) -> Result<(), NoProgress> {
        self.now += STEP;
        for (_, batch) in Vec::from_iter(self.under_way.extract_if(.., |(at, _)| *at <= self.now)) {
            if let Some(parts) = fails(&batch) {
                self.dispatcher.shrink(&batch);
                self.dispatcher.give_back(batch, parts);
                continue;
            }
            for (key, number) in self.dispatcher.land(batch) {
                let (_, landed) = self.counts.get_mut(&key).unwrap();
                assert_eq!(std::mem::replace(landed, number + 1), number, "key {key}");
            }
        }
        while let Some(batch) = self.dispatcher.next(self.concurrency, self.now) {
            let beside = self.under_way.iter().filter(|(_, it)| it.worker == batch.worker);
            assert!(beside.count() < self.concurrency && batch.items().len() <= LIMITS.count);
            self.under_way.push((self.now + latency(&batch), batch));
        }
        self.dispatcher.tick(self.now)
    }

    fn run(&mut self, steps: u32, latency: Duration, mut traffic: impl FnMut(&mut Self, u32)) {
        for step in 0..steps {
            traffic(self, step);
            self.step(|_| latency, |_| None).unwrap();
        }
    }

    fn backlog(&self) -> u32 {
        self.counts.values().map(|(pushed, landed)| pushed - landed).sum()
    }
}

#[test]
fn every_item_lands_once_and_in_order_whatever_fails_joins_or_is_revoked() {
    for seed in 0..60 {
        let (mut random, mut world) = (fastrand::Rng::with_seed(seed), World::new(&["a"]));
        let (mut latencies, mut failures) = (random.fork(), random.fork());
        for step in 0.. {
            match random.u8(..100) {
                _ if step >= 400 => world.dispatcher.set_workers(&["a", "c"]),
                0..3 => world.dispatcher.set_workers(&["a", "b", "c"][..random.usize(..4)]),
                3 => {
                    // The log redelivers the items that have not completed.
                    world.dispatcher.revoke(1);
                    for (key, (pushed, landed)) in world.counts.clone() {
                        if key % 2 == 1 {
                            world.counts.insert(key, (landed, landed));
                            (landed..pushed).for_each(|_| world.push(key));
                        }
                    }
                }
                _ => (0..4).for_each(|_| world.push(random.u32(..30) * random.u32(..2))),
            }
            let fails = |_: &_| (failures.u8(..4) == 0).then(|| failures.usize(..5));
            world.step(|_| STEP * latencies.u32(..8), fails).unwrap();
            if step >= 400 && world.dispatcher.is_empty() {
                break;
            }
        }
        assert_eq!((world.backlog(), world.dispatcher.held_bytes()), (0, 0), "seed {seed}");
    }
}

#[test]
fn a_key_stays_with_its_worker_while_that_keeps_up() {
    let (mut world, mut seen) = (World::new(&["a", "b", "c"]), BTreeMap::new());
    for step in 0..300 {
        world.push(step % 40);
        let note = |batch: &SubBatch<Item>| {
            for (key, _) in batch.items() {
                assert_eq!(*seen.entry(*key).or_insert(batch.worker.clone()), batch.worker);
            }
            STEP * 5
        };
        world.step(note, |_| None).unwrap();
    }
    assert_eq!(HashSet::<_>::from_iter(seen.values()).len(), 3);
}

#[test]
fn the_backlog_of_a_hot_key_drains_under_steady_traffic_after_a_change_of_workers() {
    let mut world = World::new(&[]);
    let traffic =
        |world: &mut World, step| [0, 0, 0, 1 + step % 99].map(|key| world.push(key)).len();
    world.run(500, STEP, |world, step| _ = traffic(world, step));
    assert_eq!(world.backlog(), 2_000);
    world.dispatcher.set_workers(&["a", "b"]);
    world.run(1_000, STEP * 10, |world, step| _ = traffic(world, step));
    assert!(world.backlog() < 100, "{}", world.backlog());
}

#[test]
fn work_that_has_waited_leaves_a_pinned_worker_that_is_at_its_cap() {
    let mut world = World { concurrency: 1, ..World::new(&["stuck", "b"]) };
    for step in 0..300 {
        (step < 200).then(|| world.push(step));
        let latency = |batch: &SubBatch<Item>| STEP * if batch.worker() == "b" { 1 } else { 9_999 };
        world.step(latency, |_| None).unwrap();
    }
    assert_eq!(world.backlog(), 1);
}

#[test]
fn halving_leaves_a_bad_item_alone_and_its_neighbours_land() {
    for keys in [1, 7, 50] {
        let (mut world, mut alone) = (World::new(&["a"]), 0);
        (0..50).for_each(|item| world.push(item % keys * 2));
        for _ in 0..60 {
            let fails = |batch: &SubBatch<Item>| {
                let is_bad = batch.items().any(|item| *item == (0, 20 / keys));
                alone += u32::from(is_bad && batch.items().len() == 1);
                (is_bad && batch.items().len() > 1).then_some(2)
            };
            world.step(|_| STEP, fails).unwrap();
        }
        assert_eq!((world.backlog(), alone), (0, 1));
    }
}

#[test]
fn a_slow_drain_is_never_timed_out_and_a_dead_one_is() {
    let mut world = World::new(&["a"]);
    (0..300).for_each(|_| world.push(0));
    world.run(31_000, Duration::from_secs(50), |_, _| {});
    assert_eq!(world.backlog(), 0);
    world.push(0);
    let steps = (1..).find(|_| world.step(|_| STEP, |_| Some(2)).is_err()).unwrap();
    assert_eq!(STEP * steps, LIMITS.patience);
}

#[test]
fn a_partition_that_keeps_missing_its_target_splits_and_rejoins_when_it_cools() {
    let (mut world, mut key) = (World::new(&["a"]), 0);
    let mut traffic = |world: &mut World, _| {
        key += 2;
        world.push(key);
    };
    world.run(1_000, Duration::from_secs(1), &mut traffic);
    assert_eq!(world.dispatcher.split_partitions().count(), 0);
    world.run(2_000, Duration::from_secs(1), &mut traffic);
    assert_eq!(Vec::from_iter(world.dispatcher.split_partitions()), [0]);
    assert!(world.under_way.len() > 1);
    world.run(4_000, STEP, &mut traffic);
    assert_eq!(world.dispatcher.split_partitions().count(), 0);
}

fn next_size(world: &mut World) -> usize {
    let batch = world.dispatcher.next(1, world.now).unwrap();
    world.dispatcher.land(batch).len()
}

#[test]
fn sub_batches_halve_after_one_that_was_too_much_and_grow_back() {
    let mut world = World::new(&["a"]);
    (0..1_000).for_each(|_| world.push(0));
    assert_eq!(world.dispatcher.held_bytes(), 100_000);
    let batch = world.dispatcher.next(1, world.now).unwrap();
    world.dispatcher.shrink(&batch);
    world.dispatcher.give_back(batch, 5);
    let part = world.dispatcher.next(1, world.now).unwrap();
    world.dispatcher.shrink(&part);
    assert_eq!((world.dispatcher.land(part).len(), next_size(&mut world)), (10, 25));

    let size_after = |_| {
        world.dispatcher.tick(world.now).unwrap();
        world.now += Duration::from_secs(1);
        next_size(&mut world)
    };
    assert_eq!(Vec::from_iter((0..12).map(size_after)), [vec![25; 11], vec![50]].concat());
}

#[test]
fn one_item_that_is_too_much_says_nothing_about_sizes() {
    let mut world = World::new(&["a"]);
    world.push(0);
    let alone = world.dispatcher.next(1, world.now).unwrap();
    world.dispatcher.shrink(&alone);
    world.dispatcher.land(alone);
    (0..50).for_each(|_| world.push(0));
    assert_eq!(next_size(&mut world), 50);
}

#[test]
fn a_sub_batch_ends_with_the_item_that_reaches_its_bytes() {
    let mut dispatcher = Dispatcher::new(DispatchLimits { bytes: 300, ..LIMITS });
    let now = Instant::now();
    dispatcher.set_workers(&["a"]);
    (0..9).for_each(|item| dispatcher.push(item, 0, None, 100, now));
    // Without keys, no item waits for another.
    let sizes = [0, 2].map(|seconds| {
        dispatcher.next(2, now + Duration::from_secs(seconds)).unwrap().items().len()
    });
    assert_eq!(sizes, [3, 3]);
}

#[test]
fn the_search_for_a_bad_item_counts_as_progress() {
    for keys in [1, 50] {
        let mut world = World::new(&["a"]);
        (0..50).for_each(|item| world.push(item % keys * 2));
        for _ in 0..12_000 {
            world.step(|_| Duration::from_secs(50), |_| Some(2)).unwrap();
        }
    }
}

#[test]
fn waiting_keys_spread_over_a_new_worker_and_over_new_lanes() {
    let mut world = World::new(&["a"]);
    (0..400).for_each(|key| world.push(key * 2));
    world.dispatcher.set_workers(&["a", "b"]);
    world.run(1, Duration::from_secs(99), |_, _| {});
    assert_eq!(world.under_way.len(), 2);

    let mut world = World { concurrency: 0, ..World::new(&["a"]) };
    (0..400).for_each(|key| world.push(key * 2));
    while world.dispatcher.split_partitions().count() == 0 {
        world.run(1, STEP, |_, _| {});
    }
    world.concurrency = 4;
    world.run(1, Duration::from_secs(99), |_, _| {});
    assert_eq!(world.under_way.len(), 2);
}
