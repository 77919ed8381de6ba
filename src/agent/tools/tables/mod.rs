//! SQL over CSV, TSV, spreadsheets and JSON.

mod cells;
mod chart;
mod database;
mod links;
mod plot;
mod query;
mod sheet;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rusqlite::types::ValueRef;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Arguments, ToolContext};
use crate::agent::skills::shown;
use crate::base::protocol::{Action, Cancel, Permit};
use crate::base::text::{self, count};
use crate::knowledge::extract::{self, Format};
use database::{Table, identifier};
use query::Query;
use sheet::{Grid, Sheet};

pub use plot::Plot;
pub use sheet::delimited;

const MAX_RESULT_BYTES: usize = 50_000_000;
/// For the query of an export, which runs before the gate has given it a time.
const EXPORT_TIME: Duration = Duration::from_secs(120);
const SAMPLE_ROWS: usize = 3;
/// Among how many tables joins are looked for, and in files of what size.
const JOINED_TABLES: usize = 12;
const JOINED_BYTES: u64 = 5_000_000;

fn ending(name: &str) -> String {
    Path::new(name).extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub fn is_delimited(name: &str) -> bool {
    Format::of(Path::new(name)) == Format::Table
}

pub fn is_table(name: &str) -> bool {
    is_delimited(name) || Format::of(Path::new(name)) == Format::Sheets || ["json", "jsonl"].contains(&&*ending(name))
}

/// Whether a file can be queried. JSON may as well hold settings.
pub fn has_rows(cx: &ToolContext, name: &str) -> bool {
    is_table(name) && (!ending(name).starts_with("json") || tables_in(cx, name).is_ok())
}

/// Whether the folder has a file that may be a table.
pub fn are_any(cx: &ToolContext) -> bool {
    cx.workspace.list(cx.workspace.root()).files.iter().any(|name| is_table(name))
}

fn table_name(file: &str) -> String {
    identifier(&Path::new(file).with_extension("").to_string_lossy())
}

/// A file's tables. The first has the file's name, and each other that with its own after it.
fn tables_in(cx: &ToolContext, file: &str) -> Result<Vec<Table>> {
    let (text, mut sheets) = (cx.read(file)?, Vec::new());
    if Format::of(Path::new(file)) == Format::Sheets {
        for section in
            extract::read(&cx.locate(file)?, Format::Sheets, cx.library.timeout, &Cancel::default())?.sections
        {
            let (mut grid, width) = (Grid::default(), section.text.lines().map(|line| line.split('|').count()).max());
            for (line, number) in section.text.lines().zip(1..) {
                let cells = line.split('|').map(str::trim).chain(std::iter::repeat("")).take(width.unwrap_or(0));
                grid.push(cells, number);
            }
            sheets.extend(
                (!section.text.trim().is_empty()).then(|| (section.heading, Sheet::new(file, grid, ('.', true)))),
            );
        }
    } else if ending(file).starts_with("json") {
        let values = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<Vec<Value>, _>>();
        match &values.with_context(|| format!("{file} is not JSON"))?[..] {
            [Value::Array(rows)] => sheets.push((String::new(), sheet::of_objects(file, rows))),
            [Value::Object(fields)] if ending(file) == "json" => {
                let lists = fields.iter().filter(|(_, list)| list[0].is_object());
                sheets.extend(
                    lists.filter_map(|(key, list)| Some((key.clone(), sheet::of_objects(file, list.as_array()?)))),
                );
            }
            rows => sheets.push((String::new(), sheet::of_objects(file, rows))),
        }
    } else {
        sheets.push((String::new(), delimited(file, &text)));
    }
    ensure!(!sheets.is_empty(), "{file} has no table");
    let table = |(at, (own, sheet)): (usize, (String, Result<Sheet>))| {
        Table::new(
            if at == 0 { table_name(file) } else { format!("{}_{}", table_name(file), identifier(&own)) },
            sheet?,
        )
    };
    sheets.into_iter().enumerate().map(table).collect()
}

/// A line for each table of a file, as `sql` has it. `with_rows` adds its first rows.
pub fn outlines(cx: &ToolContext, file: &str, with_rows: bool) -> Result<Vec<String>> {
    let outline = |table: &Table| {
        let rows = table.sheet.rows.iter().take(if with_rows { SAMPLE_ROWS } else { 0 });
        rows.fold(table.outline(), |text, row| format!("{text}\n{}", table.sheet.line(*row)))
    };
    Ok(tables_in(cx, file)?.iter().map(outline).collect())
}

/// The first few tables of those files that are quick to read.
fn small_tables<'a>(cx: &'a ToolContext, files: impl Iterator<Item = &'a String>) -> impl Iterator<Item = Table> {
    let is_small =
        |file: &&String| cx.locate(file).is_ok_and(|path| path.metadata().is_ok_and(|own| own.len() <= JOINED_BYTES));
    let files = files.filter(|file| is_table(file) && !cx.is_guarded(file)).filter(is_small).take(JOINED_TABLES);
    files.flat_map(|file| tables_in(cx, file).unwrap_or_default()).take(JOINED_TABLES)
}

