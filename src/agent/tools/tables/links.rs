//! The columns by which the rows of one table point to those of another.

use std::collections::HashSet;

use super::cells::Kind;
use super::database::Table;

/// How many rows of a column are looked up in the other table.
const SAMPLED: usize = 200;

fn cells(table: &Table, at: usize) -> impl Iterator<Item = &str> {
    table.sheet.rows.iter().map(move |row| table.sheet.cell(*row, at)).filter(|cell| !cell.is_empty())
}

/// A column's values, if no two rows share one.
fn key(table: &Table, at: usize) -> Option<HashSet<&str>> {
    let mut values = HashSet::new();
    (cells(table, at).all(|cell| values.insert(cell)) && values.len() > 1).then_some(values)
}

/// The first column of `from` that mostly has the values of a key of `to`, and that key.
fn link(from: &Table, to: &Table) -> Option<(usize, usize)> {
    (0..to.columns.len()).find_map(|there| {
        let (values, name) = (key(to, there)?, to.columns[there].to_lowercase());
        let points = |here: &usize| {
            let sample: Vec<_> = cells(from, *here).take(SAMPLED).collect();
            let is_text = matches!(to.sheet.columns[there].kind, Kind::Text);
            // Small numbers coincide by chance.
            (is_text || from.columns[*here].to_lowercase().contains(&name))
                && 2 * sample.iter().filter(|cell| values.contains(*cell)).count() > sample.len()
        };
        // Two tables may each number their own rows.
        let fits = |here: &usize| (key(from, *here).is_some(), from.columns[*here].to_lowercase() == name);
        (0..from.columns.len()).filter(points).min_by_key(fits).map(|here| (here, there))
    })
}

/// What follows FROM in a query of both tables.
pub fn join(a: &Table, b: &Table) -> Option<String> {
    let written = |from: &Table, to: &Table| {
        let ((here, there), (a, b)) = (link(from, to)?, (&from.name, &to.name));
        Some(format!("{a} JOIN {b} ON {a}.{} = {b}.{}", from.columns[here], to.columns[there]))
    };
    // The longer table is likelier to be the one that points.
    let (a, b) = if a.sheet.rows.len() < b.sheet.rows.len() { (b, a) } else { (a, b) };
    written(a, b).or_else(|| written(b, a))
}

/// A join for each two of some tables that have one. Tables with the same columns are parts of one.
pub fn joins(tables: &[Table]) -> Vec<String> {
    let pairs = tables.iter().enumerate().flat_map(|(at, a)| tables[at + 1..].iter().map(move |b| (a, b)));
    pairs.filter(|(a, b)| a.columns != b.columns).filter_map(|(a, b)| join(a, b)).take(tables.len()).collect()
}
