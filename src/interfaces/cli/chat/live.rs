//! The terminal while a turn runs on another thread: its events above, and below them what it is doing and what is typed.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use console::{Term, measure_text_width, style, truncate_str};
use crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, KeyCode, KeyEventKind, KeyModifiers};
use crossterm::{execute, terminal};

use crate::agent::turn::Ask;
use crate::base::os;
use crate::base::protocol::{Activity, Channel, Consent, Effect, Event, Proposal, Risk, WORKING};
use crate::base::text::{one_line, printable};
use crate::interfaces::cli::screen::Screen;

const TICK: Duration = Duration::from_millis(20);
const FRAME: Duration = Duration::from_millis(120);
/// A question waits for this long a pause in typing, so that no letter of a message answers it.
const QUIET: Duration = Duration::from_secs(1);
const SHOWN_PENDING: usize = 3;
const SPINNER: [char; 8] = ['⠋', '⠙', '⠸', '⢰', '⣠', '⣄', '⡆', '⠇'];

pub enum Sent {
    Event(Event),
    Proposal(Vec<Effect>, Risk, [Vec<String>; 2], Sender<Option<Consent>>),
    Question(String, Vec<String>, Sender<Option<String>>),
}

/// The turn's side. Once nobody watches, there is nobody to ask.
pub struct Relay(pub Sender<Sent>);

impl Channel for Relay {
    fn show(&mut self, event: Event) {
        drop(self.0.send(Sent::Event(event)));
    }

    fn approve(&mut self, Proposal { effects, risk, details, rules }: &Proposal) -> Option<Consent> {
        let (sender, answer) = channel();
        self.0.send(Sent::Proposal(effects.to_vec(), *risk, [details.clone(), rules.clone()], sender)).ok()?;
        answer.recv().ok()?
    }

    fn ask(&mut self, question: &str, choices: &[String]) -> Option<String> {
        let (sender, answer) = channel();
        self.0.send(Sent::Question(question.into(), choices.into(), sender)).ok()?;
        answer.recv().ok()?
    }
}

/// A spinner before a turn has begun. Keys are not echoed meanwhile, and go to whatever reads them next.
pub struct Wait {
    _spinner: Screen,
}

impl Wait {
    pub fn begin() -> Self {
        drop(terminal::enable_raw_mode().and_then(|()| os::keep_line_ends()));
        let mut spinner = Screen::new(false);
        spinner.busy(WORKING);
        Self { _spinner: spinner }
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        drop(terminal::disable_raw_mode());
    }
}

#[derive(PartialEq)]
pub enum Watched {
    Ended,
    Left,
}

pub struct Live<'a> {
    screen: &'a mut Screen,
    ask: &'a Ask,
    /// What has been typed and not sent.
    draft: &'a mut String,
    /// Whether a person is at a terminal. Otherwise it only passes events on.
    has_keys: bool,
    activity: Activity,
    /// The rows that are drawn below the transcript, and whether they follow an unfinished line.
    drawn: Option<(usize, bool)>,
    began: Instant,
    last_frame: Instant,
    last_key: Option<Instant>,
}

impl<'a> Live<'a> {
    pub fn new(screen: &'a mut Screen, ask: &'a Ask, draft: &'a mut String) -> Self {
        let (now, has_keys) = (Instant::now(), ask.is_at_hand);
        Self {
            screen,
            ask,
            draft,
            has_keys,
            activity: Activity::default(),
            drawn: None,
            began: now,
            last_frame: now,
            last_key: None,
        }
    }

    /// Until the turn ends, or is sent to the background. `news` is asked often, for lines to be shown.
    pub fn watch(mut self, from: &Receiver<Sent>, mut news: impl FnMut() -> Vec<String>) -> Result<Watched> {
        self.take_keys(true)?;
        let mut question = None;
        loop {
            match from.recv_timeout(TICK) {
                Ok(Sent::Event(event)) => self.show(event)?,
                Ok(asked) => question = Some(asked),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(Watched::Ended),
            }
            while self.has_keys && event::poll(Duration::ZERO)? {
                if self.key(event::read()?)? {
                    return Ok(Watched::Left);
                }
            }
            if let Some(asked) = question.take_if(|_| self.last_key.is_none_or(|at| at.elapsed() > QUIET)) {
                self.put(asked)?;
            }
            if !self.screen.is_mid_line() {
                news().into_iter().try_for_each(|line| self.show(Event::Notice(line)))?;
            }
            if self.has_keys && (self.drawn.is_none() || self.last_frame.elapsed() > FRAME) {
                self.draw()?;
            }
        }
    }

    fn take_keys(&mut self, takes: bool) -> Result<()> {
        match (self.has_keys, takes) {
            (false, _) => {}
            (true, true) => {
                terminal::enable_raw_mode().and_then(|()| os::keep_line_ends())?;
                // An old Windows console has no such mode.
                drop(execute!(std::io::stdout(), EnableBracketedPaste));
            }
            (true, false) => {
                drop(execute!(std::io::stdout(), DisableBracketedPaste));
                terminal::disable_raw_mode()?;
                self.erase()?;
            }
        }
        Ok(())
    }

