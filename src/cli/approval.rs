//! Showing what an action would do, and asking.

use std::path::Path;
use std::time::Duration;

use console::{Term, style};
use crossterm::event::{self, Event, KeyCode};
use crossterm::terminal;
use similar::{ChangeTag, TextDiff};

use crate::protocol::Effect;
use crate::text::printable;

fn describe(effect: &Effect) -> String {
    let here = std::env::current_dir().and_then(|folder| folder.canonicalize()).unwrap_or_default();
    let name =
        |path: &Path| printable(&path.strip_prefix(&here).unwrap_or(path).display().to_string()).replace('\n', "␊");
    let heading = |text: String| style(text).for_stderr().bold().to_string();
    match effect {
        Effect::Move { from, to } => heading(format!("Move {} to {}", name(from), name(to))),
        Effect::Copy { from, to } => heading(format!("Copy {} to {}", name(from), name(to))),
        Effect::Remove(path) => heading(format!("Delete {}", name(path))),
        Effect::Run(command) => format!("{}\n  {}", heading("Run".into()), printable(command).replace('\n', "\n  ")),
        Effect::Write { path, before, after } => {
            let title = heading(format!("{} {}", if before.is_some() { "Change" } else { "Create" }, name(path)));
            format!("{title}\n{}", diff(before.as_deref().unwrap_or(""), after)).trim_end().to_owned()
        }
    }
}

fn diff(before: &str, after: &str) -> String {
    let diff = TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(before, after);
    let line = |change: similar::Change<&str>| {
        let number = change.new_index().or(change.old_index()).unwrap_or(0) + 1;
        let line = style(format!("{number:>4} {} {}", change.tag(), printable(change.value()).trim_end_matches('\n')))
            .for_stderr();
        let line = match change.tag() {
            ChangeTag::Insert => line.green(),
            ChangeTag::Delete => line.red(),
            ChangeTag::Equal => line.dim(),
        };
        format!("{line}\n")
    };
    let groups: Vec<String> = diff
        .grouped_ops(2)
        .iter()
        .map(|group| group.iter().flat_map(|operation| diff.iter_changes(operation)).map(line).collect())
        .collect();
    groups.join("     ⋮\n")
}

/// Only `y` means yes. `None` if there is no terminal to ask on.
pub fn ask(effects: &[Effect]) -> Option<bool> {
    let term = Some(Term::stderr()).filter(Term::is_term)?;
    let shown: Vec<_> = effects.iter().map(describe).collect();
    // What was typed before the question was shown is no answer to it.
    terminal::enable_raw_mode().ok()?;
    while event::poll(Duration::ZERO).unwrap_or(false) && event::read().is_ok() {}
    let question = format!("{}\n{} ", shown.join("\n"), style("Go ahead? [y/N]").for_stderr().yellow());
    let asked = term.write_str(&question.replace('\n', "\r\n"));
    let key = asked.ok().and_then(|()| {
        std::iter::from_fn(|| event::read().ok())
            .find_map(|event| if let Event::Key(key) = event { Some(key.code) } else { None })
    });
    drop(terminal::disable_raw_mode());
    let agreed = key.map(|key| matches!(key, KeyCode::Char('y' | 'Y')));
    term.write_line(if agreed == Some(true) { "yes" } else { "no" }).ok()?;
    agreed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diff_shows_the_changed_lines_and_obeys_no_escape() {
        let write =
            Effect::Write { path: "a.txt".into(), before: Some("one\ntwo\n".into()), after: "one\n\x1b[2K2\n".into() };
        assert_eq!(console::strip_ansi_codes(&describe(&write)), "Change a.txt\n   1   one\n   2 - two\n   2 + ␛[2K2");
    }
}
