//! How much sooner a 4,096-token session gives its first token in a new process than with the cache deleted.
//!
//!     cargo bench --bench resume [-- MODEL]

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const TOKENS: u64 = 4096;
const TARGET: f64 = 15.0;

fn ask(root: &Path, model: &str, session: Option<&str>, text: &str) -> Result<Value> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hestia"));
    command
        .args(["ask", "--json", "--max-tokens", "24", "--model", model, text])
        .args(session.map(|id| format!("--session={id}")));
    let output =
        command.current_dir(root.join("work")).env("HESTIA_HOME", root.join("home")).stdin(Stdio::null()).output()?;
    let reply: Value = serde_json::from_slice(&output.stdout)?;
    ensure!(reply["stop"] != "error", "{}", reply["error"]);
    Ok(reply)
}

/// A few hundred tokens of text, the same on every run.
fn diary(random: &mut fastrand::Rng) -> String {
    let parts = [
        ["The baker", "A neighbour", "My cousin"],
        ["painted", "sold", "mended"],
        ["a blue door.", "the old cart.", "two chairs."],
    ];
    let sentences: Vec<_> = (0..50).map(|_| parts.map(|words| words[random.usize(..3)]).join(" ")).collect();
    format!("Give this story a title: {}", sentences.join(" "))
}

fn main() -> Result<()> {
    let model = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or("smollm2-1.7b".into());
    let (root, mut random) = (tempfile::tempdir()?, fastrand::Rng::with_seed(1));
    let root = root.path();
    std::fs::create_dir(root.join("work"))?;
    let mut reply = ask(root, &model, None, &diary(&mut random))?;
    let session = reply["session"].as_str().context("no session")?.to_owned();
    while reply["usage"]["prompt_tokens"].as_u64() < Some(TOKENS) {
        reply = ask(root, &model, Some(&session), &diary(&mut random))?;
    }
    let measure = |label: &str| {
        let usage = &ask(root, &model, Some(&session), "thanks, that is all")?["usage"];
        println!(
            "{label}: first token after {} ms, {} of {} tokens cached",
            usage["first_token_ms"], usage["cached_tokens"], usage["prompt_tokens"]
        );
        usage["first_token_ms"].as_f64().context("no first token")
    };
    let mut warm = [measure("with the cache")?, measure("with the cache")?, measure("with the cache")?];
    warm.sort_by(f64::total_cmp);
    std::fs::remove_dir_all(root.join("home/cache"))?;
    let ratio = measure("cache deleted")? / warm[1];
    println!("{model}: {ratio:.1} times sooner (the target is {TARGET})");
    ensure!(ratio >= TARGET, "the target is missed");
    Ok(())
}
