//! The chat's slash commands.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;

use super::{Chat, NO_MODEL};
use crate::agent::compression::tokens;
use crate::agent::turn::{Ask, last_request};
use crate::base::config::Think;
use crate::base::protocol::{Channel, Model};
use crate::base::store::{Pin, PinKind, Session};
use crate::base::text::{self, count};
use crate::inference::models::Machine;
use crate::interfaces::cli::{Output, hooks, library, memory, model, session, table, undo};
use crate::safety::undo::Undo;

pub const COMMANDS: [(&str, &str); 28] = [
    ("/help", "Show this list"),
    ("/new", "Start a new session"),
    ("/resume", "List sessions, or with an id, go on with one"),
    ("/model", "List models, or with a name, change to one"),
    ("/think", "Show whether the model thinks first, or set it: off, auto or on"),
    ("/context", "Show what fills the model's window"),
    ("/compress", "Compress the conversation now"),
    ("/pin", "List the pins, or with a text, pin a decision"),
    ("/unpin", "Remove the pins that hold a text"),
    ("/memory", "Show the notes"),
    ("/skills", "List the skills; /NAME runs one"),
    ("/retry", "Answer the last message again"),
    ("/edit", "List the turns, or with a number, change that message in a branch"),
    ("/branch", "List the turns, or with a number, go on from that one in a new session"),
    ("/plan", "Change nothing until a plan is accepted; /plan off ends that"),
    ("/accept", "Carry the plan out"),
    ("/diff", "Show what this session has changed in files"),
    ("/output", "Show the whole result of the latest call, or of the Nth from the end"),
    ("/ps", "List the background commands, or with a number, show one's output"),
    ("/stop", "Stop a background command, by its number"),
    ("/title", "Give this session a title"),
    ("/forget", "Erase a text from everything that Hestia keeps"),
    ("/library", "List the library's sources, or with a query, search it"),
    ("/hooks", "List the hooks, and trust this folder's"),
    ("/queue", "During a turn: have a message wait for its end"),
    ("/undo", "Take back this session's last changes to files"),
    ("/escalate", "Have a provider answer the last message, or a new one"),
    ("/quit", "Leave (or Ctrl-D)"),
];

const KEYS: [(&str, &str); 8] = [
    ("@FILE", "Attach a file"),
    ("!COMMAND", "Run a command yourself, and show the model its output"),
    ("Enter, Tab", "During a turn: steer it at its next step, or queue the message"),
    ("Ctrl-B", "During a turn: send it to the background (or /background)"),
    ("Tab", "Complete a command or a file's name"),
    ("Alt-Enter", "Start a new line (or end the line with \\)"),
    ("Up, Ctrl-R", "Go back through what you have typed, or search it"),
    ("Ctrl-C", "Stop the answer and keep the session"),
];

pub fn print(text: String) {
    Output { text, json: serde_json::Value::Null }.print(false);
}

