//! A turn as a chat shows it while it runs: that the bot is typing, and a draft that grows.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Link;
use super::text::split;
use crate::base::protocol::{Channel, Consent, Event, Proposal, Shown};
use crate::base::store::{Begun, Incoming, Store};
use crate::base::text::{fenced, printable, random_id};

const TYPING_EVERY: Duration = Duration::from_secs(4);
/// An answer that takes less is sent whole. Each edit waits a quarter longer than the last.
const FIRST_DRAFT: Duration = Duration::from_millis(1500);
/// Feishu allows twenty.
const MOST_EDITS: i32 = 16;

#[derive(Default)]
struct Written {
    text: String,
    since: Option<Instant>,
    is_done: bool,
}

#[derive(Default)]
pub struct Page(Mutex<Written>, Condvar);

/// It asks nothing while the turn runs. An action that needs consent is held, and the turn ends on the question.
pub struct Chat<'a> {
    pub page: &'a Page,
    pub workspace: PathBuf,
    /// What the action that is held would do.
    pub question: Option<String>,
    pub notices: Vec<String>,
}

fn describe(Shown { title, text, hunks }: &Shown) -> String {
    let lines = hunks.iter().flatten().map(|(_, sign, line)| format!("{sign} {line}"));
    let body = printable(&text.lines().map(String::from).chain(lines).collect::<Vec<_>>().join("\n"));
    if body.is_empty() { printable(title) } else { format!("{}\n{}", printable(title), fenced(&body)) }
}

impl Channel for Chat<'_> {
    fn show(&mut self, event: Event) {
        match event {
            Event::Text(text) => {
                let mut written = self.page.0.lock();
                written.since.get_or_insert_with(Instant::now);
                written.text += &text;
            }
            Event::Notice(text) => self.notices.push(text),
            _ => {}
        }
    }

    fn approve(&mut self, proposal: &Proposal) -> Option<Consent> {
        let effects: Vec<_> = proposal.shown(&self.workspace).iter().map(describe).collect();
        self.question = Some(format!(
            "{}\n{:?} risk: it {}.",
            effects.join("\n"),
            proposal.risk,
            printable(&proposal.details.join("; it "))
        ));
        None
    }
}

impl Page {
    pub fn finish(&self) {
        self.0.lock().is_done = true;
        self.1.notify_all();
    }

    /// Keeps the chat up to date until `finish`. Gives the draft's id. Nothing here has to succeed, since the answer goes by the outbox.
    pub fn show(&self, link: &Link, store: &Store, message: &Incoming) -> Option<String> {
        let (platform, chat) = (&link.platform, &message.seat.chat);
        let (mut draft, mut edits, mut shown, mut typed) = (message.begun.draft.clone(), 0, 0, None::<Instant>);
        loop {
            if link.held_for().is_zero() && typed.is_none_or(|at| at.elapsed() > TYPING_EVERY) {
                typed = Some(Instant::now());
                drop(link.heed(platform.typing(chat, true)));
            }
            let mut written = self.0.lock();
            self.1.wait_while_for(&mut written, |written| !written.is_done, Duration::from_millis(250));
            if written.is_done {
                drop(written);
                drop(platform.typing(chat, false));
                return draft;
            }
            let is_due = written.since.is_some_and(|since| since.elapsed() > FIRST_DRAFT.mul_f64(1.25f64.powi(edits)));
            if !is_due || !platform.can_edit() || edits > MOST_EDITS || written.text.len() == shown {
                continue;
            }
            (written.since, shown) = (Some(Instant::now()), written.text.len());
            let text = format!("{} …", written.text.trim_end());
            drop(written);
            // It may not overtake an earlier answer.
            let is_free = link.held_for().is_zero()
                && store.unsent(&link.name).is_ok_and(|all| all.iter().all(|letter| letter.chat != *chat));
            let Some(part) = split(&text, |part| platform.fits(part)).into_iter().next().filter(|_| is_free) else {
                continue;
            };
            edits += 1;
            match &draft {
                Some(id) => drop(link.heed(platform.edit(chat, id, &part))),
                None => {
                    draft = link.heed(platform.send(chat, &part, &random_id(16))).ok();
                    drop(store.note_begun(message.id, &Begun { draft: draft.clone(), ..message.begun.clone() }));
                }
            }
        }
    }
}
