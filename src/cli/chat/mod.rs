//! `hestia chat`.

mod commands;
mod editor;

use std::process::ExitCode;

use anyhow::{Context, Result};

use super::screen::Screen;
use super::{Overrides, on_interrupt, report};
use crate::agent::{Agent, Ask};
use crate::app::App;
use crate::protocol::{Cancel, Channel, Event, Usage};
use crate::store::Session;
use editor::Editor;

const NO_MODEL: &str = "No model is loaded. Choose one with /model NAME";

#[derive(clap::Args, Default)]
pub struct Options {
    /// Go on with the latest session
    #[arg(long = "continue", short = 'c', conflicts_with = "session")]
    latest: bool,
    /// Go on with this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    #[command(flatten)]
    overrides: Overrides,
}

struct Chat {
    app: App,
    /// `None` only after a change of model has failed.
    agent: Option<Agent>,
    session: Session,
    screen: Screen,
    cancel: Cancel,
    /// Of the last turn's requests.
    usage: Vec<Usage>,
}

pub fn run(mut app: App, options: &Options) -> Result<ExitCode> {
    options.overrides.apply(&mut app);
    let mut screen = Screen::new(true);
    let store = app.store(&mut drop)?;
    let latest =
        || Ok(store.sessions()?.into_iter().next().context("There is no session to continue. `hestia` starts one")?.id);
    let id = options.latest.then(latest).or(options.session.clone().map(anyhow::Ok)).transpose()?;
    let resumed = id.map(|id| store.session(&id)).transpose()?;
    let name = options.overrides.model.as_deref().or_else(|| app.model_of(resumed.as_ref()?));
    let (model, launch) = app.choose(name, &mut |event| screen.show(event))?;
    screen.busy("Loading the model");
    let agent = app.agent(launch, &mut |event| screen.show(event))?;
    screen.settle();
    let mut editor = Editor::new(&app.paths.profile, agent.desk.clone())?;
    let session = app.new_session(&agent, &model)?;
    let mut chat = Chat { app, agent: Some(agent), session, screen, cancel: on_interrupt()?, usage: Vec::new() };
    chat.notice(format!("Working in {}. /help lists the commands; Ctrl-D leaves.", chat.session.workspace));
    match resumed {
        Some(session) => chat.take_up(session)?,
        None => chat.agent()?.warm(&chat.session)?,
    }
    while let Some(line) = editor.read()? {
        chat.cancel.set(false);
        let done = match commands::parse(line.trim()) {
            Some(("/quit" | "/exit", _)) => break,
            Some((command, argument)) => chat.command(command, argument),
            None if line.trim().is_empty() => Ok(()),
            None => chat.say(line.trim().to_owned(), None),
        };
        chat.screen.settle();
        done.unwrap_or_else(|error| report(&error));
    }
    if !chat.session.messages.is_empty() {
        chat.notice(format!("To go on: hestia chat --session {}", chat.session.id));
    }
    Ok(ExitCode::SUCCESS)
}

impl Chat {
    fn agent(&self) -> Result<&Agent> {
        self.agent.as_ref().context(NO_MODEL)
    }

    fn notice(&mut self, text: String) {
        self.screen.show(Event::Notice(text));
    }

    fn say(&mut self, text: String, temperature: Option<f32>) -> Result<()> {
        let agent = self.agent.as_ref().context(NO_MODEL)?;
        let _claim = self.app.claim(&agent.store, &mut self.session)?;
        self.screen.busy("");
        let turn = agent.turn(
            &mut self.session,
            &Ask { text, piped: None, temperature, cancel: self.cancel.clone() },
            &mut self.screen,
        );
        if turn.usage.iter().any(|usage| usage.prompt_tokens > 0) {
            self.usage = turn.usage.into_iter().filter(|usage| usage.prompt_tokens > 0).collect();
            self.notice(self.status()?);
        }
        turn.error.map_or(Ok(()), Err)
    }

    fn tokens_used(&self) -> usize {
        self.usage.last().map_or(0, |usage| usage.prompt_tokens + usage.generated_tokens)
    }

    fn status(&self) -> Result<String> {
        let first = self.usage.first().copied().unwrap_or_default();
        let tokens: usize = self.usage.iter().map(|usage| usage.generated_tokens).sum();
        let seconds: f64 = self.usage.iter().map(|usage| usage.decode.as_secs_f64()).sum();
        let model = self.session.model.rsplit('/').next().unwrap_or_default();
        let cached = 100 * first.cached_tokens / first.prompt_tokens.max(1);
        let (used, window) = (self.tokens_used(), self.agent()?.model.window());
        Ok(format!(
            "{model} · context {used}/{window} · {cached}% cached · {:.1} tokens/s",
            tokens as f64 / seconds.max(1e-3)
        ))
    }
}
