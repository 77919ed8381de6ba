use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::*;

/// A one-layer model in Hugging Face's layout, with bytes for tokens.
fn folder(kind: &str, shards: usize) -> TempDir {
    let (folder, mut random) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(5));
    let write =
        |name: &str, value: serde_json::Value| std::fs::write(folder.path().join(name), value.to_string()).unwrap();
    let config = json!({
        "model_type": kind, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2,
        "vocab_size": 352, "max_position_embeddings": 4096, "eos_token_id": 325, "bos_token_id": 325,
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
    super::super::import(folder.path(), &path, &mut drop).map(|()| path)
}

#[test]
fn each_architecture_imports_whole_or_sharded_and_quantizes_and_runs() {
    for kind in ["llama", "qwen2", "qwen3"] {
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