/// How the tables of some files can be joined.
pub fn joins(cx: &ToolContext, files: &[String]) -> Vec<String> {
    if matches!(files, [only] if is_delimited(only)) {
        return Vec::new();
    }
    links::joins(&small_tables(cx, files.iter()).collect::<Vec<_>>())
}

/// How to reach a column that a query has missed, if it is in a table which can be joined to one of the query's.
fn elsewhere(cx: &ToolContext, files: &[String], tables: &[Table], error: &str) -> Option<String> {
    let column = error.strip_prefix("no such column: ")?.rsplit('.').next()?;
    let is_other = |other: &Table| tables.iter().all(|table| table.name != other.name);
    small_tables(cx, files.iter()).filter(|other| is_other(other) && other.column(column).is_some()).find_map(|other| {
        let join = tables.iter().find_map(|table| links::join(table, &other))?;
        Some(format!("It is in {}, so write FROM {join}\n{}", other.name, other.outline()))
    })
}

struct Found {
    columns: Vec<String>,
    rows: Vec<Vec<Value>>,
    notes: Vec<String>,
}

fn rows_of(database: &rusqlite::Connection, query: &str) -> Result<(Vec<String>, Vec<Vec<Value>>)> {
    let mut statement = database.prepare(query).map_err(|error| match error {
        rusqlite::Error::SqlInputError { msg, .. } => anyhow!(msg),
        error => anyhow!(error.to_string()),
    })?;
    ensure!(statement.readonly(), "a query can only read; export_table writes a result to a file");
    let columns: Vec<_> = statement.column_names().map(String::from).collect();
    let (mut found, mut rows, mut bytes) = (statement.query([])?, Vec::new(), 0);
    while let Some(row) = found.next()? {
        let value = |at: usize| match row.get_ref_unwrap(at) {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(number) => number.into(),
            ValueRef::Real(number) => text::number(number).parse().unwrap_or_default(),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes).into(),
        };
        rows.push(
            (0..columns.len()).map(value).inspect(|value| bytes += 8 + value.as_str().map_or(0, str::len)).collect(),
        );
        ensure!(bytes <= MAX_RESULT_BYTES, "the result is over {}; add a LIMIT", text::size(MAX_RESULT_BYTES as u64));
    }
    Ok((columns, rows))
}

