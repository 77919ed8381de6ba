//! A chart of a table's columns. The model names them, and code does the rest.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::chart::{Axis, Chart, Kind, MOST_SERIES};
use super::{EXPORT_TIME, Found, ending, run};
use crate::agent::skills::shown;
use crate::agent::tools::{Arguments, ToolContext};
use crate::base::protocol::{Action, Cancel, Effect};
use crate::base::text::{count, one_line};

const MOST_ROWS: usize = 500_000;
const MOST_NAMES: usize = 40;

/// Draw a chart of a table's columns, as a .png file.
#[derive(Deserialize, JsonSchema)]
pub struct Plot {
    /// the table's file
    path: String,
    /// the column along the bottom
    x: String,
    /// the columns to draw
    #[schemars(length(min = 1, max = 12))]
    y: Vec<String>,
    /// a column whose values each get a line
    group: Option<String>,
    #[serde(default)]
    kind: Kind,
    to: String,
}

/// The place of a name among those seen so far, up to `most`.
fn place(names: &mut Vec<String>, name: String, most: usize) -> Option<usize> {
    let at = names.iter().position(|own| *own == name).unwrap_or(names.len());
    names.extend((at == names.len()).then_some(name));
    (at < most).then_some(at)
}

impl Plot {
    fn query(&self) -> String {
        let quoted = |name: &String| format!("`{}`", name.replace('`', "``"));
        let columns: Vec<_> = [&self.x].into_iter().chain(&self.y).chain(&self.group).map(quoted).collect();
        format!("SELECT {} FROM {} LIMIT {}", columns.join(", "), quoted(&self.path), MOST_ROWS + 1)
    }

    fn axis(&self, rows: &[Vec<Value>]) -> Axis {
        let all = |fits: fn(&Value) -> bool| rows.iter().all(|row| row[0].is_null() || fits(&row[0]));
        match self.kind {
            Kind::Bar => Axis::Names(Vec::new()),
            _ if all(Value::is_number) => Axis::Numbers,
            _ if all(|x| x.as_str().and_then(Axis::day).is_some()) => Axis::Days,
            _ => Axis::Names(Vec::new()),
        }
    }

    /// With the number of values that are missing.
    fn chart(&self, Found { rows, .. }: &Found) -> Result<(Chart, usize)> {
        ensure!(rows.len() <= MOST_ROWS, "it has over {MOST_ROWS} rows; write fewer to a file with export_table");
        let (mut axis, mut names, mut series, mut missing) = (self.axis(rows), Vec::new(), Vec::<Vec<_>>::new(), 0);
        for (row, (column, at)) in rows.iter().flat_map(|row| self.y.iter().zip(1..).map(move |own| (row, own))) {
            let y = match &row[at] {
                Value::String(text) => {
                    bail!("y has to be numbers, and {column} holds such as {:?}", one_line(text, 40))
                }
                y => y.as_f64(),
            };
            let x = match &mut axis {
                _ if row[0].is_null() => None,
                Axis::Numbers => row[0].as_f64(),
                Axis::Days => row[0].as_str().and_then(Axis::day),
                Axis::Names(all) => match place(all, shown(&row[0]), MOST_NAMES) {
                    Some(at) => Some(at as f64),
                    None => bail!("{} has over {MOST_NAMES} values, too many to name along the bottom", self.x),
                },
            };
            let group = self.group.as_ref().and(row.last()).map(shown);
            let name = [group.clone(), (group.is_none() || self.y.len() > 1).then(|| column.clone())];
            let Some(own) = place(&mut names, name.into_iter().flatten().collect::<Vec<_>>().join(" "), MOST_SERIES)
            else {
                bail!("that makes over {MOST_SERIES} series; group has to be a column with few values, or be left out")
            };
            series.resize(names.len(), Vec::new());
            missing += usize::from(x.zip(y).inspect(|point| series[own].push(*point)).is_none());
        }
        series.iter_mut().for_each(|points| points.sort_by(|a: &(f64, f64), b| a.0.total_cmp(&b.0)));
        let repeats = series.iter().any(|points| points.windows(2).any(|pair| pair[0].0 == pair[1].0));
        ensure!(
            !repeats || self.kind != Kind::Line || self.group.is_some(),
            "several rows have the same {}, so one line cannot show them. Give the column that tells them apart as group, \
             or use kind scatter",
            self.x
        );
        ensure!(series.iter().any(|points| !points.is_empty()), "no row has values for both x and y");
        if self.kind == Kind::Bar {
            let sums = |points: &[(f64, f64)]| {
                points.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, same.iter().map(|own| own.1).sum())).collect()
            };
            series = series.iter().map(|points| sums(points)).collect();
        }
        let y = self.y.join(", ");
        let labels = [self.x.clone(), if repeats && self.kind == Kind::Bar { format!("Σ {y}") } else { y }];
        Ok((Chart { kind: self.kind, axis, labels, series: names.into_iter().zip(series).collect() }, missing))
    }
}

impl Arguments for Plot {
    const NAME: &str = "plot";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let path = cx.workspace.resolve(&self.to)?;
        ensure!(ending(&self.to) == "png", "{} has to end in .png", self.to);
        ensure!(!path.exists(), "{} exists; give another name", self.to);
        let plot = Self { group: self.group.filter(|name| !name.is_empty()), ..self };
        let found = run(cx, &plot.query(), EXPORT_TIME, &Cancel::default())?;
        let (chart, missing) = plot.chart(&found)?;
        let (names, [x, y]): (Vec<_>, _) = (chart.series.iter().map(|own| own.0.as_str()).collect(), &chart.labels);
        let gaps = if missing > 0 { format!(" It lacks {}.", count(missing, "empty value")) } else { String::new() };
        let told =
            format!("Drew {y} against {x} in {}, with {} series: {}.{gaps}", plot.to, names.len(), names.join(", "));
        let (told, effects) =
            (found.with_notes(told), vec![Effect::Write { path: path.clone(), before: None, after: String::new() }]);
        let draw = move |_: &_| {
            let picture = chart.png()?;
            path.parent().into_iter().try_for_each(std::fs::create_dir_all)?;
            crate::base::config::overwrite(&path, &picture)?;
            Ok(told)
        };
        Ok(Action { effects, run: Box::new(draw) })
    }
}
