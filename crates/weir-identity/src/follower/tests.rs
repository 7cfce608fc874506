//! The embedded follower beside a plain map. In these tests few rows stay out of the blocks.

use std::collections::BTreeSet;

use redb::{Database, TableDefinition};
use uuid::Uuid;
use weir_core::derived_person_id;

use super::*;
use crate::entity::{MergeKind, Operation};
use crate::{Cause, Entity, Link, Subject};

fn change(random: &mut fastrand::Rng, version: u64) -> (EntityKey, Bytes) {
    let mut id = || format!("{:03}", random.u16(..300));
    let (key, other, mut entity) = (EntityKey::of_id("shop", &id()), id(), Entity::default());
    let cause =
        Cause { kind: MergeKind::Alias, event: Uuid::from_u128(random.u128(..)), at_micros: 0 };
    match random.u8(..4) {
        0 => {}
        1 => entity.head.link = Some(Link { root: other.clone(), via: other, cause }),
        _ => {
            entity.members =
                [String::from_iter((0..random.usize(..900)).map(|_| random.alphanumeric()))].into()
        }
    }
    (key, entity.encode(version).into())
}

async fn assert_holds(follower: &EmbeddedFollower, model: &Values) {
    let (mut all, mut after) = (Values::new(), Vec::new());
    while let Some(values) = next_values(follower, &mut after).await.unwrap() {
        all.extend(values);
    }
    assert_eq!(&all, model);
    let (snapshot, person) =
        (follower.snapshot().unwrap(), |id: &str| derived_person_id("shop", id));
    let (mut links, is_indexed) = (BTreeSet::new(), !follower.has_format_1().unwrap());
    for id in (0..300).map(|it| format!("{it:03}")) {
        let key = EntityKey::of_id("shop", &id);
        let value = model.get(&key).cloned().unwrap_or_default();
        assert_eq!(follower.get(0, &[&key]).await.unwrap().0[0], value);
        let Entity { head, members, .. } = Entity::decode(&value).unwrap();
        links.extend(head.link.as_ref().map(|it| [person(&id), person(&it.root)]));
        if is_indexed {
            let mut resolved = [person(&id)];
            snapshot.resolve(&mut resolved).unwrap();
            assert_eq!(resolved, [person(head.root(&id))]);
            let ids = members.first().map(|it| ("shop".into(), vec![it.clone(), id.clone()]));
            assert_eq!(snapshot.ids_of(person(&id)).unwrap(), ids);
        }
    }
    assert_eq!(BTreeSet::from_iter(snapshot.links(None).unwrap().rows), links);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_holds_the_latest_values_and_their_links_through_compaction_conversion_and_purges() {
    for seed in 0..6 {
        let (dir, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let path = dir.path().join("persons.redb");
        if seed % 2 == 0 {
            let transaction = Database::create(&path).unwrap().begin_write().unwrap();
            transaction.open_table(TableDefinition::<&[u8], &[u8]>::new("entities")).unwrap();
            transaction.open_table(TableDefinition::<(&str, u32), u64>::new("positions")).unwrap();
            transaction.commit().unwrap();
        }
        let (follower, mut model) = (EmbeddedFollower::new(path, ""), Values::new());
        for round in 0..12 {
            let version = random.u64(round..round + 4);
            let values =
                Values::from_iter((0..random.usize(..120)).map(|_| change(&mut random, version)));
            follower.put(&values, &Offsets::new()).await.unwrap();
            for (key, value) in values {
                match model.get(&key).map(|it| Entity::version(it)) {
                    _ if value.is_empty() => drop(model.remove(&key)),
                    Some(later) if later > version => {}
                    _ => drop(model.insert(key, value)),
                }
            }
            if round % 5 == 4 {
                follower.purge().unwrap();
            }
            assert_eq!(follower.has_format_1().unwrap(), seed % 2 == 0 && round < 4);
            assert_holds(&follower, &model).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_outlives_a_purge_and_does_not_trust_members_during_an_operation() {
    let dir = tempfile::tempdir().unwrap();
    let follower = EmbeddedFollower::new(dir.path().join("persons.redb"), "");
    let mut random = fastrand::Rng::with_seed(1);
    follower
        .put(&(0..200).map(|_| change(&mut random, 1)).collect(), &Offsets::new())
        .await
        .unwrap();
    let links = follower.snapshot().unwrap().links(None).unwrap().rows;
    follower.purge().unwrap();
    let before = follower.snapshot().unwrap();
    let split = Operation::Split { root: "a".into(), branches: Vec::new() };
    for (version, pending) in [(1, Some(split)), (2, None)] {
        let (key, is_idle) = (EntityKey::new("shop", Subject::Operations), pending.is_none());
        let value = Entity { pending, ..Entity::default() }.encode(version);
        follower.put(&[(key, value.into())].into(), &Offsets::new()).await.unwrap();
        follower.purge().unwrap();
        assert_eq!(follower.snapshot().unwrap().lists_all_ids().unwrap(), is_idle);
    }
    assert_eq!(before.links(None).unwrap().rows, links);
}
