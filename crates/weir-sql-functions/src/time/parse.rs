//! A date or a time from text, in the spellings that PostgreSQL takes with `DateStyle` `ISO, MDY`.

use super::{DAY, HOUR, MINUTE, MONTHS, SECOND, WEEKDAYS, Zone, date_of, make_date, make_time};
use crate::{Error, Result, Type};

pub(super) enum Field {
    Number(String),
    /// `2026-03-01`, `1/mar/26`, or a zone such as `europe/berlin`.
    Date(String),
    Time(String),
    /// A field that starts with a sign: a UTC offset, or a part of an interval.
    Signed(String),
    Word(String),
}

/// Splits the text, which must be in lower case, into fields.
pub(super) fn fields(text: &str) -> Option<Vec<Field>> {
    let (mut rest, mut fields) = (text, Vec::new());
    let span = |text: &str, from: usize, is_part: &dyn Fn(char) -> bool| {
        text[from..].find(|it| !is_part(it)).map_or(text.len(), |it| from + it)
    };
    let is_digit = |it: char| it.is_ascii_digit();
    while let Some(first) = rest.chars().next() {
        let (kind, end): (fn(String) -> Field, _) = match first {
            '0'..='9' => match rest.as_bytes()[span(rest, 0, &is_digit)..] {
                [b':', ..] => (Field::Time, span(rest, 0, &|it| is_digit(it) || ":.".contains(it))),
                [separator @ (b'-' | b'/' | b'.'), b'0'..=b'9', ..] => {
                    let end = span(rest, 0, &|it| is_digit(it) || it == char::from(separator));
                    let is_number = separator == b'.' && rest[..end].matches('.').count() == 1;
                    (if is_number { Field::Number } else { Field::Date }, end)
                }
                [separator @ (b'-' | b'/' | b'.'), ..] => {
                    let is_part =
                        |it: char| it.is_ascii_alphanumeric() || it == char::from(separator);
                    (Field::Date, span(rest, 0, &is_part))
                }
                _ => (Field::Number, span(rest, 0, &is_digit)),
            },
            '.' => (Field::Number, span(rest, 1, &is_digit)),
            'a'..='z' => {
                let end = span(rest, 0, &|it| it.is_ascii_lowercase());
                let is_keyword = ["t", "d", "h", "m", "s", "y", "j"].contains(&&rest[..end])
                    || month(&rest[..end]).is_some();
                let is_part = |it: char| it.is_ascii_alphanumeric() || "+-/_.:".contains(it);
                match rest.as_bytes().get(end) {
                    Some(b'+' | b'0'..=b'9') if is_keyword => (Field::Word, end),
                    Some(b'-' | b'/' | b'.' | b'+' | b'0'..=b'9') => {
                        (Field::Date, span(rest, 0, &is_part))
                    }
                    _ => (Field::Word, end),
                }
            }
            '+' | '-' => {
                let start = span(rest, 1, &|it| it == ' ');
                rest[start..].starts_with(is_digit).then_some(())?;
                (Field::Signed, span(rest, start, &|it| is_digit(it) || ":.-".contains(it)))
            }
            _ if first.is_ascii_punctuation() || first.is_ascii_whitespace() => {
                rest = &rest[1..];
                continue;
            }
            _ => return None,
        };
        fields.push(kind(rest[..end].replace(' ', "")));
        rest = &rest[end..];
    }
    Some(fields)
}

/// Parses a time of day into hours, minutes and microseconds.
pub(super) fn clock_fields(text: &str) -> Option<(i64, i64, i64)> {
    let whole = |it: &str| {
        if it.is_empty() { Some(0) } else { it.parse::<i64>().ok().filter(|it| *it >= 0) }
    };
    let seconds = |it: &str| {
        let (seconds, fraction) = it.split_at(it.find('.').unwrap_or(it.len()));
        let fraction = format!("0{fraction}").parse::<f64>().ok()? * 1e6;
        whole(seconds)?.checked_mul(SECOND)?.checked_add(fraction.round_ties_even() as i64)
    };
    match Vec::from_iter(text.split(':'))[..] {
        [minutes, last] if last.contains('.') => Some((0, whole(minutes)?, seconds(last)?)),
        [hours, minutes] => Some((whole(hours)?, whole(minutes)?, 0)),
        [hours, minutes, last] => Some((whole(hours)?, whole(minutes)?, seconds(last)?)),
        _ => None,
    }
}

/// The index of the name that `word` spells, in full or by its first three letters.
fn find_name(names: &[&str], word: &str) -> Option<usize> {
    names.iter().position(|it| it.eq_ignore_ascii_case(word) || it[..3].eq_ignore_ascii_case(word))
}

