//! Working a completion out: with the bare model, or with the whole agent.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::super::guard::Fault;
use super::request::Asked;
use super::stops::Stops;
use crate::agent::turn::{Ask, Stop};
use crate::app::{App, Conversation, Host, Unattended};
use crate::base::protocol::{
    Event, Finish, Message, Model, Offer, PromptTooLong, Request, Role, Sink, ToolCall, Usage,
};
use crate::inference::model_host::{Refusal, Ticket};
use crate::inference::picker;

pub const AGENT: &str = "hestia";
/// No token of any vocabulary is longer, on average over a prompt.
const BYTES_A_TOKEN: usize = 32;

#[derive(Default)]
pub struct Completion {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// Whether it has been cut short.
    pub is_cut: bool,
    pub usage: Vec<Usage>,
}

/// Of who said what, as a client will send it back.
fn digest(messages: &[Message]) -> String {
    let said: Vec<_> = messages.iter().map(|message| (message.role, message.content.trim())).collect();
    hex::encode(Sha256::digest(json!(said).to_string()))
}

pub fn complete(host: &Host, ticket: &Arc<Ticket>, asked: Asked, sink: Sink) -> Result<Completion> {
    let (app, mut stops) = (host.lend(ticket)?, Stops::new(asked.stops.clone()));
    let filter = &mut |event| match event {
        Event::Text(text) => {
            sink(Event::Text(stops.push(Some(&text))));
            stops.is_hit.then(|| ticket.cancel.set(true));
        }
        event => sink(event),
    };
    let (mut completion, session) = match asked.model.as_str() {
        AGENT => agent(app, &asked, ticket, filter)?,
        _ => (bare(&app, &host.model_host.name(), &asked, ticket, filter)?, String::new()),
    };
    ensure!(stops.is_hit || !ticket.cancel.is_set(), Fault::from(Refusal::Stopping));
    sink(Event::Text(stops.push(None)));
    (completion.is_cut, completion.text) = (completion.is_cut && !stops.is_hit, stops.text);
    if !session.is_empty() {
        let whole = [asked.messages, vec![Message::new(Role::Assistant, &completion.text)]].concat();
        host.store.keep_transcript(&session, &digest(&whole))?;
    }
    Ok(completion)
}

fn bare(app: &App, name: &str, asked: &Asked, ticket: &Ticket, sink: Sink) -> Result<Completion> {
    let (model, prompts, mut messages) = (app.bare_model(name)?, app.prompts()?, asked.messages.clone());
    let (bytes, window) = (messages.iter().map(|message| message.content.len()).sum::<usize>(), model.window());
    ensure!(bytes <= BYTES_A_TOKEN * window, PromptTooLong { tokens: bytes / 4, window, room: window });
    let is_forced = asked.must_call || asked.schema.is_some();
    ensure!(
        model.has_local() || !is_forced,
        Fault::invalid("model", "A forced call or format needs a local model, and this server has a provider.")
    );
    // Left with its tools alone, a small model calls whichever is nearest. A client's own system message has the say.
    if !asked.tools.is_empty() && !is_forced && model.has_local() && !model.guided() && messages[0].role != Role::System
    {
        messages.insert(0, Message::new(Role::System, prompts.phrase("about_tools", json!({}))?));
    }
    let mut request = Request {
        fixed: (messages[0].role == Role::System).then_some(1).into_iter().collect(),
        // A conversation is known by how it opens.
        session: messages
            .iter()
            .position(|message| message.role == Role::User)
            .map(|at| format!("api-{}", &digest(&messages[..=at])[..16])),
        fleeting: true,
        tools: asked.tools.clone(),
        offer: Offer { must_call: asked.must_call, one_call: asked.one_call, ..Offer::default() },
        max_tokens: asked.max_tokens.unwrap_or(app.config.agent.max_tokens),
        temperature: asked.temperature,
        tuning: asked.tuning,
        think: app.config.agent.think.choice(),
        cancel: ticket.cancel.clone(),
        messages: messages.clone(),
        ..Request::default()
    };
    let is_fresh = messages.last().is_some_and(|last| last.role != Role::Tool);
    let mut completion = Completion::default();
    // A model with no tool format makes its calls apart from its answer. So does any, where the answer has a schema.
    if !asked.tools.is_empty() && (model.guided() || asked.schema.is_some()) {
        if is_fresh || asked.must_call {
            let picked =
                picker::pick_with(&model, &prompts, Request { session: None, ..request.clone() }, asked.must_call);
            let picked = picked.map_err(|error| beyond_grammar(error, "tools"))?;
            (completion.is_cut, completion.calls) =
                (picked.broken, if picked.broken { Vec::new() } else { picked.calls });
            completion.usage.extend(Some(picked.usage).filter(|usage| usage.prompt_tokens > 0));
        }
        request.offer = Offer { no_calls: true, ..Offer::default() };
    }
    if completion.calls.is_empty() && !completion.is_cut {
        if let Some(schema) = &asked.schema {
            let shown = Some(schema)
                .filter(|schema| **schema != json!({ "type": "object" }))
                .map(crate::base::text::python_json);
            messages.push(Message::new(Role::User, prompts.phrase("as_json", json!({ "schema": shown }))?));
            (request.messages, request.offer.schema) = (messages, Some(schema.clone()));
        } else if model.guided() && !is_fresh {
            // Without this, a small model says that it cannot know what the result has just told it.
            let asked = messages.iter().rfind(|message| message.role == Role::User);
            let values = json!({ "request": asked.map(|message| crate::base::text::one_line(&message.content, 1000)) });
            request.messages.push(Message::new(Role::User, prompts.phrase("from_results", values)?));
        }
        let reply = model.reply(request, sink).map_err(|error| beyond_grammar(error, "response_format"));
        model.spent.take().iter().try_for_each(|spending| app.store(&mut drop)?.spend(spending))?;
        let reply = reply?;
        completion = Completion {
            is_cut: reply.finish != Finish::Complete || reply.broken_call,
            calls: reply.message.calls,
            usage: vec![reply.usage],
            ..completion
        };
    }
    completion.calls.truncate(if asked.one_call { 1 } else { usize::MAX });
    Ok(completion)
}

