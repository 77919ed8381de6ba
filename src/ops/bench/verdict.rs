//! Which setting to run.

use super::results::{Row, Run};
use crate::base::text::size;

/// A setting may lose this many nats a token more than the best one that fits: about 5% of perplexity.
pub const TOLERATED_LOSS: f64 = 0.05;

fn loss(row: &Row) -> f64 {
    row.loss().map_or(f64::MAX, |loss| loss.value)
}

/// Whether `other` is no worse than `row` by any of `costs`, and better by one.
pub fn dominates<const N: usize>(other: [f64; N], row: [f64; N]) -> bool {
    other != row && other.iter().zip(row).all(|(other, own)| *other <= own)
}

/// Marks the Pareto front, and recommends the fastest setting that fits and has lost no more than it may.
pub fn judge(run: &mut Run) {
    let costs = |row: &Row| [row.file_bytes.unwrap_or(0) as f64, -row.decode_tps.unwrap_or(0.0), loss(row)];
    let worked: Vec<_> = run.rows.iter().filter(|row| row.error.is_none()).cloned().collect();
    for row in &mut run.rows {
        let is_beaten = worked.iter().any(|other| other.depth == row.depth && dominates(costs(other), costs(row)));
        row.pareto = row.error.is_none() && !is_beaten;
    }
    let depth = worked.iter().map(|row| row.depth).max();
    let deepest: Vec<_> = run.rows.iter().filter(|row| row.error.is_none() && Some(row.depth) == depth).collect();
    let fitting: Vec<_> =
        deepest.iter().copied().filter(|row| run.max_memory.is_none_or(|most| row.memory() <= most)).collect();
    let Some(best) = fitting.iter().copied().min_by(|a, b| loss(a).total_cmp(&loss(b))) else {
        run.reason = match deepest.iter().map(|row| row.memory()).min() {
            Some(least) => format!(
                "Nothing fits in {}: the least is {}. Try a smaller model, quantization or depth.",
                size(run.max_memory.unwrap_or(0)),
                size(least)
            ),
            None => "No cell could be measured.".into(),
        };
        return;
    };
    let reaches = |interval: Option<[f64; 2]>, wanted: Option<f64>| {
        interval.zip(wanted).is_none_or(|([_, high], wanted)| high + 1e-9 >= wanted)
    };
    let is_sound = |row: &&Row| {
        loss(row) <= loss(best) + TOLERATED_LOSS
            && reaches(row.tool_interval, best.tool_accuracy)
            && reaches(row.needle_interval, best.needle_recall)
    };
    let sound: Vec<_> = fitting.iter().copied().filter(is_sound).collect();
    let speed = |row: &Row| row.decode().unwrap_or_default();
    let fastest = sound.iter().map(|row| speed(row)).max_by(|a, b| a.value.total_cmp(&b.value)).unwrap_or_default();
    let mut tied: Vec<_> = sound.into_iter().filter(|row| speed(row).ties(fastest)).collect();
    tied.sort_by(|a, b| loss(a).total_cmp(&loss(b)).then(speed(b).value.total_cmp(&speed(a).value)));
    let chosen = tied.first().copied().unwrap_or(best);
    run.ties = tied.iter().skip(1).map(|row| row.label(&run.rows)).collect();
    let within = run.max_memory.map(|most| format!(" in {}", size(most))).unwrap_or_default();
    let tie = format!(" Its speed is a tie with {}, and it loses the least.", run.ties.join("; "));
    run.reason = format!(
        "Run {}. Of the settings that fit{within} and come close to the best of them ({}) in quality, tool calls and recall, none writes faster.{}",
        chosen.label(&run.rows),
        best.label(&run.rows),
        if run.ties.is_empty() { "" } else { &tie }
    );
    run.recommended = Some(chosen.clone());
}
