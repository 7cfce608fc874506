//! `to_timestamp` and `to_date`: a time from text, by a pattern.

use std::collections::HashMap;

use super::pattern::{Field, Piece, pieces};
use super::{DAY, HOUR, MINUTE, MONTHS, SECOND, WEEKDAYS, date_of, make_date, make_time};
use crate::lexical::is_space;
use crate::{Error, Result};

type Fields = HashMap<&'static str, i64>;

/// Parses `text` by `pattern`. Returns the local time, and the UTC offset if the text has one.
pub(crate) fn read(text: &str, pattern: &str) -> Result<(i64, Option<i64>)> {
    let (pieces, mut fields, mut rest) = (pieces(pattern), Fields::new(), text);
    // Counts the spaces skipped in the text. Each can stand in for a literal in the pattern.
    let mut skipped = 0;
    let skip_spaces = |rest: &mut &str| {
        let before = std::mem::replace(rest, rest.trim_start_matches(is_space));
        (before.len() - rest.len()) as i64
    };
    let is_separator = |it: char| it.is_ascii_punctuation() || is_space(it);
    for (at, piece) in pieces.iter().enumerate() {
        if rest.is_empty() {
            break;
        }
        if at == 0 || matches!(piece, Piece::Field(_)) {
            skipped += skip_spaces(&mut rest);
        }
        match *piece {
            Piece::Text(char) if is_separator(char) => match rest.strip_prefix(is_separator) {
                Some(after) => rest = after,
                None => skipped -= 1,
            },
            Piece::Text(_) | Piece::Quoted(_) if skipped > 0 => skipped -= 1,
            Piece::Text(_) | Piece::Quoted(_) => rest = &rest[rest.ceil_char_boundary(1)..],
            Piece::Field(field) => {
                let is_delimited = match pieces.get(at + 1) {
                    Some(Piece::Field(next)) => width(next.name).is_none(),
                    Some(Piece::Text(char) | Piece::Quoted(char)) => !char.is_ascii_digit(),
                    None => true,
                };
                if field.name == "TZH" {
                    // The offset's minus sign may already have been consumed as a separator.
                    let was_minus = skipped > 0 && text[..text.len() - rest.len()].ends_with('-');
                    let is_west = rest.starts_with('-') || was_minus && !rest.starts_with('+');
                    fields.insert("sign", if is_west { -1 } else { 1 });
                    rest = rest.strip_prefix(['+', '-']).unwrap_or(rest);
                }
                read_field(field, is_delimited, &mut rest, &mut fields)?;
                skipped = skip_spaces(&mut rest);
            }
        }
    }
    assemble(&fields)
}

/// The number of digits of a numeric field, or `None` for any other field.
fn width(name: &str) -> Option<usize> {
    Some(match name {
        "HH" | "HH12" | "HH24" | "TZM" => 2,
        "MS" => 3,
        "US" => 6,
        "SSSS" | "SSSSS" => 5,
        "ID" => 1,
        "FF1" | "FF2" | "FF3" | "FF4" | "FF5" | "FF6" => name[2..].parse().ok()?,
        "YYYY" | "YYY" | "YY" | "Y" | "IYYY" | "MM" | "DDD" | "DD" | "D" | "IW" | "MI" | "SS"
        | "Q" => name.len(),
        _ => return None,
    })
}

