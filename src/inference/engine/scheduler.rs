//! Running tasks together on one pool, a batch at a time.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use llama_cpp_2::token::LlamaToken;

use super::draft::DraftModel;
use super::pool::Piece;
use super::projector::{Projector, is_image};
use super::reader::{Reader, WORTH_LOADING};
use super::task::{Task, Work};
use super::tokenizer::shared_length;
use crate::base::protocol::{Event, Finish, Usage};

/// Cells that have to be free beyond its prompt for a task to start beside others.
const HEADROOM: usize = 128;
/// The most tokens that drafts fill a batch up to.
pub const DRAFTED_BATCH: usize = 32;
/// The most tokens that a task which yields reads at once. Nothing can go ahead of a batch that has begun.
const YIELDING_BATCH: usize = 64;

struct Running<'a> {
    task: Task<'a>,
    lane: usize,
    /// While its prompt is being read: since when, and how much of it was cached.
    prompt: Option<(Instant, usize)>,
    /// Its part of the batch in hand, and how many of those tokens are a draft.
    piece: Vec<LlamaToken>,
    drafted: usize,
}

pub struct Scheduler<'a> {
    pub reader: Reader<'a>,
    pub waiting: VecDeque<Task<'a>>,
    /// The oldest first.
    running: Vec<Running<'a>>,
    draft_model: Option<DraftModel<'a>>,
    projector: &'a Projector<'a>,
}

