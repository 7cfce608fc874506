//! Tells from statistics and Bloom filters that a row group cannot have a value.

use std::io;
use std::ops::RangeInclusive;

use parquet::bloom_filter::Sbbf;
use parquet::file::statistics::Statistics;

use super::{Field, RowGroup};

impl RowGroup {
    /// A range that has all values of a column of times or offsets.
    pub fn range_of(&self, name: &str) -> Option<RangeInclusive<i64>> {
        match self.metadata().column(self.part.column(name)?).statistics()? {
            Statistics::Int64(it) => Some(*it.min_opt()?..=*it.max_opt()?),
            _ => None,
        }
    }

    /// Whether a row may have one of `texts` in a field of text.
    pub fn may_have(&self, field: &Field, texts: &[&str]) -> io::Result<bool> {
        let column = match field {
            Field::Column(name) => self.part.column(name).filter(|_| name != crate::shred::TEXT),
            Field::Path { keys, unquote } => unquote.and(self.column_at(keys)),
        };
        let Some(chunk) = column.map(|at| self.metadata().column(at)) else { return Ok(true) };
        let bounds =
            chunk.statistics().and_then(|it| Some(it.min_bytes_opt()?..=it.max_bytes_opt()?));
        let is_in_bounds = |text: &&&str| match (&bounds, field) {
            (None, _) => true,
            (Some(bounds), Field::Column(_)) => bounds.contains(&text.as_bytes()),
            (Some(bounds), Field::Path { .. }) => may_spell(bounds, text),
        };
        let mut candidates = texts.iter().filter(is_in_bounds).peekable();
        if candidates.peek().is_none() {
            return Ok(false);
        }
        let source = self.part.source.for_another_read();
        let filter =
            Sbbf::read_from_column_chunk(chunk, &source).map_err(|it| source.cause_of(it))?;
        Ok(filter.is_none_or(|filter| candidates.any(|text| filter.check(*text))))
    }
}

/// Whether a JSON value within `bounds` could read as `text`. A string may be written with escapes,
/// so each start of `text` that is followed by a backslash counts too.
fn may_spell(bounds: &RangeInclusive<&[u8]>, text: &str) -> bool {
    const MAX_TEXT_BYTES: usize = 256;
    let has_start = |start: &[u8]| {
        start <= *bounds.end() && (start >= *bounds.start() || bounds.start().starts_with(start))
    };
    let quoted = |end: usize, last: u8| [b"\"", &text.as_bytes()[..end], &[last]].concat();
    // An array or an object reads with other spacing than it was written.
    text.len() > MAX_TEXT_BYTES
        || text.starts_with(['[', '{'])
        || bounds.contains(&text.as_bytes())
        || has_start(&quoted(text.len(), b'"'))
        || (0..text.len()).any(|end| has_start(&quoted(end, b'\\')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_rule_a_text_out_only_if_no_spelling_of_it_lies_between_them() {
        let may =
            |low: &str, high: &str, text| may_spell(&(low.as_bytes()..=high.as_bytes()), text);
        assert!(!may(r#""order-1""#, r#""order-3""#, "order-5") && !may("10", "19", "25"));
        for token in [r#""ab""#, r#""\u0061b""#, r#""a\u0062""#] {
            assert!(may(token, token, "ab"), "{token}");
        }
        assert!(may("10", "19", "15") && may("[1,2]", "[1,2]", "[1, 2]"));
    }
}
