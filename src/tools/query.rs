//! Totals, counts and extremes of a table.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::grounding::{one_of, only, texts};
use super::{Arguments, Desk, Table, reading};
use crate::protocol::{Action, Scene};
use crate::search::{self, words};
use crate::text::{count, number};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Operation {
    Sum,
    Average,
    Count,
    Max,
    Min,
}
use Operation::{Average, Count, Max, Min, Sum};

/// Sum, average, count, max or min of a table.
#[derive(Deserialize, JsonSchema)]
pub struct QueryCsv {
    path: String,
    operation: Operation,
    column: Option<String>,
    /// Conditions such as "city = Oslo", "price > 5" or "date has 2025-03"
    #[serde(default, rename = "where")]
    conditions: Vec<String>,
    /// A column whose values group the rows
    by: Option<String>,
}

/// The indexes of the rows that meet every condition. Several `=` on one column mean any of them.
fn select(table: &Table, conditions: &[String]) -> Result<Vec<usize>> {
    let mut tests: BTreeMap<_, Vec<bool>> = BTreeMap::new();
    for (place, condition) in conditions.iter().enumerate() {
        let splits = [" != ", " >= ", " <= ", " = ", " > ", " < ", " has "]
            .into_iter()
            .filter_map(|sign| Some((condition.split_once(sign)?, sign.trim())));
        let Some(((name, value), sign)) = splits.min_by_key(|((name, _), _)| name.len()) else {
            bail!("write {condition:?} like \"city = Oslo\" or \"price > 5\"")
        };
        let (column, value) = (table.column(name)?, value.trim().to_lowercase());
        let numbers = table.numbers(column);
        let passes = tests
            .entry((column, if sign == "=" { 0 } else { place + 1 }))
            .or_insert_with(|| vec![false; table.rows.len()]);
        for (index, row) in table.rows.iter().enumerate() {
            let cell = row[column].to_lowercase();
            let order = match value.parse::<f64>() {
                Ok(value) => numbers[index].map(|own| own.total_cmp(&value)),
                Err(_) => Some(cell.cmp(&value)),
            };
            passes[index] |= match sign {
                "has" => cell.contains(&value),
                "!=" => order.is_none_or(|order| order.is_ne()),
                _ => order.is_some_and(|order| sign.contains(['<', '=', '>'][(order as i8 + 1) as usize])),
            };
        }
    }
    // A spreadsheet's own row of totals would count everything twice.
    let is_total = |index: usize| {
        index + 1 == table.rows.len()
            && table.rows[index]
                .iter()
                .find(|cell| !cell.is_empty())
                .is_some_and(|cell| ["total", "totals", "sum", "grand total"].contains(&words::plain(cell).as_str()))
    };
    Ok((0..table.rows.len()).filter(|index| !is_total(*index) && tests.values().all(|passes| passes[*index])).collect())
}

