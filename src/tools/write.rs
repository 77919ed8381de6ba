//! Putting new text into a file.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::grounding::{MAX_CHOICES, any_text, best_lines, dictated, follows, items, matching, one_of, only, texts};
use super::{Arguments, Desk, Table};
use crate::protocol::{Action, Outcome, Scene};
use crate::search::{self, words};

/// Create a file, or replace all of one.
#[derive(Deserialize, JsonSchema)]
pub struct WriteFile {
    path: String,
    content: String,
}

/// What new text may be: what a command has just printed, what the request dictates, or anything.
fn new_text(scene: &Scene) -> Option<Value> {
    let printed = scene.steps.last().filter(|step| step.call.name == "terminal" && step.outcome == Outcome::Ok);
    let dictated = dictated(&scene.request);
    match printed {
        _ if !dictated.is_empty() => Some(one_of(dictated)),
        Some(step) if step.result.ends_with("for the rest.]") => None,
        Some(step) => Some(only(format!("{}\n", step.result))),
        None => Some(listed(&scene.request).map_or_else(any_text, only)),
    }
}

/// The lines of "… with oats, figs and rice, one per line". A small model stumbles over the escapes between them.
fn listed(request: &str) -> Option<String> {
    static LIST: LazyLock<Regex> = LazyLock::new(|| {
        let each =
            r"(?:one (?:\w+ )?(?:per|to a|on each) line|(?:each )?on (?:separate|their own|its own|a separate) lines?)";
        Regex::new(&format!(r"(?i).*(?:\bwith|\blisting|\bcontaining|:) (.+?)(?: in it)?[, (]+{each}"))
            .expect("a fixed pattern")
    });
    let list = LIST.captures(request)?.get(1)?.as_str();
    let lines: Vec<_> = list
        .split(',')
        .flat_map(|part| part.split(" and "))
        .map(|item| item.trim().trim_matches(['"', '\'']))
        .filter(|item| !item.is_empty())
        .collect();
    let is_item =
        |item: &&str| item.split(' ').count() <= 3 && !words::says(item, "describing") && !words::is_path(item);
    (lines.len() > 1 && lines.iter().all(is_item)).then(|| lines.join("\n") + "\n")
}

impl Arguments for WriteFile {
    const NAME: &str = "write_file";
    const REPEATS: bool = true;

    fn plan(self, desk: &Arc<Desk>) -> Result<Action> {
        let file = desk.open_or_new(&self.path)?;
        let content = if file.text.is_empty() { self.content } else { self.content.replace("\r\n", "\n") };
        file.change(content, format!("Wrote {}.", self.path))
    }

    fn ground(desk: &Desk, scene: &Scene) -> Vec<Value> {
        let first = scene.done.is_empty();
        let replaceable =
            |(_, text): &(&str, String)| text.trim().is_empty() || words::says(&scene.request, "overwriting");
        let existing = texts(desk, scene).filter(|_| scene.named && first).find(replaceable).map(|(name, _)| name);
        let targets = || scene.new_paths.iter().filter(|path| !scene.done.iter().any(|done| done["path"] == **path));
        // A missing file that is to be read from is not one to make up.
        if targets().any(|path| scene.request.contains(&format!("from {path}"))) {
            return Vec::new();
        }
        let path = match targets().next().map(String::as_str).or(existing) {
            Some(path) => only(path),
            None if first && !scene.named && words::says(&scene.request, "keeping") => {
                matching(r"[\w-]{1,40}\.[a-z]{1,4}")
            }
            None => return Vec::new(),
        };
        let content = if words::says(&scene.request, "empty") { Some(only("")) } else { new_text(scene) };
        content.map(|content| json!({ "path": path, "content": content })).into_iter().collect()
    }
}

/// Add text to the end of a file.
#[derive(Deserialize, JsonSchema)]
pub struct AddLine {
    path: String,
    #[schemars(length(min = 1))]
    text: String,
    /// A line to put it after
    after: Option<String>,
    /// A line to put it before
    before: Option<String>,
}

static BULLET: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(\s*)(?:([-*•] )(\[[ xX]\] )?|([0-9]{1,6})([.)] ))").expect("a fixed pattern"));

