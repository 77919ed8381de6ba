//! Showing what an action would do, and asking.

use std::io::IsTerminal;
use std::time::Duration;

use console::{Term, style};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::terminal;

use crate::base::os::Resolved;
use crate::base::protocol::{Consent, Proposal, Risk, Shown};
use crate::base::text::{count, printable};

const SHOWN_RULES: usize = 5;

/// With at most so many lines of its changes.
pub fn describe(Shown { title, text, hunks }: &Shown, most: usize) -> String {
    let line = |(number, sign, text): &(usize, char, String)| {
        let line = style(format!("{number:>4} {sign} {text}")).for_stderr();
        let line = match sign {
            '+' => line.green(),
            '-' => line.red(),
            _ => line.dim(),
        };
        format!("\n{line}")
    };
    let text: String = printable(text).lines().map(|line| format!("\n  {line}")).collect();
    let mut left = most;
    let taken = hunks.iter().map(|hunk| {
        hunk.iter().take_while(|_| left.checked_sub(1).map(|rest| left = rest).is_some()).map(line).collect()
    });
    let shown: Vec<String> = taken.filter(|hunk: &String| !hunk.is_empty()).collect();
    let more = hunks.iter().map(Vec::len).sum::<usize>().saturating_sub(most);
    let more =
        if more > 0 { format!("\n     ⋮ {}, which /diff shows", count(more, "more line")) } else { String::new() };
    format!("{}{text}{}{more}", style(printable(title)).for_stderr().bold(), shown.join("\n     ⋮"))
}

fn question(proposal: &Proposal) -> String {
    let Proposal { risk, details, rules, .. } = proposal;
    let line = |text: &String| printable(text).replace('\n', "␊");
    let here = std::env::current_dir().and_then(|folder| folder.resolved()).unwrap_or_default();
    let mut lines: Vec<_> = proposal.shown(&here).iter().map(|shown| describe(shown, usize::MAX)).collect();
    let level = style(format!("{risk:?} risk:")).for_stderr().bold();
    lines.push(format!(
        "{} it {}.",
        if *risk == Risk::High { level.red() } else { level },
        details.iter().map(line).collect::<Vec<_>>().join(";\n  it ")
    ));
    if !rules.is_empty() {
        let more = rules.len().checked_sub(SHOWN_RULES + 1).map(|more| format!("and {} more of the kind", more + 1));
        let shown: Vec<_> = rules.iter().take(SHOWN_RULES).map(line).chain(more).collect();
        lines.push(style(format!("s and a would {}.", shown.join("; "))).for_stderr().dim().to_string());
    }
    let keys = if rules.is_empty() { "[y] yes  [N] no" } else { "[y] once  [s] this session  [a] always  [N] no" };
    format!("{}\n{} ", lines.join("\n"), style(format!("Go ahead? {keys}")).for_stderr().yellow())
}

/// Puts a question, and gives the next key with whether Ctrl was held.
fn key(term: &Term, question: &str) -> Option<(KeyCode, bool)> {
    // What was typed before the question was shown is no answer to it.
    terminal::enable_raw_mode().ok()?;
    while event::poll(Duration::ZERO).unwrap_or(false) && event::read().is_ok() {}
    let asked = term.write_str(&question.replace('\n', "\r\n"));
    let key = asked.ok().and_then(|()| {
        std::iter::from_fn(|| event::read().ok())
            .find_map(|event| if let Event::Key(key) = event { Some(key) } else { None })
    });
    drop(terminal::disable_raw_mode());
    key.map(|key| (key.code, key.modifiers.contains(KeyModifiers::CONTROL)))
}

/// Whether a person is at the keyboard, and not a script.
pub fn can_confirm() -> bool {
    std::io::stdin().is_terminal() && Term::stderr().is_term()
}

/// Shows what a command is about to do. Any key but `y` means no.
pub fn confirm(text: &str) -> bool {
    let (term, question) = (Term::stderr(), style("Go ahead? [y] yes  [N] no").for_stderr().yellow());
    let key = key(&term, &format!("{}\n{question} ", printable(text.trim_end())));
    let agrees = matches!(key, Some((KeyCode::Char('y' | 'Y'), false)));
    term.write_line(if agrees { "yes" } else { "no" }).is_ok() && agrees
}

/// Any key that is not offered means no. `None` if there is no terminal to ask on.
pub fn ask(proposal: &Proposal) -> Option<Consent> {
    let term = Some(Term::stderr()).filter(Term::is_term)?;
    let (consent, word) = match key(&term, &question(proposal))? {
        (KeyCode::Char('y' | 'Y'), false) => (Consent::Once, "yes"),
        (KeyCode::Char('s'), false) if !proposal.rules.is_empty() => (Consent::Session, "this session"),
        (KeyCode::Char('a'), false) if !proposal.rules.is_empty() => (Consent::Always, "always"),
        _ => (Consent::No, "no"),
    };
    term.write_line(word).ok().map(|()| consent)
}

/// A line from the user, for which a number picks a choice. `None` if there is no terminal to ask on.
pub fn inquire(question: &str, choices: &[String]) -> Option<String> {
    let term = Some(Term::stderr()).filter(Term::is_term)?;
    term.write_line(&style(printable(question)).for_stderr().yellow().to_string()).ok()?;
    (1..)
        .zip(choices)
        .try_for_each(|(number, choice)| term.write_line(&format!("  {number}. {}", printable(choice))))
        .ok()?;
    term.write_str("? ").ok()?;
    let line = term.read_line().ok().filter(|line| !line.trim().is_empty())?;
    let picked = line.trim().parse::<usize>().ok().and_then(|number| choices.get(number.checked_sub(1)?));
    Some(picked.map_or(line.trim(), String::as_str).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::protocol::Effect;

    #[test]
    fn a_diff_shows_the_changed_lines_and_obeys_no_escape() {
        let write =
            Effect::Write { path: "a.txt".into(), before: Some("one\ntwo\n".into()), after: "one\n\x1b[2K2\n".into() };
        assert_eq!(
            console::strip_ansi_codes(&describe(&write.shown("".as_ref()), 9)),
            "Change a.txt\n   1   one\n   2 - two\n   2 + ␛[2K2"
        );
    }
}
