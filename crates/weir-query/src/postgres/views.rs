//! The statements that change views. dbt builds a view under another name and then renames it.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_sql_functions::settings::DATABASE;
use weir_sql_functions::{Error, Result};

use super::words::Word;

#[derive(Clone, Debug, PartialEq)]
pub enum ViewStatement {
    Create { name: String, query: String, replaces: bool },
    Drop { names: Vec<String>, if_exists: bool, cascades: bool },
    Rename { name: String, to: String, if_exists: bool },
}

/// The queries of some views, with `None` for one that does not exist.
pub type ViewTexts = BTreeMap<String, Option<Arc<str>>>;

/// The views that a transaction has changed.
#[derive(Clone, Default)]
pub struct ViewChanges {
    /// As the transaction found them, which they must still be at its commit.
    pub old: ViewTexts,
    pub new: ViewTexts,
}

impl ViewStatement {
    pub fn tag(&self) -> &'static str {
        match self {
            Self::Create { .. } => "CREATE VIEW",
            Self::Drop { .. } => "DROP VIEW",
            Self::Rename { .. } => "ALTER VIEW",
        }
    }
}

/// `None` if the words are another kind of statement.
pub(super) fn parse(words: &[Word], bare: &[&str]) -> Option<Result<ViewStatement>> {
    let if_exists = bare.get(2..4) == Some(&["if", "exists"]);
    let named = words.get(if if_exists { 4 } else { 2 }..)?;
    Some(match bare {
        ["create", "view", ..] => create(&words[2..], false),
        ["create", "or", "replace", "view", ..] => create(&words[4..], true),
        ["drop", "view", .., last] => {
            let has_mode = matches!(*last, "cascade" | "restrict") && named.len() > 1;
            let names = named[..named.len() - usize::from(has_mode)].split(|it| it.bare == ",");
            let cascades = has_mode && *last == "cascade";
            let names = names.map(name).collect::<Result<_>>();
            names.map(|names| ViewStatement::Drop { names, if_exists, cascades })
        }
        ["alter", "view" | "table", .., "rename", "to", _] => {
            let to = words[words.len() - 1].value.clone();
            let name = name(&named[..named.len().saturating_sub(3)]);
            name.map(|name| ViewStatement::Rename { name, to, if_exists })
        }
        _ => return None,
    })
}

fn create(words: &[Word], replaces: bool) -> Result<ViewStatement> {
    let malformed = || Error::new("42601", "a view is made with CREATE VIEW name AS query");
    let end = words.iter().position(|it| it.bare == "as").ok_or_else(malformed)?;
    let (head, query) = (&words[..end], words.get(end + 1).ok_or_else(malformed)?.rest);
    let (path, columns) = head.split_at(head.iter().position(|it| it.bare == "(").unwrap_or(end));
    let query = match columns.first() {
        Some(open) => {
            let columns = &open.rest[..open.rest.len() - words[end].rest.len()];
            format!("SELECT * FROM ({query}) AS named {columns}")
        }
        None => query.into(),
    };
    Ok(ViewStatement::Create { name: name(path)?, query, replaces })
}

fn name(words: &[Word]) -> Result<String> {
    let parts = words.split(|it| it.bare == ".").map(|part| match part {
        [word] => Ok(&*word.value),
        _ => Err(Error::new("42601", "a view's name was expected, and no options")),
    });
    match parts.collect::<Result<Vec<_>>>()?[..] {
        [name] | ["public", name] | [DATABASE, "public", name] => Ok(name.into()),
        _ => Err(Error::new("3F000", format!("views are in the schema public of {DATABASE}"))),
    }
}
