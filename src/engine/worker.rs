//! The engine's thread: it serves jobs, one at a time.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, ensure};
use llama_cpp_2::token::LlamaToken;
use serde_json::Value;

use super::constraint::Grammars;
use super::generate::Generation;
use super::lane::Lane;
use super::reader::{Reader, Reading};
use super::snapshots::Snapshots;
use super::tokenizer::{Tokenizer, shared_length};
use super::{Job, Update, load};
use crate::config::{DialectName, Launch, SIDE_CONTEXT};
use crate::dialect;
use crate::prompt::ChatTemplate;
use crate::protocol::{Finish, Message, PromptTooLong, Question, Reply, Request, Role, Sink, Usage};

/// A conversation is saved after this long a pause, and when it is left.
const IDLE_SAVE: Duration = Duration::from_secs(60);

pub fn run(launch: &Launch, jobs: &Receiver<Job>, on_ready: impl FnOnce(Arc<Tokenizer>)) -> Result<()> {
    let tokenizer = Arc::new(Tokenizer::new(Arc::new(load::model(launch)?))?);
    let vocab = tokenizer.model.vocab();
    let [bos, eos] = [vocab.bos(), vocab.eos()].map(|token| String::from_utf8_lossy(tokenizer.piece(token)));
    let mut worker = Worker {
        launch,
        template: ChatTemplate::new(&launch.template, &bos, &eos)?,
        grammars: Grammars::new(&tokenizer, launch.dialect)?,
        conversation: Lane::new(&tokenizer.model, launch, launch.context)?,
        side: None,
        reader: Reader { tokenizer: &tokenizer, snapshots: Snapshots::new(launch)? },
        unsaved: None,
    };
    on_ready(tokenizer.clone());
    loop {
        match jobs.recv_timeout(IDLE_SAVE) {
            Ok(Job::Reply(request, updates)) => {
                let reply = worker.reply(&request, &mut |event| drop(updates.send(Update::Event(event))));
                drop(updates.send(Update::Done(reply)));
            }
            Ok(Job::Choose(question, updates)) => {
                let choice = worker.choose(&question, &mut |event| drop(updates.send(Update::Event(event))));
                drop(updates.send(Update::Done(choice)));
            }
            Ok(Job::Warm(request, updates)) => drop(updates.send(Update::Done(worker.warm(&request)))),
            Err(RecvTimeoutError::Timeout) => worker.save(),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    worker.save();
    worker.reader.snapshots.wait();
    Ok(())
}

struct Worker<'a> {
    launch: &'a Launch,
    template: ChatTemplate,
    grammars: Grammars,
    conversation: Lane<'a>,
    /// Side jobs have a context of their own, so they neither evict the conversation nor shrink its window.
    side: Option<Lane<'a>>,
    reader: Reader<'a>,
    /// The session in `conversation`, if it has moved on since it was saved.
    unsaved: Option<String>,
}

/// The side context, which is allocated on first use.
fn side_lane<'s, 'm>(
    side: &'s mut Option<Lane<'m>>,
    tokenizer: &'m Tokenizer,
    launch: &Launch,
) -> Result<&'s mut Lane<'m>> {
    Ok(match side {
        Some(lane) => lane,
        none => none.insert(Lane::new(&tokenizer.model, launch, SIDE_CONTEXT)?),
    })
}

impl Worker<'_> {
    fn render(&self, messages: &[Message], request: &Request) -> Result<String> {
        let (name, tokenizer) = (self.launch.dialect, self.reader.tokenizer);
        let defuse =
            |values: Vec<Value>| values.into_iter().map(|value| tokenizer.defuse_json(value)).collect::<Vec<_>>();
        let messages = defuse(dialect::for_template(name, messages, &request.tools));
        let is_free = !request.offer.must_call && request.offer.form.is_none();
        let thinking = self.launch.thinking_tokens > 0 && name != DialectName::Guided && is_free;
        self.template.render(&messages, &defuse(dialect::tools_for_template(name, &request.tools)), thinking)
    }

    /// The tokens that any prompt starts with if it starts with the first `count` messages.
    fn start_of(&self, request: &Request, count: usize) -> Result<Vec<LlamaToken>> {
        let with = |text| {
            let messages = [&request.messages[..count], &[Message::new(Role::User, text)]].concat();
            self.render(&messages, request).map(|prompt| self.reader.tokenizer.encode_prompt(&prompt))
        };
        let (mut one, other) = (with("a")?, with("b")?);
        one.truncate(shared_length(&one, &other));
        Ok(one)
    }

    fn read(&mut self, request: &Request, tokens: &[LlamaToken], sink: Sink) -> Result<Option<Usage>> {
        let window = if request.aside { SIDE_CONTEXT as usize } else { self.conversation.window };
        let room = window - request.max_tokens.clamp(1, (window / 16).min(1024));
        ensure!(tokens.len() <= room, PromptTooLong { tokens: tokens.len(), window, room });
        if !request.aside && self.unsaved != request.session {
            self.save();
        }
        let length = |count: &usize| self.start_of(request, *count).map(|start| shared_length(&start, tokens));
        let prefixes = request.fixed.iter().map(length).collect::<Result<Vec<_>>>()?;
        let opens_turn = request.messages.last().is_some_and(|last| last.role != Role::Tool);
        let reading = Reading { tokens, prefixes: &prefixes, session: request.session.as_deref(), opens_turn };
        let lane = self.side.as_mut().filter(|_| request.aside).unwrap_or(&mut self.conversation);
        self.reader.read(lane, &reading, &request.cancel, sink)
    }

    fn reply(&mut self, request: &Request, sink: Sink) -> Result<Reply> {
        let prompt = self.render(&request.messages, request)?;
        let tokenizer = self.reader.tokenizer;
        let matcher = self.grammars.for_reply(&request.tools, &request.offer)?;
        if request.aside {
            side_lane(&mut self.side, tokenizer, self.launch)?;
        }
        let usage = self.read(request, &tokenizer.encode_prompt(&prompt), sink)?;
        if !request.aside {
            self.unsaved = request.session.clone();
        }
        let Some(usage) = usage else {
            return Ok(Reply {
                message: Message::new(Role::Assistant, ""),
                finish: Finish::Cancelled,
                ..Reply::default()
            });
        };
        let generation =
            Generation { launch: self.launch, tokenizer, grammars: &self.grammars, request, prompt: &prompt };
        let lane = self.side.as_mut().filter(|_| request.aside).unwrap_or(&mut self.conversation);
        generation.run(lane, matcher, usage, sink)
    }

    fn warm(&mut self, request: &Request) -> Result<()> {
        let tokens = self.start_of(request, request.messages.len())?;
        self.read(request, &tokens, &mut drop).map(drop)
    }

    /// Each option's probability is the product of its share at every token where options part ways.
    fn choose(&mut self, question: &Question, sink: Sink) -> Result<Vec<f32>> {
        let tokenizer = self.reader.tokenizer;
        let lane = side_lane(&mut self.side, tokenizer, self.launch)?;
        let encode = |text: String| tokenizer.encode_prompt(&tokenizer.defuse(&text));
        let spell = |option: &String| encode(format!("{}{}{option}", question.examples, question.case));
        let options: Vec<_> = question.options.iter().map(spell).collect();
        let longest = options.iter().map(Vec::len).max().unwrap_or(0);
        ensure!(
            longest <= lane.window,
            "A side job's examples are {longest} tokens long, and {} fit. Shorten your files in prompts/.",
            lane.window
        );
        let examples = encode(question.examples.clone());
        let mut shares = vec![1.0; options.len()];
        let mut groups = vec![(0..options.len()).collect::<Vec<_>>()];
        while let Some(group) = groups.pop() {
            let [first, others @ ..] = &group[..] else { continue };
            let Some(fork) = others.iter().map(|other| shared_length(&options[*first], &options[*other])).min() else {
                continue;
            };
            ensure!(
                fork > 0 && group.iter().all(|index| options[*index].len() > fork),
                "One option is the start of another"
            );
            let tokens = &options[*first][..fork];
            let reading = Reading { tokens, prefixes: &[shared_length(&examples, tokens)], ..Reading::default() };
            if self.reader.read(lane, &reading, &question.cancel, sink)?.is_none() {
                return Ok(vec![0.0; options.len()]);
            }
            let mut branches: Vec<_> = group.iter().map(|index| options[*index][fork].0).collect();
            branches.sort_unstable();
            branches.dedup();
            let logit = |token: &i32| lane.logits()[*token as usize];
            let top = branches.iter().map(logit).fold(f32::MIN, f32::max);
            let total: f32 = branches.iter().map(|token| (logit(token) - top).exp()).sum();
            for token in branches {
                let members: Vec<_> = group.iter().copied().filter(|index| options[*index][fork].0 == token).collect();
                members.iter().for_each(|index| shares[*index] *= (logit(&token) - top).exp() / total);
                groups.push(members);
            }
        }
        Ok(shares)
    }

    fn save(&mut self) {
        if let Some(session) = self.unsaved.take() {
            let path = self.reader.snapshots.of_session(&session);
            self.reader.save(&self.conversation, path);
        }
    }
}
