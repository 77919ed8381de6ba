//! `hestia chat`.

mod commands;
mod editor;
mod live;
mod looking_back;
mod turns;

use std::process::ExitCode;
use std::sync::mpsc::channel;
use std::time::Duration;

use anyhow::{Context, Result};

use super::screen::Screen;
use super::{Overrides, on_interrupt, report};
use crate::agent::turn::{Agent, Ask};
use crate::app::App;
use crate::base::protocol::{Cancel, Channel, Event, Model, Pending, Usage, WORKING, command};
use crate::base::store::Session;
use crate::inference::side_query::Cancelled;
use editor::{Editor, Read};

const NO_MODEL: &str = "No model is loaded. Choose one with /model NAME";
/// Background work starts once no line has come for this long.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args, Default)]
pub struct Options {
    /// Go on with the latest session
    #[arg(long = "continue", short = 'c', conflicts_with = "session")]
    latest: bool,
    /// Go on with this session
    #[arg(long, short = 'r', alias = "resume", value_name = "ID")]
    session: Option<String>,
    /// Ask this one thing, as `hestia ask` does
    #[arg(long, short, value_name = "PROMPT", value_parser = super::ask::not_blank)]
    pub query: Option<String>,
    #[command(flatten)]
    overrides: Overrides,
}

impl Options {
    fn session(&self, app: &App) -> Result<Option<String>> {
        let latest =
            || app.store(&mut drop)?.latest("")?.context("There is no session to continue. `hestia` starts one");
        self.latest.then(latest).or(self.session.clone().map(anyhow::Ok)).transpose()
    }

    pub fn answer(self, app: App, screen: &mut Screen) -> Result<super::ask::Prepared> {
        let session = self.session(&app)?;
        super::ask::answer(
            app,
            &super::ask::Options::of(self.query.unwrap_or_default(), session, self.overrides),
            screen,
        )
    }
}

struct Chat {
    app: App,
    overrides: Overrides,
    /// `None` while a turn has it, and after a change of model has failed.
    agent: Option<Agent>,
    session: Session,
    screen: Screen,
    cancel: Cancel,
    /// Of the last turn's requests.
    usage: Vec<Usage>,
    is_interactive: bool,
    /// What has been typed during a turn: the messages, and the start of another.
    pending: Pending,
    draft: String,
    /// Whether the next message begins or ends plan mode.
    plans: Option<bool>,
    background: Vec<turns::Running>,
    has_news: Cancel,
}

pub fn run(mut app: App, options: &Options) -> Result<ExitCode> {
    options.overrides.apply(&mut app);
    let mut screen = Screen::new(true);
    let store = app.store(&mut drop)?;
    let resumed = options.session(&app)?.map(|id| store.session(&id)).transpose()?;
    let name = options.overrides.model.as_deref().or_else(|| app.model_of(resumed.as_ref()?));
    (app.loads_behind, app.reminds) = (true, true);
    let (agent, model) = app.agent(name, &mut |event| screen.show(event))?;
    app.loads_behind = false;
    screen.settle();
    let (has_news, is_over) = (Cancel::default(), Cancel::default());
    let mut editor = Editor::new(app.paths.typed(), agent.cx.clone(), agent.skills.clone(), has_news.clone())?;
    let session = app.new_session(&agent, &model, &mut |event| screen.show(event))?;
    let mut chat = Chat {
        app,
        overrides: options.overrides.clone(),
        agent: Some(agent),
        session,
        screen,
        cancel: on_interrupt()?,
        usage: Vec::new(),
        is_interactive: editor.is_interactive(),
        pending: Pending::default(),
        draft: String::new(),
        plans: options.overrides.plan.then_some(true),
        background: Vec::new(),
        has_news: has_news.clone(),
    };
    chat.notice(format!("Working in {}. /help lists the commands; Ctrl-D leaves.", chat.session.workspace));
    resumed.map(|session| chat.take_up(session)).transpose()?;
    let clock = turns::keep_time(chat.app.sharing(None)?, has_news, is_over.clone())?;
    let ended = chat.go_on(&mut editor);
    is_over.set(true);
    clock.thread().unpark();
    chat.stop_background();
    if let running @ 1.. = chat.app.processes.running() {
        chat.notice(format!("Stopping {} in the background.", crate::base::text::count(running, "command")));
    }
    chat.app.processes.drop_where(|_| true);
    drop(clock.join());
    ended?;
    chat.leave();
    if !chat.session.messages.is_empty() {
        chat.notice(format!("To go on: hestia chat --session {}", chat.session.id));
    }
    Ok(ExitCode::SUCCESS)
}

