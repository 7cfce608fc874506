//! Decides how one column of a CSV file is read, and warns the user of surprising choices. Messages
//! name a property's cell by its line and never quote it, since a rule may redact it.

use anyhow::Result;
use weir_capture::{Columns, Times, is_no_value};

use super::cells::{Cells, is_named_as_id};
use super::{ImportSource, Layout, Spelling};
use crate::plain_name;

/// The columns that hold the event's name, in exports with a column for each property.
const EVENT_NAME_COLUMNS: [&str; 4] = ["event", "event_text", "event_name", "mp_event_name"];

pub struct Column {
    pub name: String,
    /// The normalised name, which is hashed into a row's id.
    pub plain_name: String,
    pub cells: Cells,
    /// Whether its name or a flag makes the column text, whatever its cells hold.
    pub is_always_text: bool,
    /// For the time column, how to parse it, so that a row's id does not depend on the time format.
    pub times: Option<Times>,
    /// Whether the first rows had numbers or booleans, and no later cell has been text so far.
    expects_literals: bool,
}

impl Column {
    /// Infers the column's type from `sample`: its first non-empty cells, with their line numbers.
    pub fn of(
        name: String,
        sample: &[(u64, String)],
        delimiter: u8,
        flags: &Spelling,
        layout: &mut Layout,
    ) -> Result<Self> {
        let Columns { event_from, distinct_id_from, uuid_from, times, .. } = &layout.columns;
        let (plain, is_time) = (plain_name(&name), layout.time_column.as_ref() == Some(&name));
        let mut texts =
            [event_from, distinct_id_from, uuid_from].into_iter().flatten().chain(&flags.text);
        let is_property = match layout.source {
            ImportSource::Rows => true,
            source => {
                (source == ImportSource::Mixpanel || layout.segment_table.is_some())
                    && !EVENT_NAME_COLUMNS.contains(&&*name)
            }
        };
        let is_always_text = !is_property
            || is_time
            || texts.any(|it| plain_name(it) == plain)
            || is_named_as_id(&name);
        let cells = match is_always_text {
            true => Cells::Text,
            false => Cells::of(&name, sample, delimiter, flags.decimal)?,
        };
        if !is_always_text
            && cells == Cells::Text
            && let Some((line, _)) = Cells::first_non_number(sample, flags.decimal)
        {
            let notice = format!(
                "The column `{name}` stays text, since its cell on line {line} is no plain number."
            );
            layout.notices.push(notice);
        }
        let is_of_ids = distinct_id_from
            .as_ref()
            .map_or(["distinct_id", "user_id"].iter().any(|it| plain_name(it) == plain), |it| {
                *it == name
            });
        let whole_of = |cell: &str| cell.strip_suffix(".0")?.parse::<u64>().ok();
        let float = sample.iter().find_map(|(line, cell)| Some((line, cell, whole_of(cell)?)));
        if let Some((line, cell, whole)) = float.filter(|_| is_of_ids) {
            layout.notices.push(format!(
                "Line {line} has the id {cell:?}, which is another person than \"{whole}\". If a data frame added the .0, save the column as integers."
            ));
        }
        let has_times_in_ids = matches!(
            layout.source,
            ImportSource::Rows | ImportSource::Weir | ImportSource::Posthog
        );
        Ok(Self {
            expects_literals: sample.iter().any(|(_, cell)| cells.literal(cell).is_some()),
            times: Some(*times).filter(|_| is_time && has_times_in_ids),
            plain_name: plain,
            name,
            cells,
            is_always_text,
        })
    }

    /// A warning for the first cell that is text in a column of numbers or booleans.
    pub fn warn_of_text(&mut self, cell: &str) -> Option<String> {
        (self.expects_literals && !is_no_value(cell)).then(|| {
            self.expects_literals = false;
            format!("`{}` has text, unlike in the first rows. Such cells stay text", self.name)
        })
    }
}

pub fn note_unused_flags(columns: &[Column], flags: &Spelling, layout: &mut Layout) {
    for name in &flags.text {
        if columns.iter().all(|it| it.plain_name != plain_name(name)) {
            layout.note_unused("--text", format!("it has no column `{name}`"));
        }
    }
    if flags.decimal.is_some() && !columns.iter().any(|it| matches!(it.cells, Cells::Numbers(_))) {
        layout.note_unused("--decimal", "none of its columns is read as numbers");
    }
}
