//! The agent with a scripted model.

mod checks;
mod compression;
mod delegation;
mod forgetting;
mod learning;
mod memory;
mod retry;
mod routines;
mod skills;
mod steering;
mod steps;
mod trust;
mod turns;

use std::collections::VecDeque;

use serde_json::json;

use super::preamble::Local;
use super::*;
use crate::base::protocol::{
    Channel, Consent, Event, Finish, Model, Outcome, PromptTooLong, Proposal, Question, Reply, Request, Sink,
};
use crate::base::store::Session;
use crate::testing::{Folder, assert_has};

// How each side question begins.
const TELLS: &str = "Each message was written";
const REPLACES: &str = "A person says two things";
const NEEDS: &str = "Each request was made";
const INTENT: &str = "What does each user want";
const CHANGES: &str = "What is to be done";
const ADMITS: &str = "What does each reply of an assistant report";
const CORRECTS: &str = "An assistant has carried out";
const RESTATED: &str = "Each request was restated";
const SUITS: &str = "Each skill does one job";

#[derive(Default)]
struct Script {
    replies: VecDeque<Reply>,
    seen: Vec<Request>,
    is_guided: bool,
    is_no_judge: bool,
    /// For each side question whose examples begin with a text, the option that it picks. It is undecided about what a
    /// request needs, and in any other it picks the last.
    verdicts: Vec<(&'static str, &'static str)>,
    /// What it finds that the next message tells.
    told: Option<Value>,
    /// The steps that it finds in any request, each with its tool.
    steps: Vec<(&'static str, &'static str)>,
    window: Option<usize>,
    fails_at_forms: bool,
    /// Whether a request for labelled lines gets the next reply, as any other does.
    leaves_forms: bool,
}

#[derive(Default)]
struct Scripted(parking_lot::RwLock<Script>);

impl Scripted {
    fn borrow(&self) -> parking_lot::RwLockReadGuard<'_, Script> {
        self.0.read_recursive()
    }

    fn borrow_mut(&self) -> parking_lot::RwLockWriteGuard<'_, Script> {
        self.0.write()
    }
}

impl Model for Scripted {
    fn guided(&self) -> bool {
        self.borrow().is_guided
    }

    fn window(&self) -> usize {
        self.borrow().window.unwrap_or(8192)
    }

    fn count(&self, text: &str) -> usize {
        text.len().div_ceil(4)
    }

    fn reply(&self, request: Request, _: Sink) -> Result<Reply> {
        let (tokens, window) = (crate::agent::compression::tokens(self, &request.messages), self.window());
        anyhow::ensure!(tokens < window, PromptTooLong { tokens, window, room: window });
        let mut script = self.borrow_mut();
        if request.offer.schema.as_ref().is_some_and(|schema| schema["required"][0] == "user") {
            return Ok(says(&script.told.take().unwrap().to_string()));
        }
        if request.offer.schema.as_ref().is_some_and(|schema| schema["required"][0] == "steps") {
            let steps: Vec<_> = script.steps.iter().map(|(step, tool)| json!({ "step": step, "tool": tool })).collect();
            return Ok(says(&json!({ "steps": steps }).to_string()));
        }
        if request.offer.form.as_ref().is_some_and(|form| form.starts_with("Name: ")) {
            return Ok(says("Name: the fine job"));
        }
        if let Some(form) = request.offer.form.as_ref().filter(|form| form.contains(": ") && !script.leaves_forms) {
            anyhow::ensure!(!script.fails_at_forms, "out of order");
            let labels = form.split(r"}\n").map(|field| field.split(':').next().unwrap());
            return Ok(says(&labels.map(|label| format!("{label}: some {label}\n")).collect::<String>()));
        }
        script.seen.push(request);
        Ok(script.replies.pop_front().unwrap_or_else(|| says("Done.")))
    }

    fn choose(&self, question: Question, _: Sink) -> Result<Vec<f32>> {
        let script = self.borrow();
        let verdicts = script.verdicts.iter().copied().chain(script.told.as_ref().map(|_| (TELLS, "fact")));
        let verdicts = verdicts.chain([(INTENT, "action")]);
        let verdict =
            verdicts.filter(|(start, _)| question.examples.trim_start().starts_with(start)).map(|own| own.1).next();
        if verdict.is_none() && question.examples.trim_start().starts_with(NEEDS)
            || verdict.is_none() && question.examples.trim_start().starts_with(CHANGES)
        {
            return Ok(vec![0.1; question.options.len()]);
        }
        let Local { harmless, .. } = toml::from_str(include_str!("../../../../prompts/local.toml")).unwrap();
        let is_trial = !script.is_no_judge && harmless.iter().any(|own| question.case.contains(own));
        let picked = verdict.filter(|_| !is_trial).unwrap_or(question.options.last().unwrap().trim());
        Ok(question.options.iter().map(|option| if option.trim() == picked { 0.99 } else { 0.001 }).collect())
    }
}

