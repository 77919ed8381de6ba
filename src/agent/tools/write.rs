//! Putting new text into a file.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Arguments, ToolContext};
use crate::base::protocol::Action;

/// Create a new file.
#[derive(Deserialize, JsonSchema)]
pub struct WriteFile {
    path: String,
    content: String,
}

impl Arguments for WriteFile {
    const NAME: &str = "write_file";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let file = cx.open_or_new(&self.path)?;
        let content = if file.text.is_empty() { self.content } else { self.content.replace("\r\n", "\n") };
        let lost =
            file.text.lines().filter(|line| !line.trim().is_empty()).take(1000).filter(|line| !content.contains(line));
        let lost = match lost.collect::<Vec<_>>()[..] {
            [] => String::new(),
            ref lines => format!(" It no longer has: {}", crate::base::text::one_line(&lines.join(" | "), 200)),
        };
        file.change(content, format!("Wrote {}.{lost}", self.path))
    }
}

/// Add lines to a file, keeping the rest.
#[derive(Deserialize, JsonSchema)]
pub struct AddLine {
    path: String,
    #[schemars(length(min = 1))]
    text: String,
    after: Option<String>,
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

impl Arguments for AddLine {
    const NAME: &str = "add_line";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let file = cx.open(&self.path)?;
        let mut lines: Vec<_> = file.text.split_terminator('\n').map(str::to_owned).collect();
        let find = |wanted: &String| {
            lines
                .iter()
                .position(|line| line.trim() == wanted.trim())
                .with_context(|| format!("{} has no line {wanted:?}", self.path))
        };
        // Some models fill in every argument, with nothing if need be.
        let [after, before] =
            [&self.after, &self.before].map(|line| line.as_ref().filter(|own| !own.trim().is_empty()));
        let at = match (after, before) {
            (Some(line), _) => find(line)? + 1,
            (None, Some(line)) => find(line)?,
            (None, None) => lines.iter().rposition(|line| !line.trim().is_empty()).map_or(0, |last| last + 1),
        };
        // The text begins a line in any case.
        let text = self.text.strip_prefix('\n').unwrap_or(&self.text);
        for (at, line) in (at..).zip(text.trim_end().lines()) {
            let neighbour = lines.get(if before.is_some() { at } else { at.saturating_sub(1) });
            lines.insert(at, as_item(line, neighbour.map_or("", String::as_str), before.is_none()));
        }
        file.change(lines.join("\n") + "\n", format!("Added to {}.", self.path))
    }
}
