//! What code puts before a request. Each provider only informs: none acts, and none takes anything away.

mod files;
mod images;
mod library;
mod memories;
mod nearby;
mod python;
mod skills;

use anyhow::Result;
use serde_json::json;

use super::{Agent, Ask, Turn};
use crate::agent::compression::first_and_latest;
use crate::base::protocol::{Event, Message, Model, Role, Sink};
use crate::base::store::{PinKind, Session};

pub use files::{Named, distinct, named, named_now};
pub use library::passages;
pub use skills::instructions;

/// A model follows an instruction best when it is near, so this much of them is repeated in every turn.
const REMINDER_TOKENS: usize = 80;
/// A shorter request is not worth the second that it takes to ask whether it is a problem of several steps.
const LEAST_PROBLEM_BYTES: usize = 80;

/// A request, and what has been gathered for it so far.
struct Briefing<'a> {
    agent: &'a Agent,
    session: &'a Session,
    /// What the model still sees of the session.
    history: Vec<Message>,
    ask: &'a Ask,
    turn: &'a mut Turn,
    /// The workspace's files.
    listing: Vec<String>,
    message: Message,
}

/// Gives text for the model, which is empty if there is nothing to say.
type Provider = fn(&mut Briefing, Sink) -> Result<String>;

/// In the order of their texts.
const PROVIDERS: [(&str, Provider); 17] = [
    ("date", date),
    ("listing", files::listing),
    ("python", python::provide),
    ("handed_over", files::handed_over),
    ("images", images::provide),
    ("named_files", files::mentioned),
    ("joins", files::joins),
    ("nearby", nearby::provide),
    ("library", library::provide),
    ("skills", skills::provide),
    ("servers", servers),
    ("occasion", occasion),
    ("pins", pins),
    ("memories", memories::provide),
    ("plan", plan),
    ("method", method),
    ("language", language),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    PROVIDERS.iter().map(|(name, _)| *name)
}

/// The user's message, with what the providers have for it.
pub fn brief(agent: &Agent, session: &Session, ask: &Ask, turn: &mut Turn, sink: Sink) -> Result<Message> {
    let (workspace, message) = (&agent.cx.workspace, Message::new(Role::User, &ask.text));
    let looks = files::are_shown(agent) || ask.text.contains('@');
    let listing = if looks { workspace.list(workspace.root()).files } else { Vec::new() };
    let mut briefing = Briefing { agent, session, history: session.context(), ask, turn, listing, message };
    let (mut texts, mut attached) = (Vec::new(), Vec::new());
    for (name, provide) in PROVIDERS.iter().filter(|(name, _)| agent.has_help(name)) {
        let sink = &mut |event| match event {
            Event::Attached(names) => attached.extend(names),
            event => sink(event),
        };
        let recalled = briefing.message.recalled.len();
        let text = Some(provide(&mut briefing, sink)?).filter(|text| !text.is_empty());
        briefing.turn.helps.extend((text.is_some() || briefing.message.recalled.len() > recalled).then_some(*name));
        texts.extend(text);
    }
    (!attached.is_empty()).then(|| sink(Event::Attached(attached)));
    Ok(Message {
        attached: texts.join("\n\n"),
        enclosed: ask.enclosed.clone(),
        plans: ask.plans == Some(true),
        ..briefing.message
    })
}

impl Briefing<'_> {
    fn phrase(&self, key: &str, values: serde_json::Value) -> Result<String> {
        self.agent.prompts.phrase(key, values)
    }

    /// Whether the model has a text before it already.
    fn has_shown(&self, text: &str) -> bool {
        self.history.iter().any(|message| message.attached.contains(text) || message.content.contains(text))
    }
}

fn date(briefing: &mut Briefing, _: Sink) -> Result<String> {
    briefing.phrase("date", json!({ "now": jiff::ZonedDateTime::now().strftime("%A %-d %B %Y, %H:%M").to_string() }))
}

fn plan(briefing: &mut Briefing, _: Sink) -> Result<String> {
    if briefing.agent.cx.gate.is_planning() { briefing.phrase("planning", json!({})) } else { Ok(String::new()) }
}

