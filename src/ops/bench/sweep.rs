//! Running a matrix, cell by cell, such that a run which is stopped can be taken up again.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::child::{Job, Measure, Setting};
use super::estimate::Estimate;
use super::matrix::{Effort, Matrix};
use super::quality::{CHUNK, Quality};
use super::results::{Row, Run, hardware};
use super::speed::{Speed, Trial};
use super::stats::Share;
use super::{report, verdict};
use crate::app::App;
use crate::base::config::{CacheType, Engine};
use crate::base::protocol::{Event, Sink};
use crate::base::text::{head, size};
use crate::inference::models::gguf::{self, Header};
use crate::inference::models::{Installed, Machine, free_space};

const VERSIONS: &str = concat!("Hestia ", env!("CARGO_PKG_VERSION"), ", llama-cpp-2 0.1.161");
const QUICK_QUANTS: &str = "Q8_0,Q4_K_M,Q4_0";
const USUAL_QUANTS: &str = "Q8_0,Q6_K,Q5_K_M,Q4_K_M,Q4_0,IQ4_XS,Q3_K_M,Q2_K";
/// A shallower cache has no room for the codes.
const LEAST_NEEDLE_DEPTH: usize = 256;
/// More bytes than a token has on average in any text.
const TOKEN_BYTES: usize = 16;

pub struct Sweep<'a> {
    pub app: &'a App,
    pub matrix: Matrix,
    pub effort: Effort,
    /// What to call the text, and the text.
    pub text: (String, String),
    pub max_memory: Option<u64>,
    pub folder: PathBuf,
}

impl<'a> Sweep<'a> {
    /// What is run unless the user says otherwise, into the first of the model's numbered folders that holds no finished run.
    pub fn usual(app: &'a App, model: &str, is_quick: bool) -> Self {
        let (effort, quants, depths) = if is_quick {
            (Effort::QUICK, QUICK_QUANTS, vec![512])
        } else {
            (Effort::FULL, USUAL_QUANTS, vec![0, 2048])
        };
        let name =
            model.rsplit('/').next().unwrap_or_default().replace(|c: char| !c.is_alphanumeric() && c != '.', "-");
        let mut folders = (1..).map(|number| app.paths.profile.join(format!("bench/{name}-{number}")));
        let matrix = Matrix {
            model: model.to_owned(),
            quants: quants.split(',').map(String::from).collect(),
            kv: vec![CacheType::default()],
            flash_attention: vec![app.config.engine.flash_attention],
            threads: vec![None],
            gpu_layers: vec![None],
            depths,
        };
        let folder = folders.find(|folder| !folder.join("results.json").exists()).unwrap_or_default();
        Self { app, matrix, effort, text: ("the built-in text".into(), super::TEXT.into()), max_memory: None, folder }
    }

    pub fn estimate(&self) -> Result<Estimate> {
        self.matrix.check(self.app, &self.folder)?;
        ensure!(
            self.text.1.trim().len() >= CHUNK,
            "{} is too short: it takes {CHUNK} tokens. Give a longer --text.",
            self.text.0
        );
        Estimate::new(self.app, &self.matrix, &self.effort, &self.folder)
    }

    /// Where finished measurements wait until the run is whole.
    fn unfinished(&self) -> PathBuf {
        self.folder.join(".unfinished")
    }

