//! Improving a skill by reflection, after GEPA: the model reads a failure and says what is wrong, that gives variants,
//! and each is run on all the cases. Any that is best at some case is varied further.

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Agent, Learner};
use crate::agent::skills::{Case, Report, Skill, shown};
use crate::base::protocol::{Cancel, Channel, Event, Message, Model, Offer, Request};
use crate::base::store::VersionStatus;
use crate::base::text::{count, head, one_line};

const ROUNDS: usize = 4;
/// In a round, how many of a skill's values the model is asked to correct.
const VALUES: usize = 3;

#[derive(Serialize)]
pub struct Evolved {
    pub cases: usize,
    pub passed_before: usize,
    pub passed_after: usize,
    pub variants: usize,
    #[serde(skip)]
    pub note: String,
}

/// A skill's text with another value in one step. Its comments stay, where the old value can be found as it is written.
fn with_value(agent: &Agent, skill: &Skill, at: usize, key: &str, new: &str) -> Option<Skill> {
    let mut steps = skill.program().ok()?.steps.clone();
    let old = match key {
        "python_script" => steps[at].python_script.replace(new.to_owned())?,
        _ => shown(&steps[at].input.insert(key.to_owned(), new.into())?),
    };
    let inner = |text: &str| {
        json!(text).to_string().strip_prefix('"').and_then(|text| text.strip_suffix('"')).map(String::from)
    };
    let spellings = [(old.clone(), new.to_owned()), (inner(&old)?, inner(new)?), (old.clone(), json!(new).to_string())];
    let in_place = spellings.iter().flat_map(|(old, new)| {
        skill
            .text
            .match_indices(old.as_str())
            .map(move |(from, _)| [&skill.text[..from], new, &skill.text[from + old.len()..]].concat())
    });
    let mut whole: Value = serde_saphyr::from_str(&skill.text).ok()?;
    whole.as_object_mut()?.shift_remove("steps");
    whole["execution"] = json!({ "steps": steps });
    let mut all =
        in_place.chain(serde_saphyr::to_string(&whole).ok()).filter_map(|text| agent.skills.revised(skill, &text).ok());
    all.find(|new| new.program().is_ok_and(|program| program.steps == steps))
}

impl<'a> Learner<'a> {
    fn think(self, key: &str, values: Value, form: &str, round: usize, cancel: &Cancel) -> Result<String> {
        let request = Request {
            messages: vec![Message::own(self.agent.about_skills(key, values)?)],
            offer: Offer { form: Some(form.to_owned()), ..Offer::default() },
            side_query: self.agent.model.provider().is_none(),
            max_tokens: 400,
            temperature: Some(if round == 0 { 0.0 } else { 0.7 }),
            cancel: cancel.clone(),
            ..Request::default()
        };
        let text = self.agent.model.reply(request, &mut drop)?.message.content;
        ensure!(!cancel.is_set(), crate::inference::side_query::Cancelled);
        Ok(text.trim().to_owned())
    }

