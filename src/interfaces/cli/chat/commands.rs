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
use crate::interfaces::cli::{Output, memory, model, session, table, undo};
use crate::safety::undo::Undo;

pub const COMMANDS: [(&str, &str); 15] = [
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
    ("/undo", "Take back this session's last changes to files"),
    ("/escalate", "Have a provider answer the last message, or a new one"),
    ("/quit", "Leave (or Ctrl-D)"),
];

const KEYS: [(&str, &str); 5] = [
    ("@FILE", "Attach a file"),
    ("Tab", "Complete a command or a file's name"),
    ("Alt-Enter", "Start a new line (or end the line with \\)"),
    ("Up, Ctrl-R", "Go back through what you have typed, or search it"),
    ("Ctrl-C", "Stop the answer and keep the session"),
];

/// A command and its argument. A line that starts with a path is a message.
pub fn parse(line: &str) -> Option<(&str, &str)> {
    let (command, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    command
        .strip_prefix('/')?
        .chars()
        .all(|c| c.is_alphanumeric() || "_-".contains(c))
        .then_some((command, argument.trim()))
}

fn print(text: String) {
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
            ("/context" | "/compress" | "/memory" | "/retry" | "/undo", text) if !text.is_empty() => {
                bail!("{command} takes nothing after it.")
            }
            ("/undo", _) => {
                let own = Undo { session: Some(self.session.id.clone()), ..Undo::default() };
                print(undo::confirmed(&self.app, own, &mut |event| self.screen.show(event))?.told(false));
            }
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
