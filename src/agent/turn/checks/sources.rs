//! Figures, links and quotations that are in no source.

use anyhow::Result;
use serde_json::{Value, json};

use super::Review;
use crate::agent::turn::preamble::Local;
use crate::base::protocol::{Outcome, Role, Sink, Step};
use crate::base::text::{one_line, tokens};
use crate::knowledge::library::{is_latin, is_unfounded};

/// A shorter text in quotation marks is a name or a title.
const QUOTATION_CHARS: usize = 30;
const MAX_NAMED: usize = 5;
/// The files in which a figure is a claim. In code it is the writer's to choose.
const REPORTS: [&str; 6] = [".md", ".txt", ".csv", ".tsv", ".tex", ".rst"];

/// All that the model has been given in this session, and what it had answered before this turn.
pub fn all(Review { session, .. }: Review) -> String {
    let turn = crate::agent::turn::last_request(&session.messages).unwrap_or(0);
    let given = session.messages.iter().enumerate().filter(|(at, own)| match own.role {
        Role::Assistant => *at < turn,
        // Hestia's own objections quote what they object to.
        Role::User => own.is_request() || *at < turn,
        _ => true,
    });
    let results = given
        .map(|(_, own)| own.for_model().split(crate::agent::turn::calls::REMARK).next().unwrap_or_default().to_owned());
    results.chain([session.notes.clone()]).collect::<Vec<_>>().join("\n")
}

impl Review<'_> {
    /// Whether the turn has files, passages or results to go by. Without any, the model is its own source.
    pub fn has_sources(self) -> bool {
        let Review { agent, session, turn, .. } = self;
        let reads = |name: &str| agent.tool(name).is_some_and(|tool| tool.read_only()) && name != "calculate";
        let fetches = |name: &str| ["web_fetch", "http_get", "web_search"].contains(&name);
        session.messages.iter().rfind(|own| own.is_request()).is_some_and(|own| !own.files.is_empty())
            || !agent.cx.quoted().is_empty()
            || turn
                .steps
                .iter()
                .any(|step| step.outcome == Outcome::Ok && (reads(&step.call.name) || fetches(&step.call.name)))
    }
}

/// The values that a figure may have, by the marks of any language, each with its number of decimals.
fn readings(figure: &str) -> impl Iterator<Item = (f64, i32)> {
    [('.', ','), (',', '.')].into_iter().filter_map(|(point, group)| {
        let plain = figure.replace(group, "").replace(point, ".");
        Some((plain.parse().ok()?, plain.split_once('.').map_or(0, |cut| cut.1.len() as i32)))
    })
}

/// The figures that `text` has and `sources` do not. One may have been rounded, and a single digit spelled out.
pub fn unsourced_figures(text: &str, sources: &str) -> Vec<String> {
    let spaced = regex::Regex::new(r"([0-9])[ \u{a0}\u{202f}']([0-9]{3})\b").expect("a fixed pattern");
    let joined = [text, sources].map(|own| spaced.replace_all(&spaced.replace_all(own, "$1$2"), "$1$2").into_owned());
    // In a table, a comma may as well stand between two figures.
    let written = tokens::figures(sources).chain(tokens::figures(&joined[1]));
    let written = written.flat_map(|figure| {
        let parts: Vec<_> = figure.split(',').collect();
        let pairs: Vec<_> = parts.windows(2).map(|pair| pair.join(",")).collect();
        parts.into_iter().chain(figure.split(['.', ','])).chain([figure]).map(String::from).chain(pairs)
    });
    let written: std::collections::HashSet<_> = written.collect();
    let known: Vec<_> = written.iter().flat_map(|figure| readings(figure)).map(|(value, _)| value).collect();
    let is_known = |figure: &str| {
        let is_near =
            |(value, decimals): (f64, i32)| known.iter().any(|own| (own - value).abs() <= 0.5 * 10f64.powi(-decimals));
        figure.len() < 2 || written.contains(figure) || readings(figure).any(is_near)
    };
    let is_item = |figure: &str| text.lines().any(|line| line.trim_start().starts_with(&format!("{figure}. ")));
    tokens::figures(&joined[0]).filter(|figure| !is_known(figure) && !is_item(figure)).map(String::from).collect()
}

/// What `text` states and `sources` do not.
pub fn unsourced(text: &str, sources: &str) -> Vec<String> {
    unsourced_with(tokens::quoted(text), text, sources)
}

fn unsourced_with(quotations: Vec<&str>, text: &str, sources: &str) -> Vec<String> {
    let letters =
        |own: &str| own.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect::<String>();
    let (flat, figures, quotations) = (letters(sources), unsourced_figures(text, sources), quotations.into_iter());
    let is_misquoted = |own: &&str| {
        own.len() >= QUOTATION_CHARS && !text.contains(&format!("`{own}`")) && !flat.contains(&letters(own))
    };
    let links = tokens::addresses(text).into_iter().filter(|link| !sources.contains(link.trim_end_matches('/')));
    let mut all: Vec<_> = links
        .chain(quotations.filter(is_misquoted))
        .chain(figures.iter().map(String::as_str))
        .map(|own| one_line(own, 60))
        .collect();
    all.dedup();
    all.truncate(MAX_NAMED);
    all
}

