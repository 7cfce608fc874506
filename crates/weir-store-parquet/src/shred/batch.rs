//! Turns batches of events into the columns of a shredded part.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::Schema;

use super::shredder::Shredder;
use super::{Layout, TEXT};
use crate::encoding::{Token, Values};

pub(crate) struct BatchShredder<'a> {
    layout: &'a Layout,
    shredder: Shredder<'a>,
    /// Whether each path's column has had a token.
    is_used: Vec<bool>,
    /// Where `properties` is among the columns.
    position: usize,
    /// A batch's tokens for the columns of texts, templates and rests, and then that of each path.
    tokens: Vec<Vec<Token>>,
    /// The text of the templates and rests.
    leftovers: String,
}

impl<'a> BatchShredder<'a> {
    pub fn new(layout: &'a Layout, schema: &Schema) -> Self {
        let position = schema.index_of(TEXT).expect("events have properties");
        let (tokens, is_used) =
            (vec![Vec::new(); 3 + layout.columns.len()], vec![false; layout.columns.len()]);
        Self {
            layout,
            shredder: Shredder::new(layout),
            is_used,
            position,
            tokens,
            leftovers: String::new(),
        }
    }

    /// The paths of the layout that a row has had.
    pub fn used_paths(&self) -> impl Iterator<Item = &[String]> {
        self.layout.columns.iter().zip(&self.is_used).filter(|it| *it.1).map(|it| &it.0.path[..])
    }

    /// `batch` has the columns of an unshredded part.
    pub fn columns_of<'b>(&'b mut self, batch: &'b [ArrayRef]) -> impl Iterator<Item = Values<'b>> {
        let (before, after) = (&batch[..self.position], &batch[self.position + 1..]);
        let texts = batch[self.position].as_string::<i32>();
        self.shred(texts);
        self.is_used
            .iter_mut()
            .zip(&self.tokens[3..])
            .for_each(|(it, tokens)| *it |= !tokens.is_empty());
        let leftovers = self.leftovers.as_bytes();
        let shredded = self.tokens.iter().enumerate().map(move |(at, tokens)| {
            Values::Tokens(if let 1 | 2 = at { leftovers } else { texts.value_data() }, tokens)
        });
        before.iter().map(Values::Array).chain(shredded).chain(after.iter().map(Values::Array))
    }

    fn shred(&mut self, texts: &StringArray) {
        let Self { shredder, tokens, leftovers, .. } = self;
        tokens.iter_mut().for_each(Vec::clear);
        leftovers.clear();
        // Where the last template is in `leftovers`.
        let mut template = 0..0;
        for (row, start) in (0..texts.len() as u32).zip(texts.value_offsets()) {
            let token = |from: usize, span: &Range<usize>| Token {
                row,
                start: (from + span.start) as u32,
                end: (from + span.end) as u32,
            };
            let text = texts.value(row as usize);
            if !shredder.cut(text) {
                tokens[0].push(token(*start as usize, &(0..text.len())));
                continue;
            }
            if leftovers[template.clone()] != shredder.template {
                template = leftovers.len()..leftovers.len() + shredder.template.len();
                *leftovers += &shredder.template;
            }
            tokens[1].push(token(0, &template));
            if shredder.rest != "{}" {
                tokens[2].push(token(leftovers.len(), &(0..shredder.rest.len())));
                *leftovers += &shredder.rest;
            }
            for (column, span) in &shredder.tokens {
                tokens[3 + column].push(token(*start as usize, span));
            }
        }
    }
}