impl Chat {
    pub(super) fn command(&mut self, command: &str, argument: &str) -> Result<()> {
        match (command, argument) {
            ("/help" | "/", _) => print(table(
                &COMMANDS
                    .iter()
                    .chain(&KEYS)
                    .map(|(key, what)| vec![key.to_string(), what.to_string()])
                    .collect::<Vec<_>>(),
            )),
            ("/new", _) => {
                self.leave();
                let agent = self.agent.as_ref().context(NO_MODEL)?;
                self.session =
                    self.app.new_session(agent, &self.session.model, &mut |event| self.screen.show(event))?;
                self.usage.clear();
                self.notice("Started a new session.".into());
            }
            ("/resume", "") => {
                let mut sessions = self.agent()?.store.sessions()?;
                sessions.truncate(15);
                print(session::listing(&sessions));
                self.notice("/resume ID goes on with one. The first letters of the id are enough.".into());
            }
            ("/resume", id) => self.take_up(self.agent()?.store.session(id)?)?,
            ("/model", "") => {
                print(model::list(&self.app, &Machine::detect()?).text);
                self.notice(format!("This is {}. /model NAME changes it.", self.session.model));
            }
            ("/model", name) => self.change_model(name)?,
            ("/think", when) => self.think(when)?,
            ("/context" | "/compress" | "/memory" | "/retry" | "/undo" | "/diff" | "/hooks", text)
                if !text.is_empty() =>
            {
                bail!("{command} takes nothing after it.")
            }
            ("/undo", _) => {
                let own = Undo { session: Some(self.session.id.clone()), ..Undo::default() };
                print(undo::confirmed(&self.app, own, &mut |event| self.screen.show(event))?.told(false));
            }
            ("/edit" | "/branch", "") => self.list_turns(),
            ("/edit", text) => self.edit(text)?,
            ("/branch", text) => self.branch(text)?,
            ("/plan", text @ ("" | "off")) => {
                self.plans = Some(text.is_empty());
                self.notice(
                    if text.is_empty() {
                        "Plan mode is on: nothing changes until you /accept."
                    } else {
                        "Plan mode is off."
                    }
                    .into(),
                );
            }
            ("/plan" | "/accept", text) => self.say(Ask { text: format!("{command} {text}"), ..Ask::default() })?,
            ("/queue", text) => self.take(text)?,
            ("/diff", _) => self.diff()?,
            ("/output", text) => self.output(text)?,
            ("/ps", text) => self.processes(text)?,
            ("/stop", text) => self.stop_process(text)?,
            ("/title", text) => {
                let store = &self.agent()?.store;
                store.keep(&self.session).and_then(|()| store.rename(&self.session.id, text))?;
                self.session.title = text.into();
            }
            ("/forget", "") => bail!("Write /forget TEXT, with the whole of a note or any words."),
            ("/forget", text) => {
                print(memory::forget(&self.app, text, false, false, &mut |event| self.screen.show(event))?.text)
            }
            ("/library", "") => print(library::list(&self.agent()?.cx.library, None, false)?.text),
            ("/library", query) => print(library::search(&self.agent()?.cx.library, query, 5)?.text),
            ("/hooks", _) => print(hooks::run(&self.app, None)?.text),
            ("/escalate", text) => self.escalate(text)?,
            ("/context", _) => print(self.context()?),
            ("/compress", _) => self.compress()?,
            ("/pin" | "/unpin", text) => self.pin(text, command == "/pin")?,
            ("/memory", _) => print(memory::show(&self.agent()?.cx.memory)?.text),
            ("/skills", _) => print(crate::interfaces::cli::skill::list(&self.agent()?.skills)?.text),
            ("/retry", _) => self.say(self.app.retry())?,
            _ => match text::closest(command, COMMANDS.map(|(name, _)| name)) {
                Some(near) => bail!("There is no command {command}. Did you mean {near}?"),
                None => bail!("There is no command {command}. /help lists them."),
            },
        }
        Ok(())
    }

    /// Goes on with a stored session, under the model that is loaded.
    pub(super) fn take_up(&mut self, stored: Session) -> Result<()> {
        self.session = Session { model: self.session.model.clone(), ..stored };
        self.usage.clear();
        let Session { title, messages, workspace, .. } = &self.session;
        let here = self.agent()?.cx.workspace.root().display().to_string();
        let elsewhere = if *workspace == here { String::new() } else { format!(" It began in {workspace}.") };
        let last = session::transcript(&messages[last_request(messages).unwrap_or(0)..]);
        self.notice(format!("Going on with “{title}” ({}).{elsewhere}", count(messages.len(), "message")));
        print(last);
        Ok(())
    }

    fn change_model(&mut self, name: &str) -> Result<()> {
        let sink = &mut |event| self.screen.show(event);
        // A name or a file that is wrong must not cost the model in hand, but two may not fit at once.
        if !name.starts_with('@') {
            let machine = Machine::detect()?;
            self.app.plan(&self.app.models.pull(name, &machine, sink)?, &machine)?;
            self.agent = None;
        }
        let (agent, name) = self.app.agent(Some(name), sink)?;
        (self.agent, self.session.model) = (Some(agent), name);
        self.usage.clear();
        Ok(())
    }

    fn think(&mut self, when: &str) -> Result<()> {
        if !when.is_empty() {
            // The settings are read again for each line, and only the overrides outlast that.
            self.overrides.think = Some(Think::from_str(when, true).ok().context("/think takes off, auto or on.")?);
            self.reload()?;
        }
        let settings = &self.app.config.agent;
        self.notice(match settings.think {
            _ if settings.thinking_tokens == 0 => "Thinking is off, because agent.thinking_tokens is 0.".into(),
            Think::Off => "Thinking is off.".into(),
            Think::Auto => "Thinking is on auto: a model that is meant to think does so on a GPU.".into(),
            Think::On => format!("Thinking is on, for up to {} tokens a step.", settings.thinking_tokens),
        });
        Ok(())
    }