/// How to go about a problem. Among short answers and calls, a small model otherwise skips steps.
fn method(briefing: &mut Briefing, sink: Sink) -> Result<String> {
    let Briefing { agent, ask, message, .. } = &*briefing;
    let is_open = agent.model.provider().is_none() && !agent.tools.is_empty() && message.files.is_empty();
    if !is_open || ask.text.len() < LEAST_PROBLEM_BYTES {
        return Ok(String::new());
    }
    let values = json!({ "request": super::checks::gist(&ask.text) });
    let share = agent.side_query(&ask.cancel).judge("reasons.j2", values, ["calculation", "else"], sink);
    // The request is answered all the same if the question does not fit the window, or is stopped.
    if share.is_ok_and(|share| share > 0.5) { briefing.phrase("method", json!({})) } else { Ok(String::new()) }
}

fn language(briefing: &mut Briefing, _: Sink) -> Result<String> {
    Ok(in_its_language(briefing.agent, briefing.ask, true)?.unwrap_or_default())
}

/// The prompt around a request is in English, and a small model drifts into that unless it is told otherwise close by.
pub fn in_its_language(agent: &Agent, ask: &Ask, only_if_clear: bool) -> Result<Option<String>> {
    use whatlang::{Detector, Lang};
    const LIKELY: f64 = 0.3;
    let text = crate::base::text::head(&ask.text, 2000);
    let is_foreign = |found: &whatlang::Info| {
        let against_english = Detector::with_allowlist(vec![found.lang(), Lang::Eng]).detect(text);
        // A request that is mostly names is taken for Latin.
        ![Lang::Eng, Lang::Lat].contains(&found.lang())
            && (!only_if_clear || found.confidence() > LIKELY)
            && against_english.is_some_and(|own| own.is_reliable() || !only_if_clear && own.confidence() > LIKELY)
    };
    let found = whatlang::detect(text).filter(is_foreign).filter(|_| agent.model.provider().is_none());
    let values = found.map(|found| json!({ "name": found.is_reliable().then(|| found.lang().eng_name()) }));
    values.map(|values| agent.prompts.phrase("language", values)).transpose()
}

/// The MCP tools that a local model may call, which a provider has in its request, and any prompt that is called for.
fn servers(briefing: &mut Briefing, sink: Sink) -> Result<String> {
    let Briefing { agent, ask, history, .. } = &*briefing;
    briefing.turn.remote = super::remote::at_hand(agent, ask, history, sink)?;
    let lines = briefing.turn.remote.iter().map(|tool| super::remote::line(briefing.agent, tool));
    let lines: Vec<_> = lines.filter(|line| !briefing.has_shown(line)).collect();
    let is_told = !lines.is_empty() && briefing.agent.model.provider().is_none();
    let tools = is_told.then(|| briefing.phrase("more_tools", json!({ "tools": lines })));
    // It is attached, and not put in the user's mouth, so that the gate does not take it for their word.
    let prompt = super::remote::prompt(briefing.agent, briefing.ask)?;
    let prompt = prompt.map(|text| briefing.phrase("server_prompt", json!({ "text": text })));
    Ok(tools.into_iter().chain(prompt).collect::<Result<Vec<_>>>()?.join("\n\n"))
}

/// What the tools do that a local model knows only by name, once there is a web address or a chat to use them on.
fn occasion(briefing: &mut Briefing, _: Sink) -> Result<String> {
    let lines = briefing.agent.occasional(briefing.ask).map(|tool| super::preamble::signature(tool.spec(), true));
    let lines: Vec<_> = lines.filter(|line| !briefing.has_shown(line)).collect();
    let is_told = !lines.is_empty() && briefing.agent.model.provider().is_none();
    if is_told { briefing.phrase("more_tools", json!({ "tools": lines })) } else { Ok(String::new()) }
}

/// The pins that are nowhere in the context, and the user's standing instructions.
fn pins(briefing: &mut Briefing, _: Sink) -> Result<String> {
    let pins = briefing.agent.store.pins(&briefing.session.id)?;
    let (orders, others): (Vec<_>, Vec<_>) = pins.iter().partition(|pin| pin.kind == PinKind::Instruction);
    let mut lines: Vec<_> = others.iter().map(ToString::to_string).filter(|line| !briefing.has_shown(line)).collect();
    let (model, orders): (&dyn Model, _) =
        (briefing.agent.model.as_ref(), orders.iter().map(|pin| &*pin.text).collect());
    let orders = first_and_latest(model, orders, REMINDER_TOKENS).0;
    lines.extend(
        (!orders.is_empty()).then(|| briefing.phrase("reminder", json!({ "instructions": orders }))).transpose()?,
    );
    Ok(lines.join("\n"))
}