fn run(cx: &ToolContext, source: &str, time: Duration, cancel: &Cancel) -> Result<Found> {
    let (mut query, mut tables, database) = (Query::new(source)?, Vec::<Table>::new(), database::open()?);
    let mut files = cx.workspace.list(cx.workspace.root()).files;
    files.retain(|file| is_table(file));
    files.sort_by_key(|file| ending(file).starts_with("json"));
    query.name_tables(|name| {
        let (lower, base) =
            (identifier(name).to_lowercase(), |file: &str| file.rsplit('/').next().unwrap_or(file).to_owned());
        let by = |fits: &dyn Fn(&str) -> bool| files.iter().find(|file| fits(file)).cloned();
        let is_own = |file: &str| table_name(file).to_lowercase() == lower;
        let whole = (Some(name.to_owned())
            .filter(|name| (is_table(name) || name.starts_with("saved:")) && cx.locate(name).is_ok()))
        .or_else(|| by(&is_own))
        .or_else(|| by(&|file| is_own(&base(file)) || base(file).eq_ignore_ascii_case(name)))
        .or_else(|| lower.strip_prefix("saved_").map(|id| format!("saved:{id}")));
        let part =
            || by(&|file| !is_delimited(file) && lower.starts_with(&format!("{}_", table_name(file).to_lowercase())));
        let Some(file) = whole.clone().or_else(part) else { return Ok(None) };
        let own = if whole.is_some() { table_name(&file).to_lowercase() } else { lower };
        let is_it = |table: &Table| table.name.to_lowercase() == own;
        if !tables.iter().any(is_it) {
            tables.extend(tables_in(cx, &file)?.into_iter().find(is_it));
        }
        Ok(tables.iter().find(|table| is_it(table)).map(|table| table.name.clone()))
    })?;
    query.name_columns(&tables)?;
    query.check_grouping(&tables)?;
    tables.iter_mut().try_for_each(|table| table.load(&database))?;
    let (began, handle, (done, ended)) = (Instant::now(), database.get_interrupt_handle(), mpsc::channel::<()>());
    let found = std::thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_millis(50)) == Err(mpsc::RecvTimeoutError::Timeout) {
                (cancel.is_set() || began.elapsed() > time).then(|| handle.interrupt());
            }
        });
        (rows_of(&database, &query.text()), drop(done)).0
    });
    let (columns, rows) = found.map_err(|error| match &tables[..] {
        _ if began.elapsed() > time => anyhow!("the query was stopped after {} s", time.as_secs()),
        [] if files.is_empty() => anyhow!("{error:#}. The folder has no table, so answer without sql"),
        [] => anyhow!("{error:#}. The tables are {}", text::first_few(files.iter(), 20).join(", ")),
        _ => {
            let outlines = tables.iter().map(Table::outline).collect::<Vec<_>>().join("\n");
            let advice = elsewhere(cx, &files, &tables, &error.to_string());
            anyhow!("{error:#}. {}", advice.unwrap_or(format!("Use these columns: {outlines}")))
        }
    })?;
    let is_nothing = rows.len() < 2 && rows.iter().flatten().all(|value| value.is_null() || *value == 0);
    let near = if is_nothing { query.near_values(&tables) } else { Vec::new() };
    Ok(Found { columns, rows, notes: [near, query.caveats(&tables)].concat() })
}

impl Found {
    fn delimited(&self, delimiter: u8) -> Result<String> {
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(&self.columns)?;
        self.rows.iter().try_for_each(|row| writer.write_record(row.iter().map(shown)))?;
        Ok(String::from_utf8(writer.into_inner()?)?)
    }

    fn with_notes(&self, text: String) -> String {
        self.notes.iter().fold(text, |text, note| format!("{text}\n{note}"))
    }
}

/// Query CSV, Excel or JSON files with SQLite, to count, add up or rank their rows. A file is a table.
#[derive(Deserialize, JsonSchema)]
pub struct Sql {
    #[schemars(length(min = 1, max = 20_000))]
    query: String,
}

impl Arguments for Sql {
    const NAME: &str = "sql";
    const READ_ONLY: bool = true;

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let cx = cx.clone();
        let work = move |permit: &Permit| {
            let found = run(&cx, &self.query, permit.time, &permit.cancel)?;
            Ok(found.with_notes(match (&found.columns[..], &found.rows[..]) {
                (_, []) => "No row fits. Check the conditions against the rows.".into(),
                ([name], [row]) if row[0].is_null() => format!("{name} has no value, since no row fits."),
                ([name], [row]) => format!("{name} is {}.", shown(&row[0])),
                (_, rows) if permit.whole || rows.len() < 2 => found.delimited(b',')?.trim_end().to_owned(),
                (_, rows) => format!("{}({})", found.delimited(b',')?, count(rows.len(), "row")),
            }))
        };
        Ok(Action { effects: Vec::new(), run: Box::new(work) })
    }
}

/// Write the rows of an SQL query to a .csv, .tsv or .json file.
#[derive(Deserialize, JsonSchema)]
pub struct ExportTable {
    #[schemars(length(min = 1, max = 20_000))]
    query: String,
    to: String,
}

impl Arguments for ExportTable {
    const NAME: &str = "export_table";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let (file, found) = (cx.open_or_new(&self.to)?, run(cx, &self.query, EXPORT_TIME, &Cancel::default())?);
        let objects =
            found.rows.iter().map(|row| found.columns.iter().cloned().zip(row.iter().cloned()).collect::<Value>());
        let text = match &*ending(&self.to) {
            "csv" => found.delimited(b',')?,
            "tsv" => found.delimited(b'\t')?,
            "json" => format!("{:#}\n", json!(objects.collect::<Vec<_>>())),
            "jsonl" => objects.map(|object| format!("{object}\n")).collect(),
            _ => bail!("{} has to end in .csv, .tsv, .json or .jsonl", self.to),
        };
        file.change(text, found.with_notes(format!("Wrote {} to {}.", count(found.rows.len(), "row"), self.to)))
    }
}
