//! One llama.cpp context, and the sequences that share its cache.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use llama_cpp_2::LlamaStateSeqFlags;
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::token::LlamaToken;

use super::head::Head;
use super::projector::{self, Projector, position};
use super::tokenizer::shared_length;
use crate::base::config::{CacheType, Launch};
use crate::base::protocol::Image;

/// Beside the first, which is the fixed prefix's, and the latest.
const KEPT_CHECKPOINTS: usize = 2;
/// On a processor, llama.cpp's flash attention reads the whole cache for each token of a smaller batch, and once for this many.
const TILE: usize = 64;
/// A batch is filled up to a tile if its tokens times those in the cache come to this, and it has a third of one.
const WORTH_A_TILE: usize = 50_000;

/// The part of a hybrid or sliding-window cache that cannot be cut back, as it was after `at` tokens.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Checkpoint {
    at: usize,
    data: Vec<u8>,
    lasting: bool,
}

/// One sequence.
#[derive(Clone, Default)]
struct Lane {
    tokens: Vec<LlamaToken>,
    /// A serial number for each token's cell. Lanes that share a cell have the same one.
    cells: Vec<u64>,
    checkpoints: Vec<Checkpoint>,
    /// The lengths at which the last batch left logits, and where in that batch the first of them are.
    scored: Range<usize>,
    first_logits: usize,
}

/// Tokens to go after those of a lane, of which the last `scored` get logits.
pub struct Piece<'a> {
    pub lane: usize,
    pub tokens: &'a [LlamaToken],
    pub scored: usize,
}

pub struct Pool<'m> {
    head: Option<Head<'m>>,
    context: LlamaContext<'m>,
    lanes: Vec<Lane>,
    next_cell: u64,
    sliding_window: usize,
    recurrent: bool,
    rollback: usize,
    tiles: bool,
    on_processor: bool,
    /// The cells of all lanes together. Any one lane may have them all.
    pub window: usize,
    pub batch: usize,
}

impl<'m> Pool<'m> {
    pub fn new(model: &'m LlamaModel, launch: &Launch, window: u32, lanes: u32) -> Result<Self> {
        let context = super::load::context(model, launch, window, lanes)?;
        let architecture = model.meta_val_str("general.architecture").unwrap_or_default();
        let sliding = model.meta_val_str(&format!("{architecture}.attention.sliding_window"));
        let recurrent = model.is_recurrent() || model.is_hybrid() || launch.rollback > 0;
        Ok(Self {
            head: launch.head_price.map(|price| Head::new(model, &context, launch, price)).transpose()?,
            window: window.min(context.n_ctx()) as usize,
            batch: context.n_batch().min(launch.batch) as usize,
            sliding_window: sliding.ok().and_then(|text| text.parse().ok()).unwrap_or(0),
            recurrent,
            rollback: launch.rollback as usize,
            tiles: !super::kernels::reads_with_own_attention()
                && launch.gpu_layers == 0
                && launch.engine.flash_attention != Some(false)
                && launch.engine.cache_type_k == launch.engine.cache_type_v
                && matches!(launch.engine.cache_type_k, CacheType::F16 | CacheType::F32),
            on_processor: launch.gpu_layers <= model.n_layer() || !launch.cpu_moe.is_empty(),
            context,
            lanes: vec![Lane::default(); lanes as usize],
            next_cell: 0,
        })
    }

    /// How many of a lane's tokens can be dropped again with `cut`, straight after a batch of this many `lanes`.
    pub fn takes_back(&self, lanes: usize) -> usize {
        match (self.recurrent, lanes) {
            (false, _) => usize::MAX,
            (true, 1) => self.rollback,
            // Within such a batch llama.cpp may move a lane's state, and leaves the earlier ones behind. A cut would find another lane's.
            (true, _) => 0,
        }
    }

    pub fn tokens(&self, lane: usize) -> &[LlamaToken] {
        &self.lanes[lane].tokens
    }

