//! What goes before a message from memory: what bears on it, and what the model must not lose sight of.

use anyhow::Result;
use serde_json::json;

use super::look;
use crate::agent::{Agent, Ask};
use crate::context;
use crate::memory::Bearing;
use crate::protocol::{Event, Message, Model, Sink};
use crate::search::{self, speech, words};
use crate::store::Session;
use crate::text::{count, day, one_line};

/// A small model follows an instruction only if it is near, so this much of them is repeated in every turn.
const REMINDER_TOKENS: usize = 80;
/// The model's share for "unknown" at which facts are taken not to answer a question.
const UNKNOWN: f32 = 0.6;

/// The memories that bear on a message. A failure costs only them.
pub fn bearing(agent: &Agent, context: &[Message], ask: &Ask, sink: Sink) -> Bearing {
    let memory = &agent.desk.memory;
    if !memory.settings.enabled || !agent.is_own() || !agent.model.takes_memory() || speech::told(&ask.text).only {
        return Bearing::default();
    }
    let (workspace, in_view) =
        (agent.desk.workspace.root().display().to_string(), context.iter().map(|message| message.id));
    memory.bearing(&ask.text, &workspace, &in_view.collect::<Vec<_>>(), sink).unwrap_or_else(|error| {
        sink(Event::Notice(format!("Memory could not be searched: {error:#}")));
        Bearing::default()
    })
}

/// For a question about the user, keeps only facts that answer it. Shown the dog's name, a small model gives it for the cat's.
pub fn check(agent: &Agent, bearing: &mut Bearing, ask: &Ask, sink: Sink) -> Result<()> {
    let terms = search::terms(&ask.text);
    let covered = terms.iter().filter(|term| bearing.facts.iter().any(|fact| term.is_in(&fact.key))).count();
    let asks_several = covered > 0 && (ask.text.matches('?').count() > 1 || ask.text.contains(" and "));
    let is_plain = !bearing.facts.is_empty() && covered == terms.len();
    if !speech::asks_own(&ask.text) || is_plain || asks_several || bearing.project.is_some() {
        return Ok(());
    }
    for facts in [std::mem::take(&mut bearing.facts), std::mem::take(&mut bearing.guesses)] {
        let text =
            facts.iter().map(|fact| format!("{}.", fact.text.trim_end_matches('.'))).collect::<Vec<_>>().join(" ");
        // Any word of the facts may begin the answer.
        let options = look::distinct(
            ["unknown"]
                .into_iter()
                .chain(text.split_whitespace().rev().map(words::bare))
                .map(|word| format!(" {word}\n")),
        );
        let values = json!({ "text": text, "question": one_line(&ask.text, 200) });
        if !facts.is_empty() && agent.aside(&ask.cancel).choose("answers.j2", values, options, sink)? < UNKNOWN {
            bearing.facts = facts;
            break;
        }
    }
    Ok(())
}

pub fn render(agent: &Agent, bearing: &Bearing, sink: Sink) -> Result<String> {
    let Bearing { facts, project, review, .. } = bearing;
    let parts = [
        (!facts.is_empty()).then(|| format!("{} that you told me", count(facts.len(), "thing"))),
        project.as_ref().map(|project| format!("your project in {}", project.last_project_path)),
        review.as_ref().map(|_| "a lesson from a similar task".to_owned()),
    ];
    if parts.iter().any(Option::is_some) {
        sink(Event::Notice(format!("Recalled {}.", parts.into_iter().flatten().collect::<Vec<_>>().join(", and "))));
    }
    let review = review
        .as_ref()
        .map(|review| json!({ "lesson": review.lesson, "day": day(&review.created_at).map(|day| day.to_string()) }));
    agent.prompts.render("recalled.j2", json!({ "facts": facts, "project": project, "review": review }))
}

/// The pins that are nowhere in the context, and for a small model the user's standing instructions.
pub fn standing(agent: &Agent, session: &Session, context: &[Message]) -> Result<Vec<String>> {
    let mut lines: Vec<_> = agent.store.pins(&session.id)?.iter().map(ToString::to_string).collect();
    lines.retain(|line| {
        !context.iter().any(|message| message.content.contains(line) || message.attached.contains(line))
    });
    let (instructions, _) =
        context::standing(agent.model.as_ref(), &session.messages, speech::instructions, REMINDER_TOKENS);
    if agent.model.guided() && !instructions.is_empty() {
        lines.push(agent.prompts.phrase("reminder", json!({ "instructions": instructions }))?);
    }
    Ok(lines)
}
