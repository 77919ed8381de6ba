//! What the user types while a turn is under way.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde::Serialize;

const MOST: usize = 100;

#[derive(Clone, Debug, Serialize)]
pub struct Typed {
    pub text: String,
    /// Whether the turn in hand takes it at its next step. If there is no such step, it too is a turn of its own.
    pub steers: bool,
}

/// In the order of typing. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Pending(Arc<Mutex<VecDeque<Typed>>>);

impl Pending {
    /// A command waits for the turn's end, as does what follows `/queue`.
    pub fn push(&self, line: &str) -> Result<()> {
        let queued = line.strip_prefix("/queue").filter(|rest| rest.starts_with(char::is_whitespace));
        let steers = command(line).is_none() && !line.starts_with('!');
        let mut all = self.0.lock();
        ensure!(all.len() < MOST, "{MOST} messages are waiting. Send this one later");
        all.push_back(Typed { text: queued.unwrap_or(line).trim().to_owned(), steers });
        Ok(())
    }

    pub fn take_steering(&self) -> Vec<String> {
        let mut all = self.0.lock();
        let (taken, left): (VecDeque<_>, _) = all.drain(..).partition(|typed| typed.steers);
        *all = left;
        taken.into_iter().map(|typed| typed.text).collect()
    }

    /// The message for the next turn. Those behind it were not meant for that turn, so they wait too.
    pub fn take_next(&self) -> Option<String> {
        let mut all = self.0.lock();
        all.iter_mut().for_each(|typed| typed.steers = false);
        all.pop_front().map(|typed| typed.text)
    }

    /// All of it, for the user to have back.
    pub fn take_all(&self) -> Vec<String> {
        self.0.lock().drain(..).map(|typed| typed.text).collect()
    }

    pub fn list(&self) -> Vec<Typed> {
        self.0.lock().iter().cloned().collect()
    }
}

/// A slash command and its argument. A line that starts with a path is a message.
pub fn command(line: &str) -> Option<(&str, &str)> {
    let (command, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let is_name = command.strip_prefix('/')?.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    is_name.then_some((command, argument.trim()))
}
