//! `CREATE VIEW`, `DROP VIEW` and renaming a view.
//!
//! A view reads others by name. So a transaction may put another view in the place of one, as dbt
//! does, but it cannot commit while a view or an alert reads a name that is gone.

use std::sync::Arc;

use serde_json::Value;
use weir_capture::Policy;
use weir_core::tables::is_reserved;
use weir_jobs::services::Services;
use weir_query::postgres::{Error, ViewChanges, ViewStatement, ViewTexts};
use weir_store::sql::Views;

use super::guard::Guard;

const ACTION: &str = "change views";

type Result<T> = std::result::Result<T, Error>;

pub struct ViewEditor {
    pub services: Arc<Services>,
    pub guard: Arc<Guard>,
}

/// A view or an alert whose query a change would make fail.
struct Broken {
    kind: &'static str,
    name: String,
    cause: String,
}

pub fn with_changes(views: &Views, changes: &ViewTexts) -> Views {
    let kept = views.iter().filter(|it| !changes.contains_key(it.0));
    let new = changes.iter().filter_map(|(name, sql)| Some((name, sql.as_ref()?)));
    kept.chain(new).map(|(name, sql)| (name.clone(), sql.clone())).collect()
}

impl ViewEditor {
    /// Checks a statement, and adds what it does to `changes`.
    pub async fn apply(
        &self,
        project: &str,
        statement: ViewStatement,
        changes: &mut ViewChanges,
    ) -> Result<()> {
        let policy = self.policy(project)?;
        let (before, mut next) = (with_changes(&policy.views, &changes.new), changes.new.clone());
        let exists = |name: &str, if_exists: bool| match before.contains_key(name) {
            false if is_reserved(name) => Err(Error::new(
                "42809",
                format!("{} is Weir's own, and no view", Error::quoted(name)),
            )),
            false if !if_exists => {
                Err(Error::new("42P01", format!("view {} does not exist", Error::quoted(name))))
            }
            exists => Ok(exists),
        };
        let check_free = |name: &str| match before.contains_key(name) {
            true => {
                Err(Error::new("42P07", format!("relation {} already exists", Error::quoted(name))))
            }
            false => Ok(()),
        };
        match statement {
            ViewStatement::Create { name, query, replaces } => {
                (!replaces).then(|| check_free(&name)).transpose()?;
                next.insert(name.clone(), Some(query.into()));
                let after = checked(&policy, &next)?;
                self.check_columns(project, &after, &name).await?;
                let broken = self.broken(project, &policy, [&before, &after], vec![name]).await;
                broken.first().map_or(Ok(()), |it| Err(it.error()))?;
            }
            ViewStatement::Rename { name, to, if_exists } => {
                if exists(&name, if_exists)? {
                    check_free(&to)?;
                    next.extend([(to, before.get(&name).cloned()), (name, None)]);
                    checked(&policy, &next)?;
                }
            }
            ViewStatement::Drop { names, if_exists, cascades } => {
                for name in &names {
                    next.extend(exists(name, if_exists)?.then(|| (name.clone(), None)));
                }
                let after = with_changes(&policy.views, &next);
                for reader in self.broken(project, &policy, [&before, &after], names).await {
                    // Any other failure, such as a timeout, is no reason to drop a view.
                    if !(cascades
                        && reader.kind == "view"
                        && reader.cause.contains("does not exist"))
                    {
                        return Err(reader.error());
                    }
                    next.insert(reader.name, None);
                }
            }
        }
        next.retain(|name, sql| sql.as_ref() != policy.views.get(name));
        for name in next.keys() {
            changes.old.entry(name.clone()).or_insert_with(|| policy.views.get(name).cloned());
        }
        changes.new = next;
        Ok(())
    }

    pub async fn commit(&self, who: &str, project: &str, changes: &ViewChanges) -> Result<()> {
        let policy = self.policy(project)?;
        let gone = changes.new.iter().filter(|it| it.1.is_none()).map(|it| it.0.clone()).collect();
        let after = with_changes(&policy.views, &changes.new);
        let broken = self.broken(project, &policy, [&policy.views, &after], gone).await;
        broken.first().map_or(Ok(()), |it| Err(it.error()))?;

        let each = (changes.new.iter())
            .map(|(name, sql)| format!("{} {name}", if sql.is_some() { "set" } else { "drop" }));
        let detail = Vec::from_iter(each).join(", ");
        let recorded = self.guard.record(who, ACTION, Some(project), &detail).await;
        recorded.map_err(|it| Error::new("58000", it.1))?;
        let saved = self.save(project, changes).await;
        if saved.is_err() {
            self.guard.record_failure(who, ACTION, Some(project)).await;
        }
        saved
    }

