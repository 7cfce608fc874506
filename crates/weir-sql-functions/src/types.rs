//! The types that a statement can name.

use std::fmt;
use std::sync::Arc;

use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// The type of a quoted literal, a null or a parameter, until its use decides.
    Unknown,
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Text,
    Varchar,
    /// `char(n)`, whose trailing spaces are ignored in comparisons.
    Bpchar,
    Name,
    /// The catalog's one-byte `"char"`.
    Char,
    Oid,
    Regclass,
    Regtype,
    Regproc,
    Regnamespace,
    Date,
    Time,
    Timestamp,
    Timestamptz,
    Interval,
    Json,
    Jsonb,
    Uuid,
    Bytea,
    /// An array of the given element type. It always has one dimension.
    Array(Arc<Type>),
    Record(Arc<[(String, Type)]>),
    /// `Any`, `AnyElement` and `AnyArray` occur only in function signatures. Within a call, every
    /// `AnyElement` and `AnyArray` has the same element type.
    Any,
    AnyElement,
    AnyArray,
}

/// PostgreSQL's `typcategory`: a letter shared by related types, such as `N` for numbers.
pub type Category = char;

/// Each type with its name in the catalog and in SQL, its object id and that of its array, its
/// size in bytes and its category.
pub const SCALAR_TYPES: [(Type, &str, &str, u32, u32, i16, Category); 26] = [
    (Type::Bool, "bool", "boolean", 16, 1000, 1, 'B'),
    (Type::Bytea, "bytea", "bytea", 17, 1001, -1, 'U'),
    (Type::Char, "char", "\"char\"", 18, 1002, 1, 'Z'),
    (Type::Name, "name", "name", 19, 1003, 64, 'S'),
    (Type::Int8, "int8", "bigint", 20, 1016, 8, 'N'),
    (Type::Int2, "int2", "smallint", 21, 1005, 2, 'N'),
    (Type::Int4, "int4", "integer", 23, 1007, 4, 'N'),
    (Type::Regproc, "regproc", "regproc", 24, 1008, 4, 'N'),
    (Type::Text, "text", "text", 25, 1009, -1, 'S'),
    (Type::Oid, "oid", "oid", 26, 1028, 4, 'N'),
    (Type::Json, "json", "json", 114, 199, -1, 'U'),
    (Type::Float4, "float4", "real", 700, 1021, 4, 'N'),
    (Type::Float8, "float8", "double precision", 701, 1022, 8, 'N'),
    (Type::Bpchar, "bpchar", "character", 1042, 1014, -1, 'S'),
    (Type::Varchar, "varchar", "character varying", 1043, 1015, -1, 'S'),
    (Type::Date, "date", "date", 1082, 1182, 4, 'D'),
    (Type::Time, "time", "time without time zone", 1083, 1183, 8, 'D'),
    (Type::Timestamp, "timestamp", "timestamp without time zone", 1114, 1115, 8, 'D'),
    (Type::Timestamptz, "timestamptz", "timestamp with time zone", 1184, 1185, 8, 'D'),
    (Type::Interval, "interval", "interval", 1186, 1187, 16, 'T'),
    (Type::Numeric, "numeric", "numeric", 1700, 1231, -1, 'N'),
    (Type::Regclass, "regclass", "regclass", 2205, 2210, 4, 'N'),
    (Type::Regtype, "regtype", "regtype", 2206, 2211, 4, 'N'),
    (Type::Uuid, "uuid", "uuid", 2950, 2951, 16, 'U'),
    (Type::Jsonb, "jsonb", "jsonb", 3802, 3807, -1, 'U'),
    (Type::Regnamespace, "regnamespace", "regnamespace", 4089, 4090, 4, 'N'),
];

const UNKNOWN_OID: u32 = 705;
const RECORD_OID: u32 = 2249;
const RECORD_ARRAY_OID: u32 = 2287;