    /// Variants that answer one failure. `round` is `None` where there is no model to ask.
    fn vary(
        self,
        skill: &Skill,
        case: &Case,
        failure: (Option<usize>, &str),
        round: Option<usize>,
        cancel: &Cancel,
    ) -> Result<Vec<Skill>> {
        let (failed, error) = failure;
        let (description, input) = (one_line(&skill.description, 200), one_line(&case.input.to_string(), 400));
        let Ok(program) = skill.program() else {
            let values = json!({ "text": head(&skill.text, 4000), "request": case.request, "error": error });
            let line =
                round.map(|round| self.think("advise", values, r"[A-Z][^\n]{10,240}", round, cancel)).transpose()?;
            return Ok(line
                .iter()
                .filter_map(|line| {
                    self.agent.skills.revised(skill, &format!("{}\n\n{line}\n", skill.text.trim_end())).ok()
                })
                .collect());
        };
        let suspects =
            program.steps.iter().enumerate().rev().filter(|(at, _)| failed.is_none_or(|failed| *at == failed));
        let values = suspects.flat_map(|(at, step)| {
            let texts = step.input.iter().filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)));
            step.python_script
                .iter()
                .map(|code| ("python_script", code.as_str()))
                .chain(texts)
                .map(move |(key, value)| (at, key, value))
        });
        let is_fixed = |value: &str| {
            !(value.starts_with("{{ input.") && value.matches("{{").count() == 1 && value.ends_with("}}"))
        };
        let (mut variants, values): (Vec<_>, Vec<_>) =
            (Vec::new(), values.filter(|(.., value)| is_fixed(value) && value.len() < 1500).collect());
        // A word that the error quotes may be a slip for a file's name, or for another word that it has.
        let words =
            || error.split(|c: char| c.is_whitespace() || ",;:'\"".contains(c)).map(crate::base::text::tokens::bare);
        for (at, key, value) in &values {
            for wrong in words().filter(|word| word.len() > 2 && crate::base::text::tokens::has_word(value, word)) {
                let near = crate::base::text::closest(
                    wrong,
                    case.files.keys().map(String::as_str).chain(words()).filter(|word| *word != wrong),
                );
                variants
                    .extend(near.and_then(|near| with_value(self.agent, skill, *at, key, &value.replace(wrong, near))));
            }
        }
        let Some(round) = round else { return Ok(variants) };
        // The inputs have to stay, or a variant could pass by spelling one case out.
        let tags = regex::Regex::new(r"\{\{[^}]*input\.[^}]*\}\}")?;
        for (at, key, value) in values.into_iter().take(VALUES) {
            let (step, files) =
                (one_line(&json!(program.steps[at]).to_string(), 1500), case.files.keys().take(20).collect::<Vec<_>>());
            let facts =
                json!({ "description": description, "input": input, "step": step, "files": files, "error": error });
            let cause = self.think("reflect", facts, r"[A-Z][^\n]{10,240}", round, cancel)?;
            let facts = json!({ "description": description, "input": input, "error": error, "cause": cause, "key": key, "value": value });
            let free = if value.trim().contains('\n') { r"[^`]*" } else { r"[^`\n]*" };
            let form: String =
                tags.find_iter(value).map(|tag| format!("{}{free}", regex::escape(tag.as_str()))).collect();
            let new = self.think("mend", facts, &format!("```\\n{free}{form}\\n```"), round, cancel)?;
            let (new, end) = (new.trim_matches(['`', '\n']), if value.ends_with('\n') { "\n" } else { "" });
            variants.extend(with_value(self.agent, skill, at, key, &format!("{new}{end}")));
        }
        Ok(variants)
    }

    /// Proposes a variant that passes more cases, and all that the skill does, if one is found.
    pub fn evolve(
        self,
        skill: &Skill,
        with_model: bool,
        cancel: &Cancel,
        channel: &mut dyn Channel,
    ) -> Result<Evolved> {
        let (name, cases) = (&skill.name, [self.cases(skill)?, self.past_runs(skill)?].concat());
        let first = self.try_on(skill, &cases, cancel, channel)?;
        let (total, passed_before) = (cases.len(), first.passed());
        let earlier = self
            .agent
            .records()
            .versions(name)?
            .into_iter()
            .rev()
            .filter(|version| version.status == VersionStatus::Applied);
        let earlier = earlier.filter_map(|version| {
            self.agent.skills.revised(skill, &self.agent.skills.text_of(name, version.number).ok()?).ok()
        });
        let (mut waiting, mut tried): (Vec<_>, _) = (earlier.take(ROUNDS).collect(), vec![skill.text.clone()]);
        let mut pool = vec![(skill.clone(), first)];
        // Code's own variants come first, since they cost nothing.
        let rounds = [None].into_iter().chain((0..ROUNDS).filter(|_| with_model).map(Some));
        for (turn, round) in rounds.enumerate() {
            let (parent, report) = &pool[pool.len() - 1 - turn / 2 % pool.len()];
            let failures: Vec<_> = cases.iter().zip(&report.cases).filter(|(_, outcome)| !outcome.passed).collect();
            if failures.is_empty() || pool.iter().any(|(_, report)| report.passed() == total) {
                break;
            }
            round.map(|_| self.agent.model.wake(&mut |event| channel.show(event))).transpose()?;
            channel.show(Event::Progress { label: "Reflecting", done: turn, total: ROUNDS + 1 });
            let (case, outcome) = failures[turn % failures.len()];
            waiting.extend(self.vary(
                parent,
                case,
                (outcome.step, outcome.error.as_deref().unwrap_or_default()),
                round,
                cancel,
            )?);
            for variant in waiting.drain(..) {
                if !tried.contains(&variant.text) {
                    tried.push(variant.text.clone());
                    let report = self.try_on(&variant, &cases, cancel, channel)?;
                    let reach = |report: &Report| {
                        report.cases.iter().map(|case| case.step.map_or(usize::MAX, |at| at)).collect::<Vec<_>>()
                    };
                    if pool.iter().all(|(_, other)| !other.covers(&report) || reach(&report) > reach(other)) {
                        pool.push((variant, report));
                    }
                }
            }
        }
        let better = pool
            .iter()
            .skip(1)
            .rev()
            .filter(|(_, report)| report.covers(&pool[0].1) && report.passed() > passed_before);
        let (best, variants) = (better.max_by_key(|(_, report)| report.passed()), tried.len() - 1);
        let note = match best {
            Some((variant, report)) => {
                self.agent.skills.propose(skill, &variant.text, &format!("evolved; {report}"))?;
                let found = format!(
                    "A change to {name} passes {} of {}, against {passed_before}.",
                    report.passed(),
                    count(total, "case")
                );
                format!("{found} {}", self.offer("evolve", skill, false, channel)?)
            }
            None if total == 0 => {
                format!("{name} has no test.yaml and no recorded run, so nothing can show that a change is better.")
            }
            None if passed_before == total => {
                format!("{name} passes its {}, so there is nothing to improve.", count(total, "case"))
            }
            None => format!(
                "{name} {}. No change did better, of {} tried. Correct it by hand, and `hestia skill approve {name}` makes it active.",
                pool[0].1, variants
            ),
        };
        Ok(Evolved {
            cases: total,
            passed_before,
            passed_after: best.map_or(passed_before, |(_, report)| report.passed()),
            variants,
            note,
        })
    }
}
