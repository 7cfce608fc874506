//! Forced merges of identified persons, and splits.
//!
//! Both change many entities. They take turns through one entity per project, which holds the
//! job from before its first step until after its last. Whoever finds one there finishes it.

use std::collections::{BTreeMap, BTreeSet};

use weir_core::{Timestamp, Warnings};

use super::Project;
use super::merges::{Merge, Verdict};
use crate::entity::{Branch, Job, Tombstone};
use crate::rules::{Op, Part, Reply, Step, fit_one_person};
use crate::{EntityKey, Error, Link, Subject};

impl Project<'_> {
    /// Undoes the merge that brought `id` to its person. It leaves with the ids that came by way
    /// of it. If it is the root, all others leave. Returns the new persons' ids, root first.
    pub async fn split(&self, id: &str, now: Timestamp) -> Result<Vec<Vec<String>>, Error> {
        loop {
            let seen_job = self.finish_job().await?;
            let root = self.read_one(id, Part::Head).await?.head.root(id).to_owned();
            let members = self.read_one(&root, Part::MembersAndJob).await?.members;
            let members = Vec::from_iter(members.iter().map(String::as_str));
            let members = self.read(&members, Part::Head).await?.into_iter();
            let links = members.filter_map(|(id, entity)| Some((id, entity.head.link?)));
            let links = links.filter(|(_, link)| link.root == root).collect();
            let branches = branches(links, (id != root).then_some(id), now);
            let persons = branches.iter().map(|it| [&it.top].into_iter().chain(&it.followers));
            let persons = persons.map(|ids| ids.cloned().collect()).collect();
            let is_done = match branches.is_empty() {
                true => self.finish_job().await? == seen_job,
                false => self.run(Job::Split { root, branches }, seen_job).await?,
            };
            if is_done {
                return Ok(persons);
            }
        }
    }

    /// `None` if the merge has to be judged again.
    pub(super) async fn join(&self, merge: &Merge<'_>) -> Result<Option<Warnings>, Error> {
        let seen_job = self.finish_job().await?;
        let ids = self.read(&[&merge.source, merge.target], Part::Head).await?;
        let verdict = merge.judge(&ids[&*merge.source].head, &ids[merge.target].head);
        let Verdict::Join { from, link } = verdict else { return Ok(None) };
        let roots = self.read(&[&from, &link.root], Part::MembersAndJob).await?;
        if !fit_one_person(roots.values().flat_map(|root| &root.members).chain([&from])) {
            return Ok(Some(Warnings::CANNOT_MERGE_TOO_MANY_IDS));
        }
        Ok(self.run(Job::Join { from, link }, seen_job).await?.then_some(Warnings::NONE))
    }

    /// Finishes the job that is under way, if one is, and returns the number of the latest.
    pub async fn finish_job(&self) -> Result<u64, Error> {
        let jobs = self.ask_jobs(Op::Read(Part::MembersAndJob)).await?.entity;
        if let Some(job) = &jobs.job {
            self.work(job, jobs.head.last_job).await?;
        }
        Ok(jobs.head.last_job)
    }

    /// False if another job came first, so that what this one was planned on may be outdated.
    async fn run(&self, job: Job, seen_job: u64) -> Result<bool, Error> {
        if self.ask_jobs(Op::Begin { job: job.clone(), seen_job }).await?.refusal.is_some() {
            return Ok(false);
        }
        self.jobs.inc();
        self.work(&job, seen_job + 1).await?;
        Ok(true)
    }

    async fn work(&self, job: &Job, number: u64) -> Result<(), Error> {
        let call = |id: &str, step| (self.key(id), Op::Step { job: number, step });
        let repoint = |id: &String, from: &str, to: &str, tombstone| {
            call(id, Step::Repoint { from: from.into(), to: to.into(), tombstone })
        };
        let stages = match job {
            Job::Join { from, link } => {
                let submit = vec![call(from, Step::Submit(link.clone()))];
                let submitted = self.owners.call(submit).await?.remove(0).entity;
                if submitted.head.last_job != number {
                    return Ok(());
                }
                let (to, mut members) = (&link.root, submitted.members);
                members.remove(to);
                let repoints = members.iter().map(|id| repoint(id, from, to, None)).collect();
                members.insert(from.clone());
                vec![vec![call(to, Step::Enlist(members))], repoints]
            }
            Job::Split { root, branches } => {
                let (mut leaving, mut detaches, mut repoints) = (BTreeSet::new(), vec![], vec![]);
                for Branch { top, followers, tombstone } in branches.iter().cloned() {
                    leaving.extend(followers.iter().chain([&top]).cloned());
                    repoints.extend(
                        followers.iter().map(|id| repoint(id, root, &top, Some(tombstone))),
                    );
                    detaches.push(call(&top, Step::Detach { followers, tombstone }));
                }
                vec![vec![call(root, Step::Discharge(leaving))], detaches, repoints]
            }
        };
        for calls in stages {
            self.owners.call(calls).await?;
        }
        self.ask_jobs(Op::Finish { job: number }).await.map(drop)
    }

    async fn ask_jobs(&self, op: Op) -> Result<Reply, Error> {
        let call = (EntityKey::new(self.name, Subject::Jobs), op);
        Ok(self.owners.call(vec![call]).await?.remove(0))
    }
}

/// The branch that starts at `only`, or else all of them.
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
