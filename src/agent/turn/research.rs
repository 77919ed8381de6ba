//! Longer work on the library: checking answers against their sources, summaries, and research.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;

use super::checks::sources::unsourced;
use super::{Ask, Researcher, briefing};
use crate::base::protocol::{Cancel, Citation, Event, Sink};
use crate::base::store::Passage;
use crate::knowledge::library;

/// Of the questions that a user's own is cut into.
const MAX_OWN: usize = 30;
const MAX_PASSAGES: usize = 2;

#[derive(Debug, Serialize)]
pub struct Finding {
    pub question: String,
    /// Empty where the library has no answer.
    pub answer: String,
    pub citations: Vec<Citation>,
}

impl<'a> Researcher<'a> {
    fn finding(self, question: String, passages: &[Passage], cancel: &Cancel) -> Result<Finding> {
        let text = passages.iter().map(library::shown).collect::<Vec<_>>().join("\n\n");
        let values = json!({ "text": text, "question": question });
        let [answer] =
            self.agent.on_documents(cancel).fill("finding.j2", values, [("Answer", 400)], None, &mut drop)?;
        let (citations, names) = library::cite(&question, &answer, passages);
        let words = [names, unsourced(&answer, &format!("{text} {question}"))].concat();
        let stray = (!words.is_empty())
            .then(|| {
                super::checks::doubt(
                    &self.agent.prompts,
                    self.agent.prompts.phrase("unsourced_left", json!({ "words": words }))?,
                )
            })
            .transpose()?;
        let answer = if citations.is_empty() {
            String::new()
        } else {
            [answer].into_iter().chain(stray).collect::<Vec<_>>().join(" ")
        };
        Ok(Finding { question, answer, citations })
    }

    /// Breaks a question up and answers each part from the library. A part that the model has thought of is left out
    /// unless it brings up something new.
    pub fn research(self, ask: &Ask, sink: Sink) -> Result<Vec<Finding>> {
        self.agent
            .tool("library_search")
            .context("The library is empty or turned off. `hestia library add PATH` fills it")?;
        self.agent.model.begin(None, sink)?;
        let own: Vec<_> = crate::base::text::sentences(&ask.text).into_iter().map(String::from).collect();
        anyhow::ensure!(
            own.len() <= MAX_OWN,
            "That is {} questions, and a report takes up to {MAX_OWN}. Split it.",
            own.len()
        );
        let hits = self.agent.cx.library.search(&ask.text, 3, &self.agent.cx.library.named(&ask.text)?)?;
        let text: Vec<_> = hits
            .iter()
            .map(|hit| crate::base::text::one_line(&hit.passage.in_context(&hit.passage.text), 500))
            .collect();
        sink(Event::Progress { label: "Researching", done: 0, total: own.len() + 4 });
        let fields = ["Question 1", "Question 2", "Question 3"].map(|label| (label, 140));
        let further = self.agent.on_documents(&ask.cancel).fill(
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
            let mut passages = briefing::passages(self.agent, question, &ask.cancel)?;
            // "Who wrote it?" needs what came before.
            if passages.is_empty() && is_own && done > 0 {
                passages = briefing::passages(self.agent, &format!("{} {question}", own[done - 1]), &ask.cancel)?;
            }
            // They have to fit the side context.
            passages.truncate(MAX_PASSAGES);
            let is_related = |own: &Passage| hits.iter().any(|hit| hit.passage.path == own.path);
            let mut finding = match passages.first().filter(|best| is_own || is_related(best)) {
                Some(_) => self.finding(question.clone(), &passages, &ask.cancel)?,
                None => Finding { question: question.clone(), answer: String::new(), citations: Vec::new() },
            };
            let is_cited = |citation: &Citation| findings.iter().any(|earlier| earlier.citations.contains(citation));
            if !is_own && finding.citations.iter().all(is_cited) {
                finding.answer.clear();
            }
            // With nothing on the subject, the model's questions would be about something else.
            let is_hopeless = own.len() == 1 && is_own && passages.is_empty();
            findings.extend((is_own || !finding.answer.is_empty()).then_some(finding));
            if is_hopeless {
                break;
            }
        }
        Ok(findings)
    }
}
