//! Keeping a turn honest: noticing loops, and failures that the answer must own up to.

use crate::base::protocol::{Outcome, Step, Tool, ToolCall};
use crate::base::text::one_line;

/// Whether the latest call has now given the same result three times, with nothing new in between.
pub fn is_looping(steps: &[Step]) -> bool {
    let same = |a: &Step, b: &Step| {
        (&a.call.name, &a.call.arguments, &a.result) == (&b.call.name, &b.call.arguments, &b.result)
    };
    (1..=3).any(|period| {
        let span = steps.len().checked_sub(2 * period + 1).map(|from| &steps[from..]);
        span.is_some_and(|span| span.iter().zip(&span[period..]).all(|(a, b)| same(a, b)))
    })
}

pub fn is_missed_edit(step: &Step) -> bool {
    step.call.name == "edit_file" && step.outcome == Outcome::Error
}

/// The actions that failed and were not tried again on the same thing.
pub fn failures<'a>(steps: &'a [Step], tools: &'a [Box<dyn Tool>]) -> impl Iterator<Item = &'a Step> {
    let acts = |step: &Step| !tools.iter().any(|tool| tool.spec().name == step.call.name && tool.read_only());
    let retried = move |index: usize| {
        let own = &steps[index].call;
        let has_its_goal = |later: &ToolCall| {
            later.name == own.name && own.arguments["to"].is_string() && later.arguments["to"] == own.arguments["to"]
        };
        steps[index + 1..]
            .iter()
            .any(|later| acts(later) && (later.call.subject() == own.subject() || has_its_goal(&later.call)))
    };
    let failed = move |(index, step): &(usize, &Step)| {
        matches!(step.outcome, Outcome::Error | Outcome::Blocked) && acts(step) && !retried(*index)
    };
    steps.iter().enumerate().filter(failed).map(|(_, step)| step)
}

pub fn cause(step: &Step) -> String {
    one_line(step.result.trim_start_matches("Error: ").lines().next().unwrap_or(""), 200)
}
