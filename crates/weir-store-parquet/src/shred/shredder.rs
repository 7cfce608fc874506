//! Cuts texts into templates, tokens and rests.

use std::ops::Range;

use weir_core::json::{Cursor, Kind, SyntaxError, span_in, value_after};

use super::REST_MEMBER;
use super::layout::Layout;

pub(super) struct Shredder<'a> {
    layout: &'a Layout,
    /// For each node of the layout, the last row that had its key, and the node that came next there.
    seen: Vec<(u64, usize)>,
    /// The node of the latest key.
    latest: usize,
    row: u64,
    repeats_a_key: bool,
    /// How much of the row's text the template stands for so far.
    covered: usize,
    /// Where each token's hole is in the template. Empty if the next row cannot use that template.
    holes: Vec<usize>,
    pub template: String,
    pub rest: String,
    /// Each token's column in the layout, and its span in the row's text.
    pub tokens: Vec<(usize, Range<usize>)>,
}

impl<'a> Shredder<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        let seen = vec![(0, 0); layout.nodes.len()];
        let (latest, row, repeats_a_key, covered, holes, template, rest, tokens) =
            Default::default();
        Self { layout, seen, latest, row, repeats_a_key, covered, holes, template, rest, tokens }
    }

    /// Sets the template, the rest and the tokens. Returns whether the row can be shredded.
    pub fn cut(&mut self, text: &str) -> bool {
        if self.cut_like_last(text).is_some() {
            return true;
        }
        self.holes.clear();
        self.template.clear();
        self.tokens.clear();
        self.rest.replace_range(.., "{");
        (self.row, self.latest, self.covered, self.repeats_a_key) = (self.row + 1, 0, 0, false);
        let is_object = self.object(text, &mut Cursor::new(text.as_bytes()), 0).is_ok();
        self.template += &text[self.covered..];
        self.rest.push('}');
        let is_shredded = is_object && !self.repeats_a_key;
        if !is_shredded || self.rest != "{}" {
            self.holes.clear();
        }
        is_shredded
    }

    /// Finds the tokens of a row that fits the last row's template, as most do.
    fn cut_like_last(&mut self, text: &str) -> Option<()> {
        self.holes.first()?;
        let (template, mut rest, mut matched) = (self.template.as_bytes(), text.as_bytes(), 0);
        for (hole, (_, token)) in self.holes.iter().zip(&mut self.tokens) {
            let (value, after) = value_after(&template[matched..*hole], rest)?;
            (*token, rest, matched) = (span_in(text, value.raw()), after, hole + 1);
        }
        (*rest == template[matched..]).then_some(())
    }

    /// Consumes the object at `node` of the layout, and returns where it ends.
    fn object(
        &mut self,
        text: &str,
        cursor: &mut Cursor,
        node: usize,
    ) -> Result<usize, SyntaxError> {
        let nodes = &self.layout.nodes;
        let object = cursor.object(|key, cursor| {
            let child = self.child(node, &key.name());
            let name = span_in(text, key.as_written());
            let end = match child {
                Some(child) if let Some(column) = nodes[child].column => {
                    let token = span_in(text, cursor.value()?.raw());
                    self.leave_out(text, token.clone(), "0");
                    self.holes.push(self.template.len() - 1);
                    self.tokens.push((column, token));
                    return Ok(());
                }
                Some(child) if cursor.peek() == Kind::Object => {
                    let (template, covered) = (self.template.len(), self.covered);
                    let (rest, tokens) = (self.rest.len(), self.tokens.len());
                    self.add_to_rest(&text[name.start - 1..name.end + 1]);
                    self.rest += ":{";
                    let (opened, end) = (self.rest.len(), self.object(text, cursor, child)?);
                    let has_tokens = self.tokens.len() > tokens;
                    match has_tokens && self.rest.len() > opened {
                        true => self.rest.push('}'),
                        false => self.rest.truncate(rest),
                    }
                    if has_tokens {
                        return Ok(());
                    }
                    self.template.truncate(template);
                    self.covered = covered;
                    end
                }
                _ => span_in(text, cursor.value()?.raw()).end,
            };
            self.leave_out(text, name.start - 1..end, REST_MEMBER);
            self.add_to_rest(&text[name.start - 1..end]);
            Ok(())
        })?;
        Ok(span_in(text, object.raw()).end)
    }

    /// Finds a key's node, and notes that this row has it. Keys mostly come in the same order.
    #[inline]
    fn child(&mut self, parent: usize, key: &[u8]) -> Option<usize> {
        let (nodes, expected) = (&self.layout.nodes, self.seen[self.latest].1);
        let is_expected = nodes[expected].parent == Some(parent) && *nodes[expected].key == *key;
        let child = if is_expected { expected } else { *nodes[parent].children.get(key)? };
        self.seen[std::mem::replace(&mut self.latest, child)].1 = child;
        self.repeats_a_key |= std::mem::replace(&mut self.seen[child].0, self.row) == self.row;
        Some(child)
    }

    /// Continues the template up to `span`, and puts `hole` in the span's place.
    #[inline]
    fn leave_out(&mut self, text: &str, span: Range<usize>, hole: &str) {
        self.template += &text[self.covered..span.start];
        self.template += hole;
        self.covered = span.end;
    }

    fn add_to_rest(&mut self, member: &str) {
        if !self.rest.ends_with('{') {
            self.rest.push(',');
        }
        self.rest += member;
    }
}
