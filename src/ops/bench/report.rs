//! A run as a table, and as JSON, CSV, Markdown and HTML files.

use std::path::Path;

use anyhow::{Context, Result};
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::plots;
use super::results::{Row, Run};
use super::stats::{Figure, percent};
use crate::base::text::size;

pub const LEGEND: &str = "Read and Write are tokens a second. KL is the divergence from the unquantized model. \
                          * marks the Pareto front of size, speed and quality.";

pub fn rate(figure: Figure) -> String {
    let digits = usize::from(figure.value < 100.0);
    format!("{:.digits$} ±{:.digits$}", figure.value, figure.spread)
}

pub fn in_brief(row: &Row) -> String {
    let found = row
        .prefill_tps
        .zip(row.decode_tps)
        .map(|(read, write)| format!("reads {read:.0} and writes {write:.1} tokens/s"));
    format!(
        "{}, KV {}, depth {}: {}",
        row.quant,
        row.kv.name(),
        row.depth,
        row.error.clone().or(found).unwrap_or_default()
    )
}

/// A heading and the rows, without the columns that nothing has a figure for.
pub fn cells(run: &Run) -> Vec<Vec<String>> {
    type Column<'a> = (&'a str, &'a dyn Fn(&Row) -> Option<String>);
    let columns: [Column; 13] = [
        ("Setting", &|row| Some(format!("{}{}", row.label(&run.rows), if row.pareto { " *" } else { "" }))),
        ("Depth", &|row| Some(row.depth.to_string())),
        ("File", &|row| row.file_bytes.map(size)),
        ("RAM", &|row| row.peak_bytes.map(size)),
        ("VRAM", &|row| row.vram_bytes.filter(|bytes| *bytes > 0).map(size)),
        ("Load", &|row| row.load_ms.map(|ms| format!("{:.1} s", ms / 1e3))),
        ("Read", &|row| row.prefill().map(rate)),
        ("Write", &|row| row.decode().map(rate)),
        ("Perplexity", &|row| row.perplexity.map(|value| format!("{value:.2}"))),
        ("KL", &|row| row.divergence().map(|kl| format!("{:.4} ±{:.4}", kl.value, kl.spread))),
        ("Same top", &|row| row.same_top_token.map(|share| format!("{:.1}%", 100.0 * share))),
        ("Tool calls", &|row| Some(percent(row.tool_accuracy?, row.tool_interval?))),
        ("Recall", &|row| Some(percent(row.needle_recall?, row.needle_interval?))),
    ];
    let used: Vec<_> = columns.iter().filter(|(_, cell)| run.rows.iter().any(|row| cell(row).is_some())).collect();
    let line = |row| used.iter().map(|(_, cell)| cell(row).unwrap_or("–".into())).collect();
    [used.iter().map(|(name, _)| name.to_string()).collect()].into_iter().chain(run.rows.iter().map(line)).collect()
}

/// A sentence for each cell that could not be measured.
pub fn failures(run: &Run) -> Vec<String> {
    let failure = |row: &Row| Some(format!("{} at depth {}: {}", row.label(&run.rows), row.depth, row.error.as_ref()?));
    run.rows.iter().filter_map(failure).collect()
}

pub fn csv(run: &Run) -> Result<Vec<u8>> {
    let mut out = csv::Writer::from_writer(Vec::new());
    for (index, row) in run.rows.iter().enumerate() {
        let mut fields = Vec::new();
        for (name, value) in json!(row).as_object().into_iter().flatten() {
            match name.strip_suffix("interval") {
                Some(start) => fields
                    .extend([(format!("{start}low"), value[0].clone()), (format!("{start}high"), value[1].clone())]),
                None => fields.push((name.clone(), value.clone())),
            }
        }
        if index == 0 {
            out.write_record(fields.iter().map(|(name, _)| name))?;
        }
        out.write_record(fields.iter().map(|(_, value)| match value {
            Value::Null => String::new(),
            // A spreadsheet would run it as a formula.
            Value::String(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => format!("'{text}"),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }))?;
    }
    Ok(out.into_inner()?)
}

/// Text that Markdown shows as it is. An underscore inside a word already is.
fn markdown(text: String) -> String {
    let escape = |c: char| if "\\`*[]<>|&~$".contains(c) { format!("\\{c}") } else { c.to_string() };
    text.replace(['\n', '\r'], " ").chars().map(escape).collect()
}

pub fn write(run: &Run, folder: &Path) -> Result<()> {
    let plots = plots::all(run)?;
    let chosen = run.rows.iter().position(|row| Some(row) == run.recommended.as_ref());
    let facts = json!({
        "run": run, "cells": cells(run), "chosen": chosen, "failures": failures(run), "plots": plots, "legend": LEGEND,
        "tolerated": super::verdict::TOLERATED_LOSS,
    });
    let mut jinja = minijinja::Environment::new();
    jinja.add_filter("md", markdown);
    jinja.add_template("method", include_str!("method.j2"))?;
    let mut files =
        vec![("results.json".to_owned(), serde_json::to_vec_pretty(run)?), ("results.csv".to_owned(), csv(run)?)];
    // The name's ending turns HTML escaping on.
    for (name, source) in [("report.md", include_str!("report.md.j2")), ("report.html", include_str!("report.html.j2"))]
    {
        let method = jinja.get_template("method")?.render(Serde(&facts))?;
        let mut facts = facts.clone();
        facts["method"] = method.trim().split("\n\n").collect();
        files.push((name.to_owned(), (jinja.render_named_str(name, source, Serde(&facts))? + "\n").into_bytes()));
    }
    files.extend(plots.into_iter().map(|plot| (plot.file, plot.svg.into_bytes())));
    let write = |(name, bytes): &(String, Vec<u8>)| {
        std::fs::write(folder.join(name), bytes)
            .with_context(|| format!("Cannot write {}", folder.join(name).display()))
    };
    files.iter().try_for_each(write)
}
