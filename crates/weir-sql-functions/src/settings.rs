//! Session settings, which `SHOW` reads and `SET` changes.
//!
//! A setting that would change a query's result in PostgreSQL changes it here too, or is refused.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Error, Interval, Result, Zone};

pub const SERVER_VERSION: &str = "16.0";
pub const DATABASE: &str = "weir";
/// The user of every session, whatever name the client logs in with.
pub const USER: &str = "reader";
pub const TIME_ZONE: &str = "TimeZone";
pub const SEARCH_PATH: &str = "search_path";
pub const ISOLATION: &str = "transaction_isolation";
pub const DEFAULT_ISOLATION: &str = "default_transaction_isolation";
/// From the weakest to the strongest.
const ISOLATION_LEVELS: [&str; 4] =
    ["read uncommitted", "read committed", "repeatable read", "serializable"];
const MAX_SETTINGS: usize = 100;
const MAX_SETTING_BYTES: usize = 1 << 10;

/// Each setting's name, its default, and the values that `SET` accepts (any, if none is listed).
const KNOWN: [(&str, &str, &[&str]); 34] = [
    ("application_name", "", &[]),
    ("array_nulls", "on", ON),
    ("bytea_output", "hex", &["hex"]),
    ("client_encoding", "UTF8", &["utf8", "utf-8", "unicode", "sql_ascii"]),
    ("client_min_messages", "notice", &[]),
    ("DateStyle", "ISO, MDY", &["iso", "mdy", "iso,mdy", "iso,us"]),
    ("default_table_access_method", "heap", &["heap"]),
    (DEFAULT_ISOLATION, "read committed", &[]),
    ("default_transaction_read_only", "on", &[]),
    ("extra_float_digits", "1", &["1", "2", "3"]),
    ("in_hot_standby", "off", OFF),
    ("integer_datetimes", "on", ON),
    ("IntervalStyle", "postgres", &["postgres"]),
    ("is_superuser", "off", OFF),
    ("jit", "off", &[]),
    ("lc_collate", "C", &["c"]),
    ("lc_ctype", "C.UTF-8", &["c.utf-8"]),
    ("lc_numeric", "C", &["c"]),
    ("lc_time", "C", &["c"]),
    ("lock_timeout", "0", &[]),
    ("max_identifier_length", "63", &["63"]),
    ("max_index_keys", "32", &["32"]),
    ("quote_all_identifiers", "off", OFF),
    (SEARCH_PATH, "\"$user\", public", &[]),
    ("server_encoding", "UTF8", &["utf8"]),
    ("server_version", SERVER_VERSION, &[SERVER_VERSION]),
    ("server_version_num", "160000", &["160000"]),
    ("standard_conforming_strings", "on", ON),
    ("statement_timeout", "0", &[]),
    (TIME_ZONE, "UTC", &[]),
    ("timezone_abbreviations", "Default", &["default"]),
    (ISOLATION, "read committed", &[]),
    ("transaction_read_only", "on", &[]),
    ("transform_null_equals", "off", OFF),
];
/// Fragments of the names of tuning settings, which `SET` accepts since they change no result.
const TUNING: [&str; 12] = [
    "_cost",
    "_mem",
    "_timeout",
    "commit",
    "enable_",
    "jit_",
    "lc_m",
    "log_",
    "parallel",
    "plan",
    "row_security",
    "tcp_",
];
const ON: &[&str] = &["on", "true", "1"];
const OFF: &[&str] = &["off", "false", "0"];

/// The settings that a session has set, keyed by [`spelling`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings(pub BTreeMap<String, String>);

fn known(name: &str) -> Option<(&'static str, &'static str, &'static [&'static str])> {
    KNOWN.into_iter().find(|it| it.0.eq_ignore_ascii_case(name))
}

fn unknown(name: &str) -> Error {
    let name = Error::quoted(name);
    sql_error!("42704", "the configuration parameter {name} does not exist, or is not supported")
}

/// A setting's name in the letter case that `SHOW` prints.
pub fn spelling(name: &str) -> String {
    known(name).map_or_else(|| name.to_lowercase(), |it| it.0.into())
}

impl Settings {
    pub fn get(&self, name: &str) -> Result<&str> {
        let value = self.0.get(&spelling(name)).map(String::as_str).or(known(name).map(|it| it.1));
        value.ok_or_else(|| unknown(name))
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        KNOWN.iter().map(|it| (it.0, self.0.get(it.0).map_or(it.1, String::as_str)))
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let name = spelling(name);
        let is_full = self.0.len() >= MAX_SETTINGS && !self.0.contains_key(&name);
        if is_full || name.len() + value.len() > MAX_SETTING_BYTES {
            let limit = format!("a session may have {MAX_SETTINGS} settings, of 1 KiB each");
            return Err(Error::new("54000", limit));
        }

        let value = match known(&name) {
            Some((TIME_ZONE, ..)) => Zone::of_session(value)?.name,
            Some((ISOLATION | DEFAULT_ISOLATION, ..)) => {
                let level = ISOLATION_LEVELS.iter().find(|it| it.eq_ignore_ascii_case(value));
                let unknown = || format!("{} is no isolation level", Error::quoted(value));
                (*level.ok_or_else(|| Error::invalid(unknown()))?).into()
            }
            Some((SEARCH_PATH, ..)) => {
                let schemas = schemas_in(value);
                if !schemas.contains(&"public") || schemas.contains(&"information_schema") {
                    refuse!("a search_path without public, or with information_schema");
                }
                value.into()
            }
            Some(("statement_timeout", ..)) => milliseconds(value).map(|_| value.into())?,
            Some((_, default, same @ [_, ..])) => {
                let is_same = same.contains(&&*value.to_lowercase().replace(' ', ""));
                let refusal = Error::unsupported(format!("{name} = {}", Error::quoted(value)));
                return if is_same {
                    Ok(())
                } else {
                    Err(refusal.hint(format!("It is {default}")))
                };
            }
            None if !name.contains('.') && !TUNING.iter().any(|it| name.contains(it)) => {
                return Err(unknown(&name));
            }
            _ => value.into(),
        };
        self.0.insert(name, value);
        Ok(())
    }

    /// Whether all queries of a transaction see the same data.
    pub fn is_repeatable(&self) -> Result<bool> {
        Ok(ISOLATION_LEVELS[2..].contains(&self.get(ISOLATION)?))
    }

    pub fn statement_timeout(&self) -> Result<Option<Duration>> {
        let limit = milliseconds(self.get("statement_timeout")?)?;
        Ok((limit > 0).then(|| Duration::from_millis(limit as u64)))
    }
}

/// The schemas of a `search_path` that exist, in its order. PostgreSQL skips the others too.
pub(crate) fn schemas_in(path: &str) -> Vec<&'static str> {
    let (mut schemas, mut is_quoted) = (Vec::new(), false);
    let is_separator = |char| {
        is_quoted ^= char == '"';
        char == ',' && !is_quoted
    };
    for name in path.split(is_separator).map(str::trim) {
        let is_it = |it: &&str| name.eq_ignore_ascii_case(it) || name == format!("\"{it}\"");
        let found = ["public", "pg_catalog", "information_schema"].into_iter().find(is_it);
        schemas.extend(found.filter(|it| !schemas.contains(it)));
    }
    schemas
}

fn milliseconds(text: &str) -> Result<i64> {
    text.trim().parse().or_else(|_| Ok((Interval::parse(text, None)?.span() / 1_000) as i64))
}
