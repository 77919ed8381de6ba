//! `hestia ask`.

use std::io::{IsTerminal, Read};
use std::process::ExitCode;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::screen::Screen;
use super::{Output, Overrides, on_interrupt, provider, report};
use crate::agent::turn::{Agent, Ask, Stop, Turn};
use crate::app::{App, Conversation};
use crate::base::protocol::{Channel, Citation, Event, Step, Usage, WORKING};
use crate::base::store::Session;
use crate::base::text;

const MAX_PIPED_BYTES: u64 = 256_000_000;

#[derive(clap::Args)]
pub struct Options {
    /// What to ask. @FILE attaches a file
    #[arg(required = true, value_parser = not_blank)]
    prompt: Vec<String>,
    /// Attach an image
    #[arg(long, short, value_name = "FILE")]
    image: Vec<std::path::PathBuf>,
    /// Go on with this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    #[command(flatten)]
    overrides: Overrides,
}

impl Options {
    pub fn of(prompt: String, session: Option<String>, overrides: Overrides) -> Self {
        Self { prompt: vec![prompt], image: Vec::new(), session, overrides }
    }
}

pub fn not_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("say what to ask") } else { Ok(text.to_owned()) }
}

fn piped_input(screen: &mut Screen) -> Result<Option<String>> {
    if std::io::stdin().is_terminal() {
        return Ok(None);
    }
    let (sender, done) = channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        sender.send(std::io::stdin().take(MAX_PIPED_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes))
    });
    let read = done.recv_timeout(Duration::from_secs(3)).or_else(|_| {
        screen.show(Event::Notice("Waiting for the piped input to end. If there is none, add </dev/null.".into()));
        done.recv()
    });
    let bytes = read?.context("Cannot read the piped input")?;
    ensure!(
        bytes.len() as u64 <= MAX_PIPED_BYTES,
        "The piped input is over {}. Pipe in a part of it.",
        text::size(MAX_PIPED_BYTES)
    );
    let (text, _) = text::decode(&bytes)
        .map_err(|error| anyhow::anyhow!("Cannot attach the piped input: {error}. Convert it to text first."))?;
    Ok(Some(text).filter(|text| !text.trim().is_empty()))
}

/// A request that is ready to be sent.
pub struct Prepared {
    pub app: App,
    pub agent: Agent,
    pub session: Session,
    pub ask: Ask,
}

pub fn answer(mut app: App, options: &Options, screen: &mut Screen) -> Result<Prepared> {
    options.overrides.apply(&mut app);
    let piped = piped_input(screen)?;
    let image = |path: &std::path::PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        crate::knowledge::extract::image(path, &name, &Default::default())
            .with_context(|| format!("Cannot read {}", path.display()))
    };
    let (images, sink) = (options.image.iter().map(image).collect::<Result<_>>()?, &mut |event| screen.show(event));
    let resumed = options.session.as_ref().map(|id| app.store(&mut drop)?.session(id)).transpose()?;
    let (agent, model) =
        app.agent(options.overrides.model.as_deref().or_else(|| app.model_of(resumed.as_ref()?)), sink)?;
    let mut session = resumed.map_or_else(|| app.new_session(&agent, &model, sink), Ok)?;
    session.model = model;
    let ask = Ask {
        text: options.prompt.join(" "),
        piped,
        images,
        plans: Some(options.overrides.plan),
        cancel: on_interrupt()?,
        ..Ask::default()
    };
    Ok(Prepared { app, agent, session, ask })
}

/// `hestia approvals allow`: the turn goes on in its own folder, and under its own mode and toolsets.
pub fn carry_on(mut app: App, id: &str, screen: &mut Screen) -> Result<Prepared> {
    let store = app.store(&mut drop)?;
    let held = store.held_action(id)?;
    let session = store.session(&held.session)?;
    std::env::set_current_dir(&held.workspace)
        .with_context(|| format!("Cannot go to {}, where it was held", held.workspace))?;
    app.config.approvals.mode = held.mode;
    app.config.tools.toolsets = held.toolsets.clone().or(app.config.tools.toolsets.take());
    let named = held.provider.as_ref().map(|name| format!("@{name}"));
    let is_own = |name: &&str| !name.is_empty() && !name.starts_with('@') && app.line().hello().is_none();
    let own = Some(session.model.as_str()).filter(is_own);
    app.loads_on_demand = !crate::agent::turn::needs_model(&held);
    let (agent, _) = app.agent(named.as_deref().or(own), &mut |event| screen.show(event))?;
    let ask = Ask { text: held.request.clone(), allowed: Some(held), cancel: on_interrupt()?, ..Ask::default() };
    Ok(Prepared { app, agent, session, ask })
}

