//! The patterns of `to_char` and `to_timestamp`, such as `YYYY-MM-DD`.

/// The pattern's field names, each listed before its own prefixes. Lower case is accepted too.
const FIELDS: [&str; 55] = [
    "A.D.", "A.M.", "AD", "AM", "B.C.", "BC", "CC", "DAY", "DDD", "DD", "DY", "Day", "Dy", "D",
    "FF1", "FF2", "FF3", "FF4", "FF5", "FF6", "FX", "HH24", "HH12", "HH", "IDDD", "ID", "IW",
    "IYYY", "IYY", "IY", "I", "J", "MI", "MM", "MONTH", "MON", "MS", "Month", "Mon", "OF", "P.M.",
    "PM", "Q", "RM", "SSSSS", "SSSS", "SS", "TZH", "TZM", "TZ", "US", "WW", "W", "Y,YYY", "YYYY",
];
const SHORT_YEARS: [&str; 3] = ["YYY", "YY", "Y"];

#[derive(Clone, Copy)]
pub(super) enum Piece {
    Field(Field),
    Text(char),
    /// A character that the pattern has in double quotes.
    Quoted(char),
}

#[derive(Clone, Copy)]
pub(super) struct Field {
    pub name: &'static str,
    pub is_lower_case: bool,
    /// Whether the prefix `FM` drops padding. `TM` (`is_translated`) drops it from names only.
    pub is_trimmed: bool,
    pub is_translated: bool,
    /// The suffix `TH` or `th`, which asks for an ordinal such as `1st`.
    pub ordinal: Option<&'static str>,
}

pub(super) fn pieces(mut pattern: &str) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let take = |rest: &mut &str, words: &[&'static str]| {
        let word = words.iter().find(|it| rest.starts_with(**it))?;
        *rest = &rest[word.len()..];
        Some(*word)
    };
    while !pattern.is_empty() {
        let prefix = take(&mut pattern, &["FM", "fm", "TM", "tm"]).unwrap_or_default();
        let is_lower_case = pattern.starts_with(|it: char| it.is_ascii_lowercase());
        let is_next = |name: &&str| match pattern.get(..name.len()) {
            Some(start) if is_lower_case => {
                start.bytes().eq(name.bytes().map(|it| it.to_ascii_lowercase()))
            }
            start => start == Some(name),
        };
        if let Some(name) = FIELDS.into_iter().chain(SHORT_YEARS).find(is_next) {
            pattern = &pattern[name.len()..];
            let ordinal = take(&mut pattern, &["TH", "th", "SP"]).filter(|it| *it != "SP");
            let [is_trimmed, is_translated] =
                ["fm", "tm"].map(|it| prefix.eq_ignore_ascii_case(it));
            let field = Field { name, is_lower_case, is_trimmed, is_translated, ordinal };
            pieces.push(Piece::Field(field));
            continue;
        }
        let mut chars = pattern.chars();
        match chars.next() {
            Some('"') => {
                while let Some(char) = chars.next().filter(|it| *it != '"') {
                    let char = if char == '\\' { chars.next().unwrap_or(char) } else { char };
                    pieces.push(Piece::Quoted(char));
                }
            }
            Some('\\') if pattern.starts_with("\\\"") => {
                pieces.extend(chars.next().map(Piece::Text))
            }
            char => pieces.extend(char.map(Piece::Text)),
        }
        pattern = chars.as_str();
    }
    pieces
}
