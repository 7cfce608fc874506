//! Tracks which nodes are alive or missing, from the report that each keeps in the metadata store.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_api_types::{NodeReport, Role};
use weir_fs::{Document, OsFs};
use weir_meta::{MetaStore, Watch};

pub const REPORT_INTERVAL: Duration = Duration::from_secs(2);
const MISSING_AFTER: Duration = Duration::from_secs(15);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(86_400);
/// How long the list of other nodes is trusted after it was read from the metadata store.
const CURRENT_FOR: Duration = Duration::from_secs(10);
/// After a start or an outage, the time that nodes take to see each other's reports.
const SETTLED_AFTER: Duration = Duration::from_secs(5);
const COLLECTION: &str = "nodes";
const FORMAT: u32 = 1;

pub struct Cluster {
    meta: Arc<dyn MetaStore>,
    /// Identifies the data directory, so a node is recognised under a new host name or port.
    pub directory_id: String,
    /// Whether this node has left. Locked during `exchange`, so no late report re-adds the node.
    has_left: tokio::sync::Mutex<bool>,
    roster: Mutex<Roster>,
    opened_at: Instant,
}

/// The cluster's other nodes. Both lists are empty while the metadata store is unreachable.
#[derive(Clone, Default)]
pub struct Roster {
    pub present: Vec<NodeReport>,
    /// The nodes that went silent without signing off, each with the age of its last report.
    pub missing: Vec<(NodeReport, Duration)>,
    /// Why this node could not exchange reports through the metadata store.
    pub failure: Option<String>,
    /// The time span of the current unbroken run of successful report exchanges.
    contact: Option<Range<Instant>>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    report: NodeReport,
    /// The reporting node's data directory id. Empty in reports written by release 532e02b.
    #[serde(default)]
    directory_id: String,
}

#[derive(Debug, thiserror::Error)]
#[error("no node named {0:?} is missing. `weir status` names those that are")]
pub struct NotMissing(pub String);

impl Cluster {
    pub fn open(dir: &Path, meta: Arc<dyn MetaStore>) -> io::Result<Self> {
        let directory_id = if meta.is_shared() { directory_id(dir)? } else { String::new() };
        let (has_left, roster) = Default::default();
        Ok(Self { meta, directory_id, has_left, roster, opened_at: Instant::now() })
    }

    pub fn roster(&self) -> Roster {
        self.roster.lock().clone()
    }

    /// Publishes this node's report, or withdraws it for good, and reads the others'.
    pub async fn exchange(&self, report: NodeReport, is_leaving: bool) {
        let mut has_left = self.has_left.lock().await;
        *has_left |= is_leaving;
        let roster = match (self.meta.is_shared(), *has_left) {
            (false, _) => return,
            (true, true) => {
                self.meta.delete(&key_of(&report.name)).await.map(|()| Roster::default())
            }
            (true, false) => self.next_roster(report).await,
        };
        *self.roster.lock() = roster.unwrap_or_else(|error| {
let failure = format!(
                "{error:#}. Capture goes on with the keys that it knows. They cannot be changed, and \
                 the problems of other nodes do not show here. In a cluster, this node runs none of \
                 the leader's jobs."
            );
            Roster { failure: Some(failure), ..Roster::default() }
        });
    }

    /// Deletes a missing node's report, so that health and erasures stop waiting for the node.
    pub async fn forget(&self, name: &str) -> Result<()> {
        let (_no_exchange, key) = (self.has_left.lock().await, key_of(name));
        let reports = Watch::new(self.meta.clone(), COLLECTION).poll().await?.documents;
        ensure!(
            reports.iter().any(|it| it.key == key && it.age >= MISSING_AFTER),
            NotMissing(name.into())
        );
        self.meta.delete(&key).await?;
        self.roster.lock().missing.retain(|(it, _)| it.name != name);
        Ok(())
    }

    async fn next_roster(&self, report: NodeReport) -> Result<Roster> {
        let (started, last, key) = (Instant::now(), self.roster(), key_of(&report.name));
        let mut watch = Watch::new(self.meta.clone(), COLLECTION);
        let documents = watch.poll().await?.documents;
        let own =
            serde_json::to_string(&Entry { report, directory_id: self.directory_id.clone() })?;
        ensure!(watch.put(&key, &own).await?, "another node has the same host name and admin port");
        let since = last.current_contact().map_or(started, |it| it.start);
        let mut next = Roster { contact: Some(since..started), ..Roster::default() };
        for document in documents.into_iter().filter(|it| it.key != key) {
            let other: Entry =
                serde_json::from_str(&document.content).context(document.key.clone())?;
            // An older report with our directory id is from this node's previous run, so delete it.
            // A report written since our start is from a node running on a copy of the directory.
            let is_replaced =
                other.directory_id == self.directory_id && document.age > started - self.opened_at;
            if is_replaced || document.age >= FORGOTTEN_AFTER {
                self.meta.delete(&document.key).await?;
            } else if document.age < MISSING_AFTER {
                next.present.push(other.report);
            } else {
                next.missing.push((other.report, document.age));
            }
        }
        next.present.sort_by(|a, b| a.name.cmp(&b.name));
        next.missing.sort_by(|a, b| a.0.name.cmp(&b.0.name));
        Ok(next)
    }
}

impl Roster {
    /// Whether the roster is recent, and every live pipeline node has had time to appear in it.
    pub fn is_settled(&self) -> bool {
        let mut nodes = self.present.iter().chain(self.missing.iter().map(|it| &it.0));
        let is_alone = !nodes.any(|it| it.roles.contains(&Role::Pipeline));
        self.current_contact().is_some_and(|it| is_alone || it.start.elapsed() >= SETTLED_AFTER)
    }

    /// The names of the missing pipeline nodes that know of fewer than `orders` erasure orders.
    pub fn unaware_of(&self, orders: usize) -> Vec<String> {
        let nodes = self.missing.iter().map(|(node, _)| node);
        let nodes = nodes.filter(|it| it.roles.contains(&Role::Pipeline) && it.erasures < orders);
        nodes.map(|it| it.name.clone()).collect()
    }

    fn current_contact(&self) -> Option<&Range<Instant>> {
        self.contact.as_ref().filter(|it| it.end.elapsed() < CURRENT_FOR)
    }
}

fn key_of(name: &str) -> String {
    format!("{COLLECTION}/{name}")
}

fn directory_id(dir: &Path) -> io::Result<String> {
    let file = Document::new(Arc::new(OsFs), dir, "node.json", FORMAT);
    match file.load() {
        Ok(Some(id)) => return Ok(id),
        Ok(None) => {}
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            tracing::warn!(%error, "if this node had another name, that one will be missed");
        }
        Err(error) => return Err(error),
    }
    let id = weir_fs::random_hex::<16>();
    // A full disk must not stop a start.
    if let Err(error) = file.save(&id) {
        tracing::warn!(%error, "if this node dies and gets another name, this one will be missed");
    }
    Ok(id)
}
