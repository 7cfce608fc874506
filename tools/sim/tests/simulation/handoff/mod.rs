//! Simulates handing partitions of persons between nodes that join, leave, die and freeze.
//! Meanwhile, clients add properties to persons and read them back.

mod broker;
mod clients;
mod database;
mod etcd;
mod network;
mod node;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::spawn_local;
use tokio::time::sleep;

use self::clients::Clients;
use self::network::{Link, Service};
use self::node::Node;
use crate::world::World;

pub const FAULTS: &[&str] =
    &["join", "leave", "kill", "freeze", "cut", "lost message", "lapsed lease", "fenced write"];

const PARTITIONS: u32 = 4;
const MAX_NODES: usize = 4;

struct Cluster {
    world: Arc<World>,
    /// `nodes` and `links` are indexed by node number, and keep the nodes that have gone.
    nodes: Mutex<Vec<Arc<Node>>>,
    links: Mutex<Vec<Link>>,
    etcd: Mutex<etcd::State>,
    broker: Mutex<[broker::Partition; PARTITIONS as usize]>,
    database: Mutex<database::State>,
}

pub fn run(world: &Arc<World>) {
    let (nodes, links, etcd, broker, database) = Default::default();
    let cluster = Arc::new(Cluster { world: world.clone(), nodes, links, etcd, broker, database });
    world.live(async {
        (0..world.number(1..=3)).for_each(|_| cluster.join());
        let clients = Clients::start(&cluster);
        for _ in 0..world.number(3..=8) {
            sleep(world.millis(0..=3_000)).await;
            cluster.trouble();
        }
        sleep(world.millis(0..=3_000)).await;
        world.calm_down();
        clients.finish().await;
        let has_caught_up = async || cluster.database.lock().has_all_of(&*cluster.broker.lock());
        world.until("the follower has every change", has_caught_up).await;
    });
    // Each node refers to the cluster, so the cycle must be broken to free them.
    cluster.nodes.lock().clear();
}

impl Cluster {
    /// The nodes that are neither dead nor leaving.
    fn staying(&self) -> Vec<Arc<Node>> {
        let (nodes, links) = (self.nodes.lock(), self.links.lock());
        nodes.iter().filter(|it| !links[it.number].is_going).cloned().collect()
    }

    fn join(self: &Arc<Self>) {
        let number = self.links.lock().len();
        self.links.lock().push(Link::default());
        let node = Node::start(self, number);
        self.nodes.lock().push(node);
        self.world.note("join", number);
    }

    fn trouble(self: &Arc<Self>) {
        let (world, staying) = (&self.world, self.staying());
        let (count, node) = (staying.len(), world.one_of(staying));
        let (number, time) = (node.number, world.millis(100..=5_000));
        let cut = |number: usize, service| {
            world.note("cut", (number, service, time));
            self.links.lock()[number].cut_until.insert(service, world.age() + time);
        };
        match world.number(0..=9) {
            0 | 1 if count < MAX_NODES => self.join(),
            2..=4 if count == 1 => self.join(),
            2 | 3 => {
                world.note("leave", number);
                self.links.lock()[number].is_going = true;
                let cluster = self.clone();
                spawn_local(async move {
                    drop(
                        tokio::time::timeout(Duration::from_secs(20), node.membership.leave())
                            .await,
                    );
                    cluster.links.lock()[number].kill();
                });
            }
            4 => {
                world.note("kill", number);
                self.links.lock()[number].kill();
            }
            5 | 6 => {
                world.note("freeze", (number, time));
                self.links.lock()[number].frozen_until = world.age() + time;
            }
            7 => cut(number, Service::Etcd),
            8 => cut(number, world.one_of([Service::Broker, Service::Database, Service::Peers])),
            _ => {
                let service = world.one_of([Service::Etcd, Service::Broker, Service::Database]);
                self.staying().iter().for_each(|node| cut(node.number, service));
            }
        }
    }
}
