//! Inferring a CSV column's type. A cell becomes a number only if that loses nothing.

use anyhow::{Result, bail};
use weir_capture::is_no_value;

use super::Decimal;
use crate::plain_name;

/// The most digits that spreadsheets and JavaScript keep exactly. A longer integer stays text.
const MAX_DIGITS: usize = 15;
const UNITS: &str = "$€£¥₹%+\u{a0}";
const ID_WORDS: [&str; 8] =
    ["id", "uuid", "zip", "zipcode", "postcode", "postalcode", "phone", "version"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cells {
    Text,
    Booleans,
    Numbers(Decimal),
    /// Numbers whose decimal mark is unknown. Holds the CSV delimiter, a hint for later cells.
    Undecided(u8),
}

impl Cells {
    /// Infers a column's type from `sample`: its non-empty cells, with their line numbers.
    pub fn of(
        name: &str,
        sample: &[(u64, String)],
        delimiter: u8,
        decimal: Option<Decimal>,
    ) -> Result<Self> {
        let sample = Vec::from_iter(sample.iter().filter(|(_, cell)| !is_no_value(cell)));
        let fits = |cells: Self| sample.iter().all(|(_, cell)| cells.literal(cell).is_some());
        if is_named_as_id(name) {
            return Ok(Self::Text);
        }
        let [point, comma] = [Decimal::Point, Decimal::Comma].map(Self::Numbers);
        let ambiguity = sample.iter().find(|(_, cell)| point.literal(cell) != comma.literal(cell));
        Ok(match (decimal.map(Self::Numbers), ambiguity) {
            _ if !sample.is_empty() && fits(Self::Booleans) => Self::Booleans,
            (Some(given), _) => Some(given).filter(|it| fits(*it)).unwrap_or(Self::Text),
            _ if !fits(point) && !fits(comma) => Self::Text,
            (_, None) => Self::Undecided(delimiter),
            _ if !fits(comma) => point,
            // Files with decimal commas use another delimiter. With commas, `1,5` may be a list.
            _ if !fits(point) && delimiter != b',' => comma,
            (_, Some((_, cell))) if fits(point) && delimiter != b';' && !cell.contains(',') => {
                point
            }
            (_, Some((line, _))) => bail!("line {line}: {}", two_readings(name)),
        })
    }

    /// The first non-numeric cell of a column that looks meant to be numeric, which means that at
    /// least half of its cells are numbers once units such as `$` are removed.
    pub fn first_non_number(
        sample: &[(u64, String)],
        decimal: Option<Decimal>,
    ) -> Option<&(u64, String)> {
        let sample = Vec::from_iter(sample.iter().filter(|(_, cell)| !is_no_value(cell)));
        let readings = [Decimal::Comma, Decimal::Point].map(Self::Numbers);
        let is_amount = |cell: &str| {
            let bare = cell.replace(|it: char| it == ' ' || UNITS.contains(it), "");
            readings.iter().any(|it| it.literal(&bare).is_some())
        };
        if 2 * sample.iter().filter(|(_, cell)| is_amount(cell)).count() < sample.len() {
            return None;
        }
        let fitting =
            |cells: &Self| sample.iter().filter(|it| cells.literal(&it.1).is_some()).count();
        let best = decimal.map(Self::Numbers).or(readings.into_iter().max_by_key(fitting))?;
        sample.into_iter().find(|(_, cell)| best.literal(cell).is_none())
    }

    /// An error message if the cell has two readings, like `1,234`, and the sample did not decide.
    pub fn ambiguity(self, name: &str, cell: &str) -> Option<String> {
        let is_ambiguous =
            matches!(self, Self::Undecided(delimiter) if delimiter == b';' || cell.contains(','));
        (is_ambiguous && amount(cell, '.', ',')? != amount(cell, ',', '.')?)
            .then(|| two_readings(name))
    }

    /// The cell as JSON, unless it stays text.
    pub fn literal(self, cell: &str) -> Option<String> {
        match self {
            Self::Text => None,
            Self::Booleans => ["true", "false"]
                .into_iter()
                .find(|it| it.eq_ignore_ascii_case(cell))
                .map(String::from),
            Self::Undecided(delimiter) => amount(cell, '.', ',')
                .or_else(|| amount(cell, ',', '.').filter(|_| delimiter != b',')),
            Self::Numbers(Decimal::Point) => amount(cell, '.', ','),
            Self::Numbers(Decimal::Comma) => amount(cell, ',', '.'),
        }
    }
}

fn two_readings(name: &str) -> String {
    format!(
        "`{name}` has a number whose point or comma can be read in two ways. Say which with --decimal point or comma, or keep it as it is with --text {name:?}"
    )
}

/// The canonical form of a number or boolean, whatever its column's type. Stored event ids are
/// derived from this form, so it must be the same in every release.
pub fn canonical(cell: &str) -> Option<String> {
    let number = match (number(cell, '.', ','), number(cell, ',', '.')) {
        (Some(one), Some(other)) if one != other => return None,
        (None, None) => return Cells::Booleans.literal(cell),
        (one, other) => one.or(other)?,
    };
    let has_fraction = number.contains('.') && !number.contains(['e', 'E']);
    Some(if has_fraction {
        number.trim_end_matches('0').trim_end_matches('.').into()
    } else {
        number
    })
}

pub fn is_named_as_id(name: &str) -> bool {
    let last_word = name.rsplit([' ', '_', '-', '.']).next().unwrap_or(name).to_lowercase();
    name.ends_with("Id")
        || name.ends_with("ID")
        || ID_WORDS.iter().any(|it| *it == last_word || *it == plain_name(name))
}

/// Like `number`, but also reads an accountant's minus: `(19.99)` or `19.99-`.
fn amount(cell: &str, point: char, separator: char) -> Option<String> {
    let in_brackets = cell.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
    match in_brackets.or(cell.strip_suffix('-')) {
        Some(size) => number(&format!("-{}", size.trim()), point, separator),
        None => number(cell, point, separator),
    }
}

fn number(cell: &str, point: char, separator: char) -> Option<String> {
    let are_digits = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    let (sign, rest) = cell.strip_prefix(['-', '\u{2212}']).map_or(("", cell), |rest| ("-", rest));
    // `12e3` may be a hash, so an exponent counts only with a sign or a decimal point.
    let exponent_at = rest
        .find(['e', 'E'])
        .filter(|at| rest[at + 1..].starts_with(['+', '-']) || rest.contains(point));
    let (rest, exponent) = rest.split_at(exponent_at.unwrap_or(rest.len()));
    let (whole, fraction) =
        rest.split_once(point).map_or((rest, None), |(whole, it)| (whole, Some(it)));
    let groups = Vec::from_iter(whole.split([separator, '\'', '\u{2019}', '\u{a0}', '\u{202f}']));
    let is_grouped = groups[0].len() <= 3 && groups[1..].iter().all(|it| it.len() == 3);
    let whole = groups.concat();
    let is_number = (groups.len() == 1 || is_grouped && !groups[0].is_empty())
        && are_digits(&whole)
        && whole.len() <= MAX_DIGITS
        && (whole == "0" || !whole.starts_with('0'))
        && fraction.is_none_or(are_digits)
        && (exponent.is_empty()
            || are_digits(exponent[1..].strip_prefix(['+', '-']).unwrap_or(&exponent[1..])));
    is_number.then(|| {
        [sign, &whole, fraction.map_or("", |_| "."), fraction.unwrap_or_default(), exponent]
            .concat()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, cells: &[&str], delimiter: u8) -> Result<String> {
        let sample = Vec::from_iter(cells.iter().map(|it| (2, it.to_string())));
        let kind = Cells::of(name, &sample, delimiter, None)?;
        Ok(Vec::from_iter(cells.iter().map(|it| kind.literal(it).unwrap_or(format!("{it:?}"))))
            .join(" "))
    }

    #[test]
    fn a_column_is_of_numbers_only_if_all_its_cells_are_and_one_reading_fits() {
        for (name, cells, delimiter, expected) in [
            ("paid", &["1.50", "-3", "1,234.5", "2E+3"][..], b',', "1.50 -3 1234.5 2E+3"),
            ("total", &["1,5", "1.234,5", "7"], b';', "1.5 1234.5 7"),
            ("total", &["1.234"], b',', "1.234"),
            ("total", &["19.99", "(19.99)", "(1,234.5)", "5-"], b',', "19.99 -19.99 -1234.5 -5"),
            ("total", &["1", "(-1)"], b',', r#""1" "(-1)""#),
            ("total", &["1.5", "1.234"], b';', "1.5 1.234"),
            ("code", &["007", "12"], b',', r#""007" "12""#),
            ("code", &["12e3", "+49"], b',', r#""12e3" "+49""#),
            ("total", &["2", "n/a", "#DIV/0!"], b',', r##"2 "n/a" "#DIV/0!""##),
            ("order", &["1234567890123456"], b',', r#""1234567890123456""#),
            ("Order ID", &["12"], b',', r#""12""#),
            ("is_new", &["TRUE", "false"], b',', "true false"),
        ] {
            assert_eq!(read(name, cells, delimiter).unwrap(), expected);
        }
        for (cell, delimiter) in [("1,234", b','), ("1,234", b';'), ("1.234", b';'), ("1,5", b',')]
        {
            assert!(
                read("total", &[cell], delimiter).unwrap_err().to_string().contains("--decimal"),
                "{cell}"
            );
        }
    }
}