    fn context(&self) -> Result<String> {
        let (agent, session) = (self.agent()?, &self.session);
        let (window, context, compression) = (agent.model.window(), session.context(), &session.compression);
        let (fixed, said) = (agent.history().fixed_tokens(session)?, tokens(agent.model.as_ref(), &context));
        let files: BTreeSet<_> = context.iter().flat_map(|message| message.files.iter().map(String::as_str)).collect();
        let last = self.usage.first().map(|first| {
            format!("{} tokens from the cache, {} read", first.cached_tokens, first.prompt_tokens - first.cached_tokens)
        });
        let times = (compression.times > 0).then(|| {
            format!("{}; the last had {}", count(compression.times, "time"), session::compression(compression.tokens))
        });
        let in_view = context.iter().filter(|message| message.id > 0).count();
        let rows = [
            ("Used", format!("about {} of {window} tokens ({}%)", fixed + said, 100 * (fixed + said) / window)),
            ("Fixed", format!("{fixed} tokens of instructions, examples and notes")),
            (
                "Conversation",
                format!("{said} tokens, compressed from {} on", agent.history().compressor(session)?.limit()),
            ),
            ("Messages", format!("{in_view} of {} in view", session.messages.len())),
            ("Last turn", last.unwrap_or_default()),
            ("Compressed", times.unwrap_or_default()),
            ("Summary", compression.summary.clone()),
            ("Files", Vec::from_iter(files).join(", ")),
        ];
        Ok(table(
            &rows
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(key, value)| vec![key.to_owned(), value])
                .collect::<Vec<_>>(),
        ))
    }

    fn compress(&mut self) -> Result<()> {
        let agent = self.agent.as_ref().context(NO_MODEL)?;
        let _claim = self.app.claim(&agent.store, &mut self.session)?;
        self.screen.busy("Compressing");
        let times = self.session.compression.times;
        let tokens =
            agent.history().compress(&mut self.session, true, &self.cancel, &mut |event| self.screen.show(event))?;
        self.screen.settle();
        let notes = self.session.compression.messages.first().filter(|_| self.session.compression.times > times);
        print(notes.map_or_else(|| session::compression(tokens), |notes| notes.content.clone()));
        Ok(())
    }

    fn pin(&self, text: &str, adds: bool) -> Result<()> {
        let (store, id) = (&self.agent()?.store, &self.session.id);
        if adds && !text.is_empty() {
            store.keep(&self.session)?;
            store.pin(
                id,
                &Pin { kind: PinKind::Decision, text: text.split_whitespace().collect::<Vec<_>>().join(" ") },
            )?;
        }
        for pin in store.pins(id)?.iter().filter(|pin| !adds && !text.is_empty() && pin.text.contains(text)) {
            store.unpin(id, &pin.text)?;
        }
        let pins: String = store.pins(id)?.iter().map(|pin| format!("{pin}\n")).collect();
        print(if pins.is_empty() {
            "Nothing is pinned. /pin TEXT keeps a decision in the model's view.".into()
        } else {
            pins
        });
        Ok(())
    }

    /// `[@NAME] [MESSAGE]`. The last answer stays, so the provider sees what has been done already.
    fn escalate(&mut self, argument: &str) -> Result<()> {
        let (config, (first, rest)) =
            (&self.app.config, argument.split_once(char::is_whitespace).unwrap_or((argument, "")));
        let named = first.strip_prefix('@').filter(|name| config.providers.contains_key(*name) || rest.is_empty());
        let provider = named.or(config.fallback.providers.first().map(String::as_str));
        let provider = provider
            .context("No provider is in [fallback]. Add one to config.toml, or name one: /escalate @NAME")?
            .to_owned();
        let text = match if named.is_some() { rest.trim() } else { argument } {
            "" => self.session.messages
                [last_request(&self.session.messages).context("There is nothing to escalate yet")?]
            .content
            .clone(),
            text => text.to_owned(),
        };
        self.say(Ask { text, provider: Some(provider), ..Ask::default() })
    }
}
