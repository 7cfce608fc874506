//! Matching, with a cache of compiled patterns.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use regex_automata::Input;
use regex_automata::meta::Regex;
use regex_syntax::hir::Hir;

use super::submatches::{Node, Spans};
use super::{translate, word_boundaries};
use crate::{Error, Result};

/// The span of a whole match, and then that of each group.
pub(crate) type Match = (Range<usize>, Spans);

const CACHED_PATTERNS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Syntax {
    Like,
    Regex,
}

pub(crate) struct Pattern {
    source: (Syntax, String, String),
    groups: usize,
    hir: Hir,
    /// Finds only where a match starts. `tree` finds the end and the groups, by POSIX's rules.
    regex: Regex,
    tree: OnceCell<Result<Node>>,
}

thread_local! {
    static CACHE: RefCell<Vec<Rc<Pattern>>> = const { RefCell::new(Vec::new()) };
}

impl Pattern {
    pub fn of(syntax: Syntax, pattern: &str, flags: &str) -> Result<Rc<Self>> {
        CACHE.with_borrow_mut(|cache| {
            let is_it = |it: &&Rc<Self>| {
                (it.source.0, &*it.source.1, &*it.source.2) == (syntax, pattern, flags)
            };
            if let Some(known) = cache.iter().find(is_it) {
                return Ok(known.clone());
            }
            let (translated, groups) = match syntax {
                Syntax::Like => (translate::like(pattern)?, 0),
                Syntax::Regex => translate::regex(pattern, flags)?,
            };
            let hir = regex_syntax::parse(&translated).map_err(|error| match error {
                regex_syntax::Error::Parse(error) => translate::invalid(&error.kind().to_string()),
                _ => translate::invalid(&Error::quoted(pattern)),
            })?;
            let regex =
                Regex::builder().build_from_hir(&hir).map_err(|_| translate::too_large())?;
            cache.truncate(CACHED_PATTERNS - 1);
            let source = (syntax, pattern.into(), flags.into());
            cache.insert(0, Rc::new(Self { source, groups, hir, regex, tree: OnceCell::new() }));
            Ok(cache[0].clone())
        })
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        Ok(self.regex.is_match(&*word_boundaries::adapt(&self.hir, text)?))
    }

    /// The first match that starts at or after byte `from`.
    fn find(&self, text: &str, from: usize) -> Result<Option<Match>> {
        let Some(found) = self.regex.find(Input::new(text).range(from..)) else { return Ok(None) };
        let tree = self.tree.get_or_init(|| Node::new(&self.hir)).as_ref().map_err(Clone::clone)?;
        let (span, mut groups) = (tree.preferred(text, found.range()), vec![None; self.groups]);
        tree.assign(text, span.clone(), &mut groups);
        Ok(Some((span, groups)))
    }

    pub fn find_all(&self, text: &str, mut from: usize, most: usize) -> Result<Vec<Match>> {
        let (text, mut all) = (&*word_boundaries::adapt(&self.hir, text)?, Vec::new());
        while all.len() < most
            && let Some(found) = self.find(text, from)?
        {
            let (end, is_empty) = (found.0.end, found.0.is_empty());
            all.push(found);
            if is_empty && end == text.len() {
                break;
            }
            from = if is_empty { text.ceil_char_boundary(end + 1) } else { end };
        }
        Ok(all)
    }
}