fn month(word: &str) -> Option<i64> {
    find_name(&MONTHS, word).map(|at| at as i64 + 1).or((word == "sept").then_some(9))
}

fn is_weekday(word: &str) -> bool {
    find_name(&WEEKDAYS, word).is_some() || ["tues", "weds", "thur", "thurs"].contains(&word)
}

#[derive(Default)]
struct Parts {
    /// The year, and whether it was written with at most two digits.
    year: Option<(i64, bool)>,
    month: Option<i64>,
    is_month_named: bool,
    day: Option<i64>,
    day_of_year: Option<i64>,
    clock: Option<(i64, i64, i64)>,
    is_afternoon: Option<bool>,
    zone: Option<Zone>,
}

/// Sets one part of a date or time. Returns `None` if the part was already set.
fn set<T>(part: &mut Option<T>, value: T) -> Option<()> {
    part.replace(value).is_none().then_some(())
}

impl Parts {
    fn has_date(&self) -> bool {
        self.year.is_some() && self.month.is_some() && self.day.is_some()
    }

    fn read(&mut self, field: &Field, is_time_alone: bool) -> Option<()> {
        match field {
            Field::Time(text) => set(&mut self.clock, clock_fields(text)?),
            Field::Signed(text) => self.offset(text),
            Field::Date(text) if self.has_date() || is_time_alone && self.clock.is_some() => {
                match text.find('-').filter(|_| text.starts_with(|it: char| it.is_ascii_digit())) {
                    Some(at) => self.concatenated(&text[..at], true).and(self.offset(&text[at..])),
                    None => set(&mut self.zone, Zone::named(text).ok()?),
                }
            }
            Field::Date(text) => self.date(text),
            Field::Number(text) if is_time_alone => self.concatenated(text, true),
            Field::Number(text)
                if text.contains('.') && self.year.is_none() && self.month.is_none() =>
            {
                self.date(text)
            }
            Field::Number(text)
                if text.len() >= 6 && !(self.has_date() && self.clock.is_some())
                    || self.has_date() =>
            {
                self.concatenated(text, self.has_date())
            }
            Field::Number(text) => self.number(text),
            Field::Word(word) => match (word.as_str(), month(word)) {
                (_, Some(month)) => {
                    // In `5 March`, the 5 was first read as the month, and now becomes the day.
                    if !self.is_month_named && self.day.is_none() {
                        self.day = self.month.take();
                    }
                    self.is_month_named = true;
                    set(&mut self.month, month)
                }
                ("am" | "pm", _) => set(&mut self.is_afternoon, word == "pm"),
                ("t", _) => (self.has_date() || is_time_alone).then_some(()),
                ("at" | "on" | "ad", _) => Some(()),
                ("allballs", _) => {
                    set(&mut self.clock, (0, 0, 0)).and(set(&mut self.zone, Zone::NONE))
                }
                _ if is_weekday(word) => Some(()),
                _ => set(&mut self.zone, Zone::named(word).ok()?),
            },
        }
    }

    fn date(&mut self, text: &str) -> Option<()> {
        let pieces = text.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
        let (numbers, names): (Vec<_>, Vec<_>) =
            pieces.partition(|it| it.starts_with(|it: char| it.is_ascii_digit()));
        for name in names {
            self.is_month_named = true;
            set(&mut self.month, month(name)?)?;
        }
        numbers.into_iter().try_for_each(|it| self.number(it))?;
        (self.has_date() && self.clock.is_none()).then_some(())
    }

    /// Takes a number as the year, month or day, by its length and by the parts already read.
    fn number(&mut self, text: &str) -> Option<()> {
        let (number, is_short) = (text.parse::<i32>().ok()?.into(), text.len() <= 2);
        match (self.year, self.month, self.day) {
            (Some(_), None, None) if text.len() == 3 && (1..=366).contains(&number) => {
                (self.month, self.day, self.day_of_year) = (Some(1), Some(1), Some(number));
            }
            (None, None, None) if !is_short => self.year = Some((number, false)),
            (None, Some(_), None) if !is_short && self.is_month_named => {
                self.year = Some((number, false))
            }
            (_, None, _) => self.month = Some(number),
            (_, _, None) => self.day = Some(number),
            (None, ..) => self.year = Some((number, is_short)),
            _ => return None,
        }
        Some(())
    }

