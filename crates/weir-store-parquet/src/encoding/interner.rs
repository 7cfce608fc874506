//! Gives each distinct token of a column a key, in the order of their first appearance.
//!
//! A large dictionary's time goes to cache misses. So the table is a flat array, and the slots and
//! entries of many tokens are fetched before the first is needed. With `hashbrown`, whose probe
//! cannot be split like that, interning took a third of a compaction's time.

use std::hash::BuildHasher;
use std::hint::black_box;

use foldhash::fast::RandomState;
use weir_core::packed::{Packed, packed};

use super::Token;

const TOKENS_AT_ONCE: usize = 32;

/// A dictionary of up to this many tokens is first looked for in `recent`.
const FEW_TOKENS: usize = 32;
const RECENT_SLOTS: usize = 256;
/// An entry's key and its length come before its token.
const HEADER_BYTES: usize = 8;

#[derive(Clone, Copy, Default)]
struct Slot {
    hash: u32,
    /// Where the token begins in `entries`. Zero if the slot is free.
    start: u32,
}

#[derive(Default)]
pub(super) struct Interner {
    /// Open addressing with linear probing. The length is a power of two.
    slots: Vec<Slot>,
    entries: Vec<u8>,
    len: usize,
    hasher: RandomState,
    /// A direct-mapped cache of short tokens and their keys, which takes one load instead of three.
    recent: Vec<(Packed, u32)>,
}

#[inline]
fn header_before(entries: &[u8], start: usize) -> (u32, usize) {
    let header = u64::from_le_bytes(*entries[..start].last_chunk().expect("a token has a header"));
    (header as u32, (header >> 32) as usize)
}

impl Interner {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn size_bytes(&self) -> usize {
        self.entries.len()
    }

    /// The distinct tokens, in the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut end = 0;
        (0..self.len).map(move |_| {
            let start = end + HEADER_BYTES;
            end = start + header_before(&self.entries, start).1;
            &self.entries[start..end]
        })
    }

    /// Appends the key of each of these tokens of `text` to `keys`.
    pub fn intern_all(&mut self, text: &[u8], tokens: &[Token], keys: &mut Vec<u32>) {
        keys.reserve(tokens.len());
        for tokens in tokens.chunks(TOKENS_AT_ONCE) {
            self.reserve(tokens.len());
            if tokens.iter().all(|it| it.span() == tokens[0].span()) {
                // Consecutive rows mostly share one copy of their template, which is long.
                let key = self.intern(text, tokens[0], self.hash_of(text, tokens[0]));
                keys.resize(keys.len() + tokens.len(), key);
            } else if (1..=FEW_TOKENS).contains(&self.len) {
                self.recent.resize(RECENT_SLOTS, ((0, u64::MAX), 0));
                keys.extend(tokens.iter().map(|token| self.intern_among_few(text, *token)));
            } else {
                let mut hashes = [0; TOKENS_AT_ONCE];
                tokens
                    .iter()
                    .zip(&mut hashes)
                    .for_each(|(token, hash)| *hash = self.hash_of(text, *token));
                self.prefetch(&hashes, tokens);
                keys.extend(
                    tokens.iter().zip(hashes).map(|(token, hash)| self.intern(text, *token, hash)),
                );
            }
        }
    }

    #[inline(always)]
    fn hash_of(&self, text: &[u8], token: Token) -> u32 {
        (match packed(text, token.span()) {
            Some(packed) => self.hasher.hash_one(packed),
            None => self.hasher.hash_one(&text[token.span()]),
        }) as u32
    }

    #[inline(always)]
    fn intern_among_few(&mut self, text: &[u8], token: Token) -> u32 {
        let Some(short) = packed(text, token.span()) else {
            let is_the_only_one =
                self.len == 1 && self.entries[HEADER_BYTES..] == text[token.span()];
            return if is_the_only_one {
                0
            } else {
                self.intern(text, token, self.hash_of(text, token))
            };
        };
        let hash = self.hasher.hash_one(short) as u32;
        match self.recent[hash as usize % RECENT_SLOTS] {
            (known, key) if known == short => key,
            _ => {
                let key = self.intern(text, token, hash);
                self.recent[hash as usize % RECENT_SLOTS] = (short, key);
                key
            }
        }
    }

    /// Loads what the lookups will need. These loads do not wait for each other.
    fn prefetch(&self, hashes: &[u32; TOKENS_AT_ONCE], tokens: &[Token]) {
        let starts =
            hashes.map(|hash| self.slots[hash as usize & (self.slots.len() - 1)].start as usize);
        let byte = |at: usize| self.entries.get(at).copied().unwrap_or(0);
        let ends = |(token, start): (&Token, usize)| {
            byte(start.saturating_sub(HEADER_BYTES)) ^ byte(start + token.span().len())
        };
        black_box(tokens.iter().zip(starts).map(ends).fold(0, u8::wrapping_add));
    }

    #[inline]
    fn intern(&mut self, text: &[u8], token: Token, hash: u32) -> u32 {
        let (short, mask, mut at) =
            (packed(text, token.span()), self.slots.len() - 1, hash as usize);
        while let slot @ Slot { start: 1.., .. } = self.slots[at & mask] {
            if slot.hash == hash {
                let (key, length) = header_before(&self.entries, slot.start as usize);
                let span = slot.start as usize..slot.start as usize + length;
                let is_equal = match short {
                    Some(_) => packed(&self.entries, span) == short,
                    None => self.entries[span] == text[token.span()],
                };
                if is_equal {
                    return key;
                }
            }
            at += 1;
        }
        self.insert(at & mask, hash, &text[token.span()])
    }

    #[inline(never)]
    fn insert(&mut self, slot: usize, hash: u32, token: &[u8]) -> u32 {
        self.entries
            .extend_from_slice(&(self.len as u64 | (token.len() as u64) << 32).to_le_bytes());
        let start = u32::try_from(self.entries.len()).expect("a row group is under 4 GiB");
        self.entries.extend_from_slice(token);
        self.slots[slot] = Slot { hash, start };
        self.len += 1;
        self.len as u32 - 1
    }

    /// Makes room for `count` more tokens, with at least half of the slots staying free.
    fn reserve(&mut self, count: usize) {
        let needed = 2 * (self.len + count);
        if needed <= self.slots.len() {
            return;
        }
        let mask = needed.next_power_of_two() - 1;
        let old = std::mem::replace(&mut self.slots, vec![Slot::default(); mask + 1]);
        for slot in old.into_iter().filter(|it| it.start != 0) {
            let mut at = slot.hash as usize;
            while self.slots[at & mask].start != 0 {
                at += 1;
            }
            self.slots[at & mask] = slot;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_with_one_hash_keep_their_own_keys() {
        let (mut interner, text) = (Interner::default(), [0; 40]);
        interner.reserve(text.len());
        for end in (0..40).chain(0..40) {
            assert_eq!(interner.intern(&text, Token { row: 0, start: 0, end }, 7), end);
        }
        assert!(interner.iter().map(<[u8]>::len).eq(0..40));
    }
}