    pub fn run(&self, sink: Sink) -> Result<Run> {
        let estimate = self.estimate()?;
        sink(Event::Notice(estimate.to_string()));
        let resumes = self.unfinished().exists();
        let lock = std::fs::create_dir_all(self.unfinished())
            .and_then(|()| std::fs::File::create(self.unfinished().join("lock")));
        let lock = lock.with_context(|| format!("Cannot write in {}. Choose another --out", self.folder.display()))?;
        ensure!(
            lock.try_lock().is_ok(),
            "Another run is using {}. Wait for it, or choose another --out.",
            self.folder.display()
        );
        for (folder, needed) in
            [(&self.app.models.folder, estimate.model_bytes), (&self.folder, estimate.scratch_bytes)]
        {
            let free = free_space(folder).unwrap_or(u64::MAX);
            ensure!(
                needed <= free,
                "{} has {} free, and this takes {}. Free some, or run fewer cells.",
                folder.display(),
                size(free),
                size(needed)
            );
        }
        let notice = if resumes {
            "Going on with the run that was stopped."
        } else {
            "If it is stopped, starting it again goes on from there."
        };
        sink(Event::Notice(notice.into()));
        let reference =
            self.matrix.reference(self.app, sink).and_then(|model| Ok((self.predict(&model, sink)?, model)));
        let lacking =
            |error: &anyhow::Error| format!("There is no unquantized model to measure divergence from: {error:#}");
        reference.as_ref().err().iter().for_each(|error| sink(Event::Notice(lacking(error))));
        let (reference, cells) = (reference.ok(), self.matrix.cells()?);
        let mut rows = Vec::new();
        for (done, (quant, mut row)) in cells.into_iter().enumerate() {
            let measured = self.matrix.obtain(self.app, quant, &self.folder, sink).and_then(|model| {
                sink(Event::Progress { label: "Measuring", done, total: estimate.cells });
                self.measure(&model, reference.as_ref(), &mut row)
            });
            ensure!(!self.app.models.hub.cancel.is_set(), "It was stopped");
            row.error = measured.err().map(|error| format!("{error:#}"));
            sink(Event::Notice(format!("{}/{} {}", done + 1, estimate.cells, report::in_brief(&row))));
            rows.push(row);
        }
        let mut run = Run {
            model: self.matrix.model.clone(),
            date: jiff::ZonedDateTime::now().date().to_string(),
            hardware: hardware(&Machine::detect()?),
            versions: VERSIONS.into(),
            reference: reference.as_ref().map(|(_, model)| model.name.clone()),
            text: self.text.0.clone(),
            text_hash: format!("{:016x}", xxh3_64(self.text.1.as_bytes())),
            effort: Effort { chunks: reference.map_or(self.effort.chunks, |((_, own), _)| own.chunks), ..self.effort },
            max_memory: self.max_memory,
            rows,
            ..Run::default()
        };
        verdict::judge(&mut run);
        report::write(&run, &self.folder)?;
        std::fs::remove_dir_all(self.unfinished())?;
        let failures = report::failures(&run);
        ensure!(failures.len() < run.rows.len(), "No cell could be measured.\n{}", failures.join("\n"));
        Ok(run)
    }

    fn job(&self, model: &Installed, engine: Engine, measure: Measure) -> Job {
        let tokens = match measure {
            Measure::Speed(trial) => trial.depth.min(CHUNK) + CHUNK,
            Measure::Quality { chunks, .. } => chunks * CHUNK,
            Measure::Calls { .. } => 0,
            Measure::Needles { depth, .. } => depth,
        };
        let text = head(&self.text.1, tokens * TOKEN_BYTES).to_owned();
        Job { setting: Setting { model: model.name.clone(), engine }, measure, text }
    }

    /// A name that changes with anything that the job's result depends on.
    fn place(&self, job: &Job, file: &Path) -> Result<PathBuf> {
        let facts = file.metadata()?;
        let key = serde_json::to_vec(&(job, facts.len(), facts.modified()?, VERSIONS, Machine::description()))?;
        Ok(self.unfinished().join(format!("{:016x}", xxh3_64(&key))))
    }

