//! `to_char` of a time or an interval.

use super::parts::JULIAN_DAYS;
use super::pattern::{Field, Piece, pieces};
use super::{DAY, HOUR, Interval, MINUTE, MONTHS, SECOND, WEEKDAYS, Zone, date_of, write_offset};
use crate::Result;

const ROMAN_MONTHS: [&str; 12] =
    ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

fn write(pattern: &str, field: impl Fn(Field) -> Result<String>) -> Result<Option<String>> {
    let texts = pieces(pattern).into_iter().map(|piece| match piece {
        Piece::Field(it) => field(it),
        Piece::Text(char) | Piece::Quoted(char) => Ok(char.into()),
    });
    (!pattern.is_empty()).then(|| texts.collect()).transpose()
}

pub(crate) fn to_char(time: i64, zone: &Zone, pattern: &str) -> Result<Option<String>> {
    let (local, offset) = (zone.to_local(time), zone.offset_at(time));
    let date = date_of(local)?;
    let (iso, year, month) =
        (date.iso_week_date(), i64::from(date.year()), date.month() as usize - 1);
    let weekday = date.weekday().to_sunday_zero_offset() as usize;
    write(pattern, |field| {
        let digits = field.name.len();
        let (number, width) = match field.name {
            "YYYY" | "YYY" | "YY" | "Y" => (year % 10_i64.pow(digits as u32), digits),
            "IYYY" | "IYY" | "IY" | "I" => {
                (i64::from(iso.year()) % 10_i64.pow(digits as u32), digits)
            }
            "Y,YYY" => {
                let rest = Field { is_trimmed: false, ..field }.number(year % 1_000, 3);
                return Ok(format!("{},{rest}", year / 1_000));
            }
            "CC" => ((year + 99) / 100, 2),
            "Q" => (month as i64 / 3 + 1, 1),
            "MM" => (month as i64 + 1, 2),
            "WW" => (i64::from(date.day_of_year() + 6) / 7, 2),
            "W" => (i64::from(date.day() + 6) / 7, 1),
            "IW" => (iso.week().into(), 2),
            "DDD" => (date.day_of_year().into(), 3),
            "IDDD" => {
                (i64::from(iso.week() - 1) * 7 + i64::from(iso.weekday().to_monday_one_offset()), 3)
            }
            "DD" => (date.day().into(), 2),
            "D" => (weekday as i64 + 1, 1),
            "ID" => (iso.weekday().to_monday_one_offset().into(), 1),
            "J" => (local.div_euclid(DAY) + JULIAN_DAYS, 1),
            "MONTH" | "Month" => return Ok(field.word(MONTHS[month], 9)),
            "MON" | "Mon" => return Ok(field.word(&MONTHS[month][..3], 0)),
            "DAY" | "Day" => return Ok(field.word(WEEKDAYS[weekday], 9)),
            "DY" | "Dy" => return Ok(field.word(&WEEKDAYS[weekday][..3], 0)),
            "RM" => return Ok(Field { is_translated: false, ..field }.word(ROMAN_MONTHS[month], 4)),
            "AD" | "BC" => return Ok(field.word("AD", 0)),
            "A.D." | "B.C." => return Ok(field.word("A.D.", 0)),
            "TZ" => return Ok(field.word(&zone.abbreviation_at(time), 0)),
            "TZH" => return Ok(write_offset(offset, true)[..3].into()),
            "TZM" => return Ok(write_offset(offset, true)[4..6].into()),
            "OF" => {
                let text = write_offset(offset / MINUTE * MINUTE, false);
                let digits = if field.is_trimmed { text[1..].strip_prefix('0') } else { None };
                return Ok(format!("{}{}", &text[..1], digits.unwrap_or(&text[1..])));
            }
            _ => return field.of_clock(local.rem_euclid(DAY)),
        };
        Ok(field.number(number, width))
    })
}

pub(crate) fn interval_to_char(interval: Interval, pattern: &str) -> Result<Option<String>> {
    let (months, days, micros) = interval.fields();
    write(pattern, |field| match field.name {
        "YYYY" => Ok(field.signed(months / 12, 4)),
        "YY" => Ok(field.signed(months / 12 % 100, 2)),
        "MM" => Ok(field.signed(months % 12, 2)),
        "DD" => Ok(field.number(days, 2)),
        _ => field.of_clock(micros),
    })
}

impl Field {
    fn of_clock(self, micros: i64) -> Result<String> {
        let (hour, fraction) = (micros / HOUR, micros % SECOND);
        Ok(match self.name {
            "HH24" => self.signed(hour, 2),
            "HH12" | "HH" if hour % 12 == 0 => self.number(12, 2 + usize::from(hour < 0)),
            "HH12" | "HH" => self.signed(hour % 12, 2),
            "MI" => self.signed(micros / MINUTE % 60, 2),
            "SS" => self.signed(micros / SECOND % 60, 2),
            "SSSS" | "SSSSS" => self.number(micros / SECOND, 1),
            "MS" | "US" | "FF1" | "FF2" | "FF3" | "FF4" | "FF5" | "FF6" => {
                let digits =
                    self.name[2..].parse().unwrap_or(if self.name == "MS" { 3 } else { 6 });
                Self { is_trimmed: false, ..self }
                    .number(fraction / 10_i64.pow(6 - digits), digits as usize)
            }
            "AM" | "PM" => self.word(if hour % 24 < 12 { "AM" } else { "PM" }, 0),
            "A.M." | "P.M." => self.word(if hour % 24 < 12 { "A.M." } else { "P.M." }, 0),
            "FX" => String::new(),
            name => refuse!("{name} in the pattern of an interval"),
        })
    }

    /// Formats a number padded to `width` digits. A minus sign does not count towards the width.
    fn signed(self, number: i64, width: usize) -> String {
        self.number(number, width + usize::from(number < 0))
    }

    fn number(self, number: i64, width: usize) -> String {
        let ending = match (number.abs() / 10 % 10, number.abs() % 10) {
            (1, _) | (_, 0 | 4..) => "th",
            (_, last) => ["st", "nd", "rd"][last as usize - 1],
        };
        let ending =
            self.ordinal.map(|it| if it == "TH" { ending.to_uppercase() } else { ending.into() });
        let width = if self.is_trimmed { 0 } else { width };
        format!("{number:0width$}{}", ending.unwrap_or_default())
    }

    /// Writes a word in the letter case of the pattern's field.
    fn word(self, word: &str, width: usize) -> String {
        let word = match self.name.contains(char::is_lowercase) {
            _ if self.is_lower_case => word.to_lowercase(),
            true => word.into(),
            false => word.to_uppercase(),
        };
        format!("{word:0$}", if self.is_trimmed || self.is_translated { 0 } else { width })
    }
}
