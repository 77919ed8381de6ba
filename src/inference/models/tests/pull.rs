use std::sync::{Arc, Mutex};

use super::*;
use crate::base::net::Net;
use crate::base::protocol::Event;
use crate::testing::loopback::{self, State};

pub fn shelf(state: State) -> (ModelStore, Arc<Mutex<State>>, TempDir) {
    let ((url, state), root) = (loopback::hub(state), TempDir::new().unwrap());
    let hub =
        Hub { net: Net::default(), url, cache: root.path().join("hub"), usual_cache: None, cancel: Default::default() };
    let elsewhere = ExternalStores { hugging_face: vec![hub.cache.clone()], ..ExternalStores::default() };
    (
        ModelStore { folder: root.path().join("models"), catalogue: Catalogue::built_in().unwrap(), hub, elsewhere },
        state,
        root,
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

pub fn pull(shelf: &ModelStore, name: &str) -> Result<Installed> {
    shelf.pull(name, &machine(2, 8, 0), &mut drop)
}

#[test]
fn a_download_cut_halfway_resumes_or_restarts() {
    for (ignores_range, redirects) in [(false, false), (false, true), (true, false)] {
        let (shelf, state, _folder) = shelf(State {
            cut_once: true,
            ignores_range,
            redirects,
            ..serving("lab/tiny", &["tiny-Q8_0.gguf", "tiny-Q4_K_M.gguf"])
        });
        let (model, whole) = (pull(&shelf, "lab/tiny").unwrap(), Synthetic::new("llama").bytes());
        assert_eq!(model.name, "lab/tiny:Q4_K_M");
        assert!(std::fs::read(model.path).unwrap() == whole);
        assert_eq!(state.lock().unwrap().downloads, [0, whole.len() / 2, 0][..2 + usize::from(ignores_range)]);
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
    assert_eq!((shelf.remove("lab/tiny").unwrap().len(), shelf.all().len()), (2, 0));
    assert!(!shelf.hub.cache.join("models--lab--tiny").exists());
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
    let last = catalogue.entries.iter().find(|entry| entry.fallback).unwrap();
    let (shelf, _, _folder) = shelf(serving(&last.repository, &["model-Q4_K_M.gguf"]));
    let (big, mut notices) = (machine(16, 64, 0), String::new());
    let model = shelf
        .obtain(None, &big, &mut |event| {
            if let Event::Notice(text) = event {
                notices += &text
            }
        })
        .unwrap();
    assert_eq!(model.name, format!("{}:Q4_K_M", last.name));
    assert!(notices.matches("The hub refused").count() == 2 && !notices.contains("smollm2"), "{notices}");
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

#[test]
fn offline_an_allowed_hub_cannot_lead_to_another_host() {
    let (mut shelf, state, _folder) = shelf(serving("lab/tiny", &["tiny-Q8_0.gguf"]));
    shelf.hub.net.0 = crate::base::config::Network { offline: true, allowed_hosts: vec!["127.0.0.1".into()] };
    let other = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = other.local_addr().unwrap().port();
    state.lock().unwrap().headers = format!("Link: <http://localhost:{port}/more>; rel=\"next\"\r\n");
    assert_has(&failure(pull(&shelf, "lab/tiny")), "network.allowed_hosts");
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err());
    state.lock().unwrap().headers = "X-Xet-Hash: 1\r\n".into();
    assert_has(&failure(pull(&shelf, "lab/tiny")), "over Xet");
    state.lock().unwrap().headers.clear();
    assert_eq!(pull(&shelf, "lab/tiny").unwrap().name, "lab/tiny:Q8_0");
}

#[test]
fn a_download_is_kept_once_and_where_hf_hub_finds_it() {
    let mut state = serving("lab/tiny", &["tiny-Q8_0.gguf", "tiny-Q4_0.gguf"]);
    state.files[1].2 = Synthetic::new("gemma3").bytes();
    let (shelf, _, _folder) = shelf(state);
    let [kept, removed] = ["lab/tiny:Q8_0", "lab/tiny:Q4_0"].map(|name| pull(&shelf, name).unwrap().path);
    assert_eq!((shelf.all().len(), shelf.held().len()), (2, 0));
    let client = hf_hub::HFClient::builder().endpoint(&shelf.hub.url).cache_dir(&shelf.hub.cache).build().unwrap();
    let (repository, runtime) = (client.model("lab", "tiny"), tokio::runtime::Runtime::new().unwrap());
    let found = |name: &str| runtime.block_on(repository.download_file().filename(name).local_files_only(true).send());
    let blob = kept.canonicalize().unwrap();
    assert_eq!(found("tiny-Q8_0.gguf").unwrap().canonicalize().unwrap(), blob);
    assert!(blob.ends_with(hex::encode(<sha2::Sha256 as sha2::Digest>::digest(std::fs::read(&blob).unwrap()))));
    shelf.remove("lab/tiny:Q4_0").unwrap();
    assert!(!removed.is_symlink() && found("tiny-Q4_0.gguf").is_err() && kept.exists());
}

#[test]
fn what_another_program_fetched_is_verified_and_used_and_never_deleted() {
    let (mut shelf, state, folder) = shelf(serving("lab/tiny", &["tiny-Q8_0.gguf"]));
    let (usual, blob) = (shelf.hub.cache.clone(), pull(&shelf, "lab/tiny").unwrap().path.canonicalize().unwrap());
    for own in [&shelf.folder, &usual.join("models--lab--tiny/.hestia"), &usual.join("models--lab--tiny/snapshots")] {
        std::fs::remove_dir_all(own).unwrap();
    }
    for cache in [usual.clone(), folder.path().join("own")] {
        (shelf.hub.cache, shelf.hub.usual_cache) = (cache.clone(), Some(usual.clone()).filter(|usual| *usual != cache));
        shelf.elsewhere = ExternalStores::default();
        assert_eq!(pull(&shelf, "lab/tiny").unwrap().path.canonicalize().unwrap(), blob);
        shelf.remove("lab/tiny").unwrap();
        assert!(blob.exists() && state.lock().unwrap().downloads.len() == 1);
    }
    std::fs::write(&blob, "damaged").unwrap();
    assert!(std::fs::read(pull(&shelf, "lab/tiny").unwrap().path).unwrap() == Synthetic::new("llama").bytes());
}

#[test]
fn a_draft_or_a_projector_is_never_taken_for_a_model() {
    let names = ["mmproj-Q8_0.gguf", "mtp-t-Q8_0.gguf", "MTP/t-Q8_0.gguf", "t-draft-Q8_0.gguf", "dflash-Q4_0.gguf"];
    let mut state = serving("lab/tiny", &[&names[..], &["tiny-with-MTP-layers-Q8_0.gguf"]].concat());
    state.files.push(("lab/lone".into(), "lone-F32.gguf".into(), Synthetic::new("eagle3").bytes()));
    let (shelf, _, _folder) = shelf(state);
    assert!(pull(&shelf, "lab/tiny").unwrap().path.ends_with("tiny-with-MTP-layers-Q8_0.gguf"));
    assert_has(&failure(pull(&shelf, "lab/lone")), "no model by itself");
    std::fs::write(shelf.folder.join("vision.gguf"), Synthetic::new("clip").bytes()).unwrap();
    assert_eq!((shelf.all().len(), shelf.held().len()), (1, 0));
    assert_has(&failure(run(&shelf.folder.join("vision.gguf"))), "no model by itself");
}

#[test]
fn a_pull_mends_a_file_that_has_been_cut_off() {
    let (shelf, _state, _folder) = shelf(serving("lab/tiny", &["tiny-Q4_K_M.gguf"]));
    let (path, whole) = (pull(&shelf, "lab/tiny").unwrap().path, Synthetic::new("llama").bytes());
    std::fs::write(&path, &whole[..whole.len() / 2]).unwrap();
    let again = |name: &str| shelf.pull_whole(name, &machine(2, 8, 0), &mut drop);
    assert_has(&failure(again(path.to_str().unwrap())), "cut off");
    assert!(std::fs::read(again("lab/tiny").unwrap().path).unwrap() == whole);
}
