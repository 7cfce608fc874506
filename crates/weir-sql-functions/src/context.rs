//! The session and statement state that SQL functions can read besides their arguments.

use crate::settings::Settings;
use crate::{Error, Result, Type, Zone};

#[derive(Debug)]
pub struct Context {
    pub settings: Settings,
    pub zone: Zone,
    /// When the transaction began, in microseconds since 1970. `statement_start` has the same unit.
    pub transaction_start: i64,
    pub statement_start: i64,
    /// The id by which the client knows its session.
    pub process_id: i64,
    pub objects: Vec<Object>,
}

/// A table, a schema or a function, which a cast such as `::regclass` finds by name.
#[derive(Debug)]
pub struct Object {
    pub kind: Type,
    pub oid: u32,
    pub schema: &'static str,
    pub name: String,
}

impl Object {
    /// Whether the object can be named without its schema.
    pub fn is_visible(&self) -> bool {
        self.schema != "information_schema"
    }
}

impl Context {
    pub fn object(&self, kind: &Type, oid: i64) -> Option<&Object> {
        self.objects.iter().find(|it| it.kind == *kind && i64::from(it.oid) == oid)
    }

    pub(crate) fn oid_of(&self, kind: &Type, written: &str) -> Result<u32> {
        if *kind == Type::Regtype {
            return Ok(Type::parse(written)?.0.oid());
        }
        let unquote = |part: &str| match part.trim().strip_prefix('"') {
            Some(quoted) => quoted.trim_end_matches('"').to_owned(),
            None => part.trim().to_lowercase(),
        };
        let parts = Vec::from_iter(written.rsplit('.').map(unquote));
        let is_named = |it: &&Object| {
            let is_in_schema = parts.get(1).map_or(it.is_visible(), |schema| schema == it.schema);
            it.kind == *kind && it.name == parts[0] && is_in_schema
        };
        let missing = || sql_error!("42P01", "{} does not exist", Error::quoted(written));
        self.objects.iter().find(is_named).map(|it| it.oid).ok_or_else(missing)
    }

    pub(crate) fn name_of(&self, kind: &Type, oid: i64) -> String {
        let name = match self.object(kind, oid) {
            _ if oid == 0 => Some("-".into()),
            _ if *kind == Type::Regtype => match oid {
                705 => Some("unknown".into()),
                2249 => Some("record".into()),
                2287 => Some("record[]".into()),
                _ => Type::from_oid(oid as u32).map(|it| it.to_string()),
            },
            Some(it) if it.is_visible() => Some(it.name.clone()),
            found => found.map(|it| format!("{}.{}", it.schema, it.name)),
        };
        name.unwrap_or_else(|| oid.to_string())
    }
}