    /// The cells that these lanes hold, counting shared ones once.
    pub fn held_by(&self, lanes: impl IntoIterator<Item = usize>) -> usize {
        let cells: Vec<_> = lanes.into_iter().map(|lane| &self.lanes[lane].cells).collect();
        let shared = |at: usize| cells[..at].iter().map(|other| shared_length(other, cells[at])).max().unwrap_or(0);
        (0..cells.len()).map(|at| cells[at].len() - shared(at)).sum()
    }

    pub fn free(&self) -> usize {
        self.window.saturating_sub(self.held_by(0..self.lanes.len()))
    }

    fn append(&mut self, lane: usize, tokens: &[LlamaToken]) {
        let first = self.next_cell;
        self.next_cell += tokens.len() as u64;
        self.lanes[lane].tokens.extend(tokens);
        self.lanes[lane].cells.extend(first..self.next_cell);
    }

    /// Runs one batch. If that fails, the lanes in it are left empty.
    pub fn feed(&mut self, pieces: &[Piece]) -> Result<()> {
        let total = pieces.iter().map(|piece| piece.tokens.len()).sum();
        ensure!(total <= self.free(), "The window of {} tokens is full. Raise --ctx.", self.window);
        // llama.cpp would abort.
        ensure!((1..=self.batch).contains(&total), "A batch of {total} tokens is outside engine.batch");
        let filler = match pieces {
            [only] if self.is_worth_a_tile(only) => TILE - total,
            _ => 0,
        };
        let mut batch = LlamaBatch::new(total + filler, 1);
        self.lanes.iter_mut().for_each(|lane| lane.scored = 0..0);
        for piece in pieces {
            let (lane, count) = (&mut self.lanes[piece.lane], piece.tokens.len());
            let (held, first) = (lane.tokens.len(), count - piece.scored);
            (lane.scored, lane.first_logits) = (held + first + 1..held + count + 1, batch.n_tokens() as usize + first);
            let from = position(&lane.tokens);
            // No token sees those after it, so the filler changes nothing, and is cut off again.
            for (index, token) in piece.tokens.iter().cycle().take(count + filler).enumerate() {
                batch.add(*token, (from + index) as i32, &[piece.lane as i32], (first..count).contains(&index))?;
            }
        }
        let turn = self.on_processor.then(crate::base::cores::take);
        let decoded = self.context.decode(&mut batch).map_err(Into::into).and_then(|()| self.show_head(pieces));
        drop(turn);
        if let Err(error) = decoded {
            pieces.iter().for_each(|piece| self.clear(piece.lane));
            bail!(
                "The model failed to run ({error}; {}). Try a smaller --ctx.",
                crate::inference::llama::take_errors()
            );
        }
        pieces.iter().for_each(|piece| self.append(piece.lane, piece.tokens));
        if filler > 0 && !self.cut(pieces[0].lane, self.tokens(pieces[0].lane).len()) {
            self.clear(pieces[0].lane);
            bail!("The model's cache could not be cut back. Set engine.flash_attention to false.");
        }
        Ok(())
    }

    fn show_head(&mut self, pieces: &[Piece]) -> Result<()> {
        let (Some(head), mut index) = (&mut self.head, 0) else { return Ok(()) };
        for piece in pieces {
            head.follow(piece.lane, position(&self.lanes[piece.lane].tokens), piece.tokens, index)?;
            index += piece.tokens.len();
        }
        Ok(())
    }

    /// What the model's own head takes to come after `tokens`, if it has one and the lane holds all of them but the last.
    pub fn draft(&mut self, lane: usize, tokens: &[LlamaToken], most: usize) -> Result<Vec<LlamaToken>> {
        let is_next = self.tokens(lane).len() + 1 == tokens.len();
        let Some(head) = self.head.as_mut().filter(|_| is_next) else { return Ok(Vec::new()) };
        let _turn = self.on_processor.then(crate::base::cores::take);
        head.draft(lane, tokens, most)
    }

