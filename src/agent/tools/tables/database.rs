//! Sheets as the tables of a throwaway SQLite database.

use anyhow::Result;
use rusqlite::Connection;
use rusqlite::limits::Limit;
use rusqlite::types::Value;

use super::cells::Kind;
use super::sheet::Sheet;
use crate::base::text::{count, one_line};

const MAX_VALUE_BYTES: i32 = 10_000_000;

/// A heading or a file's name as SQL takes it without quotes.
pub fn identifier(text: &str) -> String {
    let text = text.replace('%', " pct ");
    let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name = words.join("_");
    if name.starts_with(|c: char| c.is_ascii_digit()) { format!("_{name}") } else { name }
}

pub struct Table {
    pub name: String,
    pub sheet: Sheet,
    /// The name in SQL of each of the sheet's columns.
    pub columns: Vec<String>,
    /// For each column, the rows whose cell could not be read as its kind.
    unread: Vec<Vec<usize>>,
}

impl Table {
    pub fn new(name: String, sheet: Sheet) -> Result<Self> {
        let (trial, mut columns) = (Connection::open_in_memory()?, Vec::<String>::new());
        for (at, column) in sheet.columns.iter().enumerate() {
            let mut own =
                Some(identifier(&column.heading)).filter(|own| !own.is_empty()).unwrap_or(format!("column_{}", at + 1));
            let is_reserved =
                |own: &str| trial.prepare(&format!("WITH t({own}) AS (SELECT 1) SELECT {own} FROM t")).is_err();
            while is_reserved(&own) || columns.iter().any(|other| other.to_lowercase() == own.to_lowercase()) {
                own.push('_');
            }
            columns.push(own);
        }
        Ok(Self { name, unread: vec![Vec::new(); columns.len()], columns, sheet })
    }

    /// The column that a query means by a name: its own in SQL, or its heading.
    pub fn column(&self, name: &str) -> Option<usize> {
        let (lower, plain) = (name.to_lowercase(), identifier(name).to_lowercase());
        (self.sheet.columns.iter().position(|column| column.heading.to_lowercase() == lower))
            .or_else(|| self.columns.iter().position(|own| own.to_lowercase() == lower))
            .or_else(|| self.columns.iter().position(|own| own.to_lowercase() == plain))
    }

    /// Its name, its columns with their types, and its length.
    pub fn outline(&self) -> String {
        let column = |(name, column): (&String, &super::sheet::Column)| match column.kind {
            Kind::Text => format!("{name} TEXT"),
            Kind::Number { .. } => format!("{name} REAL"),
            Kind::Date { .. } => format!("{name} DATE"),
        };
        let columns: Vec<_> = self.columns.iter().zip(&self.sheet.columns).map(column).collect();
        let has_dates = self.sheet.columns.iter().any(|column| matches!(column.kind, Kind::Date { .. }));
        let (rows, dates) = (count(self.sheet.rows.len(), "row"), if has_dates { ", dates as YYYY-MM-DD" } else { "" });
        format!("CREATE TABLE {} ({}); -- {rows}{dates}", self.name, columns.join(", "))
    }

    /// What the reader of a result has to know about a column that went into it.
    pub fn caveats(&self, at: usize) -> impl Iterator<Item = String> {
        let (name, unread) = (&self.columns[at], &self.unread[at]);
        let doubt = self.sheet.columns[at].doubt.iter().map(move |doubt| format!("{name} {doubt}."));
        doubt.chain(unread.first().map(|row| {
            let (cells, cell) = (count(unread.len(), "cell"), one_line(self.sheet.cell(*row, at), 60));
            format!("{cells} of {name} could not be read, such as {cell:?}, and went in as NULL. {name}_text has them as written.")
        }))
    }

    pub fn load(&mut self, database: &Connection) -> Result<()> {
        let mut declared = Vec::new();
        for (name, column) in self.columns.iter().zip(&self.sheet.columns) {
            declared.push(format!(
                "\"{name}\" {} COLLATE NOCASE",
                if matches!(column.kind, Kind::Number { .. }) { "REAL" } else { "TEXT" }
            ));
        }
        database.execute(&format!("CREATE TABLE \"{}\" ({})", self.name, declared.join(", ")), [])?;
        let marks = vec!["?"; self.columns.len()].join(", ");
        let mut insert = database.prepare(&format!("INSERT INTO \"{}\" VALUES ({marks})", self.name))?;
        for row in self.sheet.rows.iter().copied() {
            let values = self.sheet.columns.iter().enumerate().map(|(at, column)| match self.sheet.cell(row, at) {
                "" => Value::Null,
                cell => column.kind.read(cell).unwrap_or_else(|| {
                    self.unread[at].push(row);
                    Value::Null
                }),
            });
            insert.execute(rusqlite::params_from_iter(values))?;
        }
        for (at, name) in self.columns.iter().enumerate().filter(|(at, _)| !self.unread[*at].is_empty()) {
            if self.column(&format!("{name}_text")).is_none() {
                database
                    .execute(&format!("ALTER TABLE \"{}\" ADD \"{name}_text\" TEXT COLLATE NOCASE", self.name), [])?;
                let mut update =
                    database.prepare(&format!("UPDATE \"{}\" SET \"{name}_text\" = ? WHERE rowid = ?", self.name))?;
                for (row, id) in self.sheet.rows.iter().zip(1_i64..) {
                    update.execute((self.sheet.cell(*row, at), id))?;
                }
            }
        }
        Ok(())
    }
}

/// An empty database that reaches no other file. What outgrows its cache goes to a temporary one.
pub fn open() -> Result<Connection> {
    let database = Connection::open("")?;
    database.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    database.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
    // Otherwise a misspelled column in double quotes is taken for a text.
    database.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    database.execute_batch("PRAGMA journal_mode = OFF; BEGIN")?;
    Ok(database)
}
