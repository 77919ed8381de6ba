//! A request of several steps, of which one is left. The model lists them, and code ticks them off.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Review;
use super::changes::is_by_request;
use super::claims::offered;
use super::judgement::once;
use crate::agent::turn::briefing::{self, Named};
use crate::agent::turn::preamble::{Local, signature};
use crate::base::protocol::{Outcome, Sink, Step, Tool, ToolCall};
use crate::base::text::{head, python_json};
use crate::inference::side_query::worked_examples;

pub const NAME: &str = "unfinished";
const MOST_STEPS: usize = 6;
const READ_BYTES: usize = 900;
/// One call to any of these may do several steps.
const OPEN_ENDED: [&str; 4] = ["terminal", "python", "skill", "delegate_task"];
const BETWEEN_FILES: [&str; 2] = ["copy_lines", "move_lines"];

/// `prompts/steps.toml`.
#[derive(Deserialize)]
struct Wording {
    system: String,
    tools: Vec<String>,
    example: Vec<Example>,
}

#[derive(Deserialize)]
struct Example {
    request: String,
    steps: Vec<(String, String)>,
}

#[derive(Debug, Deserialize)]
pub struct Planned {
    step: String,
    tool: String,
}

fn plan(review: Review) -> Result<Vec<Planned>> {
    let Wording { system, tools, example } = review.agent.prompts.data("steps.toml")?;
    let shown = |Example { request, steps }| {
        let steps: Vec<_> = steps.into_iter().map(|(step, tool)| json!({ "step": step, "tool": tool })).collect();
        (request, python_json(&json!({ "steps": steps })))
    };
    let messages = worked_examples(system, example.into_iter().map(shown), head(&review.ask.text, READ_BYTES).into());
    let step = json!({
        "type": "object", "properties": { "step": { "type": "string", "maxLength": 160 }, "tool": { "enum": tools } },
        "required": ["step", "tool"], "additionalProperties": false,
    });
    let schema = json!({
        "type": "object", "properties": { "steps": { "type": "array", "maxItems": MOST_STEPS, "items": step } },
        "required": ["steps"], "additionalProperties": false,
    });
    let listed = review.asker().extract(messages, &schema)?;
    let mut steps = Vec::<Planned>::deserialize(&listed["steps"]).unwrap_or_default();
    let (cx, listing) = (&review.agent.cx, review.agent.cx.workspace.list(review.agent.cx.workspace.root()).files);
    let named = |own: &Planned| briefing::named(cx, &listing, &own.step);
    // One call may do both of two steps that have the same tool and no other file.
    steps.dedup_by(|later, earlier| {
        let Named { files, missing } = named(later);
        later.tool == earlier.tool && files.iter().chain(&missing).all(|name| earlier.step.contains(name))
    });
    let has_source = |tool: &dyn Tool| tool.spec().parameters().any(|(name, ..)| name == "from");
    for own in steps.iter_mut().filter(|own| review.agent.tool(&own.tool).is_some_and(has_source)) {
        // With no file to take from, it is a result that goes into the new one.
        if matches!(named(own), Named { files, missing } if files.is_empty() && missing.len() == 1) {
            own.tool = "write_file".into();
        }
    }
    // Lines cannot go from one file to another where there is only one. Such a request is a single edit.
    let Named { files, missing } = briefing::named(cx, &listing, &review.ask.text);
    let is_impossible = files.len() + missing.len() == 1 && steps.iter().any(|own| BETWEEN_FILES.contains(&&*own.tool));
    Ok(if is_impossible { Vec::new() } else { steps })
}

/// Whether a step's tool has been tried in vain, so that the list is no guide to what is left.
fn has_misled(plan: &[Planned], steps: &[Step]) -> bool {
    let last_call = |own: &Planned| steps.iter().rfind(|step| step.call.name == own.tool);
    plan.iter().filter_map(last_call).any(|step| step.outcome == Outcome::Error)
}

/// The first step that no call has stood for. A change with another tool than the planned one counts too.
fn first_left<'a>(plan: &'a [Planned], mut calls: Vec<&ToolCall>, acts: impl Fn(&str) -> bool) -> Option<&'a Planned> {
    let mut take = |fits: &dyn Fn(&str) -> bool| {
        calls.iter().position(|call| fits(&call.name)).map(|at| calls.remove(at)).is_some()
    };
    let mut are_done: Vec<_> = plan.iter().map(|own| take(&|name| name == own.tool)).collect();
    for (own, is_done) in plan.iter().zip(&mut are_done) {
        *is_done = *is_done || acts(&own.tool) && take(&acts);
    }
    if calls.iter().any(|call| OPEN_ENDED.contains(&&*call.name)) {
        return None;
    }
    // A figure that a later step has done without is not needed any more.
    let is_left = |at: &usize| !are_done[*at] && (acts(&plan[*at].tool) || !are_done[*at..].contains(&true));
    (0..plan.len()).find(is_left).map(|at| &plan[at])
}

pub fn unfinished(review: Review, answer: &str, sink: Sink) -> Result<Option<Value>> {
    let Review { agent, turn, .. } = review;
    let urged = turn.helps.iter().filter(|name| **name == NAME).count();
    // A model that holds the step to be done may look at the file instead.
    let has_declined = urged > 0 && turn.steps.last().is_some_and(|last| last.call.name == "read_file");
    if !is_by_request(review) || has_declined || turn.skill.is_some() {
        return Ok(None);
    }
    let is_order =
        !turn.changed.is_empty() && review.is_sound(sink)? || review.orders(&["change", "both", "run"], sink)?;
    let plan = if is_order { &once(&turn.judged.plan, || plan(review))?[..] } else { &[] };
    if has_misled(plan, &turn.steps) {
        return Ok(None);
    }
    let calls: Vec<_> = turn.steps.iter().filter(|step| step.outcome == Outcome::Ok).map(|step| &step.call).collect();
    // What a command has written, no call names.
    let is_by_command = |own: &Planned| {
        let mut written = turn.changed.iter().map(|(name, _)| name).filter(|name| own.step.contains(*name));
        written.any(|name| calls.iter().all(|call| ["path", "from", "to"].iter().all(|key| !is_at(call, key, name))))
    };
    let acts = |name: &str| agent.tool(name).is_none_or(|tool| !tool.read_only());
    let left = first_left(plan, calls.clone(), acts).filter(|own| agent.tool(&own.tool).is_some());
    let Some(Planned { step, tool }) = left.filter(|own| plan.len() > urged.max(1) && !is_by_command(own)) else {
        return Ok(None);
    };
    let looking = (!calls.is_empty()).then(|| "read_file".to_owned());
    let tools = offered(review, [tool.clone()].into_iter().chain(looking).collect());
    // Knowing a tool only by name, it would fill whichever arguments the grammar offers.
    let unseen = if Local::of(agent)?.only_names(tool) { agent.tool(tool) } else { None };
    let values =
        json!({ "step": step, "tool": tool, "tools": tools, "about": unseen.map(|own| signature(own.spec(), true)) });
    Ok((!review.is_excused(answer, sink)?).then_some(values))
}

/// Whether the request has been split into steps, and something has been changed for them. What is left is then for this check.
pub fn is_under_way(Review { turn, .. }: Review) -> bool {
    turn.judged.plan.get().is_some_and(|plan| plan.len() > 1 && !has_misled(plan, &turn.steps))
        && !turn.changed.is_empty()
}

fn is_at(call: &ToolCall, key: &str, file: &str) -> bool {
    call.arguments[key].as_str().is_some_and(|path| path.ends_with(file) || file.ends_with(path))
}