fn objection(review: Review, quotations: Vec<&str>, text: &str, more: &str) -> Option<Value> {
    let words = review.has_sources().then(|| unsourced_with(quotations, text, &(all(review) + more)))?;
    let has_table = review
        .session
        .messages
        .iter()
        .flat_map(|own| &own.files)
        .any(|name| crate::agent::tools::tables::is_table(name));
    (!words.is_empty()).then(|| json!({ "words": words, "table": has_table && review.agent.tool("sql").is_some() }))
}

/// Whether the local model judges that it was asked for a text of its own.
pub fn composes(review: Review, sink: Sink) -> Result<bool> {
    let request = json!({ "request": one_line(&review.ask.text, 300) });
    Ok(review.asker().judge("composes.j2", request, ["new", "facts"], sink)? > 0.5)
}

pub fn in_answer(review: Review, answer: &str, sink: Sink) -> Result<Option<Value>> {
    let Review { agent, turn, .. } = review;
    // It may say what it has written or run.
    let calls: String = turn.steps.iter().map(|step| format!("\n{}", step.call.arguments)).collect();
    let Some(values) = objection(review, tokens::quoted(answer), answer, &calls) else { return Ok(None) };
    // A draft or a translation is often set in quotation marks. Its figures and links still need a source.
    let unquoted = objection(review, Vec::new(), answer, &calls);
    let is_own = unquoted.as_ref() != Some(&values) && agent.model.provider().is_none() && composes(review, sink)?;
    Ok(if is_own { unquoted } else { Some(values) })
}

/// The library had passages for a question, and the answer is the model's own without saying so.
pub fn uncited(review: Review, answer: &str, sink: Sink) -> Result<Option<Value>> {
    let Review { agent, session, ask, turn } = review;
    let request = session.messages.iter().rfind(|own| own.is_request());
    let has_only_passages = request.is_some_and(|own| own.files.is_empty() && own.recalled.trim().is_empty())
        && turn.steps.iter().all(|step| step.call.name == "library_search");
    let is_own = has_only_passages
        && agent.model.provider().is_none()
        && is_unfounded(&ask.text, answer, &agent.cx.quoted())
        && !review.is_excused(answer, sink)?
        && !composes(review, sink)?;
    Ok(is_own.then(|| json!({})))
}

pub fn in_file(review: Review, Step { call, outcome, .. }: &Step) -> Option<Value> {
    let is_report = REPORTS.iter().any(|end| call.arguments["path"].as_str().is_some_and(|path| path.ends_with(end)));
    let text = ["content", "text", "new"].iter().find_map(|key| call.arguments[key].as_str())?;
    // There a comma stands between two figures.
    let is_table =
        call.arguments["path"].as_str().is_some_and(|path| path.ends_with(".csv")) && !text.contains([';', '"']);
    let text = &if is_table { text.replace(',', ", ") } else { text.to_owned() };
    objection(review, tokens::quoted(text), Some(text).filter(|_| is_report && *outcome == Outcome::Ok)?, "")
}

/// The answer has something that only the prompt's examples do.
pub fn borrowed(review: Review, answer: &str, _: Sink) -> Result<Option<Value>> {
    let Local { mut invented, .. } = Local::of(review.agent)?;
    invented.retain(|word| tokens::has_word(answer, word) && !tokens::has_word(&all(review), word));
    Ok((!invented.is_empty()).then(|| json!({ "words": invented })))
}

/// A request in another script has been answered in Latin letters, as the prompt around it is written.
pub fn other_script(review: Review, answer: &str, sink: Sink) -> Result<Option<Value>> {
    // It may quote the request.
    let own = tokens::quoted(answer).into_iter().fold(answer.to_owned(), |own, quotation| own.replace(quotation, ""));
    let Review { agent, ask, .. } = review;
    if is_latin(&ask.text) || !is_latin(&own) || own.split_whitespace().count() < 4 || agent.model.provider().is_some()
    {
        return Ok(None);
    }
    let values = json!({ "request": one_line(&ask.text, 300) });
    let is_own = agent.side_query(&ask.cancel).judge("language.j2", values, ["own", "foreign"], sink)? > 0.5;
    Ok(is_own.then(|| json!({})))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_counts_however_it_is_written_or_rounded_and_a_quotation_only_word_for_word() {
        let sources =
            "Oslo,447 685,12.3456,1,200\nSee https://example.org/a. “The hive was moved, in the spring of that year.”";
        let sound = "447,685 or 447.685, 12.35, 1200 and 7. \"the hive was moved in the spring of that year\" https://example.org/a";
        assert_eq!(unsourced(sound, sources), [""; 0]);
        let made_up = "It is 12.5: \"The hive was sold in the spring of that year\", https://example.org/b";
        assert_eq!(
            unsourced(made_up, sources),
            ["https://example.org/b", "The hive was sold in the spring of that year", "12.5"]
        );
    }
}