pub fn run(prepare: impl FnOnce(&mut Screen) -> Result<Prepared>, json: bool, started: Instant) -> ExitCode {
    let streams = !json && std::io::stdout().is_terminal();
    let mut screen = Screen::new(streams);
    let sent = prepare(&mut screen).and_then(|Prepared { app, agent, mut session, ask }| {
        let _claim = app.claim(&agent.store, &mut session)?;
        screen.is_working = true;
        screen.busy(WORKING);
        Ok(Conversation { agent: &agent, session: &mut session }.send(&ask, &mut screen, |session, turn, screen| {
            screen.is_working = false;
            let settled = app.settle_allowed(&agent, &session.id, &ask, turn);
            turn.error = turn.error.take().or(settled.err());
            super::gateway::deliver_turn(&app, turn, screen);
            if ask.allowed.is_some() {
                super::gateway::deliver(&app, screen);
            }
            print(Some(session), turn, std::mem::replace(screen, Screen::new(false)), [json, streams], started);
        }))
    });
    let turn = sent.unwrap_or_else(|error| {
        let mut turn = Turn::failed(error);
        print(None, &mut turn, screen, [json, streams], started);
        turn
    });
    ExitCode::from(match turn.stop {
        Stop::Done => 0,
        Stop::Error => 1,
        Stop::Held | Stop::Budget => 3,
    })
}

/// The turn as text or JSON, unless it has been streamed.
fn print(session: Option<&Session>, turn: &mut Turn, mut screen: Screen, [json, streams]: [bool; 2], started: Instant) {
    let spent = provider::totals(&turn.spent);
    spent.iter().for_each(|spent| screen.show(Event::Notice(provider::bill(spent))));
    drop(screen);
    // A skill's failure is its answer.
    if turn.stop == Stop::Error && turn.error.is_none() && turn.skill.is_some() {
        turn.error = Some(anyhow::anyhow!(std::mem::take(&mut turn.answer)));
    }
    turn.error.iter().filter(|_| !streams || turn.skill.is_none()).for_each(report);
    let first = turn.usage.first().copied().unwrap_or_default();
    let total = |part: fn(&Usage) -> Duration| turn.usage.iter().map(part).sum::<Duration>().as_millis();
    let call = |step: &Step| json!({ "name": step.call.name, "arguments": step.call.arguments, "outcome": step.outcome, "result": step.result });
    let mut value = json!({
        "answer": turn.answer,
        "session": session.filter(|session| !session.title.is_empty()).map(|session| &session.id),
        "model": spent.last().map(|last| format!("@{}", last.provider)).or(session.map(|session| session.model.clone())),
        "stop": turn.stop,
        "tool_calls": turn.steps.iter().map(call).collect::<Vec<_>>(),
        "citations": turn.citations,
        "held": turn.held,
        "helps": turn.helps,
        "providers": spent,
        "usage": {
            "prompt_tokens": first.prompt_tokens,
            "cached_tokens": first.cached_tokens,
            "generated_tokens": turn.usage.iter().map(|usage| usage.generated_tokens).sum::<usize>(),
            "first_token_ms": first.first_token.map(|at| (at - started).as_millis()),
            "prefill_ms": total(|usage| usage.prefill),
            "decode_ms": total(|usage| usage.decode),
        },
    });
    value["skill"] = json!(turn.followed);
    if let Some(run) = &turn.skill {
        (value["skill"], value["output"]) = (json!(run.name), json!(run.output));
    }
    if let Some(error) = &turn.error {
        value["error"] = format!("{error:#}").into();
    }
    let text = [turn.answer.clone()]
        .into_iter()
        .chain(turn.citations.iter().map(Citation::line))
        .collect::<Vec<_>>()
        .join("\n");
    Output { json: value, text: if streams { String::new() } else { text } }.print(json);
}
