//! The chat's commands that show what has happened, or go back to before it.

use anyhow::{Context, Result, bail, ensure};

use super::Chat;
use super::commands::print;
use crate::agent::tools::whole_result;
use crate::agent::turn::Ask;
use crate::base::protocol::{Channel, Role};
use crate::base::text::{count, one_line};
use crate::interfaces::cli::{consent, table};

/// A number, and whatever follows it.
fn numbered<'a>(argument: &'a str, usage: &str) -> Result<(usize, &'a str)> {
    let (number, rest) = argument.split_once(char::is_whitespace).unwrap_or((argument, ""));
    Ok((number.parse().ok().with_context(|| format!("Write {usage}"))?, rest.trim()))
}

impl Chat {
    pub(super) fn list_turns(&mut self) {
        let row =
            |(number, at): (usize, usize)| vec![number.to_string(), one_line(&self.session.messages[at].content, 90)];
        print(table(&(1..).zip(self.session.turns()).map(row).collect::<Vec<_>>()));
        self.notice("/branch N goes on from turn N, and /edit N changes its message. Add --files to take back later changes to files.".into());
    }

    fn go_back(&mut self, turns: usize, with_files: bool) -> Result<()> {
        self.leave();
        let (old, sink) = (self.session.id.clone(), &mut |event| self.screen.show(event));
        self.session = self.app.branch(&self.session, turns, with_files, sink)?;
        self.usage.clear();
        self.notice(format!("This is a branch with {}. /resume {old} goes back to the whole.", count(turns, "turn")));
        Ok(())
    }

    pub(super) fn branch(&mut self, argument: &str) -> Result<()> {
        match numbered(argument, "/branch N, or /branch N --files")? {
            (turns, rest @ ("" | "--files")) => self.go_back(turns, !rest.is_empty()),
            _ => bail!("Write /branch N, or /branch N --files"),
        }
    }

    /// With no new text, the old one is left to be edited.
    pub(super) fn edit(&mut self, argument: &str) -> Result<()> {
        let (number, rest) = numbered(argument, "/edit N [--files] [TEXT]")?;
        let at = self.session.turns().get(number.wrapping_sub(1)).copied();
        let old =
            self.session.messages[at.with_context(|| format!("There is no turn {number}. /edit lists them"))?].clone();
        let text = rest.strip_prefix("--files").unwrap_or(rest).trim();
        if text.is_empty() {
            self.draft = format!("/edit {argument} {}", old.content);
            return Ok(());
        }
        let ask = Ask { text: text.into(), ..Ask::of_stored(&old, &self.app.paths.results())? };
        self.go_back(number - 1, rest.starts_with("--files"))?;
        self.plans = self.plans.or(Some(old.plans));
        self.say(ask)
    }

    pub(super) fn diff(&mut self) -> Result<()> {
        let changes = self.app.changes(&self.session.id)?;
        changes.iter().for_each(|shown| println!("{}", consent::describe(shown, usize::MAX)));
        changes.is_empty().then(|| self.notice("This session has changed no file.".into()));
        Ok(())
    }

    /// The whole result of a call, counted from the latest.
    pub(super) fn output(&mut self, argument: &str) -> Result<()> {
        let back = if argument.is_empty() {
            1
        } else {
            numbered(argument, "/output N, counting back from the latest call")?.0
        };
        let mut results = self.session.messages.iter().rev().filter(|message| message.role == Role::Tool);
        let result = results.nth(back.wrapping_sub(1)).context("This session has had no such call")?;
        print(whole_result(&self.app.paths.results(), &result.content));
        Ok(())
    }

    pub(super) fn processes(&mut self, argument: &str) -> Result<()> {
        let all = &self.app.processes;
        print(match argument {
            "" if all.list().is_empty() => "Nothing runs in the background.".into(),
            "" => all.list().iter().map(|process| format!("{process}\n")).collect(),
            number => all.output(numbered(number, "/ps N")?.0)?,
        });
        Ok(())
    }

    pub(super) fn stop_process(&mut self, argument: &str) -> Result<()> {
        let (number, rest) = numbered(argument, "/stop N, with a number from /ps")?;
        ensure!(rest.is_empty(), "Write /stop N, with a number from /ps");
        self.app.processes.stop(number).map(|()| self.notice(format!("Stopped process {number}.")))
    }
}
