use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::pull::{pull, shelf};
use super::*;
use crate::testing::loopback::State;

/// A one-layer model in Hugging Face's layout, with bytes for tokens.
fn folder(kind: &str, shards: usize) -> TempDir {
    let (folder, mut random) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(5));
    let write =
        |name: &str, value: serde_json::Value| std::fs::write(folder.path().join(name), value.to_string()).unwrap();
    let config = json!({
        "model_type": kind, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2,
        "vocab_size": 352, "max_position_embeddings": 4096, "eos_token_id": 325, "bos_token_id": 325,
        "attention_multiplier": 0.5, "embedding_multiplier": 12, "residual_multiplier": 0.25, "logits_scaling": 8,
    });
    write("config.json", config);
    let vocab: serde_json::Map<_, _> = (0..324)
        .map(|id| (char::from_u32(id).unwrap().to_string(), id.into()))
        .skip(33)
        .chain([("hi".into(), 324.into())])
        .collect();
    let added = json!([{ "id": 325, "content": "<|im_end|>", "special": true }]);
    write(
        "tokenizer.json",
        json!({ "model": { "vocab": vocab, "merges": [["h", "i"]] }, "added_tokens": added, "pre_tokenizer": { "type": "ByteLevel" } }),
    );
    let squares = [
        "self_attn.q_proj",
        "self_attn.k_proj",
        "self_attn.v_proj",
        "self_attn.o_proj",
        "mlp.gate_proj",
        "mlp.up_proj",
        "mlp.down_proj",
    ];
    let mut layer: Vec<_> = squares.map(|name| (format!("{name}.weight"), vec![64, 64])).into();
    layer.extend(["input_layernorm", "post_attention_layernorm"].map(|name| (format!("{name}.weight"), vec![64])));
    match kind {
        "qwen2" => layer.extend(["q", "k", "v"].map(|name| (format!("self_attn.{name}_proj.bias"), vec![64]))),
        "qwen3" => layer.extend(["q", "k"].map(|name| (format!("self_attn.{name}_norm.weight"), vec![32]))),
        _ => {}
    }
    let ends = [("model.embed_tokens.weight".to_owned(), vec![352, 64]), ("model.norm.weight".to_owned(), vec![64])];
    let shapes = layer.into_iter().map(|(name, shape)| (format!("model.layers.0.{name}"), shape)).chain(ends);
    let mut values = |shape: &[usize]| {
        (0..shape.iter().product())
            .flat_map(|_| half::bf16::from_f32(random.f32() - 0.5).to_le_bytes())
            .collect::<Vec<_>>()
    };
    let tensors: Vec<_> = shapes.map(|(name, shape)| (name, values(&shape), shape)).collect();
    let mut index = json!({});
    for (number, part) in tensors.chunks(tensors.len().div_ceil(shards)).enumerate() {
        let file = if shards == 1 { "model.safetensors".into() } else { format!("model-{number}.safetensors") };
        let views =
            part.iter().map(|(name, bytes, shape)| (name, TensorView::new(Dtype::BF16, shape.clone(), bytes).unwrap()));
        std::fs::write(folder.path().join(&file), safetensors::serialize(views, None).unwrap()).unwrap();
        part.iter().for_each(|(name, _, _)| index[name] = json!(file));
    }
    if shards > 1 {
        write("model.safetensors.index.json", json!({ "weight_map": index }));
    }
    folder
}

fn imported(folder: &TempDir) -> Result<std::path::PathBuf> {
    let path = folder.path().join("out.gguf");
    super::super::import(folder.path(), &path, &Catalogue::built_in()?.import, &mut drop).map(|()| path)
}

#[test]
fn each_architecture_imports_whole_or_sharded_and_quantizes_and_runs() {
    for kind in ["llama", "qwen2", "qwen3", "smollm3", "granite"] {
        let (whole, sharded) = (folder(kind, 1), folder(kind, 3));
        let path = imported(&whole).unwrap();
        assert!(std::fs::read(&path).unwrap() == std::fs::read(imported(&sharded).unwrap()).unwrap());
        let small = whole.path().join("small.gguf");
        quantize(&path, "q8_0", &small, 1).unwrap();
        assert!(small.metadata().unwrap().len() < path.metadata().unwrap().len());
        run(&small).unwrap();
        assert_has(&failure(quantize(&small, "Q4_0", &whole.path().join("twice.gguf"), 1)), "already quantized");
        assert_has(&failure(quantize(&path, "Q4_0", &small, 1)), "already exists");
    }
}

#[test]
fn a_bad_folder_is_named_and_leaves_no_file() {
    assert_has(&failure(imported(&folder("gpt2", 1))), "Use a GGUF of it");
    let folder = folder("llama", 2);
    let shard = folder.path().join("model-1.safetensors");
    std::fs::File::options().write(true).open(&shard).unwrap().set_len(2000).unwrap();
    assert_has(&failure(imported(&folder)), "model-1.safetensors is cut off");
    std::fs::remove_file(shard).unwrap();
    assert_has(&failure(imported(&folder)), "model-1.safetensors");
    assert!(!folder.path().join("out.gguf").exists());
}

