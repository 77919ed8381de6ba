//! The models page: what fits, what is loaded, and the quantization benches.

use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::*;
use serde_json::{Value, json};

use super::{Visit, background_tasks};
use crate::inference::models::{Entry, Installed, Machine};
use crate::ops::bench::{Run, Sweep, plots, report};

/// The names of the finished runs, the latest first.
fn runs(visit: &Visit) -> Vec<String> {
    let folders = std::fs::read_dir(visit.app.paths.profile.join("bench")).into_iter().flatten().flatten();
    let dated = |folder: std::fs::DirEntry| {
        Some((
            folder.path().join("results.json").metadata().ok()?.modified().ok()?,
            folder.file_name().into_string().ok()?,
        ))
    };
    let mut runs: Vec<_> = folders.filter_map(dated).collect();
    runs.sort();
    runs.into_iter().rev().map(|(_, name)| name).collect()
}

fn run(visit: &Visit, name: &str) -> Result<Value> {
    let path = visit.app.paths.profile.join("bench").join(name).join("results.json");
    let run = Run::parse(&path, &std::fs::read_to_string(&path)?)?;
    let plot = |plot: plots::Plot| json!({ "title": plot.title, "data": BASE64_STANDARD.encode(plot.svg) });
    Ok(json!({
        "name": name, "reason": run.reason, "hardware": run.hardware, "cells": report::cells(&run), "failures": report::failures(&run),
        "legend": report::LEGEND, "plots": plots::all(&run)?.into_iter().map(plot).collect::<Vec<_>>(),
    }))
}

pub fn view(visit: &Visit) -> Result<Value> {
    let (shelf, machine, loaded) =
        (&visit.app.models, Machine::detect()?, visit.server.host.model_host.facts().map(|facts| facts.path));
    let (installed, best) = (shelf.all(), &shelf.catalogue.best_for(&machine).name);
    let own = |model: &Installed| {
        let bytes: u64 = crate::inference::models::gguf::parts(&model.path)
            .iter()
            .flat_map(|part| part.metadata())
            .map(|facts| facts.len())
            .sum();
        json!({ "name": model.name, "bytes": bytes, "is_used": Some(&model.path) == loaded.as_ref() })
    };
    let offered = |entry: &Entry| {
        json!({
            "name": entry.name, "bytes": (entry.gigabytes * 1e9) as u64, "context": entry.context, "licence": entry.licence, "is_best": entry.name == *best,
            "fits": entry.fits(&machine), "is_here": installed.iter().flat_map(|model| &model.entry).any(|own| own.name == entry.name),
        })
    };
    let runs = runs(visit);
    let shown =
        runs.iter().find(|name| *name == visit.text("run")).or(runs.first()).filter(|_| visit.text("tab") == "bench");
    Ok(json!({
        "machine": machine, "installed": installed.iter().map(own).collect::<Vec<_>>(), "catalogue": shelf.catalogue.entries.iter().map(offered).collect::<Vec<_>>(),
        "run": shown.map(|name| run(visit, name).unwrap_or_else(|error| json!({ "name": name, "failures": [format!("{error:#}")] }))), "runs": runs,
    }))
}

pub fn act(visit: &Visit, action: &str) -> Result<Value> {
    let (server, name) = (visit.server.clone(), visit.text("model").to_owned());
    ensure!(!name.is_empty(), "Name a model");
    match action {
        "pull" => background_tasks::start(
            visit,
            ("models", background_tasks::PULLING, visit.text("model")),
            move |app, _, sink| {
                app.complete(&app.models.pull_whole(&name, &Machine::detect()?, sink)?, sink);
                Ok(String::new())
            },
        ),
        "remove" => {
            let path = visit.app.models.find(&name)?.map(|model| model.path);
            let is_used =
                server.host.model_hosts().iter().flat_map(|own| own.facts()).any(|facts| Some(facts.path) == path);
            ensure!(!is_used, "That model is in use. Change to another first");
            visit.app.models.remove(&name).map(|_| json!({}))
        }
        "use" => {
            // Work between messages gives way, and takes a batch to do so.
            server.board.turns.lock().values().filter(|live| live.is_done()).for_each(|live| live.cancel.set(true));
            (0..50)
                .take_while(|_| server.host.model_host.counts().in_hand > 0)
                .for_each(|_| std::thread::sleep(Duration::from_millis(100)));
            server.host.switch(&name).map(|()| json!({}))
        }
        "bench" => {
            let quants: Vec<_> =
                visit.text("quants").split([',', ' ']).filter(|quant| !quant.is_empty()).map(String::from).collect();
            let is_quick = visit.text("effort") != "full";
            background_tasks::start(visit, ("models", "Measuring {}", visit.text("model")), move |app, _, sink| {
                let mut sweep = Sweep::usual(&app, &name, is_quick);
                sweep.matrix.quants = if quants.is_empty() { sweep.matrix.quants } else { quants };
                server.host.model_host.rest(Duration::ZERO);
                Ok(sweep.run(sink)?.reason)
            })
        }
        _ => super::unknown(action),
    }
}
