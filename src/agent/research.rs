//! Longer work on the library: checking answers against their sources, summaries, and research.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;

use super::{Agent, Ask};
use crate::context::Aside;
use crate::library::{self, Evidence, Quote, Support};
use crate::protocol::{Cancel, Citation, Event, Sink};
use crate::search::{speech, words};

/// Of the questions that a user's own is cut into.
const MAX_OWN: usize = 30;

#[derive(Debug, Serialize)]
pub struct Finding {
    pub question: String,
    /// Empty where the library has no answer.
    pub answer: String,
    pub citations: Vec<Citation>,
}

/// The questions within a question.
fn parts(question: &str) -> Vec<String> {
    let mut parts = Vec::<String>::new();
    for sentence in speech::sentences(question) {
        for (at, clause) in sentence.split(" and ").enumerate() {
            match parts.last_mut().filter(|_| at > 0 && !words::opens_with(clause, words::list("question"))) {
                Some(last) => *last = format!("{last} and {clause}"),
                None => parts.push(clause.trim_end_matches(',').to_owned()),
            }
        }
    }
    parts.iter_mut().filter_map(|part| part.get_mut(..1)).for_each(str::make_ascii_uppercase);
    parts
}

impl Agent {
    /// For side jobs that hold nothing of memory.
    pub fn on_documents<'a>(&'a self, cancel: &'a Cancel) -> Aside<'a> {
        Aside { shared: self.model.provider().is_some(), ..self.aside(cancel) }
    }

    /// What an answer rests on, and a warning if it has numbers or names that its sources do not.
    pub(super) fn cite(
        &self,
        question: &str,
        answer: &str,
        quotes: &[Quote],
    ) -> Result<(Vec<Citation>, Option<String>)> {
        if quotes.is_empty() || words::says(crate::text::head(answer, 120), "declining") {
            return Ok(Default::default());
        }
        let (citations, stray) = library::cite(question, answer, quotes);
        Ok((
            citations,
            (!stray.is_empty()).then(|| self.prompts.phrase("stray", json!({ "words": stray }))).transpose()?,
        ))
    }

    fn finding(&self, question: String, evidence: &Evidence, cancel: &Cancel) -> Result<Finding> {
        let values = json!({ "text": self.render_quotes(evidence)?, "question": question });
        let [answer] = self.on_documents(cancel).fill("finding.j2", values, [("Answer", 400)], None, &mut drop)?;
        let (citations, stray) = self.cite(&question, &answer, &evidence.quotes)?;
        let answer = if citations.is_empty() {
            String::new()
        } else {
            [answer].into_iter().chain(stray).collect::<Vec<_>>().join(" ")
        };
        Ok(Finding { question, answer, citations })
    }

    /// Breaks a question up and answers each part from the library. A part that the model has thought of is left out
    /// unless it brings up something new.
    pub fn research(&self, ask: &Ask, sink: Sink) -> Result<Vec<Finding>> {
        self.tool("library_search")
            .context("The library is empty or turned off. `hestia library add PATH` fills it")?;
        self.model.begin(None, sink)?;
        let own = parts(&ask.text);
        anyhow::ensure!(
            own.len() <= MAX_OWN,
            "That is {} questions, and a report takes up to {MAX_OWN}. Split it.",
            own.len()
        );
        let hits = self.desk.library.search(&ask.text, 3, &self.desk.library.named(&ask.text)?)?;
        let text: Vec<_> =
            hits.iter().map(|hit| crate::text::one_line(&hit.passage.in_context(&hit.passage.text), 500)).collect();
        sink(Event::Progress { label: "Researching", done: 0, total: own.len() + 4 });
        let fields = ["Question 1", "Question 2", "Question 3"].map(|label| (label, 140));
        let further = self.on_documents(&ask.cancel).fill(
            "questions.j2",
            json!({ "text": text.join("\n"), "question": ask.text }),
            fields,
            None,
            &mut drop,
        )?;
        let mut findings = Vec::<Finding>::new();
        for (done, question) in own.iter().chain(&further).enumerate() {
            sink(Event::Progress { label: "Researching", done: done + 1, total: own.len() + 4 });
            let is_own = done < own.len();
            // "…and who wrote it?" needs what came before.
            let refers = is_own && done > 0 && words::says(question, "referring");
            let whole = if refers { format!("{} {question}", own[done - 1]) } else { question.clone() };
            let evidence = self.evidence(&whole, ask, &mut drop)?;
            let is_cited = |quote: &Quote| {
                findings.iter().flat_map(|finding| &finding.citations).any(|citation| citation.quote == quote.text)
            };
            let is_related = |quote: &Quote| hits.iter().any(|hit| hit.passage.path == quote.passage.path);
            let finding = match evidence.support {
                Support::Found
                    if is_own || evidence.quotes.first().is_some_and(|best| !is_cited(best) && is_related(best)) =>
                {
                    self.finding(question.clone(), &evidence, &ask.cancel)?
                }
                _ => Finding { question: question.clone(), answer: String::new(), citations: Vec::new() },
            };
            // With nothing on the subject, the model's questions would be about something else.
            let is_hopeless = is_own && own.len() == 1 && evidence.support == Support::Unrelated;
            findings.extend((is_own || !finding.answer.is_empty()).then_some(finding));
            if is_hopeless {
                break;
            }
        }
        Ok(findings)
    }
}