fn beyond_grammar(error: anyhow::Error, param: &'static str) -> anyhow::Error {
    match error.downcast_ref::<crate::inference::engine::BadGrammar>() {
        Some(_) => Fault::invalid(param, crate::base::text::one_line(&format!("{error:#}"), 400)).into(),
        None => error,
    }
}

/// Gives its session's id too.
fn agent(mut app: App, asked: &Asked, ticket: &Ticket, sink: Sink) -> Result<(Completion, String)> {
    let advice =
        "The model hestia is the whole agent, with its own tools and wording. Give any other name for the bare model.";
    ensure!(asked.tools.is_empty(), Fault::invalid("tools", advice));
    ensure!(asked.schema.is_none(), Fault::invalid("response_format", advice));
    let asks = |(last, _): &(&Message, _)| last.role == Role::User && !last.content.trim().is_empty();
    let (last, earlier) = asked
        .messages
        .split_last()
        .filter(asks)
        .ok_or(Fault::invalid("messages", "The last message has to be the user's, and not empty."))?;
    app.config.agent.max_tokens = asked.max_tokens.unwrap_or(app.config.agent.max_tokens);
    let (mut agent, model) = app.agent(None, &mut drop)?;
    agent.model.tuning = Some(asked.tuning);
    let known = agent.store.take_transcript(&digest(earlier))?.and_then(|id| agent.store.session(&id).ok());
    let claimed = known.and_then(|mut session| Some((app.claim(&agent.store, &mut session).ok()?, session)));
    let (_claim, mut session) = match claimed {
        Some((claim, session)) => (Some(claim), session),
        None => {
            let mut session = app.new_session(&agent, &model, &mut drop)?;
            for message in earlier.iter().filter(|message| !message.content.trim().is_empty()) {
                match message.role {
                    Role::System => {
                        session.notes = format!("{}\n\n{}", session.notes, message.content).trim().to_owned()
                    }
                    Role::Tool => {}
                    role => agent.store.append(&mut session, Message::new(role, &message.content))?,
                }
            }
            (None, session)
        }
    };
    let ask = Ask {
        text: last.content.clone(),
        temperature: asked.temperature,
        cancel: ticket.cancel.clone(),
        ..Ask::default()
    };
    let turn =
        Conversation { agent: &agent, session: &mut session }.send(&ask, &mut Unattended(sink), |_, turn, client| {
            turn.citations.iter().for_each(|citation| client.0(Event::Text(format!("\n{}", citation.line()))));
        });
    let completion = Completion { is_cut: turn.stop == Stop::Budget, usage: turn.usage, ..Completion::default() };
    turn.error.map_or(Ok((completion, session.id)), Err)
}
