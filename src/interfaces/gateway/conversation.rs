//! Answering one message from a chat.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::live::{Chat, Page};
use super::{Gateway, Link};
use crate::agent::turn::{Agent, Ask, Stop, Turn, last_request};
use crate::app::{App, Conversation, staged};
use crate::base::protocol::{Cancel, Citation};
use crate::base::store::{Attachment, Begun, Enclosure, Held, Incoming, Outgoing, Seat, Session, Store, Thread};
use crate::base::text::one_line;
use crate::base::text::tokens;
use crate::inference::model_host::Ticket;
use crate::inference::senses::Listening;
use crate::knowledge::extract;
use crate::safety::undo::Undo;

/// A message that the server has died on this often is not tried again.
const MOST_TRIES: u32 = 5;
/// The replies to a question of consent, which a model never gets to read.
const YES: &[&str] = &[
    "yes",
    "y",
    "yes please",
    "yep",
    "yeah",
    "ok",
    "okay",
    "go ahead",
    "do it",
    "approve",
    "/approve",
    "/yes",
    "是",
    "好",
];
const NO: &[&str] = &["no", "n", "nope", "no thanks", "don't", "deny", "/deny", "/no", "cancel", "否", "不"];
const MOST_FILES: usize = 10;
const HELP: &str = "Write or speak to me, or send a document or a photo with a question.
/new starts a new session
/resume goes on with your latest other session, such as the terminal's; /resume ID with that one
/stop stops the answer
/steer TEXT corrects the answer that is under way
/plan TEXT changes nothing until you /accept the plan
/retry answers your last message again
/branch N goes on from turn N, in a new session
/undo takes back this session's last changes to files
/voice on answers a voice note aloud too; /voice off ends that
/NAME runs a skill
In Slack and Mattermost, write ! for /";

pub fn is_yes(text: &str) -> bool {
    YES.contains(&&*tokens::plain(text))
}

/// One of the gateway's own commands, and its argument.
pub fn command(text: &str) -> Option<(&str, &str)> {
    let rest = text.strip_prefix(['/', '!'])?;
    let (name, argument) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    ["start", "help", "new", "resume", "stop", "steer", "plan", "accept", "retry", "branch", "undo", "voice"]
        .contains(&name)
        .then_some((name, argument.trim()))
}

struct Exchange<'a> {
    gateway: &'a Gateway,
    link: &'a Link,
    app: App,
    /// The sender's own.
    store: Store,
    is_guest: bool,
    message: Incoming,
    thread: Thread,
    cancel: &'a Cancel,
    /// Once there has been a turn.
    done: Option<(Agent, Session, Turn)>,
}

/// Unless this fails or the server is stopping, the message has its answer in the outbox.
pub fn answer(gateway: &Gateway, link: &Link, message: Incoming, ticket: &Arc<Ticket>) -> Result<()> {
    let (host, seat) = (&gateway.host, message.seat.clone());
    let Some((app, is_guest)) = host.lend(ticket)?.seated(&host.store, &seat)? else {
        return gateway.answer(&message, "You are no longer allowed here.", None);
    };
    let (store, thread, cancel) = (app.store(&mut drop)?, host.store.thread(&seat)?, &ticket.cancel);
    let mut exchange = Exchange { gateway, link, app, store, is_guest, message, thread, cancel, done: None };
    let reply = exchange.reply();
    if cancel.is_set() && host.model_host.is_stopping() {
        return Ok(());
    }
    let reply = reply.unwrap_or_else(|error| {
        tracing::warn!("{}: {error:#}", link.name);
        format!("That did not work. {error:#}")
    });
    let reply = exchange.app.mask().sure(if reply.trim().is_empty() { "(No answer.)" } else { &reply });
    gateway.answer(&exchange.message, &reply, Some(&exchange.thread))?;
    gateway.ring();
    exchange.say(&reply)?;
    let mut working = gateway.working.lock();
    working.get_mut(&seat).into_iter().for_each(|work| work.is_tidying = true);
    drop(working);
    gateway.ring();
    ticket.give_way();
    exchange.tidy();
    Ok(())
}

