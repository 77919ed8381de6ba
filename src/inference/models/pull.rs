//! Getting a model onto the shelf.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::catalogue::Format;
use super::model_store::{Source, entries, quant_of};
use super::{Installed, Machine, ModelStore, free_space, gguf, import, quantize};
use crate::base::net::{Refused, RemoteFile};
use crate::base::protocol::{Event, Sink};
use crate::base::text::size;

impl ModelStore {
    /// The named model, fetched if need be and never swapped; or with no name, the best to be had.
    pub fn obtain(&self, name: Option<&str>, machine: &Machine, sink: Sink) -> Result<Installed> {
        if let Some(name) = name {
            return self.pull(name, machine, sink);
        }
        if let Some(model) = self.best_on_disk(machine) {
            return Ok(model);
        }
        ensure!(
            self.hub.is_open(),
            "No model is on disk, and Hestia is offline. Copy a GGUF file into {}, or give one with --model.",
            self.folder.display()
        );
        let choices = self.catalogue.choices_for(machine);
        let (cores, memory, best) = (machine.cores, size(machine.memory()), &choices[0].name);
        sink(Event::Notice(format!(
            "No model is on disk. The best for {cores} cores and {memory} of free memory is {best}."
        )));
        let mut pulled = self.pull(best, machine, sink);
        for (refused, next) in choices.iter().zip(&choices[1..]) {
            if pulled.as_ref().is_err_and(|error| error.is::<Refused>()) {
                let (refused, next) = (&refused.name, &next.name);
                sink(Event::Notice(format!("The hub refused {refused}, so Hestia is fetching {next} instead.")));
                pulled = self.pull(next, machine, sink);
            }
        }
        pulled
    }

    pub fn pull(&self, name: &str, machine: &Machine, sink: Sink) -> Result<Installed> {
        if let Some(model) = self.find(name)? {
            return Ok(model);
        }
        let source = self.source(name)?;
        let full = source.folder.join(file_name(&source, "F16"));
        let offline =
            format!("{name} is not on disk, and Hestia is offline. Pull it when online, or give a GGUF file.");
        ensure!(full.exists() || self.hub.is_open(), offline);
        let remote = if full.exists() { Vec::new() } else { self.hub.list(&source.repository)? };
        let _lock = self.lock(&source.folder, name, sink)?;
        if let Some(model) = source.find() {
            return Ok(model);
        }
        for draft in entries(&source.folder).iter().filter(|path| path.extension().is_some_and(|end| end == "draft")) {
            std::fs::remove_file(draft)?;
        }
        if let Some(entry) = source.entry.as_ref().filter(|_| !remote.is_empty()) {
            sink(Event::Notice(format!(
                "Fetching {} from {} (licence: {}).",
                entry.name, entry.repository, entry.licence
            )));
        }
        let paths: Vec<_> = remote.iter().map(|file| PathBuf::from(&file.path)).collect();
        let path = if source.models(&paths).next().is_some() {
            self.pull_gguf(&source, &remote, &paths, sink)?
        } else {
            self.make_gguf(&source, &remote, machine, sink)?
        };
        self.catalogue.companions.refuse(&gguf::Header::read(&path)?).with_context(|| format!("Cannot use {name}"))?;
        Ok(source.installed(path))
    }

    /// As `pull`, but a model that is on disk is checked, and fetched anew if it is damaged and Hestia's own.
    pub fn pull_whole(&self, name: &str, machine: &Machine, sink: Sink) -> Result<Installed> {
        let model = self.pull(name, machine, sink)?;
        let is_published = model.entry.as_ref().is_some_and(|entry| entry.format == Format::Gguf);
        if is_published
            && model.path.starts_with(&self.folder)
            && self.hub.is_open()
            && self.projector(&model.path).is_none()
        {
            let source = self.source(name)?;
            if let Err(error) =
                self.hub.list(&source.repository).and_then(|all| self.pull_projector(&source, &all, sink))
            {
                sink(Event::Notice(format!("Its projector, if it has one, was not fetched. {error:#}")));
            }
        }
        let Err(damage) = gguf::Header::read(&model.path) else { return Ok(model) };
        if self.file(name)?.is_some() || !self.hub.is_open() || !model.path.starts_with(&self.folder) {
            return Err(damage);
        }
        sink(Event::Notice(format!("{} is damaged or cut off, so it is fetched anew.", model.path.display())));
        self.remove(&model.path.to_string_lossy())?;
        let model = self.pull(name, machine, sink)?;
        gguf::Header::read(&model.path).map(|_| model)
    }

    /// Makes a model's folder, and keeps other processes from fetching into it.
    pub(super) fn lock(&self, folder: &Path, name: &str, sink: Sink) -> Result<std::fs::File> {
        let lock = std::fs::create_dir_all(folder).and_then(|()| std::fs::File::create(folder.join(".lock")));
        let lock = lock.with_context(|| {
            format!("Cannot write in {}. Set HESTIA_MODELS to another folder", self.folder.display())
        })?;
        if lock.try_lock().is_err() {
            sink(Event::Notice(format!("Another Hestia is fetching {name}. Waiting for it.")));
            lock.lock()?;
        }
        Ok(lock)
    }