    /// Adds an image, for which `cells` stand. If that fails, the lane is left empty.
    pub fn feed_image(
        &mut self,
        lane: usize,
        projector: &Projector,
        image: &Image,
        cells: &[LlamaToken],
    ) -> Result<()> {
        ensure!(cells.len() <= self.free(), "The window of {} tokens is full. Raise --ctx.", self.window);
        self.lanes.iter_mut().for_each(|lane| lane.scored = 0..0);
        let (_turn, from) = (self.on_processor.then(crate::base::cores::take), position(self.tokens(lane)));
        projector.feed(image, &mut self.context, lane, from).inspect_err(|_| self.clear(lane))?;
        self.append(lane, cells);
        Ok(())
    }

    fn is_worth_a_tile(&self, piece: &Piece) -> bool {
        self.tiles
            && (TILE / 3..TILE).contains(&piece.tokens.len())
            && piece.tokens.len() * self.tokens(piece.lane).len() >= WORTH_A_TILE
            && TILE <= self.batch.min(self.free())
            && !self.needs_checkpoints(piece.lane)
    }

    /// Feeds one lane, in as many batches as it takes, and gives the logits after the last token.
    pub fn read(&mut self, lane: usize, tokens: &[LlamaToken]) -> Result<&[f32]> {
        tokens.chunks(self.batch).try_for_each(|tokens| self.feed(&[Piece { lane, tokens, scored: 1 }]))?;
        self.logits(lane, self.tokens(lane)).ok_or_else(|| anyhow!("The model was given nothing to read"))
    }

    /// The logits that follow `tokens`, if the last batch worked them out for this lane.
    pub fn logits(&self, lane: usize, tokens: &[LlamaToken]) -> Option<&[f32]> {
        let lane = &self.lanes[lane];
        (lane.scored.contains(&tokens.len()) && lane.tokens.starts_with(tokens))
            .then(|| self.context.get_logits_ith((lane.first_logits + tokens.len() - lane.scored.start) as i32))
    }

    pub fn clear(&mut self, lane: usize) {
        drop(self.context.clear_kv_cache_seq(Some(lane as u32), None, None));
        self.lanes[lane] = Lane::default();
        self.head.iter_mut().for_each(|head| head.cut(lane, 0));
    }

    pub fn cut(&mut self, lane: usize, keep: usize) -> bool {
        let from = position(&self.tokens(lane)[..keep.min(self.tokens(lane).len())]);
        let done = self.context.clear_kv_cache_seq(Some(lane as u32), Some(from as u32), None).unwrap_or(false);
        if done {
            self.lanes[lane].tokens.truncate(keep);
            self.lanes[lane].cells.truncate(keep);
            self.head.iter_mut().for_each(|head| head.cut(lane, from));
        }
        done
    }

    /// Drops all but `keep` tokens, or back to a checkpoint where the cache cannot be cut just there.
    pub fn rewind(&mut self, lane: usize, keep: usize) {
        if keep >= self.tokens(lane).len() {
            return;
        }
        let keep = projector::whole(self.tokens(lane), keep);
        self.lanes[lane].checkpoints.retain(|checkpoint| checkpoint.at <= keep);
        let oldest = self.context.kv_cache_seq_pos_min(lane as i32).max(0) as usize;
        let intact = oldest == 0
            || self.sliding_window > 0 && oldest + self.sliding_window <= position(&self.tokens(lane)[..keep]);
        if intact && self.cut(lane, keep) {
            return;
        }
        let restored = self.lanes[lane].checkpoints.last().and_then(|checkpoint| {
            let flags = LlamaStateSeqFlags::PARTIAL_ONLY;
            // SAFETY: llama.cpp wrote these bytes for a context with this model and these settings.
            unsafe { self.context.state_seq_set_data_ext(&checkpoint.data, lane as i32, flags) }
                .then_some(checkpoint.at)
        });
        if !restored.is_some_and(|at| self.cut(lane, at)) {
            self.clear(lane);
        }
    }