impl<'a> Scheduler<'a> {
    pub fn new(reader: Reader<'a>, draft_model: Option<DraftModel<'a>>, projector: &'a Projector<'a>) -> Self {
        Self { reader, waiting: VecDeque::new(), running: Vec::new(), draft_model, projector }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// Whether it has a task that does not yield.
    pub fn is_pressed(&self) -> bool {
        self.waiting.iter().chain(self.running.iter().map(|running| &running.task)).any(|task| !task.yields())
    }

    /// Runs one batch. While the engine `is_pressed`, tasks that yield have no part in it.
    pub fn step(&mut self, is_pressed: bool) {
        let (cancelled, others): (VecDeque<_>, _) = self.waiting.drain(..).partition(|task| task.cancel.is_set());
        self.waiting = others;
        cancelled.into_iter().for_each(|task| task.end(Ok(Finish::Cancelled)));
        self.settle(|_, running| Ok(running.task.cancel.is_set().then_some(Finish::Cancelled)));
        self.waiting.make_contiguous().sort_by_cached_key(Task::yields);
        self.admit(is_pressed);
        self.settle(|scheduler, running| {
            let is_due = !(running.task.yields() && is_pressed);
            is_due.then(|| scheduler.look(running)).transpose().map(|_| None)
        });
        let (mut room, count) = (self.reader.pool.batch, self.running.len());
        for reads in [false, true] {
            self.settle(|scheduler, running| {
                if running.task.yields() && is_pressed {
                    running.piece.clear();
                } else if running.prompt.is_some() == reads {
                    scheduler.plan(
                        running,
                        if running.task.yields() { room.min(YIELDING_BATCH) } else { room },
                        count,
                    )?;
                    room -= running.piece.len();
                }
                Ok(None)
            });
        }
        if self.running.iter().all(|running| running.piece.is_empty()) {
            return;
        }
        if !self.reader.make_room(self.reader.pool.batch - room) && self.running.len() > 1 {
            let yielding = self.running.iter().rposition(|running| running.task.yields());
            return self.pause(yielding.unwrap_or(self.running.len() - 1));
        }
        let scored = |running: &Running| {
            let reached = self.reader.pool.tokens(running.lane).len() + running.piece.len();
            (reached + 1).saturating_sub(running.task.reading.tokens.len())
        };
        let pieces = self.running.iter().filter(|running| !running.piece.is_empty());
        let pieces: Vec<_> =
            pieces.map(|one| Piece { lane: one.lane, tokens: &one.piece, scored: scored(one) }).collect();
        match self.reader.pool.feed(&pieces) {
            Ok(()) => self.settle(Self::advance),
            Err(error) => self.settle(|_, _| Err(anyhow!("{error:#}"))),
        }
    }

    /// Puts each running task through `act`, and ends those that it finishes or fails.
    fn settle(&mut self, mut act: impl FnMut(&mut Self, &mut Running<'a>) -> Result<Option<Finish>>) {
        for mut running in std::mem::take(&mut self.running) {
            match act(self, &mut running).transpose() {
                None => self.running.push(running),
                Some(how) => self.end(running, how),
            }
        }
    }

    fn end(&mut self, running: Running, how: Result<Finish>) {
        self.reader.release(running.lane, matches!(running.task.work, Work::Reply(_)));
        running.task.end(how);
    }

    /// Starts waiting tasks, in order. One long prompt is read at a time, so that the next can share its start.
    fn admit(&mut self, is_pressed: bool) {
        while let Some(next) = self.waiting.front().filter(|next| !(is_pressed && next.yields())) {
            let unread = |one: &Running| one.task.reading.tokens.len() - self.reader.pool.tokens(one.lane).len();
            let is_passed = |one: &Running| one.task.yields() && !next.yields();
            if self.running.iter().any(|running| unread(running) > WORTH_LOADING && !is_passed(running)) {
                return;
            }
            let fits = self.running.is_empty() || self.reader.has_room(&next.reading, HEADROOM);
            let passed = self.running.iter().rposition(is_passed);
            let Some(lane) = fits.then(|| self.reader.claim(&next.reading)).flatten() else {
                let Some(at) = passed else { return };
                self.pause(at);
                continue;
            };
            let Some(task) = self.waiting.pop_front() else { return };
            let mut running = Running { task, lane, prompt: None, piece: Vec::new(), drafted: 0 };
            match self.begin(&mut running) {
                Ok(()) => self.running.push(running),
                Err(error) => self.end(running, Err(error)),
            }
        }
    }

    fn begin(&mut self, running: &mut Running) -> Result<()> {
        let (began, sink) = (Instant::now(), &mut running.task.sink());
        self.reader.take_up(running.lane, &mut running.task.reading, sink)?;
        let cached = self.reader.pool.tokens(running.lane).len();
        running.prompt = Some((began, cached));
        sink(Event::Reading { done: 0, total: running.task.reading.tokens.len() - cached });
        Ok(())
    }

    /// Has a task give up its lane and its cells. It reads its text again once there is room.
    fn pause(&mut self, at: usize) {
        let running = self.running.remove(at);
        self.reader.pool.clear(running.lane);
        self.reader.release(running.lane, false);
        let place = if running.task.yields() { self.waiting.partition_point(|task| !task.yields()) } else { 0 };
        self.waiting.insert(place, running.task);
    }

    /// Reads the image that comes next in a task's prompt, if one does. That takes batches of its own.
    fn look(&mut self, running: &Running) -> Result<()> {
        let (reading, held) = (&running.task.reading, self.reader.pool.tokens(running.lane).len());
        if !reading.tokens.get(held).is_some_and(|next| is_image(*next)) {
            return Ok(());
        }
        let next = reading.images.iter().find(|(_, cells)| reading.tokens[held..].starts_with(cells));
        let (image, cells) = next.context("The model's cache ends inside an image. Ask again")?;
        running.task.sink()(Event::Progress { label: "Looking at the image", done: 0, total: 1 });
        self.reader.make_room(cells.len());
        self.reader.pool.feed_image(running.lane, self.projector, image, cells)
    }

    /// Chooses a task's part of a batch that has `room` left and is shared by `count` tasks.
    fn plan(&mut self, running: &mut Running, room: usize, count: usize) -> Result<()> {
        let (pool, reading) = (&self.reader.pool, &running.task.reading);
        let held = pool.tokens(running.lane).len();
        let stop = match running.prompt {
            Some(_) => self.reader.next_stop(running.lane, reading, room),
            None => reading.tokens.len().min(held + room),
        };
        (running.piece, running.drafted) = (reading.tokens[held..stop].to_vec(), 0);
        if let (Work::Reply(generation), None, 1..) = (&mut running.task.work, running.prompt, pool.takes_back(count)) {
            let most =
                room.min(DRAFTED_BATCH / count).saturating_sub(stop - held).min(pool.window.saturating_sub(stop));
            let most = most.min(pool.takes_back(count));
            let draft = generation.draft(&reading.tokens, most, |doubt| match &mut self.draft_model {
                // With several replies under way, the batch has no idle time for a guess to use.
                _ if count > 1 => Ok(Vec::new()),
                Some(model) => model.draft(&reading.tokens, doubt),
                None => self.reader.pool.draft(running.lane, &reading.tokens, most),
            })?;
            running.drafted = draft.len();
            running.piece.extend(draft);
        }
        Ok(())
    }

    /// Lets a task use what the batch has worked out for it.
    fn advance(&mut self, running: &mut Running) -> Result<Option<Finish>> {
        let (sink, lane) = (&mut running.task.sink(), running.lane);
        let Task { reading, work, .. } = &mut running.task;
        let (held, needed) = (self.reader.pool.tokens(lane).len(), reading.tokens.len());
        if let Some((_, cached)) = running.prompt.filter(|_| !running.piece.is_empty()) {
            self.reader.stopped(lane, reading);
            sink(Event::Reading { done: held - cached, total: needed - cached });
        }
        if held < needed {
            return Ok(None);
        }
        let (prompt, pool) = (running.prompt.take(), &mut self.reader.pool);
        match work {
            Work::Warm | Work::Measure(_) => Ok(Some(Finish::Complete)),
            Work::Choose(choice) => {
                choice.weigh(pool.logits(lane, &reading.tokens).context("The model gave no logits")?);
                let Some(next) = choice.next_fork()? else { return Ok(Some(Finish::Complete)) };
                *reading = next;
                self.begin(running).map(|()| None)
            }
            Work::Reply(generation) => {
                if let Some((began, cached_tokens)) = prompt {
                    let prefill = began.elapsed();
                    generation.begin(Usage { prompt_tokens: needed, cached_tokens, prefill, ..Usage::default() });
                }
                let finish = generation.advance(pool, lane, &mut reading.tokens, sink);
                let agreed = shared_length(pool.tokens(lane), &reading.tokens);
                generation.doubt.learn(running.drafted, agreed - needed);
                if agreed < held && !pool.cut(lane, agreed) {
                    pool.clear(lane);
                }
                finish
            }
        }
    }
}
