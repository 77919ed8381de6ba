//! A query in which files stand for tables, and headings and values are written as the files have them.

use std::sync::LazyLock;

use anyhow::{Result, bail};
use regex::Regex;
use rusqlite::types::Value;

use super::cells::Kind;
use super::database::Table;
use crate::base::text::one_line;

const COMPARISONS: [&str; 9] = ["=", "==", "!=", "<>", "<", "<=", ">", ">=", "between"];
const NEAR_VALUES: usize = 5;

pub struct Query {
    /// Without comments. White space is on the token after it.
    tokens: Vec<String>,
}

/// A token without its quotes, and the quote that it had.
fn unquoted(token: &str) -> (String, Option<char>) {
    let token = token.trim_start();
    match token.chars().next().filter(|quote| "'\"`[".contains(*quote) && token.len() > 1) {
        Some(quote) => (token[1..token.len() - 1].replace(&format!("{quote}{quote}"), &quote.to_string()), Some(quote)),
        None => (token.to_owned(), None),
    }
}

fn literal(text: &str) -> String {
    format!(" '{}'", text.replace('\'', "''"))
}

impl Query {
    pub fn new(source: &str) -> Result<Self> {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(
                r#"(?s)\s*(?:--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|\[[^\]]*\]|\w+|[<>=!]+|\S)"#,
            )
            .expect("a fixed pattern")
        });
        let all = TOKEN.find_iter(source.trim().trim_end_matches(';')).map(|token| token.as_str());
        let is_comment = |token: &str| ["--", "/*"].iter().any(|start| token.trim_start().starts_with(start));
        let query = Self { tokens: all.filter(|token| !is_comment(token)).map(String::from).collect() };
        if !["select", "with"].contains(&&*query.word(0)) {
            bail!(
                "a query has to begin with SELECT or WITH. To change a table, call export_table with its file, and a SELECT that gives it as it is to be"
            );
        }
        Ok(query)
    }

    fn word(&self, at: usize) -> String {
        self.tokens.get(at).map_or(String::new(), |token| token.trim_start().to_lowercase())
    }

    pub fn text(&self) -> String {
        self.tokens.concat()
    }

    /// Has `find` give the table for each name that stands where one may. A file's name may be several tokens.
    pub fn name_tables(&mut self, mut find: impl FnMut(&str) -> Result<Option<String>>) -> Result<()> {
        let (mut at, mut is_in_from) = (1, false);
        while at < self.tokens.len() {
            let before = self.word(at - 1);
            is_in_from = ["from", "join"].contains(&&*before)
                || is_in_from && !["where", "select", "group", "order", "on", "limit"].contains(&&*before);
            if is_in_from && ["from", "join", ","].contains(&&*before) {
                let joins = |token: &&String| !token.starts_with(|c: char| c.is_whitespace() || ",();".contains(c));
                let end = at + 1 + self.tokens[at + 1..].iter().take_while(joins).count();
                let name: String = self.tokens[at..end].iter().map(|token| unquoted(token).0).collect();
                if let Some(table) = find(&name)? {
                    self.tokens.splice(at..end, [format!(" \"{table}\"")]);
                }
            }
            at += 1;
        }
        Ok(())
    }

    /// The column that the token at a place names, with its table.
    fn column<'a>(&self, at: usize, tables: &'a [Table]) -> Option<(&'a Table, usize)> {
        let (name, quote) = unquoted(self.tokens.get(at)?);
        let is_name =
            quote != Some('\'') && (quote.is_some() || name.starts_with(|c: char| c.is_alphabetic() || c == '_'));
        let is_other = ["from", "join", "as"].contains(&&*self.word(at.wrapping_sub(1)))
            || ["(", "by", "."].contains(&&*self.word(at + 1));
        tables.iter().filter(|_| is_name && !is_other).find_map(|table| Some((table, table.column(&name)?)))
    }

    /// The column that the token at a place is compared with.
    fn compared<'a>(&self, at: usize, tables: &'a [Table]) -> Option<(&'a Table, usize)> {
        let word = |back: usize| self.word(at.wrapping_sub(back));
        let back = if word(1) == "and" && word(3) == "between" { 3 } else { 1 };
        self.column(at.checked_sub(back + 1)?, tables)
            .filter(|_| COMPARISONS.contains(&&*word(back)) || word(back) == "like")
    }

    /// Spells columns as the database has them, and values as their columns do.
    pub fn name_columns(&mut self, tables: &[Table]) -> Result<()> {
        for at in 1..self.tokens.len() {
            let (text, quote) = unquoted(&self.tokens[at]);
            let is_keyword = quote.is_none()
                && !["select", "where", "by", "(", ",", ".", "distinct", "and", "or"].contains(&&*self.word(at - 1));
            if let Some((table, column)) = self.column(at, tables).filter(|_| !is_keyword) {
                let (name, sheet) = (&table.columns[column], &table.sheet);
                let is_added =
                    ["sum", "avg", "total"].contains(&&*self.word(at.wrapping_sub(2))) && self.word(at + 1) == ")";
                let filled = || sheet.rows.iter().map(|row| sheet.cell(*row, column)).find(|cell| !cell.is_empty());
                if let Some(cell) =
                    filled().filter(|_| is_added && !matches!(sheet.columns[column].kind, Kind::Number { .. }))
                {
                    bail!("{name} holds no numbers to add up, but such as {:?}", one_line(cell, 60));
                }
                let space = if self.tokens[at].starts_with(char::is_whitespace) || quote.is_some() { " " } else { "" };
                self.tokens[at] = format!("{space}{name}");
            } else if self.word(at + 1) == "." && tables.iter().any(|table| table.name.eq_ignore_ascii_case(&text)) {
                self.tokens[at] = format!(" \"{text}\"");
            } else if let Some((table, column)) =
                self.compared(at, tables).filter(|_| matches!(quote, Some('\'' | '"')))
            {
                let own = &table.sheet.columns[column];
                let is_ranked = !["=", "==", "!=", "<>", "like"].contains(&&*self.word(at - 1));
                if let Some(doubt) = own.doubt.as_ref().filter(|_| is_ranked && own.kind == Kind::Text) {
                    bail!("{} {doubt}; ask the user which, and compare its parts with substr()", table.columns[column]);
                }
                self.tokens[at] = match own.kind.read(&text).filter(|_| self.word(at - 1) != "like") {
                    Some(Value::Real(number)) => format!(" {number}"),
                    Some(Value::Text(text)) => literal(&text),
                    _ => literal(&text),
                };
            }
        }
        Ok(())
    }

    /// Refuses a grouping that sums nothing up, for which SQLite would give the value of any one row.
    pub fn check_grouping(&self, tables: &[Table]) -> Result<()> {
        let places = |word: &'static str| (0..self.tokens.len()).filter(move |at| self.word(*at) == word);
        let group = places("group").find(|at| self.word(at + 1) == "by").filter(|_| places("(").next().is_none());
        let (Some(group), Some(from)) = (group, places("from").next()) else { return Ok(()) };
        let name = |at: usize| self.column(at, tables).map(|(table, column)| &table.columns[column]);
        let keys =
            (group + 2..self.tokens.len()).take_while(|at| !["having", "order", "limit"].contains(&&*self.word(*at)));
        // A key may also be a position or an alias.
        let keys: Option<Vec<_>> = keys.filter(|at| self.word(*at) != ",").map(name).collect();
        match keys.and_then(|keys| (1..from).filter_map(name).find(|own| !keys.contains(own))) {
            Some(own) => {
                bail!("that gives {own} of just one row in each group; use SUM({own}) or the like, or no GROUP BY")
            }
            None => Ok(()),
        }
    }

    /// What has to be said of the tables and columns that it uses.
    pub fn caveats(&self, tables: &[Table]) -> Vec<String> {
        let mut all: Vec<_> = tables.iter().flat_map(|table| table.sheet.notes.clone()).collect();
        let takes_all = (0..self.tokens.len())
            .any(|at| self.word(at + 1) == "*" && ["select", ".", ","].contains(&&*self.word(at)));
        let used: Vec<_> = (0..self.tokens.len()).filter_map(|at| self.column(at, tables)).collect();
        for table in tables {
            let is_used =
                |at: &usize| takes_all || used.iter().any(|(own, column)| own.name == table.name && column == at);
            all.extend((0..table.columns.len()).filter(is_used).flat_map(|at| table.caveats(at)));
        }
        all
    }

    /// For each text that it looks for in a column which has no such cell: the nearest that are there.
    pub fn near_values(&self, tables: &[Table]) -> Vec<String> {
        let near = |at: usize| {
            let ((table, column), (wanted, quote)) = (self.compared(at, tables)?, unquoted(&self.tokens[at]));
            let (sheet, lower) = (&table.sheet, wanted.trim_matches('%').to_lowercase());
            let shown = |row: &usize| match sheet.columns[column].kind.read(sheet.cell(*row, column)) {
                Some(Value::Text(text)) => text,
                _ => sheet.cell(*row, column).to_owned(),
            };
            let cells: std::collections::BTreeSet<_> = sheet.rows.iter().take(100_000).map(shown).collect();
            let mut cells: Vec<_> =
                cells.iter().map(|cell| (strsim::sorensen_dice(&cell.to_lowercase(), &lower), cell)).collect();
            cells.sort_by(|a, b| b.0.total_cmp(&a.0));
            let is_sought = ["=", "==", "like"].contains(&&*self.word(at - 1)) && quote == Some('\'');
            let is_there = |cell: &str| if wanted.contains('%') { cell.contains(&lower) } else { cell == lower };
            (is_sought && !cells.iter().any(|(_, cell)| is_there(&cell.to_lowercase()))).then(|| {
                let nearest: Vec<_> =
                    cells.iter().take(NEAR_VALUES).map(|(_, cell)| format!("'{}'", one_line(cell, 60))).collect();
                let has_it = |other: &usize| {
                    sheet.rows.iter().take(100_000).any(|row| is_there(&sheet.cell(*row, *other).to_lowercase()))
                };
                let (name, other) =
                    (&table.columns[column], (0..table.columns.len()).filter(|at| *at != column).find(has_it));
                match other {
                    Some(other) => {
                        format!("No {name} is '{wanted}', but the column {} has that.", table.columns[other])
                    }
                    None => format!("No {name} is '{wanted}'. The nearest are {}.", nearest.join(", ")),
                }
            })
        };
        (0..self.tokens.len()).filter_map(near).collect()
    }
}