    /// Makes `to` hold the first `count` tokens of `from`, in the same cells. Not for a lane that `needs_checkpoints`.
    pub fn share(&mut self, from: usize, to: usize, count: usize) -> Result<()> {
        self.clear(to);
        let count = projector::whole(self.tokens(from), count);
        let end = position(&self.tokens(from)[..count]);
        self.context.copy_kv_cache_seq(from as i32, to as i32, None, Some(end as u32))?;
        let Lane { tokens, cells, .. } = &self.lanes[from];
        self.lanes[to] = Lane { tokens: tokens[..count].to_vec(), cells: cells[..count].to_vec(), ..Lane::default() };
        Ok(())
    }

    /// Whether part of the cache is of a kind that cannot be cut back.
    pub fn needs_checkpoints(&self, lane: usize) -> bool {
        let size = |flags| self.context.state_seq_get_size_ext(lane as i32, flags);
        self.recurrent || size(LlamaStateSeqFlags::PARTIAL_ONLY) < size(LlamaStateSeqFlags::empty())
    }

    /// Remembers this point. One that is not `lasting` gives way to the next.
    pub fn checkpoint(&mut self, lane: usize, lasting: bool) {
        let (at, flags) = (self.tokens(lane).len(), LlamaStateSeqFlags::PARTIAL_ONLY);
        if !self.needs_checkpoints(lane) || self.lanes[lane].checkpoints.last().is_some_and(|last| last.at == at) {
            return;
        }
        let mut data = vec![0; self.context.state_seq_get_size_ext(lane as i32, flags)];
        // SAFETY: the buffer has the size that llama.cpp has just asked for.
        let written = unsafe { self.context.state_seq_get_data_ext(data.as_mut_ptr(), lane as i32, flags) };
        data.truncate(written);
        let checkpoints = &mut self.lanes[lane].checkpoints;
        checkpoints.retain(|checkpoint| checkpoint.lasting);
        if checkpoints.len() > 1 + KEPT_CHECKPOINTS {
            checkpoints.remove(1);
        }
        checkpoints.push(Checkpoint { at, data, lasting });
    }

    pub fn state_bytes(&self, lane: usize) -> u64 {
        let checkpoints: usize = self.lanes[lane].checkpoints.iter().map(|checkpoint| checkpoint.data.len()).sum();
        (self.context.state_seq_get_size_ext(lane as i32, LlamaStateSeqFlags::empty()) + checkpoints) as u64
    }

    /// Has llama.cpp write a lane's cache to a file, and gives the checkpoints that belong with it.
    pub fn save(&self, lane: usize, path: &Path) -> Result<Vec<Checkpoint>> {
        let written = self.context.state_seq_save_file(path, lane as i32, self.tokens(lane));
        let is_whole = written.ok().map(|length| length as u64) == Some(path.metadata()?.len());
        ensure!(is_whole, "the disk may be full ({})", crate::inference::llama::take_errors());
        Ok(self.lanes[lane].checkpoints.iter().filter(|checkpoint| checkpoint.lasting).cloned().collect())
    }

    /// Replaces a lane with what `save` wrote, which has to have passed its checksum. If that fails, the lane is left empty.
    pub fn restore(&mut self, lane: usize, path: &Path, tokens: &[LlamaToken], checkpoints: Vec<Checkpoint>) -> bool {
        self.clear(lane);
        let loaded = self.context.state_seq_load_file(path, lane as i32, tokens.len());
        if !loaded.is_ok_and(|(loaded, _)| loaded == tokens) {
            crate::inference::llama::take_errors();
            self.clear(lane);
            return false;
        }
        self.append(lane, tokens);
        self.lanes[lane].checkpoints = checkpoints;
        true
    }
}
