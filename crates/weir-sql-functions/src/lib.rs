//! PostgreSQL's types, functions, operators and casts. Internal to Weir, with no stable API.
//!
//! DataFusion has functions of the same names, but they differ in rounding, overflow, pattern
//! matching and time handling, so queries use none of them. [`functions`] lists all that a query
//! may call. The differential test compares each entry of that list with a real PostgreSQL.
//!
//! Text is ordered by code point and classified by Unicode, as in the locale `C.UTF-8`.

#[macro_use]
mod error;
#[macro_use]
mod definition;

mod aggregate;
pub mod binary;
pub mod cast;
pub mod columns;
mod context;
mod float;
pub mod forms;
pub mod functions;
mod id_sets;
mod json;
mod lexical;
mod literal;
mod memo;
mod numeric;
pub mod order;
mod program;
mod resolve;
pub mod settings;
mod text;
mod time;
mod to_json;
mod types;
mod value;

pub use self::aggregate::{Aggregator, RowOrder, gives_zero_for_no_rows};
pub use self::context::{Context, Object};
pub use self::definition::{Body, Call, Fold, Overload, Scalar};
pub use self::error::{Error, Position, Result};
pub use self::id_sets::IdSets;
pub use self::json::unquote;
pub use self::literal::{MAX_NAME_BYTES, input, output, printed};
pub use self::memo::Memo;
pub use self::program::{Callee, Operation, Program};
pub use self::resolve::{Resolved, Unresolved, common_type, resolve};
pub use self::text::quote_name;
pub use self::time::{Interval, Zone};
pub use self::to_json::write_for_api;
pub use self::types::{Category, SCALAR_TYPES, Type};
pub use self::value::Value;