impl Chat {
    /// Until the user leaves.
    fn go_on(&mut self, editor: &mut Editor) -> Result<()> {
        loop {
            let read = match (self.show_news()?, self.pending.take_next()) {
                (_, Some(line)) => {
                    self.screen.show(Event::Steered(line.clone()));
                    Some(Read::Line(line))
                }
                (true, None) => None,
                (false, None) => Some(self.next_line(editor)?),
            };
            self.cancel.set(false);
            let done = match read {
                None => self.say(Ask { wakes: true, ..Ask::default() }),
                Some(Read::Broken(draft)) => {
                    self.draft = draft;
                    continue;
                }
                Some(Read::Line(line)) if !matches!(command(line.trim()), Some(("/quit" | "/exit", _))) => {
                    self.take(line.trim())
                }
                Some(_) => return Ok(()),
            };
            self.screen.settle();
            done.unwrap_or_else(|error| report(&error));
        }
    }

    fn take(&mut self, line: &str) -> Result<()> {
        self.reload()?;
        match command(line) {
            Some((command, argument)) if !self.is_skill(command) => self.command(command, argument),
            None if line.is_empty() => Ok(()),
            _ => self.say(Ask { text: line.to_owned(), ..Ask::default() }),
        }
    }

    fn agent(&self) -> Result<&Agent> {
        self.agent.as_ref().context(NO_MODEL)
    }

    fn is_skill(&self, command: &str) -> bool {
        commands::COMMANDS.iter().all(|(own, _)| *own != command)
            && self.agent.as_ref().is_some_and(|agent| agent.skills.has(&command[1..]))
    }

    fn notice(&mut self, text: String) {
        self.screen.show(Event::Notice(text));
    }

    /// Waits for the user, and meanwhile lets the agent use the pause. What it has to say comes after the line.
    fn next_line(&mut self, editor: &mut Editor) -> Result<Read> {
        let (draft, is_interactive) = (std::mem::take(&mut self.draft), self.is_interactive);
        let (typed, is_busy, (sender, lines)) = (Cancel::default(), Cancel::default(), channel());
        let (mut waiting, mut notices) = (None, Vec::new());
        let line = std::thread::scope(|scope| {
            scope.spawn(|| {
                let line = editor.read(draft);
                typed.set(true);
                // That work stops only at the end of a batch.
                waiting = (is_interactive && is_busy.is_set()).then(live::Wait::begin);
                sender.send(line)
            });
            if let Ok(line) = lines.recv_timeout(PAUSE) {
                return Ok(line);
            }
            if let Some(agent) =
                self.agent.as_ref().filter(|agent| agent.model.has_local() && self.background.is_empty())
            {
                is_busy.set(true);
                let sink = &mut |event| notices.extend(matches!(event, Event::Notice(_)).then_some(event));
                // A session that another Hestia is answering in is left alone.
                let claim = self.app.claim(&agent.store, &mut self.session);
                let done = claim.map_or(Ok(()), |_claim| agent.history().make_room(&mut self.session, &typed, sink));
                let done = done.and_then(|()| agent.memory_work().idle(&mut self.session, &typed, sink));
                let done = done.or_else(|error| if error.is::<Cancelled>() { Ok(()) } else { Err(error) });
                notices.extend(done.err().map(|error| Event::Notice(format!("Background work failed: {error:#}"))));
                is_busy.set(false);
            }
            lines.recv()
        });
        drop(waiting);
        notices.into_iter().for_each(|notice| self.screen.show(notice));
        line?
    }

    /// Reflects on the session that is being left. If that is stopped, it stays in the queue.
    fn leave(&mut self) {
        self.cancel.set(false);
        let Some(agent) = &self.agent else { return };
        let Ok(_claim) = self.app.claim(&agent.store, &mut self.session) else { return };
        self.screen.busy(WORKING);
        let done =
            agent.memory_work().reflect(&mut self.session, true, &self.cancel, &mut |event| self.screen.show(event));
        self.screen.settle();
        done.err().filter(|error| !error.is::<Cancelled>()).iter().for_each(report);
    }

    /// Takes up any change to the settings, and what has been forgotten.
    fn reload(&mut self) -> Result<()> {
        let mut app = self.app.reopen()?;
        self.overrides.apply(&mut app);
        (app.reminds, app.processes) = (true, self.app.processes.clone());
        self.app = app;
        let Some(agent) = &mut self.agent else { return Ok(()) };
        self.app.configure(agent)
    }

    fn tokens_used(&self) -> usize {
        self.usage.last().map_or(0, |usage| usage.prompt_tokens + usage.generated_tokens)
    }

    fn status(&self, rate: Option<f64>) -> Result<String> {
        let first = self.usage.first().copied().unwrap_or_default();
        let rate = rate.map(|rate| format!(" · {rate:.1} tokens/s")).unwrap_or_default();
        let model = self.session.model.rsplit(std::path::is_separator).next().unwrap_or_default();
        let cached = 100 * first.cached_tokens / first.prompt_tokens.max(1);
        let (used, window) = (self.tokens_used(), self.agent()?.model.window());
        Ok(format!("{model} · context {used}/{window} · {cached}% cached{rate}"))
    }
}
