//! The plan's count of each kind of cache.

use llama_cpp_2::context::params::LlamaContextParams;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::token::LlamaToken;

use super::*;

fn planned(header: &Header) -> Plan {
    Plan::new(header, &Engine::default(), &machine(8, 64, 0), &Catalogue::built_in().unwrap(), 0).unwrap()
}

fn described(architecture: &str, facts: serde_json::Value) -> Plan {
    let own = facts.as_object().unwrap().iter().map(|(key, value)| (format!("{architecture}.{key}"), value.clone()));
    let metadata = own.chain([("general.architecture".to_owned(), json!(architecture))]).collect();
    planned(&Header { metadata, weight_bytes: GB, ..Header::default() })
}

#[test]
fn a_checkpoint_is_planned_at_the_size_that_llama_cpp_writes() {
    let (_alone, home, backend) =
        (testing::alone(), TempDir::new().unwrap(), crate::inference::llama::backend().unwrap());
    for architecture in ["mamba", "lfm2", "gemma3"] {
        let path = Synthetic::new(architecture).save(home.path());
        let each = planned(&Header::read(&path).unwrap()).checkpoint_bytes / 6;
        let model = LlamaModel::load_from_file(backend, &path, &Default::default()).unwrap();
        let mut context = model.new_context(backend, LlamaContextParams::default().with_n_threads_batch(1)).unwrap();
        let mut batch = LlamaBatch::new(64, 1);
        batch.add_sequence(&[LlamaToken(10); 64], 0, false).unwrap();
        context.decode(&mut batch).unwrap();
        let written = context.state_seq_get_size_ext(0, llama_cpp_2::LlamaStateSeqFlags::PARTIAL_ONLY) as u64;
        // The rest is llama.cpp's description of each cell and layer.
        assert!((each..each + 500).contains(&written), "{architecture}: {each} planned, {written} written");
    }
}

#[test]
fn a_hybrid_has_a_state_for_each_sequence_and_a_cache_only_where_it_attends() {
    // Qwen3.5 4B, with a layer for drafting.
    let qwen = described(
        "qwen35",
        json!({
            "block_count": 33, "nextn_predict_layers": 1, "context_length": 262_144, "embedding_length": 2560,
            "attention.head_count": 16, "attention.head_count_kv": 4, "attention.key_length": 256, "attention.value_length": 256,
            "full_attention_interval": 4, "ssm.conv_kernel": 4, "ssm.inner_size": 4096, "ssm.state_size": 128, "ssm.group_count": 16,
        }),
    );
    // Four sequences, each with four states to go back to, and the side jobs' one.
    let state = 24 * 4 * (3 * 8192 + 4096 * 128);
    assert_eq!((qwen.kv_bytes_per_token, qwen.recurrent_bytes, qwen.checkpoint_bytes), (32_768, 21 * state, 6 * state));
    assert_eq!(qwen.kv_bytes, 32_768 * u64::from(qwen.context + crate::base::config::SIDE_CONTEXT) + 27 * state);
    let nemotron = described(
        "nemotron_h",
        json!({
            "block_count": 3, "context_length": 4096, "embedding_length": 64, "attention.head_count": 2,
            "attention.head_count_kv": [0, 0, 2], "feed_forward_length": [0, 64, 0], "ssm.inner_size": 128, "ssm.state_size": 16,
        }),
    );
    assert_eq!((nemotron.kv_bytes_per_token, nemotron.recurrent_bytes), (256, 21 * 4 * 128 * 16));
}

#[test]
fn latent_attention_is_counted_once() {
    let facts = json!({
        "block_count": 47, "context_length": 131_072, "embedding_length": 2048, "attention.head_count": 20, "attention.head_count_kv": 1,
        "attention.key_length": 576, "attention.value_length": 512, "attention.key_length_mla": 256, "attention.value_length_mla": 256,
    });
    let plan = described("deepseek2", facts);
    assert_eq!((plan.kv_bytes_per_token, plan.checkpoint_bytes), (47 * 576 * 2, 0));
}
