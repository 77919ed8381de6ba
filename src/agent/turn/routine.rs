//! Whether a request is for the very job of a skill that has a form, and with which inputs. The model says both.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use unicode_segmentation::UnicodeSegmentation;

use super::{Agent, Ask, briefing};
use crate::agent::skills::{Form, Skill, complete_input, shown};
use crate::base::protocol::Sink;
use crate::base::text::{one_line, tokens::has_word};
use crate::inference::side_query::worked_examples;
use crate::knowledge::search::lexicon::is_stop_word;

/// A longer request is unlikely to be for one routine and nothing else.
const MOST_CHARS: usize = 600;
/// The model's share for "right" from which its restatement is believed.
const RIGHT: f32 = 0.4;

/// `prompts/restate.toml`.
#[derive(Deserialize)]
struct Wording {
    system: String,
    case: String,
    example: Vec<Value>,
}

pub struct Routine {
    pub input: Value,
    /// The form, filled in.
    pub job: String,
}

/// The model restates the request in the form's words, and is free to depart from them. If it does not, it is asked
/// whether the result is right. Either query alone lets through near misses that the other catches.
pub fn recognised(agent: &Agent, skill: &Skill, form: &Form, ask: &Ask, sink: Sink) -> Result<Option<Routine>> {
    let briefing::Named { files, missing } = briefing::named_now(&agent.cx, &ask.text);
    let (files, request) = ([files, missing].concat(), one_line(&ask.text, MOST_CHARS));
    if !form.has_room_for(&files) || ask.text.chars().count() > MOST_CHARS {
        return Ok(None);
    }
    let Wording { system, case, example } = agent.prompts.data("restate.toml")?;
    let case = |values: Value| agent.prompts.fill("restate.toml", &case, values);
    let examples = example.into_iter().map(|own| Ok((case(own.clone())?, shown(&own["restated"]))));
    let own = case(json!({ "form": skill.description, "request": request }))?;
    let messages = worked_examples(system, examples.collect::<Result<Vec<_>>>()?, own);
    let asker = agent.side_query(&ask.cancel);
    let free = asker.line(messages.clone(), None)?;
    let input = match form.read(&free, &files) {
        None => form.read(&asker.line(messages, Some(form.pattern(&files)))?, &files),
        input => input,
    };
    let Some(input) = input else { return Ok(None) };
    let (job, values) = (form.filled(&input), input.values().map(shown).collect::<Vec<_>>());
    let is_within =
        |own: &str, other: &str| own.unicode_words().all(|word| is_stop_word(word) || has_word(other, word));
    let fits = is_within(&free, &job)
        && is_within(&job, &free)
        && values.iter().all(|value| files.contains(value) || ask.text.contains(value))
        && files.iter().all(|file| values.contains(file))
        && complete_input(&skill.name, &skill.program()?.input, &input.clone().into()).is_ok()
        && asker.judge("restated.j2", json!({ "request": request, "job": job }), ["right", "wrong"], sink)? >= RIGHT;
    Ok(fits.then(|| Routine { input: input.into(), job }))
}
