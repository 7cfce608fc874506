//! Each write adds a property of its own, so a read shows exactly which writes it has missed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use tokio::task::spawn_local;
use tokio::time::sleep;
use weir_identity::rules::{Op, Part};
use weir_identity::{Action, EntityKey, Owners, Properties, Write};

use super::Cluster;
use super::node::Node;

const IDS: usize = 8;

pub struct Clients {
    cluster: Arc<Cluster>,
    writes: Cell<i64>,
    /// For each id, the writes that were acknowledged or have been read.
    known: RefCell<[BTreeSet<i64>; IDS]>,
}

fn key(id: usize) -> EntityKey {
    EntityKey::of_id("shop", &format!("id{id}"))
}

impl Clients {
    pub fn start(cluster: &Arc<Cluster>) -> Rc<Self> {
        let (writes, known) = Default::default();
        let clients = Rc::new(Self { cluster: cluster.clone(), writes, known });
        spawn_local(clients.clone().call_until_calm());
        clients
    }

    /// Checks through every node that no write is lost, and that new writes succeed.
    pub async fn finish(&self) {
        let world = &self.cluster.world;
        for node in self.cluster.staying() {
            for id in 0..IDS {
                world.until("a write works", async || self.write(&node, id).await).await;
                world.until("a read works", async || self.read(&node, id).await).await;
            }
        }
    }

    /// Makes random calls until faults stop. They overlap, so a hung node blocks no other calls.
    async fn call_until_calm(self: Rc<Self>) {
        let world = &self.cluster.world;
        while !world.is_calm() {
            let (node, id) = (world.one_of(self.cluster.staying()), world.number(0..=IDS - 1));
            let (clients, is_write) = (self.clone(), world.one_in(2));
            spawn_local(async move {
                if is_write {
                    clients.write(&node, id).await
                } else {
                    clients.read(&node, id).await
                }
            });
            sleep(world.millis(0..=200)).await;
        }
    }

    async fn write(&self, node: &Node, id: usize) -> bool {
        let at_micros = self.writes.replace(self.writes.get() + 1);
        let (mut patch, event) = (Properties::default(), uuid::Uuid::nil());
        let write = Write { at_micros, event, action: Action::Set, value: id.to_string() };
        patch.add(&at_micros.to_string(), write);
        let result = node.router.call(vec![(key(id), Op::Update { at_micros, patch })]).await;
        let what = if result.is_ok() { "acknowledged writes" } else { "failed writes" };
        self.cluster.world.note(what, (node.number, id, at_micros));
        self.known.borrow_mut()[id].extend(result.is_ok().then_some(at_micros));
        result.is_ok()
    }

    async fn read(&self, node: &Node, id: usize) -> bool {
        let known = self.known.borrow()[id].clone();
        let read = node.router.call(vec![(key(id), Op::Read(Part::Properties))]).await;
        let Ok(replies) = read else { return false };
        let writes = Vec::from_iter(replies[0].entity.properties.writes().map(|(_, it)| it));
        assert!(writes.iter().all(|it| it.value == id.to_string()), "id{id} has another's write");
        let found = BTreeSet::from_iter(writes.iter().map(|it| it.at_micros));
        self.cluster.world.note("reads", (node.number, id, found.len()));
        let missed = Vec::from_iter(known.difference(&found));
        assert!(missed.is_empty(), "a read of id{id} at node {} misses {missed:?}", node.number);
        self.known.borrow_mut()[id].extend(found);
        true
    }
}