    /// Reads a date or a time without separators: `20260301` or `120000`.
    fn concatenated(&mut self, text: &str, is_clock: bool) -> Option<()> {
        let digits = text.find('.').unwrap_or(text.len());
        if !is_clock && digits == text.len() {
            let (year, rest) = text.split_at(digits - 4);
            set(&mut self.year, (year.parse::<i32>().ok()?.into(), year.len() == 2))?;
            return set(&mut self.month, rest[..2].parse().ok()?)
                .and(set(&mut self.day, rest[2..].parse().ok()?));
        }
        let seconds = match digits {
            4 => format!("00{}", &text[4..]),
            6 => text[4..].into(),
            _ => return None,
        };
        set(&mut self.clock, clock_fields(&format!("{}:{}:{seconds}", &text[..2], &text[2..4]))?)
    }

    fn offset(&mut self, text: &str) -> Option<()> {
        let (hours, minutes, micros) = match text[1..].parse::<i64>() {
            Ok(number) if text.len() > 3 => (number / 100, number % 100, 0),
            Ok(hours) => (hours, 0, 0),
            Err(_) => clock_fields(&text[1..]).filter(|_| !text.contains('.'))?,
        };
        let offset = (hours <= 15 && minutes < 60 && micros < MINUTE)
            .then(|| hours * HOUR + minutes * MINUTE + micros)?;
        set(&mut self.zone, Zone::fixed(if text.starts_with('-') { -offset } else { offset }))
    }
}

/// Parses a date or a time, in `zone` unless it names one. `today` and the like refer to `instant`.
pub(crate) fn parse(text: &str, kind: &Type, zone: &Zone, instant: i64) -> Result<i64> {
    let invalid = || Error::new("22007", Error::syntax(kind, text).message());
    let refusal = || Error::unsupported(format!("the {kind} {}", Error::quoted(text)));
    let (lower, mut parts) = (text.to_lowercase(), Parts::default());
    if lower.trim().trim_start_matches(['+', '-']) == "infinity" {
        return Err(refusal());
    }
    let now = zone.to_local(instant);
    let mut relative = None;
    for field in fields(&lower).ok_or_else(invalid)? {
        let word = if let Field::Word(word) = &field { word.as_str() } else { "" };
        let is_dashed = matches!(&field, Field::Date(it) if it.matches('-').count() == 1);
        if *kind == Type::Time && (word == "t" || word == "epoch" || is_dashed) {
            return Err(refusal());
        }
        if let Some(days) =
            ["yesterday", "today", "tomorrow", "now", "epoch"].iter().position(|it| *it == word)
        {
            let start = match word {
                "now" => (now, Some(zone.offset_at(instant))),
                "epoch" => (0, Some(0)),
                _ => ((now.div_euclid(DAY) + days as i64 - 1) * DAY, None),
            };
            set(&mut relative, start).ok_or_else(invalid)?;
        } else if parts.read(&field, *kind == Type::Time).is_none() {
            // Text that PostgreSQL may accept (another zone abbreviation, `BC`, a Julian day) is
            // reported as unsupported rather than invalid.
            let may_be_zone = (2..=6).contains(&word.len())
                && parts.zone.is_none()
                && (parts.has_date() || parts.clock.is_some());
            let is_julian = word == "j" && lower.len() > 1;
            return Err(if may_be_zone || is_julian { refusal() } else { invalid() });
        }
    }
    let (hour, minute, micros) = parts.clock.unwrap_or_default();
    let hour = match parts.is_afternoon {
        Some(_) if hour > 12 => return Err(invalid()),
        Some(is_afternoon) => hour % 12 + 12 * i64::from(is_afternoon),
        None => hour,
    };
    let time = make_time(hour, minute, micros)?;
    let day = match (relative, parts.year, parts.month, parts.day) {
        (Some((start, offset)), None, None, None) => {
            parts.zone = parts.zone.or(offset.map(Zone::fixed));
            if *kind == Type::Time { return Ok(start.rem_euclid(DAY) + time) } else { start }
        }
        _ if *kind == Type::Time => return parts.clock.map(|_| time).ok_or_else(invalid),
        (None, Some((year, is_short)), Some(month), Some(day)) => {
            let century = match year {
                _ if !is_short => 0,
                ..70 => 2000,
                _ => 1900,
            };
            if !(1..=12).contains(&month) || !(1..=31).contains(&day) || year > 5_874_897 {
                bail!("22008", "date field value out of range: {}", Error::quoted(text));
            }
            make_date(year + century, month, day)? + (parts.day_of_year.unwrap_or(1) - 1) * DAY
        }
        _ => return Err(invalid()),
    };
    date_of(day)?;
    Ok(match kind {
        Type::Date => day.div_euclid(DAY),
        Type::Timestamp => day + time,
        _ => parts.zone.as_ref().unwrap_or(zone).to_utc(day + time),
    })
}
