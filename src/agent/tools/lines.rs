//! Tools that pick lines by the words in them.

use std::sync::Arc;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::tables::is_delimited;
use super::{Arguments, ToolContext, reading};
use crate::base::protocol::Action;
use crate::base::text::count;

#[derive(Default, Deserialize, JsonSchema)]
struct Filter {
    /// Words or phrases that a line must all have
    #[serde(default)]
    with: Vec<String>,
    /// Words or phrases that it must not have
    #[serde(default)]
    without: Vec<String>,
}

/// Whether `line` has `phrase` as whole words. Case counts only if the phrase has a capital.
fn has(line: &str, phrase: &str) -> bool {
    let line = if phrase.contains(char::is_uppercase) { line.into() } else { line.to_lowercase() };
    let in_word = |c: char| c.is_alphanumeric() && c < '\u{2e80}';
    line.match_indices(phrase).any(|(at, _)| {
        !(line[..at].ends_with(in_word) && phrase.starts_with(in_word)
            || line[at + phrase.len()..].starts_with(in_word) && phrase.ends_with(in_word))
    })
}

/// The lines of a file, with their ends. A table's row is one, whatever line breaks its quoted cells have.
fn records<'a>(name: &str, text: &'a str) -> Vec<&'a str> {
    let (is_table, mut is_quoted) = (is_delimited(name) && text.matches('"').count().is_multiple_of(2), false);
    let ends = |c: char| {
        is_quoted ^= is_table && c == '"';
        c == '\n' && !is_quoted
    };
    text.split_inclusive(ends).collect()
}

impl Filter {
    fn accepts(&self, line: &str) -> bool {
        self.with.iter().all(|phrase| has(line, phrase)) && !self.without.iter().any(|phrase| has(line, phrase))
    }

    fn is_empty(&self) -> bool {
        self.with.is_empty() && self.without.is_empty()
    }

    /// The lines that are picked and the others, with their ends. A line given whole picks only itself.
    fn split<'a>(&self, name: &str, text: &'a str) -> (Vec<&'a str>, Vec<&'a str>) {
        let is_given = |line: &str| self.without.is_empty() && self.with == [line.trim()];
        let whole = text.lines().any(is_given);
        records(name, text).into_iter().partition(|line| {
            if whole { is_given(line) } else { self.is_empty() || !line.trim().is_empty() && self.accepts(line) }
        })
    }

    fn describe(&self) -> String {
        let part = |word: &str, phrases: &[String]| {
            if phrases.is_empty() { String::new() } else { format!(" {word} {}", phrases.join(" and ")) }
        };
        part("with", &self.with) + &part("without", &self.without)
    }
}

/// Count lines.
#[derive(Deserialize, JsonSchema)]
pub struct CountLines {
    path: String,
    #[serde(flatten)]
    filter: Filter,
}

impl Arguments for CountLines {
    const NAME: &str = "count_lines";
    const READ_ONLY: bool = true;

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        reading(cx, move |cx| {
            let text = cx.read(&self.path)?;
            let lines = records(&self.path, &text)
                .into_iter()
                .filter(|line| !line.trim().is_empty() && self.filter.accepts(line))
                .count();
            let blank = if self.filter.is_empty() && text.trim_end().contains("\n\n") {
                ", not counting blank ones"
            } else {
                ""
            };
            Ok(format!("{} has {}{}{blank}.", self.path, count(lines, "line"), self.filter.describe()))
        })
    }
}

/// Remove lines from a file.
#[derive(Deserialize, JsonSchema)]
pub struct RemoveLines {
    path: String,
    #[serde(flatten)]
    filter: Filter,
}

impl Arguments for RemoveLines {
    const NAME: &str = "remove_lines";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        ensure!(!self.filter.is_empty(), "say which lines, by giving with or without");
        let file = cx.open(&self.path)?;
        let (picked, rest) = self.filter.split(&self.path, &file.text);
        ensure!(!picked.is_empty(), "{} has no line{}", self.path, self.filter.describe());
        let (after, report) = (rest.concat(), format!("Removed {} from {}.", count(picked.len(), "line"), self.path));
        file.change(after, report)
    }
}

#[derive(Deserialize, JsonSchema)]
struct Transfer {
    from: String,
    to: String,
    #[serde(flatten)]
    filter: Filter,
}

impl Transfer {
    /// The action that adds the lines to `to`, and the text that `from` has without them.
    fn copy(&self, cx: &ToolContext, text: &str, verb: &str) -> Result<(Action, String)> {
        let target = cx.open_or_new(&self.to)?;
        ensure!(cx.locate(&self.from)? != cx.workspace.resolve(&self.to)?, "from and to are the same file");
        let header = text.split_inclusive('\n').next().filter(|_| is_delimited(&self.from)).unwrap_or("");
        let (picked, rest) = self.filter.split(&self.from, &text[header.len()..]);
        ensure!(!picked.is_empty(), "{} has no line{}", self.from, self.filter.describe());
        let start = if target.text.is_empty() && is_delimited(&self.to) { header } else { &target.text };
        let ended =
            |text: &str| if text.is_empty() || text.ends_with('\n') { text.to_owned() } else { format!("{text}\n") };
        let (after, report) = (
            ended(start) + &ended(&picked.concat()),
            format!("{verb} {} to {}.", count(picked.len(), "line"), self.to),
        );
        Ok((target.change(after, report)?, header.to_owned() + &rest.concat()))
    }
}

/// Copy lines to the end of another file.
#[derive(Deserialize, JsonSchema)]
pub struct CopyLines(Transfer);

impl Arguments for CopyLines {
    const NAME: &str = "copy_lines";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        Ok(self.0.copy(cx, &cx.read(&self.0.from)?, "Copied")?.0)
    }
}

/// Move lines to the end of another file.
#[derive(Deserialize, JsonSchema)]
pub struct MoveLines(Transfer);

impl Arguments for MoveLines {
    const NAME: &str = "move_lines";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let source = cx.open(&self.0.from)?;
        let (copy, rest) = self.0.copy(cx, &source.text, "Moved")?;
        let remove = source.change(rest, String::new())?;
        let run = move |permit: &_| (copy.run)(permit).and_then(|report| (remove.run)(permit).map(|_| report));
        Ok(Action { effects: [copy.effects, remove.effects].concat(), run: Box::new(run) })
    }
}

/// Sort a file's lines.
#[derive(Deserialize, JsonSchema)]
pub struct SortLines {
    path: String,
    #[serde(default)]
    reverse: bool,
    /// Leave it out, unless another file is named for the result
    to: Option<String>,
}

impl Arguments for SortLines {
    const NAME: &str = "sort_lines";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let (text, to) = (cx.read(&self.path)?, self.to.as_ref().unwrap_or(&self.path));
        ensure!(!is_delimited(&self.path), "{} is a table; export_table writes it sorted by a column", self.path);
        let mut lines: Vec<_> = text.trim_end().lines().collect();
        let number = |line: &str| {
            line.split_whitespace().next().and_then(|word| word.parse::<f64>().ok()).unwrap_or(f64::INFINITY)
        };
        lines.sort_by_cached_key(|line| line.to_lowercase());
        lines.sort_by(|a, b| number(a).total_cmp(&number(b)));
        if self.reverse {
            lines.reverse();
        }
        cx.open_or_new(to)?.change(lines.join("\n") + "\n", format!("Sorted {} into {to}.", count(lines.len(), "line")))
    }
}
