//! `hestia bench quant`.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use clap::value_parser;
use serde_json::json;

use super::super::screen::Screen;
use super::super::{Output, read_text, table};
use crate::app::App;
use crate::base::config::CacheType;
use crate::base::protocol::Channel;
use crate::ops::bench::{Effort, Matrix, Sweep, report};

#[derive(clap::Args)]
pub struct Options {
    /// A catalogue name, OWNER/REPOSITORY, or an unquantized GGUF file
    model: String,
    /// Types such as F16,Q8_0,Q4_K_M, which are made if need be, or GGUF files
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    quants: Vec<String>,
    /// Cache types
    #[arg(long, value_delimiter = ',', value_name = "LIST", default_value = "f16", ignore_case = true)]
    kv: Vec<CacheType>,
    /// on, off or both
    #[arg(long, value_delimiter = ',', value_name = "LIST", value_parser = BoolishValueParser::new())]
    flash_attention: Vec<bool>,
    /// How many tokens are in the cache [default: 0,2048, or 512 with --quick]
    #[arg(long, value_delimiter = ',', value_name = "LIST", value_parser = value_parser!(u32).range(0..=1_048_576))]
    depths: Vec<u32>,
    /// Numbers of processor threads
    #[arg(long, value_delimiter = ',', value_name = "LIST", value_parser = value_parser!(u32).range(1..=512))]
    threads: Vec<u32>,
    /// Numbers of layers on the GPU
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    gpu_layers: Vec<u32>,
    /// The text for perplexity and divergence, in place of the short built-in one
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// The most chunks of 512 tokens to take from it [default: 8, or 2 with --quick]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=2000))]
    chunks: Option<u32>,
    /// How often each speed is measured [default: 5, or 3 with --quick]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100))]
    repeats: Option<u32>,
    /// How many of the built-in tool calls to try [default: 40, or 12 with --quick]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(0..=40))]
    calls: Option<u32>,
    /// Measure less, and so less exactly
    #[arg(long)]
    quick: bool,
    /// Recommend only what peaks under this, RAM and VRAM together, such as 4GB
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    max_memory: Option<u64>,
    /// Write the recommended setting to the config
    #[arg(long)]
    apply: bool,
    /// Only estimate the time and disk
    #[arg(long)]
    dry_run: bool,
    /// The folder for the reports [default: a new one under bench/ in the profile]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn memory(text: &str) -> Result<u64, &'static str> {
    // A small bare number is more likely to be gigabytes or megabytes than bytes.
    parse_size::parse_size(text)
        .ok()
        .filter(|bytes| *bytes >= 1_000_000)
        .ok_or("give a size with its unit, such as 4GB or 900MB")
}

/// Without repeats, or `usual` if there are none.
fn or<T: PartialEq>(given: impl IntoIterator<Item = T>, usual: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut all = Vec::new();
    for item in given {
        if !all.contains(&item) {
            all.push(item);
        }
    }
    if all.is_empty() { usual.into_iter().collect() } else { all }
}

pub fn run(app: &App, options: Options, screen: &mut Screen) -> Result<Output> {
    let usual = Sweep::usual(app, &options.model, options.quick);
    let given = |count: Option<u32>, usual: usize| count.map_or(usual, |count| count as usize);
    let text = match &options.text {
        Some(path) => (
            path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            read_text(path)?.replace("\r\n", "\n"),
        ),
        None => usual.text,
    };
    let named = options.quants.iter().map(|quant| quant.trim().to_owned()).filter(|quant| !quant.is_empty());
    let sweep = Sweep {
        matrix: Matrix {
            model: options.model.clone(),
            quants: or(named, usual.matrix.quants),
            kv: or(options.kv, []),
            flash_attention: or(options.flash_attention.iter().copied().map(Some), usual.matrix.flash_attention),
            depths: or(options.depths.iter().map(|depth| *depth as usize), usual.matrix.depths),
            threads: or(options.threads.iter().copied().map(Some), [None]),
            gpu_layers: or(options.gpu_layers.iter().copied().map(Some), [None]),
        },
        effort: Effort {
            chunks: given(options.chunks, usual.effort.chunks),
            repeats: given(options.repeats, usual.effort.repeats),
            calls: given(options.calls, usual.effort.calls),
            ..usual.effort
        },
        max_memory: options.max_memory,
        folder: std::path::absolute(options.out.unwrap_or(usual.folder))?,
        text,
        app,
    };
    if options.dry_run {
        return sweep.estimate().map(|estimate| Output { text: estimate.to_string(), json: json!(estimate) });
    }
    let run = sweep.run(&mut |event| screen.show(event))?;
    let failures = report::failures(&run);
    let mut lines = vec![table(&report::cells(&run)), report::LEGEND.into()];
    lines.extend(failures.iter().map(|failure| format!("Not measured: {failure}")));
    lines.push(format!("\n{}", run.reason));
    let chosen = run.recommended.as_ref().filter(|_| options.apply);
    if let Some(row) = chosen {
        let mut settings = vec![("model", Some(json!(row.model).to_string()))];
        settings
            .extend(["engine.cache_type_k", "engine.cache_type_v"].map(|key| (key, Some(json!(row.kv).to_string()))));
        settings.push(("engine.flash_attention", row.flash_attention.map(|on| on.to_string())));
        // What was not compared is left as it is.
        let compared = [
            ("engine.threads", &options.threads, row.threads),
            ("engine.gpu_layers", &options.gpu_layers, row.gpu_layers),
        ];
        settings.extend(
            compared
                .iter()
                .filter(|(_, tried, _)| !tried.is_empty())
                .map(|(key, _, n)| (*key, n.map(|n| n.to_string()))),
        );
        lines.push(super::apply(app, &settings)?);
    }
    lines.push(format!(
        "The report is {}, with Markdown, CSV and JSON beside it.",
        sweep.folder.join("report.html").display()
    ));
    let mut json = json!(run);
    (json["out"], json["applied"]) = (json!(sweep.folder.display().to_string()), json!(chosen.is_some()));
    Ok(Output { text: lines.join("\n"), json })
}
