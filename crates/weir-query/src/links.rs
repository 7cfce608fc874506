//! Joins events to their persons: by looking links up in the server's index, or by loading them all
//! once the query has looked up so many that this is cheaper, and only if they fit its memory.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use uuid::Uuid;

use crate::pages::Server;
use crate::{Pairs, Request};

/// Loading this many links costs as much as looking one up.
const LOADED_PER_LOOKUP: u64 = 20;
/// An upper estimate for a link in a hash table.
const LINK_BYTES: u64 = 80;

type Map = foldhash::HashMap<Uuid, Uuid>;
/// A person's project and distinct ids, if the person has several.
pub(crate) type Ids = Option<(String, Vec<String>)>;

#[derive(Debug)]
pub(crate) struct Links {
    pub server: Arc<Server>,
    budget_bytes: u64,
    lookups: AtomicU64,
    /// How many links there are, and the id that replaces each erased person's id. The count is
    /// `None` while the links have no index, and they must then be loaded.
    summary: OnceLock<io::Result<(Option<u64>, Map)>>,
    all: OnceLock<io::Result<Map>>,
}

fn shared<T>(result: &io::Result<T>) -> io::Result<&T> {
    result.as_ref().map_err(|error| io::Error::other(error.to_string()))
}

impl Links {
    pub fn new(server: Arc<Server>, memory_bytes: usize) -> Arc<Self> {
        let (lookups, summary, all) = Default::default();
        Arc::new(Self { server, budget_bytes: memory_bytes as u64 / 8, lookups, summary, all })
    }

    /// Replaces each derived person id by the id of the person that it belongs to now.
    pub fn resolve(&self, ids: &mut [Uuid]) -> io::Result<()> {
        let (count, successors) = self.summary()?;
        let lookups =
            self.lookups.fetch_add(ids.len() as u64, Ordering::Relaxed) + ids.len() as u64;
        if count.is_none_or(|it| {
            it <= lookups * LOADED_PER_LOOKUP && it * LINK_BYTES <= self.budget_bytes
        }) {
            replace(
                ids,
                shared(self.all.get_or_init(|| self.load(Pairs::Links, count.unwrap_or(0))))?,
            );
        } else {
            let mut asked = ids.to_vec();
            asked.sort_unstable();
            asked.dedup();
            let (roots, _): (Vec<Uuid>, _) = self.server.ask(&Request::Resolve(asked.clone()))?;
            replace(ids, &asked.into_iter().zip(roots).collect());
        }
        replace(ids, successors);
        Ok(())
    }

    /// The root id of each person, with the person's distinct ids. `None` if those are not known.
    pub fn ids_of(&self, persons: &[Uuid]) -> io::Result<Option<Vec<(Uuid, Ids)>>> {
        let (_, successors) = self.summary()?;
        let before_erasure = Map::from_iter(successors.iter().map(|(old, new)| (*new, *old)));
        let mut roots = persons.to_vec();
        replace(&mut roots, &before_erasure);
        let (ids, _): (Option<Vec<Ids>>, _) = self.server.ask(&Request::IdsOf(roots.clone()))?;
        Ok(ids.map(|ids| roots.into_iter().zip(ids).collect()))
    }

    fn summary(&self) -> io::Result<&(Option<u64>, Map)> {
        shared(self.summary.get_or_init(|| {
            Ok((self.server.ask(&Request::LinkCount)?.0, self.load(Pairs::Successors, 0)?))
        }))
    }

    fn load(&self, pairs: Pairs, count: u64) -> io::Result<Map> {
        let mut map = Map::with_capacity_and_hasher(count as usize, Default::default());
        let mut next = Some(None);
        while let Some(after) = next {
            let (last, bytes): (Option<String>, _) =
                self.server.ask(&Request::Pairs(pairs, after))?;
            let pairs = bytes.as_chunks().0.as_chunks().0.iter();
            map.extend(pairs.map(|[from, to]| (Uuid::from_bytes(*from), Uuid::from_bytes(*to))));
            next = last.map(Some);
        }
        Ok(map)
    }
}

fn replace(ids: &mut [Uuid], by: &Map) {
    ids.iter_mut().for_each(|id| *id = *by.get(id).unwrap_or(id));
}