    fn pull_gguf(&self, source: &Source, remote: &[RemoteFile], paths: &[PathBuf], sink: Sink) -> Result<PathBuf> {
        let Some(first) = source.pick(paths) else {
            let offered: Vec<_> = source.models(paths).map(|path| quant_of(path)).collect();
            bail!("{} has no {} file. It has {}.", source.repository, source.quants()[0], offered.join(", "));
        };
        let listed = |part: &PathBuf| {
            let file = remote.iter().find(|file| Path::new(&file.path) == part);
            file.with_context(|| {
                format!(
                    "{} lacks {}, a part of this model. Choose another quantization",
                    source.repository,
                    part.display()
                )
            })
        };
        let files = gguf::parts(first).iter().map(listed).collect::<Result<Vec<_>>>()?;
        self.pull_projector(source, remote, sink)?;
        self.download(&source.repository, &files, &source.folder, 0, sink)?;
        Ok(source.folder.join(first.file_name().unwrap_or_default()))
    }

    /// Imports and quantizes a repository that is published only as safetensors.
    fn make_gguf(&self, source: &Source, remote: &[RemoteFile], machine: &Machine, sink: Sink) -> Result<PathBuf> {
        let quant = source.quants()[0];
        quantize::file_type(quant)?;
        let (full, wanted) =
            (source.folder.join(file_name(source, "F16")), source.folder.join(file_name(source, quant)));
        // Under this name the F16 is no model of its own, but a pull that is run again starts from it.
        let step = if full.exists() || quant == "F16" { full } else { source.folder.join("f16.step") };
        if !step.exists() {
            let files = remote.iter().filter(|file| import::needs(&file.path));
            let (shards, small): (Vec<_>, Vec<_>) = files.partition(|file| file.path.ends_with(".safetensors"));
            let weights: u64 = shards.iter().map(|file| file.size).sum();
            ensure!(
                weights > 0,
                "{} has no model, as GGUF or as safetensors. Choose another repository.",
                source.repository
            );
            let folder = source.folder.join("safetensors");
            let importable = &self.catalogue.import;
            self.download(&source.repository, &small, &folder, 0, sink)?;
            import::metadata(&folder, importable).with_context(|| format!("Cannot import {}", source.repository))?;
            self.download(&source.repository, &shards, &folder, weights, sink)?;
            import::import_projector(&folder, &source.folder.join(file_name(source, "F16")), importable, sink)?;
            import(&folder, &step, importable, sink)?;
            let links: Vec<_> = shards.iter().map(|file| folder.join(&file.path)).collect();
            self.hub.cached(&source.repository).discard(&links)?;
            std::fs::remove_dir_all(folder)?;
        }
        if step != wanted {
            ensure!(!self.hub.cancel.is_set(), "It was stopped. Pull again to resume");
            sink(Event::Notice(format!(
                "Quantizing to {quant}. This happens once, and takes a few minutes on a small machine."
            )));
            quantize(&step, quant, &wanted, machine.cores)?;
            if !gguf::is_first_part(&step) {
                std::fs::remove_file(step)?;
            }
        }
        Ok(wanted)
    }

    /// Puts links to `files` in `folder`, if the cache has room for them and the folder for `extra` bytes.
    pub(super) fn download(
        &self,
        repository: &str,
        files: &[&RemoteFile],
        folder: &Path,
        extra: u64,
        sink: Sink,
    ) -> Result<()> {
        std::fs::create_dir_all(folder)?;
        let target = |file: &RemoteFile| folder.join(Path::new(&file.path).file_name().unwrap_or_default());
        let absent = files.iter().filter(|file| !target(file).exists());
        let lacking: u64 = absent.map(|file| self.hub.lacks(repository, file)).sum();
        let cache = self.hub.cache.ancestors().find(|folder| folder.exists()).unwrap_or(folder);
        let is_one_disk = super::machine::device(cache) == super::machine::device(folder);
        let mover = if self.hub.cache.starts_with(&self.folder) { "HESTIA_MODELS" } else { "HF_HOME" };
        let needs = [(folder, extra, "HESTIA_MODELS"), (cache, lacking + if is_one_disk { extra } else { 0 }, mover)];
        for (place, needed, variable) in needs {
            if let Some(free) = free_space(place).filter(|free| *free < needed) {
                let (needed, free) = (size(needed), size(free));
                bail!(
                    "{repository} needs {needed} of disk, and {free} is free. Free some, or set {variable} to another disk."
                );
            }
        }
        files.iter().try_for_each(|file| self.hub.download(repository, file, &target(file), sink))
    }
}

fn file_name(source: &Source, quant: &str) -> String {
    format!("{}-{quant}.gguf", source.name.rsplit('/').next().unwrap_or_default())
}