fn published(folder: &TempDir) -> State {
    let file = |path: std::path::PathBuf| {
        ("lab/tiny".into(), path.file_name().unwrap().to_str().unwrap().into(), std::fs::read(&path).unwrap())
    };
    State {
        files: crate::inference::models::model_store::entries(folder.path()).into_iter().map(file).collect(),
        ..State::default()
    }
}

#[test]
fn a_pull_converts_and_keeps_the_template_and_the_scales_but_not_the_safetensors() {
    let folder = folder("granite", 2);
    std::fs::write(folder.path().join("chat_template.jinja"), "{{ messages[0].content }}").unwrap();
    let (shelf, _, root) = shelf(published(&folder));
    let header = Header::read(&pull(&shelf, "lab/tiny:Q8_0").unwrap().path).unwrap();
    assert_eq!(header.template(), Some("{{ messages[0].content }}"));
    let scales = ["attention.scale", "embedding_scale", "residual_scale", "logit_scale"];
    assert_eq!(scales.map(|key| header.fact(key).as_f64().unwrap()), [0.5, 12.0, 0.25, 8.0]);
    let kept = crate::inference::models::external_stores::files(root.path(), 8);
    let large = kept.iter().filter(|path| path.metadata().unwrap().len() > 20_000);
    assert_eq!(large.collect::<Vec<_>>(), [&shelf.folder.join("lab--tiny/tiny-Q8_0.gguf")]);
}

#[test]
fn what_cannot_be_imported_is_refused_by_name_before_its_weights_are_fetched() {
    let cases = [
        ("config.json", "model_type", json!("wombat"), "Its architecture is wombat"),
        ("config.json", "no_rope_layer_interval", json!(2), "no_rope_layer_interval = 2"),
        ("tokenizer.json", "pre_tokenizer", json!({ "type": "Whitespace" }), "splits text in a way"),
    ];
    for (file, key, value, message) in cases {
        let folder = folder("smollm3", 1);
        let path = folder.path().join(file);
        let mut changed: serde_json::Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        changed[key] = value;
        std::fs::write(path, changed.to_string()).unwrap();
        let (shelf, state, _root) = shelf(published(&folder));
        assert_has(&failure(pull(&shelf, "lab/tiny")), message);
        assert_eq!(state.lock().unwrap().downloads.len(), 2);
    }
}

/// Only the tokenizer's files are fetched, and llama.cpp loads a header without tensors.
#[test]
fn an_imported_tokenizer_gives_the_ids_of_the_tokenizers_crate() {
    use llama_cpp_2::model::LlamaModel;
    use llama_cpp_2::model::params::LlamaModelParams;

    let texts = [
        "It's 2026: WE'LL pay £1,234.50 — \"don't\" ask Zoë.\r\n\n  Then   rest, for  12345 days. ",
        "明天下午三点在会议室讨论nginx的配置，好吗？共１２０元。",
        "fn main() {\n\tlet x_1 = [0x1f;  128];\n        println!(\"{x:?}\"); // ==>\n    7\n}\n",
        "🦙👩‍👩‍👧 🇳🇴 ok👍🏽! Việt nhiều",
        include_str!("../model_store.rs"),
    ];
    let home = TempDir::new().unwrap();
    let shelf = testing::app(home.path()).models;
    for entry in shelf.catalogue.entries.iter().filter(|entry| entry.fallback) {
        let folder = home.path().join(&entry.name);
        let mut files = shelf.hub.list(&entry.repository).unwrap();
        files
            .retain(|file| crate::inference::models::import::needs(&file.path) && !file.path.ends_with(".safetensors"));
        shelf.download(&entry.repository, &files.iter().collect::<Vec<_>>(), &folder, 0, &mut drop).unwrap();
        let fields = crate::inference::models::import::metadata(&folder, &shelf.catalogue.import).unwrap();
        let path = folder.join("header.gguf");
        gguf::write(&mut std::fs::File::create(&path).unwrap(), &fields, &[], |_, _| Ok(())).unwrap();
        assert_has(Header::read(&path).unwrap().template().unwrap(), "tools");
        let settings = LlamaModelParams::default().with_vocab_only(true);
        let ours = LlamaModel::load_from_file(crate::inference::llama::backend().unwrap(), path, &settings).unwrap();
        let theirs = tokenizers::Tokenizer::from_file(folder.join("tokenizer.json")).unwrap();
        for text in texts {
            let ids: Vec<_> =
                ours.vocab().tokenize(text.as_bytes(), true, true).iter().map(|token| token.0 as u32).collect();
            assert_eq!(ids, theirs.encode(text, true).unwrap().get_ids(), "{}: {text}", entry.name);
        }
    }
}