    /// Runs a job, unless it has been run already.
    fn once<T: Serialize + DeserializeOwned>(&self, model: &Installed, engine: Engine, measure: Measure) -> Result<T> {
        let job = self.job(model, engine, measure);
        let place = self.place(&job, &model.path)?;
        if let Some(result) = std::fs::read(&place).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            return Ok(result);
        }
        let result = job.run(self.app)?;
        std::fs::write(place, serde_json::to_vec(&result)?)?;
        Ok(result)
    }

    /// Quality does not depend on the settings that are only for speed, so all cells with one cache type share it.
    fn plain(&self, kv: CacheType) -> Engine {
        Engine { cache_type_k: kv, cache_type_v: kv, flash_attention: None, ..self.app.config.engine.clone() }
    }

    /// Has the reference write its predictions, and gives their file.
    fn predict(&self, model: &Installed, sink: Sink) -> Result<(PathBuf, Quality)> {
        sink(Event::Progress { label: "Reading the text with the unquantized model", done: 0, total: 1 });
        let measure = |reference| Measure::Quality { chunks: self.effort.chunks, reference, writes: true };
        let file =
            self.place(&self.job(model, self.plain(CacheType::F16), measure(None)), &model.path)?.with_extension("f32");
        Ok((file.clone(), self.once(model, self.plain(CacheType::F16), measure(Some(file)))?))
    }

    fn measure(
        &self,
        model: &Installed,
        reference: Option<&((PathBuf, Quality), Installed)>,
        row: &mut Row,
    ) -> Result<()> {
        let (effort, plain) = (self.effort, self.plain(row.kv));
        let parts = gguf::parts(&model.path);
        (row.model, row.file_bytes) =
            (model.name.clone(), parts.iter().map(|part| Some(part.metadata().ok()?.len())).sum());
        let trained = Header::read(&model.path)?.fact("context_length").as_u64().unwrap_or(u64::MAX);
        let reach = trained as f32 * plain.rope_scale.unwrap_or(1.0);
        ensure!(row.depth as f32 <= reach, "That is deeper than the {trained} tokens that the model was trained on.");
        let engine = Engine {
            flash_attention: row.flash_attention,
            threads: row.threads.or(plain.threads),
            gpu_layers: row.gpu_layers.or(plain.gpu_layers),
            ..plain.clone()
        };
        let trial = Trial { depth: row.depth, prefill: effort.prefill, decode: effort.decode, repeats: effort.repeats };
        let speed: Speed = self.once(model, engine, Measure::Speed(trial))?;
        (row.threads, row.gpu_layers, row.load_ms) = (Some(speed.threads), Some(speed.gpu_layers), Some(speed.load_ms));
        (row.peak_bytes, row.vram_bytes) = (Some(speed.peak_bytes), Some(speed.vram_bytes));
        (row.prefill_tps, row.prefill_spread) = (Some(speed.prefill.value), Some(speed.prefill.spread));
        (row.decode_tps, row.decode_spread) = (Some(speed.decode.value), Some(speed.decode.spread));
        let quality = match reference {
            Some(((_, own), unquantized)) if unquantized.path == model.path && row.kv == CacheType::F16 => own.clone(),
            _ => {
                let reference = reference.map(|((file, _), _)| file.clone());
                self.once(model, plain.clone(), Measure::Quality { chunks: effort.chunks, reference, writes: false })?
            }
        };
        (row.perplexity, row.perplexity_error) = (Some(quality.perplexity.value), Some(quality.perplexity.spread));
        (row.kl_divergence, row.kl_error) = quality.kl_divergence.map(|kl| (kl.value, kl.spread)).unzip();
        row.same_top_token = quality.same_top_token.map(Share::value);
        let share = |measure| {
            self.once(model, plain.clone(), measure).map(|share: Share| (Some(share.value()), Some(share.interval())))
        };
        if effort.calls > 0 {
            (row.tool_accuracy, row.tool_interval) = share(Measure::Calls { count: effort.calls })?;
        }
        if effort.needles > 0 && row.depth >= LEAST_NEEDLE_DEPTH {
            (row.needle_recall, row.needle_interval) =
                share(Measure::Needles { depth: row.depth, count: effort.needles })?;
        }
        Ok(())
    }
}
