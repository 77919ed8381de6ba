mod import;
mod offload;
mod pull;
mod shape;

use serde_json::json;
use tempfile::TempDir;

use super::gguf::Header;
use super::*;
use crate::base::config::{CacheType, Engine};
use crate::base::protocol::{Message, Model, Request, Role};
use crate::testing::synthetic::Synthetic;
use crate::testing::{self, assert_has, failure};

const GB: u64 = 1_000_000_000;

fn machine(cores: u32, memory: u64, gpu: u64) -> Machine {
    let gpus = if gpu == 0 { Vec::new() } else { vec![("Test GPU".into(), gpu * GB)] };
    Machine { cores, free_memory: memory * GB, gpus, unified_memory: false, slow_gpu: false }
}

/// Loads a model and has it write.
fn run(path: &Path) -> Result<()> {
    let (_alone, home) = (testing::alone(), TempDir::new()?);
    let engine =
        crate::inference::engine::Engine::start(testing::app(home.path()).choose(path.to_str(), &mut drop)?.1)?;
    let request = Request { messages: vec![Message::new(Role::User, "hi")], max_tokens: 2, ..Request::default() };
    anyhow::ensure!(engine.reply(request, &mut drop)?.usage.first_token.is_some());
    Ok(())
}

/// Llama 3.2 3B's shape.
fn plan(settings: &Engine, machine: &Machine) -> Plan {
    let facts = json!({
        "general.architecture": "llama", "llama.block_count": 28, "llama.context_length": 131_072, "llama.embedding_length": 3072,
        "llama.attention.head_count": 24, "llama.attention.head_count_kv": 8, "tokenizer.ggml.tokens": 128_256,
    });
    let header = Header { metadata: facts.as_object().unwrap().clone(), weight_bytes: 2 * GB, ..Header::default() };
    Plan::new(&header, settings, machine, &Catalogue::built_in().unwrap(), 0).unwrap()
}

#[test]
fn the_window_is_the_largest_that_fits() {
    let roomy = plan(&Engine::default(), &machine(8, 32, 0));
    assert_eq!((roomy.context, roomy.kv_bytes_per_token, roomy.fits), (32_768, 28 * 2 * 8 * 128 * 2, true));
    let tight = plan(&Engine::default(), &machine(8, 4, 0));
    assert_eq!((tight.context, tight.fits, tight.device.as_str()), (8192, true, "CPU"));
    assert_has(&tight.reason, "reduced from 32768");
    assert!(!plan(&Engine::default(), &machine(8, 2, 0)).fits);
    let insisted = plan(&Engine { context: Some(65_536), ..Engine::default() }, &machine(8, 4, 0));
    assert_eq!((insisted.context, insisted.fits), (65_536, false));
}

#[test]
fn a_gpu_takes_as_many_layers_as_fit() {
    let layers = |gpu| plan(&Engine::default(), &machine(8, 32, gpu)).gpu_layers;
    assert_eq!(layers(24), 29);
    assert!((1..28).contains(&layers(2)));
}

#[test]
fn mixed_cache_types_warn() {
    assert_has(
        &plan(&Engine { cache_type_k: CacheType::Q8_0, ..Engine::default() }, &machine(8, 32, 0)).warnings[0],
        "different types",
    );
}

#[test]
fn the_default_model_grows_with_the_machine() {
    let catalogue = Catalogue::built_in().unwrap();
    let chosen = [machine(1, 1, 0), machine(2, 8, 0), machine(16, 32, 0), machine(16, 64, 48)]
        .map(|machine| catalogue.best_for(&machine));
    let (ranks, sizes) = (
        chosen.map(|entry| catalogue.entries.iter().position(|other| other.name == entry.name)),
        chosen.map(|entry| entry.gigabytes),
    );
    assert!(ranks.is_sorted_by(|a, b| a < b) && sizes[0] < 0.5 && sizes[1] < 2.0 && sizes[3] > 15.0, "{sizes:?}");
}

#[test]
fn container_limits_count_and_page_cache_is_free() {
    let root = TempDir::new().unwrap();
    let second = [
        ("box/cpu.max", "200000 100000\n"),
        ("box/memory.max", "4000000000\n"),
        ("box/memory.current", "3500000000\n"),
        ("box/memory.stat", "anon 1\nactive_file 1000000000\ninactive_file 2000000000\n"),
        ("box/job/memory.max", "max\n"),
    ];
    let first = [
        ("cpu/cpu.cfs_quota_us", "200000"),
        ("cpu/cpu.cfs_period_us", "100000"),
        ("memory/memory.limit_in_bytes", "4000000000"),
        ("memory/memory.usage_in_bytes", "500000000"),
    ];
    for (name, text) in second.into_iter().chain(first) {
        std::fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(root.path().join(name), text).unwrap();
    }
    for membership in ["0::/box/job\n", "4:memory:/docker/x\n3:cpu:/docker/x\n"] {
        let capped = machine(64, 256, 0).within_cgroups(root.path(), membership);
        assert_eq!((plan(&Engine::default(), &capped).threads, capped.free_memory), (2, 3_500_000_000));
    }
}

#[test]
fn each_kind_of_bad_file_gets_its_own_message() {
    let folder = TempDir::new().unwrap();
    let good = Synthetic::new("llama").bytes();
    let mut lacking = Synthetic::new("llama");
    lacking.tensors.pop();
    let cases = [
        (good[..good.len() / 2].to_vec(), "is cut off:"),
        (good[..200].to_vec(), "cut off inside its header"),
        (b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "Git LFS pointer"),
        (b"<html>".to_vec(), "not a GGUF file"),
        (Vec::new(), "not a GGUF file"),
        (Synthetic::new("wombat").bytes(), "unknown model architecture"),
        (lacking.bytes(), "attn_norm"),
    ];
    for (bytes, message) in cases {
        let path = folder.path().join("bad.gguf");
        std::fs::write(&path, bytes).unwrap();
        assert_has(&failure(run(&path)), message);
    }
}

#[test]
fn a_damaged_header_is_read_or_refused_but_never_panics() {
    let (folder, mut random) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(3));
    let (path, good) = (folder.path().join("bad.gguf"), Synthetic::new("llama").bytes());
    let mut refused = 0;
    for _ in 0..200 {
        let mut bytes = good.clone();
        (0..3).for_each(|_| bytes[random.usize(..8000)] = random.u8(..));
        std::fs::write(&path, bytes).unwrap();
        let planned = Header::read(&path)
            .and_then(|header| Plan::new(&header, &Engine::default(), &machine(2, 8, 0), &Catalogue::built_in()?, 0));
        refused += usize::from(planned.is_err());
    }
    assert!(refused > 50, "{refused}");
}
