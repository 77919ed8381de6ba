use std::sync::{Arc, Mutex};

use super::*;
use crate::net::Net;
use crate::protocol::Event;
use crate::testing::loopback::{self, State};

fn shelf(state: State) -> (Shelf, Arc<Mutex<State>>, TempDir) {
    let ((url, state), folder) = (loopback::hub(state), TempDir::new().unwrap());
    let hub = Hub { net: Net::default(), url, token: None };
    (
        Shelf {
            folder: folder.path().into(),
            catalogue: Catalogue::built_in().unwrap(),
            hub,
            elsewhere: Default::default(),
        },
        state,
        folder,
    )
}

fn serving(repository: &str, names: &[&str]) -> State {
    State {
        files: names
            .iter()
            .map(|name| (repository.into(), name.to_string(), Synthetic::new("llama").bytes()))
            .collect(),
        ..State::default()
    }
}

fn pull(shelf: &Shelf, name: &str) -> Result<Installed> {
    shelf.pull(name, &machine(2, 8, 0), &mut drop)
}

#[test]
fn a_download_cut_halfway_resumes_or_restarts() {
    for ignores_range in [false, true] {
        let (shelf, state, _folder) = shelf(State {
            cut_once: true,
            ignores_range,
            ..serving("lab/tiny", &["tiny-Q8_0.gguf", "tiny-Q4_K_M.gguf"])
        });
        let (model, whole) = (pull(&shelf, "lab/tiny").unwrap(), Synthetic::new("llama").bytes());
        assert_eq!(model.name, "lab/tiny:Q4_K_M");
        assert!(std::fs::read(model.path).unwrap() == whole);
        assert_eq!(state.lock().unwrap().downloads, [0, whole.len() / 2]);
    }
}

#[test]
fn a_flipped_byte_installs_nothing() {
    let (shelf, state, _folder) = shelf(State { flips_a_byte: true, ..serving("lab/tiny", &["tiny-Q8_0.gguf"]) });
    assert_has(&failure(pull(&shelf, "lab/tiny")), "checksum");
    assert!(shelf.all().is_empty());
    state.lock().unwrap().flips_a_byte = false;
    pull(&shelf, "lab/tiny").unwrap();
    assert_has(&failure(pull(&shelf, "lab/tiny:Q2_K")), "It has Q8_0");
    assert_eq!((shelf.remove("lab/tiny").unwrap().len(), shelf.all().len()), (1, 0));
}

#[test]
fn three_shards_pull_and_load_and_a_missing_one_is_named() {
    let shards = Synthetic::new("llama").shards(3).into_iter().zip(1..);
    let files =
        shards.map(|(bytes, n)| ("lab/tiny".into(), format!("F32/tiny-F32-0000{n}-of-00003.gguf"), bytes)).collect();
    let (shelf, state, _folder) = shelf(State { files, ..State::default() });
    let path = pull(&shelf, "lab/tiny:F32").unwrap().path;
    run(&path).unwrap();
    std::fs::remove_file(&gguf::parts(&path)[1]).unwrap();
    assert_has(&failure(run(&path)), "00002-of-00003.gguf is missing");
    state.lock().unwrap().files.remove(1);
    assert_has(&failure(pull(&shelf, "lab/tiny:F32")), "lacks F32/tiny-F32-00002-of-00003.gguf");
}

#[test]
fn a_refused_default_falls_back_aloud_and_a_named_model_never_does() {
    let catalogue = Catalogue::built_in().unwrap();
    let (shelf, _, _folder) =
        shelf(serving(&catalogue.entry(&catalogue.fallback).unwrap().repository, &["model-Q4_K_M.gguf"]));
    let (big, mut notices) = (machine(16, 64, 0), String::new());
    let model = shelf
        .obtain(None, &big, &mut |event| {
            if let Event::Notice(text) = event {
                notices += &text
            }
        })
        .unwrap();
    assert_eq!(model.name, "smollm2-1.7b:Q4_K_M");
    assert_has(&notices, "The hub refused");
    assert_has(&failure(shelf.obtain(Some("qwen3-4b"), &big, &mut drop)), "refused");
    assert_has(&failure(shelf.obtain(Some("smollm2-1.7"), &big, &mut drop)), "Did you mean smollm2-1.7b?");
}

#[test]
fn offline_nothing_is_fetched() {
    let (mut shelf, state, _folder) = shelf(serving("lab/tiny", &["tiny-Q8_0.gguf"]));
    shelf.hub.net.0.offline = true;
    assert_has(&failure(pull(&shelf, "lab/tiny")), "offline");
    assert_has(&failure(shelf.obtain(None, &machine(2, 8, 0), &mut drop)), "offline");
    assert!(state.lock().unwrap().downloads.is_empty());
}
