//! Snapshots of persons' properties. Each is taken shortly before its day, so that one version
//! holds from midnight to midnight.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::task::block_in_place;
use weir_core::json::{Cursor, write_string};
use weir_core::reference::{Kind, Lookup, MAX_VERSIONS, References, Snapshot};
use weir_core::{Clock, SystemClock, Timestamp};
use weir_reference::{Error, TableBuilder};
use weir_runtime::long_step;

use super::{LONGEST_COPY, NOTICE, ReferenceData};

impl ReferenceData {
    pub async fn renew_person_snapshots(&self) -> Result<()> {
        let (projects, mut result) = (self.projects.current(), Ok(()));
        for project in projects.all() {
            for (name, lookup) in
                project.references.versions().last().into_iter().flat_map(|it| &it.lookups)
            {
                let renewed = self.renew(&project.name, name, lookup).await;
                result = result.and(renewed.with_context(|| format!("project `{}`", project.name)));
            }
        }
        result
    }

    pub async fn snapshot_persons(&self, project: &str, properties: &[String]) -> Result<Snapshot> {
        let _step = long_step(LONGEST_COPY);
        let (draft, taken_at) = (self.new_draft(), SystemClock.now());
        let (mut table, mut left_out) = (TableBuilder::create(draft.path())?, 0);
        let mut answer =
            self.sql.run("SELECT distinct_ids, properties FROM persons".into(), Some(project));
        while let Some(persons) = answer.next::<(Vec<String>, String)>().await? {
            block_in_place(|| {
                for (ids, all) in persons {
                    let Some(row) = chosen(&all, properties)? else { continue };
                    for id in ids {
                        match table.add(&id, &row) {
                            // Skip an oversized person rather than fail the whole snapshot.
                            Err(Error::Invalid(_)) => left_out += 1,
                            added => added?,
                        }
                    }
                }
                anyhow::Ok(())
            })?;
        }
        if left_out > 0 {
            tracing::warn!(
                project,
                ids = left_out,
                "a snapshot leaves out persons whose values are too large"
            );
        }
        let rows = block_in_place(|| table.finish())?;
        self.keep_snapshot(draft, taken_at, Some(rows)).await
    }

    async fn renew(&self, project: &str, name: &str, old: &Lookup) -> Result<()> {
        let Kind::Persons(properties) = &old.kind else { return Ok(()) };
        let day = self.day_served_by(SystemClock.now());
        if day <= self.day_served_by(old.snapshot.taken_at) {
            return Ok(());
        }
        // Check the database and the limit first, since failing later leaves an unused file.
        self.projects.refresh().await?;
        let versions = self.projects.current().find(Some(project))?.references.versions().len();
        ensure!(
            versions < MAX_VERSIONS,
            "the log and quarantine still need {MAX_VERSIONS} versions, which is the limit"
        );
        let new =
            Lookup { snapshot: self.snapshot_persons(project, properties).await?, ..old.clone() };
        let replace = |references: &mut References| {
            let now = SystemClock.now();
            if references.latest(name) == Some(old) {
                references.set(name, Some(&new), day.max(now.plus(NOTICE)), now);
            }
        };
        self.projects.change(|projects| Ok(projects.change_references(project, replace)?)).await
    }

    /// The start of the day that a snapshot serves. One from a day's last 30 minutes serves the
    /// next.
    fn day_served_by(&self, taken_at: Timestamp) -> Timestamp {
        let day = self.persons_every;
        taken_at.plus((day / 48).max((day / 2).min(Duration::from_secs(10)))).floor(day)
    }
}

/// A JSON object with only the members in `names`. `None` if it would be empty.
fn chosen(object: &str, names: &[String]) -> Result<Option<String>> {
    let mut row = Vec::new();
    Cursor::new(object.as_bytes()).object(|key, cursor| {
        let (name, value) = (key.name(), cursor.value()?);
        if let Some(name) = names.iter().find(|it| it.as_bytes() == &*name) {
            row.push(if row.is_empty() { b'{' } else { b',' });
            write_string(&mut row, name);
            row.extend([b":", value.raw()].concat());
        }
        Ok(())
    })?;
    Ok(Some(String::from_utf8(row)? + "}").filter(|row| row != "}"))
}
