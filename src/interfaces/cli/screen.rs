//! Events on a terminal. The answer goes to stdout, and all else to stderr.

use std::io::Write;
use std::time::Duration;

use console::{Term, measure_text_width, style, truncate_str};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

use super::markdown::Markdown;
use super::{consent, pictures};
use crate::base::protocol::{Channel, Consent, Event, Outcome, Proposal, Shown, Step, ToolCall, WORKING};
use crate::base::text::{count, one_line, printable};

/// A prompt with fewer new tokens than this is read without a bar.
const BAR_FROM_TOKENS: usize = 128;
/// How much is shown of one file's changes, and of the end of an error.
const DIFF_LINES: usize = 30;
const ERROR_LINES: usize = 5;

pub struct Screen {
    /// `None` where the answer is not shown as it comes.
    answer: Option<Markdown>,
    bar: Option<(String, ProgressBar)>,
    thinking: Option<Markdown>,
    /// Whether a spinner is to fill every pause.
    pub is_working: bool,
    /// The changes that the user has just seen and agreed to.
    agreed: Vec<Shown>,
}

/// A call on one line.
pub fn call_line(call: &ToolCall) -> String {
    let shown =
        |(_, value): (&String, &Value)| one_line(&value.as_str().map_or_else(|| value.to_string(), String::from), 40);
    let arguments: Vec<_> = call.arguments.as_object().into_iter().flatten().map(shown).collect();
    printable(&format!("{}({})", one_line(&call.name, 40), arguments.join(", ")))
}

fn note(line: impl std::fmt::Display) {
    drop(writeln!(std::io::stderr(), "{line}"));
}

fn width() -> usize {
    Term::stderr().size_checked().map_or(usize::MAX, |(_, columns)| usize::from(columns).max(20))
}

/// A call and the start of its result, which gets up to half of the line. Under a failure is the end of what it says.
fn step_lines(step: &Step, width: usize) -> String {
    let mark = match step.outcome {
        Outcome::Ok => style("✓").green(),
        Outcome::Error => style("✗").red(),
        Outcome::Held | Outcome::Blocked => style("–").yellow(),
    };
    let (lines, fit): (Vec<_>, _) =
        (step.result.lines().collect(), |text: &str, width| truncate_str(text, width, "…").into_owned());
    let more = if lines.len() > 1 { format!(" ({})", count(lines.len(), "line")) } else { String::new() };
    let result = lines.first().map(|first| format!(" → {}", printable(&one_line(first, 120)))).unwrap_or_default();
    let call = fit(
        &call_line(&step.call),
        width.saturating_sub(2 + measure_text_width(&format!("{result}{more}")).min(width / 2)),
    );
    let result = fit(&result, width.saturating_sub(2 + measure_text_width(&call) + more.len())) + &more;
    let shown = if step.outcome == Outcome::Error { ERROR_LINES.min(lines.len().saturating_sub(1)) } else { 0 };
    let end =
        lines[lines.len() - shown..].iter().map(|line| format!("\n  {}", fit(&printable(line), width.min(400) - 2)));
    format!("{} {call}{}", mark.for_stderr(), style(result + &end.collect::<String>()).for_stderr().dim())
}

impl Screen {
    pub fn new(streams: bool) -> Self {
        Self {
            answer: streams.then(Markdown::default),
            bar: None,
            thinking: None,
            is_working: false,
            agreed: Vec::new(),
        }
    }

    /// Ends whatever is half drawn, so that the next thing starts on a clean line.
    pub fn settle(&mut self) {
        self.answer.iter_mut().for_each(Markdown::finish);
        self.end_thinking();
        self.clear_bar();
    }

    fn end_thinking(&mut self) {
        if let Some(mut thinking) = self.thinking.take() {
            thinking.finish();
            note("");
        }
    }

    fn clear_bar(&mut self) {
        self.bar.take().iter().for_each(|(_, bar)| bar.finish_and_clear());
    }

    fn progress(&mut self, label: &str, template: &str, done: u64, total: u64) {
        if self.bar.as_ref().is_none_or(|(shown, bar)| shown != label || bar.length() != Some(total)) {
            self.settle();
            let look = ProgressStyle::with_template(template)
                .unwrap_or_else(|_| ProgressStyle::default_bar())
                .progress_chars("━╸─");
            let bar = ProgressBar::new(total).with_style(look).with_message(printable(label)).with_position(done);
            bar.reset_eta();
            bar.enable_steady_tick(Duration::from_millis(120));
            self.bar = Some((label.to_owned(), bar));
        }
        self.bar.iter().for_each(|(_, bar)| bar.set_position(done));
    }

    pub fn is_mid_line(&self) -> bool {
        self.answer.iter().chain(&self.thinking).any(Markdown::is_mid_line)
    }

