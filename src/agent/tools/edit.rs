//! Changing part of a file.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Arguments, ToolContext};
use crate::base::protocol::Action;
use crate::base::text;

/// The likeness from which other text is shown in the place of what is not there.
const NEAR: f64 = 0.3;

/// Change or remove part of a file: new takes the place of old.
#[derive(Deserialize, JsonSchema)]
pub struct EditFile {
    path: String,
    /// Whole lines, copied from the file
    old: String,
    /// Those lines as they are to be
    new: String,
    #[serde(default)]
    all: bool,
    under: Option<String>,
}

/// Where `old` is in `text`. Places where it is a whole line come before whole words, and those before any.
fn places(text: &str, old: &str, all: bool) -> Vec<usize> {
    let found: Vec<_> = text.match_indices(old).map(|(at, _)| at).collect();
    let bounded = |is_edge: &dyn Fn(&str, &str) -> bool| {
        found.iter().copied().filter(|at| is_edge(&text[..*at], &text[at + old.len()..])).collect::<Vec<_>>()
    };
    let lines = bounded(&|before, after| {
        let (before, after) = (before.trim_end_matches([' ', '\t']), after.trim_start_matches([' ', '\t', '\r']));
        !all && (before.is_empty() || before.ends_with('\n')) && (after.is_empty() || after.starts_with('\n'))
    });
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let words = bounded(&|before, after| {
        !(before.ends_with(in_word) && old.starts_with(in_word) || after.starts_with(in_word) && old.ends_with(in_word))
    });
    [lines, words].into_iter().find(|places| !places.is_empty()).unwrap_or(found)
}

/// The stretch of `text` that differs from `old` only in white space, or else the lines that are most like it.
fn nearest(text: &str, old: &str) -> Option<String> {
    let solid: Vec<_> = old.chars().filter(|c| !c.is_whitespace()).map(|c| regex::escape(&c.to_string())).collect();
    let spaced = regex::Regex::new(&solid.join(r"\s*")).ok().filter(|_| !solid.is_empty());
    if let Some(found) = spaced.and_then(|spaced| spaced.find(text)) {
        return Some(found.as_str().to_owned());
    }
    let (lines, old): (Vec<_>, _) = (text.lines().take(5000).collect(), text::head(old.trim(), 400).to_lowercase());
    let stretches = lines.windows(old.lines().count().clamp(1, lines.len().max(1))).map(|lines| lines.join("\n"));
    let likeness = |stretch: &String| strsim::sorensen_dice(&text::head(stretch, 800).to_lowercase(), &old);
    let scored = stretches.map(|stretch| (likeness(&stretch), stretch)).filter(|(score, _)| *score >= NEAR);
    scored.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, stretch)| text::head(&stretch, 800).to_owned())
}

/// `text` with `new` for each stretch of `length` bytes. A whole line that gives way to nothing goes with its end.
fn replaced(text: &str, places: &[usize], length: usize, new: &str) -> String {
    let (mut after, mut done) = (String::new(), 0);
    for at in places.iter().copied() {
        let (before, rest) = (&text[done.min(at)..at], &text[at + length..]);
        // In a file that mixes line ends, new lines end as this one does.
        let end = if rest.split_once('\n').is_some_and(|cut| cut.0.ends_with('\r')) { "\r\n" } else { "\n" };
        let is_line = (at == 0 || text[..at].ends_with('\n')) && !text[..at + length].ends_with('\n');
        after.extend([before, &new.replace('\n', end)]);
        done = at + length + if new.is_empty() && is_line && rest.starts_with(end) { end.len() } else { 0 };
    }
    after + &text[done..]
}

impl Arguments for EditFile {
    const NAME: &str = "edit_file";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        ensure!(!self.old.is_empty(), "old is empty; add_line adds to a file, and write_file makes a new one");
        let (file, path) = (cx.open(&self.path)?, &self.path);
        let [old, new] = [&self.old, &self.new].map(|text| text.replace("\r\n", "\n"));
        ensure!(old != new, "the new text is the same as the old, so nothing changed");
        let spelled = regex::Regex::new(&regex::escape(&old).replace('\n', "\r?\n"));
        let old = spelled.ok().and_then(|spelled| spelled.find(&file.text)).map_or(&*old, |found| found.as_str());
        let mut found = places(&file.text, old, self.all);
        if let Some(under) = &self.under {
            let Some(from) = places(&file.text, under, false).first().copied() else {
                bail!("{path} has no line {under:?}")
            };
            found = found.into_iter().filter(|at| *at >= from).take(1).collect();
        }
        if found.is_empty() {
            let near = nearest(&file.text, old).map(|lines| format!("; the nearest is {lines:?}"));
            bail!("{path} does not have that text{}", near.unwrap_or("; old is text as the file has it now".into()));
        }
        if !self.all && found.len() > 1 {
            let line = |at: &usize| file.text[file.text[..*at].rfind('\n').map_or(0, |end| end + 1)..].lines().next();
            let lines: Vec<_> = found.iter().take(5).filter_map(line).map(|line| text::one_line(line, 80)).collect();
            let times = found.len();
            bail!(
                "that text is in {path} {times} times, in {lines:?}; give the whole line as old, or set all or under"
            );
        }
        let times = if found.len() > 1 { format!(" in {} places", found.len()) } else { String::new() };
        let after = replaced(&file.text, &found, old.len(), &new);
        file.change(after, format!("Changed {path}{times}."))
    }
}

#[test]
fn text_that_differs_only_in_its_layout_is_shown_whole() {
    let file = "{\n  \"a\": 1,\n  \"b\": 2\n}";
    assert_eq!(nearest(&format!("// x\n{file}\n"), r#"{"a": 1, "b": 2}"#).as_deref(), Some(file));
}