impl Exchange<'_> {
    fn reply(&mut self) -> Result<String> {
        let (asked, undoing) = (self.thread.asked.take(), self.thread.undoing.take());
        if let Some(reply) = self.after_restart()? {
            return Ok(reply);
        }
        ensure!(self.message.files.len() <= MOST_FILES, "Send up to {MOST_FILES} files at once.");
        let (mut text, mut ask) = (self.message.text.clone(), Ask { cancel: self.cancel.clone(), ..Ask::default() });
        // A question stays open if its answer could not be made out.
        if let Err(error) = self.message.files.iter().try_for_each(|file| self.take(file, &mut text, &mut ask)) {
            (self.thread.asked, self.thread.undoing) = (asked, undoing);
            return Err(error);
        }
        // What was written before the question had come is no answer to it.
        let (held, after) = asked.and_then(|(id, after)| Some((self.store.held_action(&id).ok()?, after))).unzip();
        let says = |replies: &[&str]| {
            replies.contains(&&*tokens::plain(&text)) && self.message.files.iter().all(|file| file.is_voice)
        };
        match held {
            Some(held) if after.is_some_and(|after| self.message.id <= after) => {
                self.thread.asked = after.map(|after| (held.id, after))
            }
            Some(held) if says(YES) => {
                return self.turn(Ask { text: held.request.clone(), allowed: Some(held), ..Ask::default() });
            }
            Some(held) => {
                self.app.deny(&held.id, &mut drop)?;
                if says(NO) {
                    return Ok("All right, I have not done it.".into());
                }
            }
            None => {}
        }
        match undoing {
            Some((_, after)) if self.message.id <= after && says(YES) => self.thread.undoing = undoing,
            Some((turn, _)) if says(YES) => return self.undo(Some(turn)),
            Some(_) if says(NO) => return Ok("All right, I have undone nothing.".into()),
            _ => {}
        }
        if (self.thread.asked.is_some() || self.thread.undoing.is_some()) && says(YES) {
            return Ok("That came before my question. Say yes again if you mean it.".into());
        }
        match command(&text) {
            Some((name, argument)) => self.command(name, argument),
            None => {
                let about = if ask.images.is_empty() { "about_document" } else { "about_image" };
                let text =
                    if text.is_empty() { self.app.prompts()?.phrase(about, serde_json::json!({}))? } else { text };
                let is_skill = |rest: &&str| {
                    self.app
                        .skills(false, &mut drop)
                        .is_ok_and(|skills| rest.split(' ').next().is_some_and(|name| skills.has(name)))
                };
                let text = text.strip_prefix('!').filter(is_skill).map_or(text.clone(), |rest| format!("/{rest}"));
                self.turn(Ask { text, ..ask })
            }
        }
    }

    /// If an earlier try has answered or acted, what to say. Otherwise its traces are taken away.
    fn after_restart(&mut self) -> Result<Option<String>> {
        let Begun { tries, session, after, .. } = self.message.begun.clone();
        if let Ok(mut session) = self.store.session(&session) {
            self.thread.session.clone_from(&session.id);
            let new = session.messages.get(after..).unwrap_or_default();
            let held = self.store.held()?.into_iter().rfind(|held| held.session == session.id);
            let calls: Vec<_> =
                new.iter().flat_map(|message| &message.calls).map(crate::base::protocol::ToolCall::summary).collect();
            let phrase = |key| self.app.prompts()?.phrase(key, serde_json::json!({}));
            let (cancelled, failed) = (phrase("stopped_cancelled")?, phrase("stopped_error")?);
            let is_whole = |text: &str| !text.ends_with(&cancelled) && !text.ends_with(&failed);
            match new.last().filter(|last| last.is_answer() && is_whole(&last.content) && new.len() > 1) {
                Some(_) if let Some(held) = held.filter(|_| !calls.is_empty()) => {
                    return self.ask_about(&held, None).map(Some);
                }
                Some(last) => return Ok(Some(last.content.clone())),
                None if !calls.is_empty() => {
                    return Ok(Some(format!(
                        "I was restarted while working on that. This may or may not have been done, and I have not repeated it: {}. Ask again if you want me to go on.",
                        calls.join("; ")
                    )));
                }
                None => self.store.truncate(&mut session, after)?,
            }
        }
        ensure!(tries < MOST_TRIES, "I was restarted {tries} times while working on it, so I have given it up.");
        Ok(None)
    }

    fn ask_about(&mut self, held: &Held, question: Option<String>) -> Result<String> {
        self.thread.asked = Some((held.id.clone(), self.store.last_received()?));
        let question =
            question.unwrap_or_else(|| format!("{}: it {}.", held.call.summary(), held.details.join("; it ")));
        Ok(format!("This needs your approval.\n{question}\nGo ahead? Answer yes or no."))
    }

    fn command(&mut self, name: &str, argument: &str) -> Result<String> {
        Ok(match name {
            "new" => {
                self.thread.session.clear();
                "Started a new session.".into()
            }
            "resume" => {
                let id = if argument.is_empty() {
                    self.store.latest(&self.thread.session)?
                } else {
                    Some(argument.to_owned())
                };
                let session = self.store.session(&id.context("You have no other session")?)?;
                self.thread.session.clone_from(&session.id);
                let last = session.messages.last().map(|last| one_line(&last.content, 500)).unwrap_or_default();
                format!("Going on with “{}”. My last words were:\n{last}", session.title)
            }
            "undo" => self.undo(None)?,
            "plan" | "accept" => self.turn(Ask { text: format!("/{name} {argument}"), ..Ask::default() })?,
            "retry" => self.turn(self.app.retry())?,
            "steer" if !argument.is_empty() => {
                let messages = self.session().map(|session| session.messages).unwrap_or_default();
                let turn = &messages[last_request(&messages).unwrap_or(0)..];
                match turn.iter().any(|own| own.steers && own.content == argument) {
                    true => "I have taken that into account.".into(),
                    false => self.turn(Ask { text: argument.into(), ..Ask::default() })?,
                }
            }
            "branch" => {
                let from = self.session().context("There is no session to branch yet")?;
                let turns = argument
                    .parse()
                    .ok()
                    .with_context(|| format!("Write /branch N, with N up to {}", from.turns().len()))?;
                self.thread.session = self.app.branch(&from, turns, false, &mut drop)?.id;
                format!("This is a branch from turn {turns}. /resume {} goes back to the whole.", from.id)
            }
            "voice" => {
                ensure!(["", "on", "off"].contains(&argument), "Write /voice on or /voice off.");
                self.thread.speaks = argument == "on" || argument.is_empty() && !self.thread.speaks;
                format!(
                    "A voice note now gets {}.",
                    if self.thread.speaks { "a spoken reply too" } else { "only a written reply" }
                )
            }
            _ => HELP.into(),
        })
    }

    /// Asks about the session's last turn that changed files, or takes back the one that has been `agreed` to.
    fn undo(&mut self, agreed: Option<i64>) -> Result<String> {
        self.session();
        let undo = Undo { session: Some(self.thread.session.clone()), turn: agreed, ..Undo::default() };
        let plan = self.app.undo(&Undo { dry_run: true, ..undo.clone() }, &mut drop)?;
        if agreed.is_none() && plan.changes_files() {
            self.thread.undoing = Some((plan.turn, self.store.last_received()?));
            return Ok(format!("{}\nGo ahead? Answer yes or no.", plan.told(false)));
        }
        Ok(self.app.undo(&undo, &mut drop)?.told(false))
    }

    /// Adds a voice note to the sender's words, and any other file to their request.
    fn take(&self, file: &Attachment, words: &mut String, ask: &mut Ask) -> Result<()> {
        let unread = || format!("Cannot read {}", one_line(&file.name, 100));
        let copy = || {
            file.fault.iter().try_for_each(|cause| Err(anyhow!("{cause}")))?;
            ensure!(!file.source.is_empty(), "only text, documents, images and recordings can be read");
            let kept = || Ok(std::fs::read(self.gateway.host.first.paths.arrivals().join(&file.source))?);
            staged(&file.name, &if file.is_kept { kept() } else { self.link.platform.download(&file.source) }?)
        };
        if !file.is_voice {
            return self.app.enclose(ask, &file.name, copy().with_context(unread)?.path(), &mut drop);
        }
        let how = Listening { cancel: self.cancel.clone(), ..Listening::default() };
        let hear = || anyhow::Ok(extract::transcribe(copy()?.path(), &self.app.senses(), &how, &mut drop)?.text);
        let heard = file.heard.clone().map_or_else(hear, Ok).with_context(unread)?;
        ensure!(!heard.is_empty(), "I could hear no words in the voice note. Say it again, or write it.");
        *words = format!("{words}\n{heard}").trim().to_owned();
        Ok(())
    }

    /// Has an answer to a voice note said too, if the sender has asked for that.
    fn say(&self, answer: &str) -> Result<()> {
        let Seat { platform, chat, .. } = &self.message.seat;
        let has_spoken = |turn: &Turn| turn.steps.iter().any(|step| step.call.name == "send_voice");
        if !self.thread.speaks
            || !self.message.files.iter().any(|file| file.is_voice)
            || self.done.iter().any(|done| has_spoken(&done.2))
        {
            return Ok(());
        }
        let spoken = self.app.senses().speak(answer, None, 1.0, self.cancel, &mut drop);
        self.store.post(match spoken.and_then(|sound| Ok(Enclosure::voice(&sound.opus()?, sound.seconds()))) {
            Ok(voice) => Outgoing { file: Some(voice), ..Outgoing::new(platform, chat, "") },
            Err(error) => Outgoing::new(platform, chat, format!("I cannot say that aloud. {error:#}")),
        })
    }

    /// The conversation's session, if it has one. The work goes on in that session's folder.
    fn session(&mut self) -> Option<Session> {
        let session = self.store.session(&self.thread.session).ok()?;
        if !self.is_guest && std::path::Path::new(&session.workspace).is_dir() {
            self.app.folder = Some(session.workspace.clone().into());
        }
        Some(session)
    }

    fn turn(&mut self, ask: Ask) -> Result<String> {
        let stored = self.session();
        self.app.processes = self.gateway.host.first.processes.clone();
        let (agent, model) = self.app.agent(None, &mut drop)?;
        let mut session = Session {
            model: model.clone(),
            ..stored.map_or_else(|| self.app.new_session(&agent, &model, &mut drop), Ok)?
        };
        // The terminal may be taking a turn in it.
        let _claim = loop {
            match self.app.claim(&self.store, &mut session) {
                Err(error) if self.cancel.is_set() || !error.is::<crate::app::Claimed>() => bail!(error),
                Err(_) => std::thread::sleep(Duration::from_millis(200)),
                Ok(claim) => break claim,
            }
        };
        agent.history().mend(&mut session)?;
        let begun = &mut self.message.begun;
        (begun.tries, begun.session, begun.after) = (begun.tries + 1, session.id.clone(), session.messages.len());
        self.store.note_begun(self.message.id, begun)?;
        self.thread.session.clone_from(&session.id);
        let pending =
            self.gateway.working.lock().get(&self.message.seat).map(|work| work.pending.clone()).unwrap_or_default();
        let page = Page::default();
        let mut chat =
            Chat { page: &page, workspace: agent.cx.workspace.root().to_owned(), question: None, notices: Vec::new() };
        let (link, store, message) = (self.link, &self.gateway.host.store, &self.message);
        let (mut turn, draft) = std::thread::scope(|scope| {
            let shown = scope.spawn(|| page.show(link, store, message));
            let work = std::panic::AssertUnwindSafe(|| {
                Conversation { agent: &agent, session: &mut session }
                    .answer(&Ask { cancel: self.cancel.clone(), pending, ..ask }, &mut chat)
            });
            let turn = std::panic::catch_unwind(work)
                .unwrap_or_else(|_| Turn::failed(anyhow!("Hestia broke down. Its log says where")));
            page.finish();
            (turn, shown.join().ok().flatten())
        });
        self.message.begun.draft = draft;
        let reply = match (turn.error.take(), &turn.held) {
            (Some(error), _) => return Err(error),
            (_, Some(id)) if turn.stop == Stop::Held => self.ask_about(&self.store.held_action(id)?, chat.question)?,
            _ => {
                // That the conversation has left this machine is the one notice that the sender has to see.
                let sent = chat
                    .notices
                    .into_iter()
                    .filter(|notice| !model.starts_with('@') && notice.contains("Sending the conversation"));
                [turn.answer.clone()]
                    .into_iter()
                    .chain(turn.citations.iter().map(Citation::line))
                    .chain(sent)
                    .collect::<Vec<_>>()
                    .join("\n")
            }
        };
        self.done = Some((agent, session, turn));
        Ok(reply)
    }

    /// What the terminal does between messages. Any new message stops it, and what is left stays queued.
    fn tidy(self) {
        let Some((agent, mut session, turn)) = self.done else {
            return;
        };
        let page = Page::default();
        let mut chat = Chat { page: &page, workspace: Default::default(), question: None, notices: Vec::new() };
        Conversation { agent: &agent, session: &mut session }.learn(&turn, self.cancel, &mut chat);
        let done = if agent.model.has_local() {
            agent.memory_work().idle(&mut session, self.cancel, &mut drop)
        } else {
            Ok(())
        };
        done.err()
            .filter(|_| !self.cancel.is_set())
            .iter()
            .for_each(|error| tracing::warn!("Background work failed: {error:#}"));
    }
}
