//! Forced merges of identified persons, and splits.
//!
//! Both change many entities, so a project runs one such operation at a time. It is stored in a
//! per-project entity until its last step is done, so any node that finds it can finish it.

use std::collections::{BTreeMap, BTreeSet};

use weir_core::{Timestamp, Warnings};

use super::Project;
use super::merges::{Merge, Verdict};
use crate::entity::{Branch, Operation, Tombstone};
use crate::rules::{Op, Part, Reply, Step, fit_one_person};
use crate::{EntityKey, Error, Link, Subject};

impl Project<'_> {
    /// Undoes the merge that brought `id` to its person. The ids linked via `id` leave with it. If
    /// `id` is the root, all other ids leave. Returns each new person's ids, root first.
    pub async fn split(&self, id: &str, now: Timestamp) -> Result<Vec<Vec<String>>, Error> {
        loop {
            let last_seen = self.finish_pending_operation().await?;
            let root = self.read_one(id, Part::Head).await?.head.root(id).to_owned();
            let members = self.read_one(&root, Part::Members).await?.members;
            let members = Vec::from_iter(members.iter().map(String::as_str));
            let members = self.read(&members, Part::Head).await?.into_iter();
            let links = members.filter_map(|(id, entity)| Some((id, entity.head.link?)));
            let links = links.filter(|(_, link)| link.root == root).collect();
            let branches = branches(links, (id != root).then_some(id), now);
            let persons = branches.iter().map(|it| [&it.top].into_iter().chain(&it.followers));
            let persons = persons.map(|ids| ids.cloned().collect()).collect();
            let is_done = match branches.is_empty() {
                true => self.finish_pending_operation().await? == last_seen,
                false => self.run(Operation::Split { root, branches }, last_seen).await?,
            };
            if is_done {
                return Ok(persons);
            }
        }
    }

    /// Runs a forced merge. Returns `None` if the ids changed meanwhile, so the caller must retry.
    pub(super) async fn join(&self, merge: &Merge<'_>) -> Result<Option<Warnings>, Error> {
        let last_seen = self.finish_pending_operation().await?;
        let ids = self.read(&[&merge.source, merge.target], Part::Head).await?;
        let verdict = merge.judge(&ids[&*merge.source].head, &ids[merge.target].head);
        let Verdict::Join { from, link } = verdict else { return Ok(None) };
        let roots = self.read(&[&from, &link.root], Part::Members).await?;
        if !fit_one_person(roots.values().flat_map(|root| &root.members).chain([&from])) {
            return Ok(Some(Warnings::CANNOT_MERGE_TOO_MANY_IDS));
        }
        Ok(self.run(Operation::Join { from, link }, last_seen).await?.then_some(Warnings::NONE))
    }

    /// Finishes any pending split or forced merge. Returns the number of the latest operation.
    pub async fn finish_pending_operation(&self) -> Result<u64, Error> {
        let state = self.ask_project(Op::Read(Part::Members)).await?.entity;
        if let Some(operation) = &state.pending {
            self.work(operation, state.head.last_operation).await?;
        }
        Ok(state.head.last_operation)
    }

    /// Runs `operation`. Returns false without running it if another has begun since `last_seen`.
    async fn run(&self, operation: Operation, last_seen: u64) -> Result<bool, Error> {
        let begin = Op::Begin { operation: operation.clone(), last_seen };
        if self.ask_project(begin).await?.refusal.is_some() {
            return Ok(false);
        }
        self.operations.inc();
        self.work(&operation, last_seen + 1).await?;
        Ok(true)
    }

    async fn work(&self, operation: &Operation, number: u64) -> Result<(), Error> {
        let call = |id: &str, step| (self.key(id), Op::Step { number, step });
        let repoint = |id: &String, from: &str, to: &str, tombstone| {
            call(id, Step::Repoint { from: from.into(), to: to.into(), tombstone })
        };
        let stages = match operation {
            Operation::Join { from, link } => {
                let submit = vec![call(from, Step::Submit(link.clone()))];
                let submitted = self.owners.call(submit).await?.remove(0).entity;
                if submitted.head.last_operation != number {
                    return Ok(());
                }
                let (to, mut members) = (&link.root, submitted.members);
                members.remove(to);
                let repoints = members.iter().map(|id| repoint(id, from, to, None)).collect();
                members.insert(from.clone());
                vec![vec![call(to, Step::AddMembers(members))], repoints]
            }
            Operation::Split { root, branches } => {
                let (mut leaving, mut detaches, mut repoints) = (BTreeSet::new(), vec![], vec![]);
                for Branch { top, followers, tombstone } in branches.iter().cloned() {
                    leaving.extend(followers.iter().chain([&top]).cloned());
                    let to_top = |id| repoint(id, root, &top, Some(tombstone));
                    repoints.extend(followers.iter().map(to_top));
                    detaches.push(call(&top, Step::Detach { followers, tombstone }));
                }
                vec![vec![call(root, Step::RemoveMembers(leaving))], detaches, repoints]
            }
        };
        for calls in stages {
            self.owners.call(calls).await?;
        }
        self.ask_project(Op::Finish { number }).await.map(drop)
    }

    async fn ask_project(&self, op: Op) -> Result<Reply, Error> {
        let call = (EntityKey::new(self.name, Subject::Operations), op);
        Ok(self.owners.call(vec![call]).await?.remove(0))
    }
}

/// Groups the ids that a split removes: `only` and the ids linked via it, or all ids if `None`.
fn branches(mut links: BTreeMap<&str, Link>, only: Option<&str>, now: Timestamp) -> Vec<Branch> {
    let mut children = BTreeMap::<String, Vec<&str>>::new();
    links.iter().for_each(|(id, link)| children.entry(link.via.clone()).or_default().push(id));
    let mut tops =
        Vec::from_iter(links.keys().copied().filter(|id| only.is_none_or(|it| it == *id)));
    tops.sort_by_key(|id| links.contains_key(&*links[id].via));
    let branch = |top: &str| {
        let tombstone = Tombstone { at_micros: now.0, undone: links.remove(top)?.cause.event };
        let (mut followers, mut reached) = (BTreeSet::new(), vec![top]);
        while let Some(id) = reached.pop() {
            for child in children.remove(id).unwrap_or_default() {
                if links.remove(child).is_some() {
                    followers.insert(child.to_owned());
                    reached.push(child);
                }
            }
        }
        Some(Branch { top: top.into(), followers, tombstone })
    };
    tops.into_iter().filter_map(branch).collect()
}
