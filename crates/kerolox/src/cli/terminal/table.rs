//! Results, stated once and printed as tables or as JSON.

use std::io::{self, Write};

use anyhow::Result;
use comfy_table::{CellAlignment, presets};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::{Escaped, write_json_line};

/// Rows of values. A column's name is also its key in JSON.
pub struct Table {
    columns: &'static [&'static str],
    rows: Vec<Vec<Value>>,
}

impl Table {
    /// Each row is a JSON array, with a value for each column.
    pub fn new(columns: &'static [&'static str], rows: impl IntoIterator<Item = Value>) -> Self {
        let cells = |row| match row {
            Value::Array(cells) if cells.len() == columns.len() => cells,
            row => panic!("{row} is not a row of {columns:?}"),
        };
        Self { columns, rows: rows.into_iter().map(cells).collect() }
    }

    fn render(&self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(self.columns.iter().map(|name| name.replace('_', " ").to_uppercase()));
        table.add_rows(self.rows.iter().map(|row| row.iter().map(cell)));
        for (at, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            if self.rows.iter().any(|row| row[at].is_number()) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.trim_fmt()
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::Bool(is) => if *is { "yes" } else { "no" }.into(),
        Value::String(text) => Escaped(text).to_string(),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => Escaped(other.to_string()).to_string(),
    }
}

/// An array of objects.
impl Serialize for Table {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.rows.iter().map(|row| Object(self.columns.iter().zip(row))))
    }
}

/// Pairs as a JSON object, in their order.
struct Object<I>(I);

impl<K: Serialize, V: Serialize, I: Iterator<Item = (K, V)> + Clone> Serialize for Object<I> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.clone())
    }
}

/// The choice between text for people and JSON.
#[derive(clap::Args, Clone, Copy)]
pub struct Output {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
}

impl Output {
    /// Prints a table. If it has no rows, a person is told `when_empty`.
    pub fn table(self, table: &Table, when_empty: &str) -> Result<()> {
        if table.rows.is_empty() && !self.json {
            super::note(when_empty);
            return Ok(());
        }
        self.print(|| table.render(), table)
    }

    /// Prints those of the tables that have rows, or in JSON an object with all of them.
    pub fn tables(self, tables: &[(&str, Table)], when_empty: &str) -> Result<()> {
        let shown = tables.iter().map(|(_, table)| table).filter(|table| !table.rows.is_empty());
        if shown.clone().next().is_none() && !self.json {
            super::note(when_empty);
            return Ok(());
        }
        let text = || shown.map(Table::render).collect::<Vec<_>>().join("\n\n");
        self.print(text, &Object(tables.iter().map(|(name, table)| (name, table))))
    }

    /// Prints what a command has done.
    pub fn done(self, sentence: impl AsRef<str>, json: Value) -> Result<()> {
        self.print(|| Escaped(sentence.as_ref()).to_string(), &json)
    }

    fn print(self, text: impl FnOnce() -> String, json: &impl Serialize) -> Result<()> {
        let mut out = io::BufWriter::new(io::stdout().lock());
        if self.json { write_json_line(&mut out, json) } else { writeln!(out, "{}", text()) }?;
        Ok(out.flush()?)
    }
}