/// `line` as the next item of the list that `neighbour` is in, if it is in one.
fn as_item(line: &str, neighbour: &str, is_last: bool) -> String {
    let Some(parts) = BULLET.captures(neighbour).filter(|_| !BULLET.is_match(line) && !line.starts_with('#')) else {
        return line.to_owned();
    };
    match parts.get(4).and_then(|number| number.as_str().parse::<u32>().ok()) {
        Some(number) => format!("{}{}{}{line}", &parts[1], number + u32::from(is_last), &parts[5]),
        None => format!("{}{}{}{line}", &parts[1], &parts[2], parts.get(3).map_or("", |_| "[ ] ")),
    }
}

/// Lines that each begin with a word of the request, if that is all there is to go on.
/// Left free, a small model writes out the lines that the file already has.
fn own_words(scene: &Scene, name: &str) -> Option<Value> {
    let request = &scene.request;
    let has_source = scene.files.len() > 1
        || scene.steps.iter().any(|step| step.call.arguments["path"] != name || step.call.name == "count_lines");
    let is_new = search::terms(request).iter().any(|term| !term.is_in(name));
    if has_source || !is_new || words::says(request, "composing") || !dictated(request).is_empty() {
        return None;
    }
    let tokens = request.split_whitespace().map(words::bare).map(|token| token.trim_end_matches("'s"));
    let is_dull =
        |token: &str| words::is_path(token) || words::listed("common", token) || words::listed("adding", token);
    let starts: Vec<_> =
        tokens.filter(|token| !token.is_empty() && !is_dull(token)).take(MAX_CHOICES).map(regex::escape).collect();
    let line = format!("(?i:{})[^\\n]*", starts.join("|"));
    (!starts.is_empty())
        .then(|| matching(&format!("{line}(\\n{line}){{0,{}}}", items(request).len().saturating_sub(1))))
}

impl Arguments for AddLine {
    const NAME: &str = "add_line";

    fn plan(self, desk: &Arc<Desk>) -> Result<Action> {
        let file = desk.open(&self.path)?;
        let mut lines: Vec<_> = file.text.split_terminator('\n').map(str::to_owned).collect();
        let find = |wanted: &String| {
            lines
                .iter()
                .position(|line| line.trim() == wanted.trim())
                .with_context(|| format!("{} has no line {wanted:?}", self.path))
        };
        let at = match (&self.after, &self.before) {
            (Some(line), _) => find(line)? + 1,
            (None, Some(line)) => find(line)?,
            (None, None) => lines.iter().rposition(|line| !line.trim().is_empty()).map_or(0, |last| last + 1),
        };
        for (at, line) in (at..).zip(self.text.trim_end().lines()) {
            let neighbour = lines.get(if self.before.is_some() { at } else { at.saturating_sub(1) });
            lines.insert(at, as_item(line, neighbour.map_or("", String::as_str), self.before.is_none()));
        }
        file.change(lines.join("\n") + "\n", format!("Added to {}.", self.path))
    }

    fn ground(desk: &Desk, scene: &Scene) -> Vec<Value> {
        let request = &scene.request;
        let mut files: Vec<_> = texts(desk, scene).filter(|_| scene.new_paths.is_empty()).collect();
        if files.iter().any(|(name, _)| follows(request, "destination", name)) {
            files.retain(|(name, _)| follows(request, "destination", name));
        }
        let shape = |(name, text): &(&str, String)| {
            let line_near = |list: &str| {
                words::around(request, list)
                    .last()
                    .and_then(|(_, rest)| Some(best_lines(text, rest).first()?.text.trim()))
            };
            let top = text.lines().find(|line| !line.trim().is_empty()).filter(|_| words::says(request, "top"));
            let (after, before) = (line_near("after"), line_near("before").or(top));
            let text = match Table::parse(name, text) {
                Ok(table) if dictated(request).is_empty() => {
                    let delimiter = regex::escape(&table.delimiter.to_string());
                    let cell = format!("[^{delimiter}\\n ][^{delimiter}\\n]*");
                    matching(&format!("{cell}({delimiter}({cell})?){{{}}}", table.columns.len() - 1))
                }
                _ => own_words(scene, name).or_else(|| new_text(scene))?,
            };
            Some(
                json!({ "path": only(name), "text": text, "after": after.map(only), "before": before.filter(|_| after.is_none()).map(only) }),
            )
        };
        files.iter().filter_map(shape).collect()
    }
}