    fn show(&mut self, event: Event) -> Result<()> {
        if !self.activity.follow(&event) || !self.has_keys {
            self.erase()?;
            self.screen.show(event);
        }
        Ok(())
    }

    fn put(&mut self, asked: Sent) -> Result<()> {
        if self.ask.cancel.is_set() {
            return Ok(());
        }
        self.take_keys(false)?;
        match asked {
            Sent::Proposal(effects, risk, [details, rules], to) => {
                _ = to.send(self.screen.approve(&Proposal { effects: &effects, risk, details, rules }));
            }
            Sent::Question(text, choices, to) => _ = to.send(self.screen.ask(&text, &choices)),
            Sent::Event(_) => {}
        }
        self.take_keys(true)
    }

    /// Says whether the turn is to go to the background.
    fn key(&mut self, event: event::Event) -> Result<bool> {
        self.last_key = Some(Instant::now());
        self.erase()?;
        let key = match event {
            event::Event::Key(key) if key.kind != KeyEventKind::Release => key,
            event::Event::Paste(text) => {
                *self.draft += &text.replace("\r\n", "\n").replace('\r', "\n");
                return Ok(false);
            }
            _ => return Ok(false),
        };
        match (key.code, key.modifiers == KeyModifiers::CONTROL) {
            (KeyCode::Char('c'), true) if self.ask.cancel.is_set() => {
                self.take_keys(false)?;
                std::process::exit(130);
            }
            (KeyCode::Char('c'), true) | (KeyCode::Esc, _) => self.ask.cancel.set(true),
            (KeyCode::Char('b'), true) => return Ok(true),
            (KeyCode::Char('u'), true) => self.draft.clear(),
            (KeyCode::Char('w'), true) => {
                self.draft.truncate(self.draft.trim_end().trim_end_matches(|c: char| !c.is_whitespace()).len());
            }
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => drop(self.draft.pop()),
            (KeyCode::Up, _) if self.draft.is_empty() => *self.draft = self.ask.pending.take_all().join("\n"),
            (KeyCode::Enter, _) if key.modifiers == KeyModifiers::ALT => self.draft.push('\n'),
            (KeyCode::Enter, _) | (KeyCode::Char('j'), true) => return self.send(""),
            (KeyCode::Tab, _) => return self.send("/queue "),
            (KeyCode::Char(letter), false) => self.draft.push(letter),
            _ => {}
        }
        Ok(false)
    }

    fn send(&mut self, before: &str) -> Result<bool> {
        let line = std::mem::take(self.draft);
        match line.trim() {
            "" => {}
            "/background" => return Ok(true),
            "/stop" => self.ask.cancel.set(true),
            text => {
                if let Err(error) = self.ask.pending.push(&format!("{before}{text}")) {
                    self.screen.show(Event::Notice(format!("{error:#}.")));
                    *self.draft = line;
                }
            }
        }
        Ok(false)
    }

    fn erase(&mut self) -> Result<()> {
        let Some((rows, follows)) = self.drawn.take() else { return Ok(()) };
        let term = Term::buffered_stdout();
        term.move_cursor_up(rows - 1)?;
        term.clear_to_end_of_screen()?;
        term.move_cursor_up(follows.into())?;
        Ok(term.flush()?)
    }

    fn draw(&mut self) -> Result<()> {
        let (term, pending) = (Term::stdout(), self.ask.pending.list());
        let (width, turn) =
            (usize::from(term.size().1).max(10) - 1, self.began.elapsed().as_millis() / FRAME.as_millis());
        let doing = if self.ask.cancel.is_set() { "Stopping".into() } else { self.activity.doing().to_string() };
        let hint = if self.draft.is_empty() { "" } else { " · Enter steers this turn, Tab queues" };
        let spinner = style(SPINNER[turn as usize % SPINNER.len()]).cyan();
        let mut rows = vec![format!("{spinner} {}", style(printable(&doing) + hint).dim())];
        for typed in &pending[pending.len().saturating_sub(SHOWN_PENDING)..] {
            let mark = if typed.steers { "Next" } else { "Queued" };
            rows.push(style(format!("  {mark}: {}", printable(&one_line(&typed.text, width)))).dim().to_string());
        }
        let typed = printable(crate::base::text::tail(self.draft, 4 * width)).replace('\n', "␊").replace('\t', " ");
        let mut ends = typed.char_indices().map(|(at, _)| &typed[at..]);
        rows.push(format!("› {}", ends.find(|end| measure_text_width(end) + 2 <= width).unwrap_or_default()));
        let text: Vec<_> = rows.iter().map(|row| truncate_str(row, width, "…")).collect();
        self.erase()?;
        let follows = self.screen.is_mid_line();
        term.write_str(&format!("{}{}", if follows { "\n" } else { "" }, text.join("\n")))?;
        (self.drawn, self.last_frame) = (Some((rows.len(), follows)), Instant::now());
        Ok(())
    }
}

impl Drop for Live<'_> {
    fn drop(&mut self) {
        drop(self.take_keys(false));
    }
}
