//! `to_char` of a number.

use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    /// A digit position: `0` (true) prints a leading or trailing zero, and `9` (false) does not.
    Digit(bool),
    Point,
    Comma,
    /// A sign position in the pattern: `S`, `MI` or `PR`.
    Sign(&'static str),
    Text(char),
}

use Piece::*;

fn parse(pattern: &str) -> Result<(Vec<Piece>, bool)> {
    let (mut pieces, mut is_trimmed, mut rest) = (Vec::new(), false, pattern);
    while let Some(char) = rest.chars().next() {
        let starts =
            |word: &&str| rest.starts_with(*word) || rest.starts_with(&word.to_lowercase());
        let known = [
            "EEEE", "PL", "RN", "SG", "SP", "TH", "V", "L", "B", "C", "\\", "FM", "MI", "PR", "S",
            "D", "G",
        ];
        let word = known.into_iter().find(starts);
        rest = &rest[word.map_or(char.len_utf8(), str::len)..];
        match (word, char) {
            (Some("FM"), _) => is_trimmed = true,
            (Some(sign @ ("MI" | "PR" | "S")), _) => pieces.push(Sign(sign)),
            (Some("D"), _) | (_, '.') => pieces.push(Point),
            (Some("G"), _) | (_, ',') => pieces.push(Comma),
            (Some(other), _) => refuse!("{other} in the pattern of a number"),
            (_, '9' | '0') => pieces.push(Digit(char == '0')),
            (_, '"') => {
                let (text, after) = rest.split_once('"').unwrap_or((rest, ""));
                pieces.extend(text.chars().map(Text));
                rest = after;
            }
            _ => pieces.push(Text(char)),
        }
    }
    Ok((pieces, is_trimmed))
}

/// Formats a number by a `to_char` pattern. `round` supplies it, as text with the given decimals.
pub(crate) fn to_char(
    pattern: &str,
    round: impl FnOnce(usize) -> Result<String>,
) -> Result<String> {
    let (pieces, is_trimmed) = parse(pattern)?;
    let point = pieces.iter().position(|it| *it == Point).unwrap_or(pieces.len());
    let zero = |it: &Piece| if let Digit(zero) = it { Some(*zero) } else { None };
    let zeros = |pieces: &[Piece]| Vec::from_iter(pieces.iter().filter_map(zero));
    let (before, after) = (zeros(&pieces[..point]), zeros(&pieces[point..]));
    let last_digit = pieces.iter().rposition(|it| matches!(it, Digit(_)));
    let sign_at =
        |(at, it): (usize, &Piece)| if let Sign(sign) = *it { Some((at, sign)) } else { None };
    let sign = pieces.iter().enumerate().find_map(sign_at);
    let first_digit = pieces.iter().position(|it| matches!(it, Digit(_)));
    let is_inside = sign.is_some_and(|(at, _)| first_digit < Some(at) && Some(at) < last_digit);
    let count = |is_one: fn(&Piece) -> bool| pieces.iter().filter(|it| is_one(it)).count();
    let is_repeated = count(|it| *it == Point) > 1 || count(|it| matches!(it, Sign(_))) > 1;
    if before.is_empty() || is_inside || is_repeated {
        refuse!("the pattern {} for a number", Error::quoted(pattern));
    }

    let number = round(after.len())?;
    let (is_negative, unsigned) = (number.starts_with('-'), number.trim_start_matches('-'));
    if !unsigned.starts_with(|it: char| it.is_ascii_digit()) {
        refuse!("to_char of {number}");
    }
    let overflow = ["#".repeat(before.len()), "#".repeat(after.len())];
    let (mut whole, mut fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.len() > before.len() {
        (whole, fraction) = (&overflow[0], &overflow[1]);
    }
    if is_trimmed {
        let kept = after.iter().rposition(|it| *it).map_or(0, |at| at + 1);
        fraction = &fraction[..fraction.trim_end_matches('0').len().max(kept)];
    }
    let padded = before.iter().position(|it| *it).map_or(0, |at| before.len() - at);
    let whole = match whole {
        "0" if padded == 0 && !fraction.is_empty() => String::new(),
        _ => format!("{whole:0>padded$}"),
    };

    let blank = if is_trimmed { "" } else { " " };
    let signed = |negative, positive| if is_negative { negative } else { positive };
    let (mut prefix, suffix) = match sign {
        None => (signed("-", blank), ""),
        Some((_, "PR")) => (signed("<", blank), signed(">", blank)),
        Some((at, "S")) if Some(at) < first_digit => (signed("-", "+"), ""),
        Some((_, "S")) => ("", signed("-", "+")),
        Some(_) => ("", ""),
    };
    let blanks = std::iter::repeat_n(None, before.len() - whole.len());
    let mut digits = blanks.chain(whole.chars().chain(fraction.chars()).map(Some));
    let (mut out, mut is_after_digit) = (String::new(), false);
    let end = last_digit.max((point < pieces.len()).then_some(point));
    for (at, piece) in pieces.iter().enumerate() {
        match piece {
            Digit(_) | Point => {
                let shown = if *piece == Point { Some('.') } else { digits.next().flatten() };
                out += if shown.is_some() { std::mem::take(&mut prefix) } else { blank };
                out.extend(shown);
                is_after_digit = shown.is_some_and(|it| it != '.');
            }
            Comma => out += if is_after_digit { "," } else { blank },
            Sign("MI") => out += signed("-", blank),
            Sign(_) => {}
            Text(char) => out.push(*char),
        }
        if Some(at) == end {
            out += suffix;
        }
    }
    Ok(out)
}
