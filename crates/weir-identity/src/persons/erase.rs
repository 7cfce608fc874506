//! Finding all ids of persons, and erasing ids.

use std::collections::{BTreeMap, BTreeSet};

use weir_core::Timestamp;

use super::Project;
use crate::rules::{Op, Part};
use crate::{Entity, Error};

/// How many ids are read at once. Kept low, since each may list thousands of linked ids.
const AT_ONCE: usize = 256;

impl Project<'_> {
    /// Finds the persons that `ids` belong to, and maps each person's root id to all its ids. An id
    /// that no event has identified, linked or set a property on is left out.
    pub async fn persons_of(&self, ids: &[&str]) -> Result<BTreeMap<String, Vec<String>>, Error> {
        self.finish_pending_operation().await?;
        let mut persons = BTreeMap::new();
        for ids in ids.chunks(AT_ONCE) {
            let heads = self.read(ids, Part::Head).await?;
            let roots = BTreeSet::from_iter(heads.iter().map(|(id, it)| it.head.root(id)));
            let roots = self.read(&Vec::from_iter(roots), Part::Members).await?;
            let listed = roots.values().flat_map(|root| &root.members);
            let members =
                self.read(&Vec::from_iter(listed.map(String::as_str)), Part::Head).await?;
            for (&root, entity) in roots.iter().filter(|(_, it)| **it != Entity::default()) {
                let is_linked = |id: &&String| members[id.as_str()].head.root(id) == root;
                let linked = entity.members.iter().filter(is_linked).filter(|id| *id != root);
                persons.insert(root.to_owned(), linked.cloned().chain([root.into()]).collect());
            }
        }
        Ok(persons)
    }

    /// Calls `visit` with each id, and its entity, of every person that one of `ids` belongs to.
    pub async fn visit_persons(
        &self,
        ids: &[&str],
        mut visit: impl FnMut(&str, Entity),
    ) -> Result<(), Error> {
        let persons = self.persons_of(ids).await?;
        let all = Vec::from_iter(persons.values().flatten().map(String::as_str));
        for ids in all.chunks(AT_ONCE) {
            for (id, entity) in self.read(ids, Part::Properties).await? {
                visit(id, entity);
            }
        }
        Ok(())
    }

    /// Erases the ids, except any created after `at` if `spares_new`. Other ids keep their links.
    pub async fn erase(
        &self,
        all: &BTreeSet<String>,
        at: Timestamp,
        spares_new: bool,
    ) -> Result<(), Error> {
        self.finish_pending_operation().await?;
        for ids in Vec::from_iter(all.iter().map(String::as_str)).chunks(AT_ONCE) {
            let mut entities = self.read(ids, Part::Members).await?;
            entities.retain(|_, it| !spares_new || it.head.created_at_micros <= Some(at.0));
            let others = entities.values().flat_map(|it| it.members.difference(all));
            let others = self.read(&Vec::from_iter(others.map(String::as_str)), Part::Head).await?;

            let (mut disowned, mut erasures) = (BTreeMap::<_, BTreeSet<_>>::new(), Vec::new());
            for (id, entity) in &entities {
                if let Some(link) = &entity.head.link {
                    disowned.entry(&link.root).or_default().insert(id.to_string());
                }
                let stays =
                    |it: &str| others.get(it).is_some_and(|other| other.head.root(it) == *id);
                let members = entity.members.iter().filter(|it| !stays(it)).cloned().collect();
                erasures.push((self.key(id), Op::Erase { members, at_micros: at.0 }));
            }
            // Remove the ids from their roots' member lists first: erasing an id loses its root.
            let disownings =
                disowned.into_iter().map(|(root, ids)| (self.key(root), Op::Disown(ids)));
            self.owners.call(disownings.collect()).await?;
            self.owners.call(erasures).await?;
        }
        Ok(())
    }
}
