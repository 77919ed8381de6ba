//! Two runs side by side.

use serde::Serialize;

use super::results::{Row, Run};
use super::stats::Figure;

#[derive(Serialize)]
pub struct Difference {
    pub setting: String,
    pub depth: usize,
    pub measure: &'static str,
    pub first: f64,
    pub second: f64,
    /// Of the second: `better`, `worse` or `tie`.
    pub verdict: &'static str,
}

#[derive(Serialize)]
pub struct Comparison {
    pub rows: Vec<Difference>,
    pub notes: Vec<String>,
}

fn share(value: Option<f64>, interval: Option<[f64; 2]>) -> Option<Figure> {
    // Half an interval's reach on each side, so that two shares tie when either is about within the other's interval.
    Some(Figure { value: 100.0 * value?, spread: interval.map(|[low, high]| 25.0 * (high - low))? })
}

/// Each measure's name, whether more is better, and how it is read off a row.
type Measure = (&'static str, bool, fn(&Row) -> Option<Figure>);
const MEASURES: [Measure; 7] = [
    ("read, tokens/s", true, Row::prefill),
    ("write, tokens/s", true, Row::decode),
    ("memory, MB", false, |row| row.peak_bytes.map(|_| Figure { value: row.memory() as f64 / 1e6, spread: 0.0 })),
    ("perplexity", false, |row| Some(Figure { value: row.perplexity?, spread: 0.0 })),
    ("KL divergence", false, Row::divergence),
    ("tool calls, %", true, |row| share(row.tool_accuracy, row.tool_interval)),
    ("recall, %", true, |row| share(row.needle_recall, row.needle_interval)),
];

/// Rows are paired by quantization, cache type and depth. Among several such, the one with the most other settings alike.
pub fn compare(first: &Run, second: &Run) -> Comparison {
    let facts = |run: &Run| [run.model.clone(), run.hardware.clone(), run.versions.clone()];
    let names = ["models", "machines", "versions"].into_iter().zip(facts(first).into_iter().zip(facts(second)));
    let mut notes: Vec<_> =
        names.filter(|(_, (a, b))| a != b).map(|(name, (a, b))| format!("The {name} differ: {a}, and {b}.")).collect();
    let same_text = (&first.text_hash, first.effort.chunks) == (&second.text_hash, second.effort.chunks);
    notes.extend(
        (!same_text).then(|| "The texts or their lengths differ, so perplexity and divergence are left out.".into()),
    );
    let (mut rows, mut left): (_, Vec<_>) = (Vec::new(), second.rows.iter().collect());
    let only = |row: &Row, run: &Run, which: &str| {
        format!("{} at depth {} is only in the {which}.", row.label(&run.rows), row.depth)
    };
    for row in &first.rows {
        let alike = |at: &usize| {
            let other = left[*at];
            (
                row.gpu_layers == other.gpu_layers,
                row.threads == other.threads,
                row.flash_attention == other.flash_attention,
            )
        };
        let pairs = |at: &usize| (&left[*at].quant, left[*at].kv, left[*at].depth) == (&row.quant, row.kv, row.depth);
        let Some(other) = (0..left.len()).filter(pairs).max_by_key(alike).map(|at| left.remove(at)) else {
            notes.push(only(row, first, "first"));
            continue;
        };
        for (measure, more_is_better, read) in MEASURES {
            let is_comparable = same_text || !["perplexity", "KL divergence"].contains(&measure);
            let Some((a, b)) = read(row).zip(read(other)).filter(|_| is_comparable) else { continue };
            let verdict = match (a.ties(b), (b.value > a.value) == more_is_better) {
                (true, _) => "tie",
                (false, true) => "better",
                (false, false) => "worse",
            };
            rows.push(Difference {
                setting: row.label(&first.rows),
                depth: row.depth,
                measure,
                first: a.value,
                second: b.value,
                verdict,
            });
        }
    }
    notes.extend(left.into_iter().map(|row| only(row, second, "second")));
    Comparison { rows, notes }
}