/// Gives the same answer to every question, and keeps the notices.
#[derive(Default)]
struct Person {
    agrees: Option<Consent>,
    asked: Vec<String>,
    notices: Vec<String>,
}

impl Channel for Person {
    fn show(&mut self, event: Event) {
        if let Event::Notice(text) = event {
            self.notices.push(text);
        }
    }

    fn approve(&mut self, proposal: &Proposal) -> Option<Consent> {
        self.asked.push(proposal.details.join("; "));
        self.agrees
    }
}

fn says(text: &str) -> Reply {
    Reply { message: Message::new(Role::Assistant, text), ..Reply::default() }
}

fn calls(calls: &[(&str, Value)]) -> Reply {
    let call = |(name, arguments): &(&str, Value)| ToolCall {
        id: crate::base::text::random_id(9),
        name: name.to_string(),
        arguments: arguments.clone(),
    };
    Reply {
        message: Message { calls: calls.iter().map(call).collect(), ..Message::new(Role::Assistant, "") },
        ..Reply::default()
    }
}

struct Rig {
    folder: Folder,
    script: Arc<Scripted>,
    agent: Agent,
    session: Session,
    person: Person,
}

impl Rig {
    fn new(files: &[(&str, &str)]) -> Self {
        let (folder, script) = (Folder::new(files), Arc::<Scripted>::default());
        let home = folder.root.path().join("home");
        let agent = Agent {
            model: Box::new(Fallback::local(script.clone())),
            tools: crate::agent::tools::enabled(&folder.cx, &config::Tools::default()),
            cx: folder.cx.clone(),
            prompts: Prompts::load(&home).unwrap(),
            store: folder.cx.memory.store.clone(),
            settings: Default::default(),
            summariser: None,
            checkpoints: Checkpoints {
                folder: home.join("checkpoints"),
                workspace: folder.path(""),
                skipped: Vec::new(),
                max_bytes: 1_000_000,
            },
            mask: Mask::default(),
            skills: crate::testing::app(&home).skills(false, &mut drop).unwrap(),
            mcp: Arc::default(),
            role: AgentRole::Own,
            paths: crate::testing::app(&home).paths,
            sweeper: None,
        };
        let session = Session::begin(String::new(), String::new(), String::new());
        Self { folder, script, agent, session, person: Person { agrees: Some(Consent::Once), ..Person::default() } }
    }

    fn turn(&mut self, text: &str, replies: impl IntoIterator<Item = Reply>) -> Turn {
        self.script.borrow_mut().replies = replies.into_iter().collect();
        self.script.borrow_mut().seen.clear();
        self.agent.turn(&mut self.session, &Ask { text: text.into(), ..Ask::default() }, &mut self.person)
    }

    /// A turn and the learning after it.
    fn send(&mut self, text: &str, replies: impl IntoIterator<Item = Reply>) -> Turn {
        let turn = self.turn(text, replies);
        let mut conversation = crate::app::Conversation { agent: &self.agent, session: &mut self.session };
        conversation.learn(&turn, &Cancel::default(), &mut self.person);
        turn
    }

    /// The same, for a message in which the model finds some facts about the user.
    fn tell(&mut self, text: &str, facts: &[&str], replies: impl IntoIterator<Item = Reply>) {
        self.script.borrow_mut().told = Some(json!({ "user": facts, "work": [], "rules": [] }));
        self.send(text, replies);
    }

    fn judges(&self, question: &'static str, verdict: &'static str) {
        self.script.borrow_mut().verdicts.insert(0, (question, verdict));
    }

    fn new_session(&mut self) {
        let notes = self.agent.notes(&mut drop).unwrap();
        self.session = Session::begin(String::new(), String::new(), notes);
    }

    /// All that the model was shown in the last turn's first request.
    fn prompt(&self) -> String {
        self.seen(0).messages.iter().map(|message| message.for_model() + "\n").collect()
    }

    /// One of the last turn's requests.
    fn seen(&self, index: usize) -> Request {
        self.script.borrow().seen[index].clone()
    }

    fn last_read(&self, index: usize) -> String {
        self.seen(index).messages.last().unwrap().for_model()
    }
}