impl QueryCsv {
    fn answer(&self, table: &Table) -> Result<String> {
        let rows = select(table, &self.conditions)?;
        let scope = if self.conditions.is_empty() {
            String::new()
        } else {
            format!(" where {}", self.conditions.join(" and "))
        };
        if rows.is_empty() || self.operation == Count && self.by.is_none() {
            return Ok(format!("{} has {}{scope}.", self.path, count(rows.len(), "row")));
        }
        let column =
            self.column.as_deref().filter(|_| self.operation != Count).map(|name| table.column(name)).transpose()?;
        ensure!(
            column.is_some() || self.by.is_some() && ![Sum, Average].contains(&self.operation),
            "give the column to work on"
        );
        let (name, numbers) = column
            .map_or(("rows", vec![Some(1.0); table.rows.len()]), |index| (&table.columns[index], table.numbers(index)));
        let values: Vec<_> = rows.iter().filter_map(|row| Some((&table.rows[*row], numbers[*row]?))).collect();
        ensure!(!values.is_empty(), "the column {name} holds no numbers");
        let odd: Vec<_> = rows
            .iter()
            .filter(|row| numbers[**row].is_none())
            .filter_map(|row| Some(&table.rows[*row][column?]))
            .filter(|cell| !cell.is_empty())
            .collect();
        let skipped = odd
            .first()
            .map(|cell| format!(" Left out {} without a number, such as {cell:?}.", count(odd.len(), "row")))
            .unwrap_or_default();
        let combine = |values: &[f64]| match values.iter().sum::<f64>() {
            total if self.operation == Average && total.abs() >= values.len() as f64 => {
                (total / values.len() as f64 * 1e4).round() / 1e4
            }
            total if self.operation == Average => total / values.len() as f64,
            total => total,
        };
        let labelled: Vec<_> = match &self.by {
            Some(by) => {
                let (by, mut groups) = (table.column(by)?, BTreeMap::<_, (String, Vec<_>)>::new());
                values.iter().for_each(|(row, value)| {
                    groups.entry(row[by].to_lowercase()).or_insert_with(|| (row[by].clone(), Vec::new())).1.push(*value)
                });
                groups.into_values().map(|(label, values)| (label, combine(&values))).collect()
            }
            None if [Max, Min].contains(&self.operation) => {
                values.iter().map(|(row, value)| (table.record(row), *value)).collect()
            }
            None => vec![(String::new(), combine(&values.iter().map(|(_, value)| *value).collect::<Vec<_>>()))],
        };
        let what = if self.operation == Average { "average" } else { "total" };
        let text = match (self.operation, &self.by) {
            (Max | Min, by) => {
                let (word, pick): (_, fn(f64, f64) -> f64) =
                    if self.operation == Max { ("highest", f64::max) } else { ("lowest", f64::min) };
                let best = labelled.iter().map(|(_, value)| *value).reduce(pick).context("no rows")?;
                let winners: Vec<_> =
                    labelled.iter().filter(|(_, value)| *value == best).map(|(label, _)| label.as_str()).collect();
                let (total, by) = by.as_ref().map(|by| ("total ", format!("{by}: "))).unwrap_or_default();
                format!("The {word} {total}{name}{scope} is {}, for {by}{}.", number(best), winners.join("; and "))
            }
            (_, Some(by)) => {
                let parts: Vec<_> =
                    labelled.iter().map(|(label, value)| format!("{label} {}", number(*value))).collect();
                format!("The {what} {name}{scope} by {by}: {}.", parts.join(", "))
            }
            (_, None) => format!("The {what} {name}{scope} is {}.", number(labelled[0].1)),
        };
        Ok(text + &skipped)
    }
}

/// The conditions that a request states: cell values that it mentions, a month, or a bound on a number.
fn conditions(table: &Table, request: &str, measure: Option<usize>) -> Vec<String> {
    let (terms, plain, mut found) = (search::terms(request), format!(" {} ", words::plain(request)), Vec::new());
    let mut used = HashSet::new();
    for (index, column) in table.columns.iter().enumerate().filter(|(index, _)| !table.is_numeric(*index)) {
        let mut seen = HashSet::new();
        let cells: Vec<_> = table
            .rows
            .iter()
            .map(|row| &row[index])
            .filter(|cell| !cell.is_empty() && seen.insert(cell.to_lowercase()))
            .collect();
        let in_header = |term: &search::Term| table.columns.iter().any(|column| term.is_in(column));
        let is_said = |cell: &&&String| {
            let cell = words::plain(cell);
            !words::listed("common", &cell) && plain.contains(&format!(" {cell} "))
                || terms.iter().any(|term| !in_header(term) && term.forms(&cell).any(|form| form == cell))
        };
        let said: Vec<_> = cells.iter().filter(is_said).collect();
        for cell in &said {
            let negated = terms.iter().any(|term| term.negated && term.is_in(cell));
            used.extend(terms.iter().filter(|term| term.is_in(cell)).map(|term| &term.word));
            found.push(format!("{column} {} {cell}", if negated { "!=" } else { "=" }));
        }
        for term in terms
            .iter()
            .filter(|term| said.is_empty() && term.exact && !in_header(term) && term.word.contains(char::is_alphabetic))
        {
            if cells.iter().any(|cell| term.is_in(cell)) && used.insert(&term.word) {
                found.push(format!("{column} has {}", term.word));
            }
        }
        let month = words::list("calendar")[..12]
            .iter()
            .position(|month| terms.iter().any(|term| term.word.eq_ignore_ascii_case(month)));
        if let Some(month) = month.filter(|_| {
            cells.first().is_some_and(|cell| crate::text::head(cell, 10).parse::<jiff::civil::Date>().is_ok())
        }) {
            found.push(format!("{column} has -{:02}-", month + 1));
        }
        // "How many are paid?", of a column of yes and no.
        if let Some((term, yes)) = terms
            .iter()
            .find(|term| term.is_in(column))
            .zip(cells.iter().find(|cell| ["yes", "true", "y"].contains(&cell.to_lowercase().as_str())))
            .filter(|_| said.is_empty())
        {
            found.push(format!("{column} {} {yes}", if term.negated { "!=" } else { "=" }));
        }
    }
    for (list, sign) in [("above", ">"), ("below", "<"), ("at_least", ">="), ("at_most", "<=")] {
        let bounds = words::around(request, list)
            .into_iter()
            .filter_map(|(_, after)| words::bare(after.split(' ').next()?).replace(',', "").parse::<f64>().ok());
        found.extend(bounds.filter_map(|bound| Some(format!("{} {sign} {bound}", table.columns[measure?]))));
    }
    found
}

