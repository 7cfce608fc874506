//! `weir view`, which is SQL underneath.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use weir_api_types::Me;
use weir_capture::ProjectError;

use super::client::Client;
use super::{print, printable};
use crate::cli::{ViewAction, WithAction};

pub fn run(WithAction { action, target }: WithAction<ViewAction>) -> Result<()> {
    let (client, mut rows) = (Client::find(&target.server)?, Vec::<Vec<String>>::new());
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    match action {
        ViewAction::Create { name, query } => {
            let sql = format!("CREATE OR REPLACE VIEW {} AS {query}", quoted(&name));
            client.query(sql, target.project, &mut rows)?;
            print(format!("Saved the view {}.\n", printable(&name)))
        }
        ViewAction::Drop { name } => {
            client.query(format!("DROP VIEW {}", quoted(&name)), target.project, &mut rows)?;
            print(format!("Dropped the view {}.\n", printable(&name)))
        }
        ViewAction::List => {
            // A query of all projects has no views.
            let is_clear =
                target.project.is_some() || client.get::<Me>("/api/me")?.projects.len() == 1;
            ensure!(is_clear, ProjectError::Ambiguous);
            client.query(
                "SELECT viewname, definition FROM pg_views".into(),
                target.project,
                &mut rows,
            )?;
            let views = BTreeMap::from_iter(rows.iter().map(|it| (&it[0], &it[1])));
            print(if views.is_empty() {
                "There is no view.\n".into()
            } else {
                serde_saphyr::to_string(&views)?
            })
        }
    }
}