    fn note(&mut self, line: impl std::fmt::Display) {
        self.settle();
        note(line);
        if self.is_working {
            self.busy(WORKING);
        }
    }

    /// For what comes unasked. It rings the bell.
    pub fn alert(&mut self, text: &str) {
        let bell = if Term::stderr().is_term() { "\x07" } else { "" };
        self.note(format!("{bell}{}", style(printable(text)).for_stderr().yellow()));
    }

    pub fn busy(&mut self, label: &str) {
        self.progress(label, "{spinner:.cyan} {msg:.dim} {elapsed:.dim}", 0, 0);
    }
}

impl Channel for Screen {
    fn show(&mut self, event: Event) {
        match event {
            Event::Transfer { label, done, total } => self.progress(
                &label,
                "{msg} {wide_bar:.cyan/dim} {decimal_bytes}/{decimal_total_bytes}, {eta} left",
                done,
                total,
            ),
            Event::Progress { label, total: 1, .. } => self.busy(label),
            Event::Progress { label, done, total } => {
                self.progress(label, "{msg} {wide_bar:.cyan/dim} {pos}/{len}, {eta} left", done as u64, total as u64);
            }
            Event::Reading { done, total } if total >= BAR_FROM_TOKENS && done < total => {
                self.progress(
                    "Reading",
                    "{msg:.dim} {bar:24.cyan/dim} {pos}/{len} tokens, {eta} left",
                    done as u64,
                    total as u64,
                );
            }
            Event::Reading { .. } => self.busy(WORKING),
            Event::Thinking(text) if self.answer.is_some() => {
                self.clear_bar();
                self.answer.iter_mut().filter(|_| self.thinking.is_none()).for_each(Markdown::finish);
                self.thinking.get_or_insert_with(Markdown::thinking).push(&text);
            }
            Event::Text(text) if self.answer.is_some() => {
                self.clear_bar();
                self.end_thinking();
                self.answer.iter_mut().for_each(|answer| answer.push(&text));
            }
            Event::Cited(citation) if self.answer.is_some() => {
                self.settle();
                drop(writeln!(std::io::stdout(), "{}", style(printable(&citation.line())).dim()));
            }
            Event::Thinking(_) if self.is_working => self.busy("Thinking"),
            Event::Text(_) if self.is_working => self.busy("Writing"),
            Event::Thinking(_) | Event::Text(_) | Event::Token(_) | Event::Spent(_) | Event::Cited(_) => {}
            Event::CallStarted(call) => self.busy(&truncate_str(&call_line(&call), width().saturating_sub(12), "…")),
            Event::CallEnded(step) => self.note(step_lines(&step, width())),
            Event::Changed(shown)
                if self.agreed.iter().any(|own| !own.hunks.is_empty() && own.hunks == shown.hunks) => {}
            Event::Changed(shown) => self.note(consent::describe(&shown, DIFF_LINES)),
            Event::Picture(image) => {
                let drawn = Term::stderr()
                    .size_checked()
                    .and_then(|(_, columns)| pictures::escapes(&image, columns, |name| std::env::var(name).ok()));
                drawn.into_iter().for_each(|escapes| self.note(escapes));
            }
            Event::Steered(text) => self.note(format!("› {}", printable(&text))),
            Event::Attached(names) => self.show(Event::Notice(format!("Read {}.", names.join(", ")))),
            Event::Notice(text) => self.note(style(printable(&text)).for_stderr().dim()),
        }
    }

    fn approve(&mut self, proposal: &Proposal) -> Option<Consent> {
        self.settle();
        self.agreed = proposal.shown("".as_ref());
        consent::ask(proposal)
    }

    fn ask(&mut self, question: &str, choices: &[String]) -> Option<String> {
        self.settle();
        consent::inquire(question, choices)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.settle();
    }
}

#[test]
fn a_failure_shows_its_end_and_long_arguments_leave_room_for_the_result() {
    let arguments = serde_json::json!({ "a": "x".repeat(99), "b": "y".repeat(99) });
    let result = format!("Error: exit status 1\n{}ValueError: no such column", "  a frame\n".repeat(10));
    let step = Step {
        call: ToolCall { id: String::new(), name: "python".into(), arguments },
        outcome: Outcome::Error,
        result,
    };
    let shown = console::strip_ansi_codes(&step_lines(&step, 80)).into_owned();
    let lines: Vec<_> = shown.lines().collect();
    assert!(lines[0].ends_with("… → Error: exit status 1 (12 lines)") && measure_text_width(lines[0]) <= 80, "{shown}");
    assert_eq!((lines.len(), lines[5]), (6, "  ValueError: no such column"));
}
