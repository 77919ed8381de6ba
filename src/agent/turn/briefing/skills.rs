//! The skills that may suit a request. The model decides whether to use one.

use anyhow::{Result, bail};
use serde_json::json;

use super::Briefing;
use crate::agent::skills::{Body, Skill, describe_inputs, is_file_input};
use crate::agent::turn::skill_steps::SkillRun;
use crate::agent::turn::{Agent, routine};
use crate::base::protocol::{Event, Model, Sink, parameters};
use crate::base::text::{self, one_line};
use crate::knowledge::search;

/// How many skills are looked at for a request.
const TRIED: usize = 3;
/// The local model's share for "same" from which a skill is put before it. A description says more than a request
/// does, so that even the right skill seldom gets half.
const SUITS: f32 = 0.25;

/// A skill's instructions. Those over a quarter of the window are cut to their start and what bears on `request`.
pub fn instructions(agent: &Agent, skill: &Skill, request: &str, sink: Sink) -> Result<String> {
    let Body::Guide(body) = &skill.body else { bail!("{} has no instructions", skill.name) };
    let (room, mut text) = (agent.model.window(), body.clone());
    if body.len() > room {
        sink(Event::Notice(format!(
            "{} is long for this window, so only parts of it are followed. Raise --ctx for all.",
            skill.name
        )));
        let start = text::head(body, room / 2);
        text = format!("{start}\n[…]\n{}", search::excerpt(&body[start.len()..], &search::terms(request), room / 2));
    }
    let files: Vec<_> =
        ["references", "scripts", "templates"].iter().flat_map(|part| skill.part(part)).take(40).collect();
    let folder = (!files.is_empty()).then(|| skill.folder().display().to_string());
    agent.prompts.phrase("skill_guide", json!({ "name": skill.name, "text": text, "folder": folder, "files": files }))
}

fn follow(briefing: &mut Briefing, skill: &Skill, sink: Sink) -> Result<String> {
    sink(Event::Notice(format!("Following the skill {}.", skill.name)));
    briefing.turn.followed = Some(skill.name.clone());
    instructions(briefing.agent, skill, &briefing.ask.text, sink)
}

/// Whether the conversation has a file for each that a skill reads, and the skill an input for each file of the request.
/// Held to it otherwise, a model makes a file up or passes one over.
fn has_its_files(Briefing { history, message, .. }: &Briefing, skill: &Skill) -> bool {
    let inputs: Vec<_> = skill.program().into_iter().flat_map(|program| parameters(&program.input)).collect();
    let wanted = inputs.iter().filter(|(_, field, required)| *required && field["format"] == "file").count();
    wanted <= history.iter().chain([message]).map(|own| own.files.len()).sum()
        && message.files.len() <= inputs.iter().filter(|(_, field, _)| is_file_input(field)).count()
}

pub fn provide(briefing: &mut Briefing, sink: Sink) -> Result<String> {
    let (agent, ask) = (briefing.agent, briefing.ask);
    if let Some(skill) = &ask.following {
        return follow(briefing, skill, sink);
    }
    if !agent.is_own() || !agent.skills.settings.enabled || agent.tool("skill").is_none() {
        return Ok(String::new());
    }
    let (shelf, mut offers) = (agent.skills.load()?, Vec::new());
    for broken in shelf.broken.iter().filter(|_| briefing.session.messages.is_empty()).take(TRIED) {
        sink(Event::Notice(format!("A skill is left out: {}", broken.error)));
    }
    // A provider is told of each, and a local model only of one that it has judged aside to suit.
    let is_local = agent.model.provider().is_none();
    let is_alone = ask.piped.is_none() && ask.files.is_empty() && ask.images.is_empty();
    let may_run = is_local && is_alone && !agent.cx.gate.is_planning() && agent.has_help("routines");
    for skill in agent.skills.matches(&shelf, &ask.text)?.iter().take(TRIED).map(|found| found.skill) {
        if let Some(form) = skill.form().filter(|_| may_run && !skill.is_named_in(&ask.text)) {
            // Offered a skill for nearly the same job, a small model runs it.
            let Some(routine) = routine::recognised(agent, skill, &form, ask, sink)? else { continue };
            if skill.needs.lacking().is_none() {
                sink(Event::Notice(format!("Taken as: {}", routine.job)));
                briefing.turn.routine = Some(SkillRun::direct(&skill.name, routine.input));
                briefing.turn.helps.push("routines");
                return Ok(String::new());
            }
        }
        let description = one_line(&skill.description, 300);
        let values = json!({ "description": description, "request": one_line(&ask.text, 300) });
        if is_local && agent.side_query(&ask.cancel).judge("suits.j2", values, ["same", "different"], sink)? < SUITS {
            continue;
        }
        match (skill.needs.lacking(), skill.program()) {
            (Some(cause), _) => sink(Event::Notice(format!("The skill {} may suit this, but {cause}.", skill.name))),
            (None, Err(_)) if is_local => return follow(briefing, skill, sink),
            (None, program) => {
                let inputs = program.map(|program| describe_inputs(&program.input)).unwrap_or_default();
                let values = json!({ "name": skill.name, "inputs": inputs, "description": description });
                offers.push(briefing.phrase("skill_offer", values)?);
                briefing.turn.offered = has_its_files(briefing, skill).then(|| skill.name.clone());
            }
        }
        if is_local && !offers.is_empty() {
            break;
        }
    }
    Ok(offers.join("\n"))
}
