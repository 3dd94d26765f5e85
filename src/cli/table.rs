//! The API's answers, laid out for people. No payload is parsed, so none is changed or too deep.

use std::{fmt, io};

use comfy_table::presets::NOTHING;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::terminal::{inert, say, unfolded};

const CELL_CHARACTERS: usize = 60;

/// Each column's heading, and the dotted path of its value in an item.
pub(super) type Columns = &'static [(&'static str, &'static str)];

/// An object's fields, unparsed and in their order.
struct Fields<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}

/// Each value in an answer, as its dotted path and its text. A payload stays JSON.
fn flatten(path: &str, value: &RawValue, out: &mut Vec<(String, String)>) {
    const DEEPEST: usize = 4;
    let json = value.get();
    let text = if path.rsplit('.').next() == Some("data") || path.split('.').count() > DEEPEST {
        unfolded(json)
    } else if let Ok(Fields(fields)) = serde_json::from_str(json) {
        let dot = if path.is_empty() { "" } else { "." };
        return fields
            .iter()
            .for_each(|(name, it)| flatten(&format!("{path}{dot}{name}"), it, out));
    } else if let Ok(words) = serde_json::from_str::<Vec<String>>(json) {
        words.join(", ")
    } else {
        serde_json::from_str::<Option<String>>(json)
            .map_or_else(|_| json.into(), Option::unwrap_or_default)
    };
    out.push((path.into(), text));
}

fn values(item: &RawValue) -> Vec<(String, String)> {
    let mut values = Vec::new();
    flatten("", item, &mut values);
    values
}

fn cell(text: &str) -> String {
    match text.char_indices().nth(CELL_CHARACTERS) {
        Some((end, _)) => inert(&text[..end]) + "…",
        None if text.is_empty() => "-".into(),
        None => inert(text),
    }
}

/// Prints one thing in full, a field on each line.
pub(super) fn print_record(item: &RawValue) -> io::Result<()> {
    let mut values = values(item);
    values.retain(|(_, text)| !text.is_empty());
    let width = values.iter().map(|(path, _)| path.len()).max().unwrap_or(0);
    values.iter().try_for_each(|(path, text)| say(format_args!("{path:width$}  {text}")))
}

/// Rows that wait to be printed together, so that their columns line up.
pub(super) struct Table {
    columns: Columns,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A longer list is printed as several tables, to keep memory flat.
    const ROWS: usize = 1000;

    pub fn new(columns: Columns) -> Self {
        Self { columns, rows: Vec::new() }
    }

    pub fn push(&mut self, item: &RawValue) -> io::Result<()> {
        let values = values(item);
        let text = |wanted| values.iter().find(|(path, _)| path == wanted).map_or("", |it| &it.1);
        self.rows.push(self.columns.iter().map(|(_, path)| cell(text(path))).collect());
        if self.rows.len() == Self::ROWS { self.print() } else { Ok(()) }
    }

    pub fn print(&mut self) -> io::Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let mut table = comfy_table::Table::new();
        table.load_style(NOTHING).set_header(self.columns.iter().map(|(heading, _)| heading));
        table.add_rows(self.rows.drain(..));
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        table.lines().try_for_each(|line| say(line.trim_end()))
    }
}
