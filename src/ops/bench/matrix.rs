//! What a run is to cover, and the model files that it takes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::results::Row;
use crate::app::App;
use crate::base::config::CacheType;
use crate::base::protocol::{Event, Sink};
use crate::inference::models::gguf::Header;
use crate::inference::models::{Installed, Machine, bits_per_weight, is_unquantized, quant_of, quantize};

const MOST_CELLS: usize = 2000;
const UNQUANTIZED: [&str; 3] = ["F16", "BF16", "F32"];

/// How much is measured for each cell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Effort {
    pub repeats: usize,
    pub prefill: usize,
    pub decode: usize,
    pub chunks: usize,
    pub calls: usize,
    pub needles: usize,
}

impl Effort {
    pub const QUICK: Self = Self { repeats: 3, prefill: 128, decode: 24, chunks: 2, calls: 12, needles: 5 };
    pub const FULL: Self = Self { repeats: 5, prefill: 256, decode: 64, chunks: 8, calls: 40, needles: 10 };
}

/// `None` leaves a setting to the config and the machine.
pub struct Matrix {
    pub model: String,
    /// Names of quantizations, or GGUF files.
    pub quants: Vec<String>,
    pub kv: Vec<CacheType>,
    pub flash_attention: Vec<Option<bool>>,
    pub depths: Vec<usize>,
    pub threads: Vec<Option<u32>>,
    pub gpu_layers: Vec<Option<u32>>,
}

fn is_file(quant: &str) -> bool {
    quant.to_lowercase().ends_with(".gguf")
}

impl Matrix {
    /// Each cell, as a row without figures, and the entry of `quants` that it is for.
    pub fn cells(&self) -> Result<Vec<(&str, Row)>> {
        let sizes = [
            self.quants.len(),
            self.kv.len(),
            self.flash_attention.len(),
            self.threads.len(),
            self.gpu_layers.len(),
            self.depths.len(),
        ];
        let count = sizes.iter().fold(1, |count: usize, size| count.saturating_mul(*size));
        ensure!(count <= MOST_CELLS, "That is {count} cells, and a run takes up to {MOST_CELLS}. Split it.");
        let cell = |number: usize| {
            let pick = |axis: usize| number / sizes[axis + 1..].iter().product::<usize>() % sizes[axis];
            let quant = self.quants[pick(0)].as_str();
            let name = Path::new(quant).file_name().unwrap_or_default().to_string_lossy();
            let row = Row {
                quant: if is_file(quant) { name.into_owned() } else { quant.to_uppercase() },
                kv: self.kv[pick(1)],
                flash_attention: self.flash_attention[pick(2)],
                threads: self.threads[pick(3)],
                gpu_layers: self.gpu_layers[pick(4)],
                depth: self.depths[pick(5)],
                ..Row::default()
            };
            (quant, row)
        };
        Ok((0..count).map(cell).collect())
    }

    /// The model's name without a quantization, unless it is a file.
    fn family(&self, app: &App) -> Result<Option<&str>> {
        let is_path = app.models.find(&self.model)?.is_some_and(|found| Path::new(&found.name).is_absolute());
        let name = self.model.rsplit_once(':').filter(|(_, quant)| !quant.contains('/'));
        Ok((!is_path).then(|| name.map_or(&*self.model, |(name, _)| name)))
    }

    /// Refuses a misspelt quantization or a missing file before any time is spent.
    pub fn check(&self, app: &App, folder: &Path) -> Result<()> {
        for quant in &self.quants {
            // A repository may publish types that Hestia cannot make.
            let may_be_published =
                self.family(app)?.is_some() && quant.to_uppercase().starts_with(['I', 'M', 'T', 'U']);
            if self.on_disk(app, quant, folder)?.is_none() && !may_be_published {
                bits_per_weight(quant)?;
            }
        }
        Ok(())
    }

    /// Where a quantization of a model that was given as a file goes.
    fn made(&self, quant: &str, folder: &Path) -> PathBuf {
        let stem = Path::new(&self.model).file_stem().unwrap_or_default().to_string_lossy();
        folder.join("models").join(format!("{stem}-{}.gguf", quant.to_uppercase()))
    }

    pub fn on_disk(&self, app: &App, quant: &str, folder: &Path) -> Result<Option<Installed>> {
        match self.family(app)? {
            _ if is_file(quant) => app.models.find(quant),
            Some(family) => app.models.find(&format!("{family}:{quant}")),
            None if quant_of(Path::new(&self.model)).eq_ignore_ascii_case(quant) => app.models.find(&self.model),
            None => Ok(self.made(quant, folder).to_str().and_then(|path| app.models.find(path).ok()?)),
        }
    }

    /// Finds, fetches or makes one entry of `quants`.
    pub fn obtain(&self, app: &App, quant: &str, folder: &Path, sink: Sink) -> Result<Installed> {
        let machine = Machine::detect()?;
        if let Some(found) = self.on_disk(app, quant, folder)? {
            return Ok(found);
        } else if let Some(family) = self.family(app)? {
            return app.models.pull(&format!("{family}:{quant}"), &machine, sink);
        }
        sink(Event::Notice(format!("Quantizing to {}.", quant.to_uppercase())));
        quantize(&app.models.pull(&self.model, &machine, sink)?.path, quant, &self.made(quant, folder), machine.cores)?;
        self.on_disk(app, quant, folder)?.context("The new file's path is not valid text. Choose another --out")
    }

    /// The unquantized model, if it is on disk.
    pub fn reference_on_disk(&self, app: &App) -> Result<Option<Installed>> {
        let Some(family) = self.family(app)? else {
            let file = app.models.find(&self.model)?;
            let header = file.as_ref().map(|file| Header::read(&file.path)).transpose()?;
            return Ok(file.filter(|_| header.is_some_and(|header| is_unquantized(&header))));
        };
        Ok(UNQUANTIZED.iter().find_map(|kind| app.models.find(&format!("{family}:{kind}")).ok()?))
    }

    pub fn reference(&self, app: &App, sink: Sink) -> Result<Installed> {
        if let Some(found) = self.reference_on_disk(app)? {
            return Ok(found);
        }
        let family = self.family(app)?.with_context(|| format!("{} is quantized already", self.model))?;
        let machine = Machine::detect()?;
        let mut pull = |kind: &str| app.models.pull(&format!("{family}:{kind}"), &machine, sink);
        pull("F16").or_else(|error| pull("BF16").map_err(|_| error))
    }
}