impl Type {
    /// Parses a name such as `character varying(10)[]`, and also returns the numbers in parentheses.
    pub fn parse(written: &str) -> Result<(Self, Vec<i64>)> {
        let unknown = || Error::unsupported(format!("the type {}", Error::quoted(written)));
        let text = written.trim().to_lowercase();
        let array = text.strip_suffix(" array").or(text.rsplit_once('[').map(|it| it.0));
        if let Some(element) = array {
            let (element, modifiers) = Self::parse(element)?;
            return Ok((element.array()?, modifiers));
        }
        let (name, modifiers) = match text.split_once('(') {
            None => (text.clone(), Vec::new()),
            Some((before, rest)) => {
                let (numbers, after) = rest.split_once(')').ok_or_else(unknown)?;
                let numbers = numbers.split(',').map(|it| it.trim().parse().map_err(|_| unknown()));
                (format!("{before} {after}"), numbers.collect::<Result<_>>()?)
            }
        };
        let name = Vec::from_iter(name.split_whitespace()).join(" ");
        let found = match (name.as_str(), &modifiers[..]) {
            ("int", _) => Self::Int4,
            ("float", [..=24]) => return Ok((Self::Float4, Vec::new())),
            ("float" | "double", _) => return Ok((Self::Float8, Vec::new())),
            ("decimal" | "dec", _) => Self::Numeric,
            ("char varying", _) => Self::Varchar,
            ("char" | "character", []) => return Ok((Self::Bpchar, vec![1])),
            ("char", _) => Self::Bpchar,
            (name, _) => {
                let name = name.replace('"', "");
                let name = name.trim_start_matches("pg_catalog.");
                if let Some(element) = name.strip_prefix('_') {
                    return Ok((Self::parse(element)?.0.array()?, modifiers));
                }
                let mut all = SCALAR_TYPES.iter();
                all.find(|it| it.1 == name || it.2 == name).ok_or_else(unknown)?.0.clone()
            }
        };
        Ok((found, modifiers))
    }

    pub fn from_oid(oid: u32) -> Option<Self> {
        let found = SCALAR_TYPES.iter().find(|it| it.3 == oid || it.4 == oid)?;
        if found.3 == oid { Some(found.0.clone()) } else { found.0.clone().array().ok() }
    }

    pub fn array(self) -> Result<Self> {
        match self {
            Self::Array(_) => Err(Error::unsupported("an array of arrays").hint("Use jsonb")),
            element => Ok(Self::Array(element.into())),
        }
    }

    pub fn element(&self) -> Option<&Self> {
        if let Self::Array(element) = self { Some(element) } else { None }
    }

    fn facts(&self) -> Option<&'static (Type, &'static str, &'static str, u32, u32, i16, char)> {
        const ALL: &[(Type, &str, &str, u32, u32, i16, char)] = &SCALAR_TYPES;
        ALL.iter().find(|it| it.0 == *self)
    }

    pub fn oid(&self) -> u32 {
        match self {
            Self::Array(element) => element.facts().map_or(RECORD_ARRAY_OID, |it| it.4),
            Self::Record(_) => RECORD_OID,
            scalar => scalar.facts().map_or(UNKNOWN_OID, |it| it.3),
        }
    }

    /// The name in `pg_type`, where an array is its element's name after an underscore.
    pub fn catalog_name(&self) -> String {
        match self {
            Self::Array(element) => format!("_{}", element.catalog_name()),
            other => other.facts().map_or_else(|| other.to_string(), |it| it.1.into()),
        }
    }

    /// The size of a value in bytes, or -1 for a type of variable size.
    pub fn size_bytes(&self) -> i16 {
        self.facts().map_or(-1, |it| it.5)
    }

    pub fn category(&self) -> Category {
        match self {
            Self::Array(_) => 'A',
            Self::Unknown => 'X',
            other => other.facts().map_or('P', |it| it.6),
        }
    }

    /// Whether this type wins within its category when a call fits several signatures.
    pub fn is_preferred(&self) -> bool {
        use Type::*;
        matches!(self, Bool | Float8 | Oid | Text | Timestamptz | Interval)
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Int2 | Self::Int4 | Self::Int8)
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Self::Float4 | Self::Float8)
    }

    pub fn is_number(&self) -> bool {
        self.is_integer() || self.is_float() || *self == Self::Numeric
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text | Self::Varchar | Self::Bpchar | Self::Name)
    }

    pub fn is_object_id(&self) -> bool {
        use Type::*;
        matches!(self, Oid | Regclass | Regtype | Regproc | Regnamespace)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Array(element) => return write!(formatter, "{element}[]"),
            Self::Record(_) => "record",
            Self::Any => "any",
            Self::AnyElement => "anyelement",
            Self::AnyArray => "anyarray",
            scalar => scalar.facts().map_or("unknown", |it| it.2),
        })
    }
}