impl Arguments for QueryCsv {
    const NAME: &str = "query_csv";
    const READ_ONLY: bool = true;

    fn plan(self, desk: &Arc<Desk>) -> Result<Action> {
        reading(desk, move |desk| self.answer(&Table::parse(&self.path, &desk.read(&self.path)?)?))
    }

    fn ground(desk: &Desk, scene: &Scene) -> Vec<Value> {
        let Some((name, text)) =
            texts(desk, scene).find(|(name, text)| Table::is_named_as_one(name) || Table::parse(name, text).is_ok())
        else {
            return Vec::new();
        };
        // The call is offered even so, for its error to say what is wrong with the table.
        let Ok(table) = Table::parse(name, &text) else {
            return vec![json!({ "path": only(name), "operation": only(Count) })];
        };
        let cues = [("average", Average), ("max", Max), ("min", Min), ("count", Count), ("sum", Sum)];
        let cue = |text: &str| {
            cues.iter()
                .find(|(list, _)| words::says(&text.replace("at least", "").replace("at most", ""), list))
                .map(|(_, operation)| *operation)
        };
        // "And for Oslo?" asks the earlier question again.
        let question = if cue(&scene.request).is_some() {
            scene.request.clone()
        } else {
            format!("{} {}", scene.request, scene.earlier.lines().next().unwrap_or(""))
        };
        let terms = search::terms(&question);
        let mentioned = |index: &usize| terms.iter().any(|term| term.is_in(&table.columns[*index]));
        let (numeric, textual): (Vec<_>, Vec<_>) = (0..table.columns.len()).partition(|index| table.is_numeric(*index));
        let is_key = |index: &usize| {
            words::says(&table.columns[*index].replace('_', " "), "keys") || *index == 0 && numeric.len() > 1
        };
        let named: Vec<_> = numeric.iter().copied().filter(|index| mentioned(index) && !is_key(index)).collect();
        let unnamed: Vec<_> = numeric.iter().copied().filter(|index| !is_key(index)).collect();
        let measures =
            [&named, &unnamed, &numeric].into_iter().find(|all| !all.is_empty()).cloned().unwrap_or_default();
        let conditions = conditions(&table, &scene.request, measures.first().copied());
        let filters_on = |index: &usize| {
            conditions.iter().any(|condition| condition.starts_with(&format!("{} ", table.columns[*index])))
        };
        let operations = match cue(&question) {
            Some(Count) if named.iter().any(|index| !filters_on(index)) => vec![Sum],
            Some(operation) => vec![operation],
            None => vec![Sum, Count, Average, Max, Min],
        };
        let repeats =
            |index: &usize| table.rows.iter().map(|row| &row[*index]).collect::<HashSet<_>>().len() < table.rows.len();
        let groups = || textual.iter().filter(|index| repeats(index) && !filters_on(index));
        let shape = |operation: Operation| {
            let ranks = [Max, Min].contains(&operation) && !words::says(&question, "single");
            // The first column of words is taken to hold the people.
            let people = textual
                .iter()
                .find(|index| table.rows.first().is_some_and(|row| row[**index].starts_with(char::is_alphabetic)));
            let person = groups().find(|index| Some(*index) == people && ranks && words::says(&question, "who"));
            let by = groups().find(|index| mentioned(index) && (ranks || words::says(&question, "grouped"))).or(person);
            let column = (operation != Count && !measures.is_empty())
                .then(|| one_of(measures.iter().map(|index| &table.columns[*index])));
            let conditions = (!conditions.is_empty()).then(|| only(&conditions));
            json!({ "path": only(name), "operation": only(operation), "column": column, "where": conditions, "by": by.map(|index| only(&table.columns[*index])) })
        };
        operations
            .into_iter()
            .filter(|operation| !measures.is_empty() || ![Sum, Average].contains(operation))
            .map(shape)
            .collect()
    }
}
