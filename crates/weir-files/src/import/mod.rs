//! From a file to rows of JSON, and what its columns mean.

mod cells;
mod delimited;
mod flags;
mod layout;
mod rows;

pub use self::flags::{ColumnFlags, Decimal, ImportSource, Reading, Spelling};
pub use self::layout::Layout;
pub use self::rows::{Row, Rows, object_in};