    async fn save(&self, project: &str, ViewChanges { old, new }: &ViewChanges) -> Result<()> {
        let failed = |error: anyhow::Error| Error::new("58000", format!("{error:#}"));
        let change = self.services.projects.change(|projects| {
            let policy = &mut projects.find_mut(Some(project))?.policy;
            let conflict = new.keys().find(|it| policy.views.get(*it) != old[*it].as_ref());
            if conflict.is_none() {
                policy.views = with_changes(&policy.views, new);
                policy.check()?;
            }
            Ok(conflict)
        });
        if let Some(name) = change.await.map_err(failed)? {
            let message = format!("another session has changed the view {}", Error::quoted(name));
            return Err(Error::new("40001", message));
        }
        self.services.projects.wait_for_other_nodes().await;
        self.services.bucket.confirm().await.map_err(failed)
    }

    fn policy(&self, project: &str) -> Result<Policy> {
        let policy =
            self.services.projects.current().find(Some(project)).map(|it| it.policy.clone());
        policy.map_err(|it| Error::new("3D000", it.to_string()))
    }

    /// The columns of `SELECT * FROM {from}`, or why that would fail.
    async fn columns(
        &self,
        project: &str,
        views: &Views,
        from: &str,
    ) -> std::result::Result<Vec<String>, String> {
        let query = format!("SELECT * FROM {from} LIMIT 0");
        let mut rows = self.services.sql.run_for_alert(query, project, Some(views.clone()));
        rows.next::<Value>().await.map_err(|it| format!("{it:#}"))?;
        Ok(rows.columns)
    }

    async fn check_columns(&self, project: &str, views: &Views, name: &str) -> Result<()> {
        let columns = self.columns(project, views, &format!("\"{name}\"")).await;
        let mut columns = columns
            .map_err(|it| Error::new("42P17", format!("the view's query would fail: {it}")))?;
        columns.sort();
        match columns.windows(2).find(|it| it[0] == it[1]) {
            Some(twice) => Err(Error::new(
                "42701",
                format!("column {} specified more than once", Error::quoted(&twice[0])),
            )),
            None => Ok(()),
        }
    }

    /// What works with the first views and fails with the second, which differ in `names`.
    async fn broken(
        &self,
        project: &str,
        policy: &Policy,
        [before, after]: [&Views; 2],
        mut names: Vec<String>,
    ) -> Vec<Broken> {
        // Only what has one of the names in its text can read it, directly or through other views.
        let mentions = |sql: &str, names: &[String]| {
            let sql = sql.to_ascii_lowercase();
            names.iter().any(|name| sql.contains(name))
        };
        let mut readers = Vec::new();
        while let Some((name, _)) =
            after.iter().find(|it| !names.contains(it.0) && mentions(it.1, &names))
        {
            names.push(name.clone());
            readers.push(("view", name.clone(), format!("\"{name}\"")));
        }
        let alerts = policy.alerts.iter().filter(|it| mentions(&it.1.sql, &names));
        readers.extend(
            alerts.map(|(name, it)| ("alert", name.clone(), format!("({}\n) AS alert", it.sql))),
        );
        let mut broken = Vec::new();
        for (kind, name, from) in readers {
            if let Err(cause) = self.columns(project, after, &from).await
                && (kind == "view" && !before.contains_key(&name)
                    || self.columns(project, before, &from).await.is_ok())
            {
                broken.push(Broken { kind, name, cause });
            }
        }
        broken
    }
}

fn checked(policy: &Policy, changes: &ViewTexts) -> Result<Views> {
    let mut policy = policy.clone();
    policy.views = with_changes(&policy.views, changes);
    policy.check().map_err(|it| Error::new("42P16", it.to_string()))?;
    Ok(policy.views)
}

impl Broken {
    fn error(&self) -> Error {
        let Self { kind, name, cause } = self;
        Error::new("2BP01", format!("the {kind} {name} depends on it, and would fail: {cause}"))
    }
}
