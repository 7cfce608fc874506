//! Reads an imported file as JSON rows, and infers what its columns mean.

mod cells;
mod column;
mod copies;
mod counts;
mod delimited;
mod flags;
mod layout;
mod row;
mod rows;
mod source;
mod warehouse;

pub use self::copies::RowIds;
pub use self::flags::{
    ColumnFlags, Decimal, ImportSource, Reading, SegmentTable, Spelling, encoding,
};
pub use self::layout::Layout;
pub use self::row::Row;
pub use self::rows::{Rows, object_in};
pub use self::warehouse::is_segments_tracks;