fn read_field(
    field: Field,
    is_delimited: bool,
    rest: &mut &str,
    fields: &mut Fields,
) -> Result<()> {
    let (name, text) = (field.name, *rest);
    let invalid = || sql_error!("22007", "invalid value {} for \"{name}\"", Error::quoted(text));
    let mut word = |words: &[&str], length: usize| {
        let words = words.iter().map(|it| &it[..length.min(it.len())]).enumerate();
        let is_next = |it: &(usize, &str)| {
            text.get(..it.1.len()).is_some_and(|start| start.eq_ignore_ascii_case(it.1))
        };
        let (at, word) = words.into_iter().find(is_next).ok_or_else(invalid)?;
        *rest = &text[word.len()..];
        Ok::<_, Error>(at as i64)
    };
    let (key, value) = match (name, width(name).or((name == "TZH").then_some(2))) {
        ("MONTH" | "Month", _) => ("MM", word(&MONTHS, 9)? + 1),
        ("MON" | "Mon", _) => ("MM", word(&MONTHS, 3)? + 1),
        ("DAY" | "Day", _) => ("D", word(&WEEKDAYS, 9)? + 1),
        ("DY" | "Dy", _) => ("D", word(&WEEKDAYS, 3)? + 1),
        ("AM" | "PM", _) => ("PM", word(&["AM", "PM"], 2)?),
        ("A.M." | "P.M.", _) => ("PM", word(&["A.M.", "P.M."], 4)?),
        (_, None) => refuse!("{name} in the pattern of a time to read"),
        (_, Some(width)) => {
            let sign = usize::from(text.starts_with(['+', '-']));
            let digits = sign + text[sign..].bytes().take_while(u8::is_ascii_digit).count();
            let is_free = is_delimited || field.is_trimmed || field.ordinal.is_some();
            let length = if is_free { digits } else { width };
            if length > digits {
                return Err(invalid());
            }
            let number = i64::from(text[..length].parse::<i32>().map_err(|_| invalid())?);
            *rest = &text[length..];
            if field.ordinal.is_some() {
                *rest = &rest[rest.char_indices().nth(2).map_or(rest.len(), |it| it.0)..];
            }
            let scaled = |digits: usize| number * 10_i64.pow(digits.saturating_sub(length) as u32);
            match name {
                "MS" => ("MS", scaled(3)),
                "US" => ("US", scaled(6)),
                _ if name.starts_with("FF") => {
                    let unit = 10_i64.pow(6 - width as u32);
                    ("US", (scaled(6) + unit / 2) / unit * unit)
                }
                // A year of fewer than four digits is completed to the year nearest to 2020.
                "YYY" | "YY" | "Y" if length < 4 => match number {
                    70..100 => ("YYYY", number + 1900),
                    ..520 => ("YYYY", number + 2000),
                    _ => ("YYYY", number + 1000),
                },
                "YYY" | "YY" | "Y" => ("YYYY", number),
                "HH" => ("HH12", number),
                "SSSSS" => ("SSSS", number),
                _ => (name, number),
            }
        }
    };
    match fields.insert(key, value) {
        Some(before) if before != value => {
            Err(sql_error!("22007", "conflicting values for \"{name}\""))
        }
        _ => Ok(()),
    }
}

fn assemble(fields: &Fields) -> Result<(i64, Option<i64>)> {
    let (has, get) =
        (|name| fields.contains_key(name), |name| fields.get(name).copied().unwrap_or(0));
    let out_of_range = || Error::new("22008", "date/time field value out of range");
    let has_any = |names: &[&'static str]| names.iter().any(|it| has(*it));
    let is_iso = has_any(&["IYYY", "IW", "ID"]);
    let is_mixed = is_iso && (has_any(&["YYYY", "MM", "DD", "DDD"]) || !has("IW"))
        || has("DDD") && has_any(&["MM", "DD"])
        || has("SSSS") && has_any(&["HH24", "HH12", "MI", "SS", "PM"]);
    if is_mixed {
        refuse!("that mix of fields in the pattern of a time");
    }
    let mut hour = get("HH24").max(get("HH12"));
    if has_any(&["HH12", "PM"]) {
        let is_valid = (1..=12).contains(&hour);
        hour = is_valid.then(|| hour % 12 + 12 * get("PM")).ok_or_else(out_of_range)?;
    }
    let fraction = get("MS") * 1_000 + get("US");
    let limits = [
        (hour, 24),
        (get("SS"), 60),
        (fraction, SECOND),
        (get("SSSS"), 86_400),
        (get("TZH"), 16),
        (get("TZM"), 60),
        (get("DDD"), 367),
    ];
    if limits.iter().any(|(value, limit)| !(0..*limit).contains(value))
        || get("HH24").min(get("HH12")) < 0
    {
        return Err(out_of_range());
    }
    let time = make_time(hour, get("MI"), get("SS") * SECOND + fraction)? + get("SSSS") * SECOND;
    let or_first = |name| Some(get(name)).filter(|it| *it != 0).unwrap_or(1);
    let year = get(if is_iso { "IYYY" } else { "YYYY" });
    if year == 0 {
        refuse!("a time without a year");
    }
    let day = if is_iso {
        let fourth = make_date(year, 1, 4)?;
        let monday = fourth - i64::from(date_of(fourth)?.weekday().to_monday_zero_offset()) * DAY;
        let weekday = if has("D") { (get("D") + 5) % 7 } else { or_first("ID") - 1 };
        monday.saturating_add(((or_first("IW") - 1) * 7 + weekday).saturating_mul(DAY))
    } else {
        make_date(year, or_first("MM"), or_first("DD"))? + (or_first("DDD") - 1) * DAY
    };
    if i64::from(date_of(day)?.year()) != year && !is_iso {
        return Err(out_of_range());
    }
    let offset = has_any(&["TZH", "TZM"])
        .then(|| or_first("sign") * (get("TZH") * HOUR + get("TZM") * MINUTE));
    Ok((day + time, offset))
}
