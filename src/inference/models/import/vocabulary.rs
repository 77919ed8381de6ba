//! `tokenizer.json` and the chat template, in GGUF's terms.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{Importable, read_json};
use crate::inference::models::gguf::Field;

const NORMAL: i32 = 1;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;
const BYTE: i32 = 6;

/// How a tokenizer splits text ahead of merging.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PreTokenizer {
    pattern: Option<String>,
    digits: bool,
    ignore_merges: bool,
}

impl PreTokenizer {
    fn of(tokenizer: &Value) -> Option<Self> {
        let whole = &tokenizer["pre_tokenizer"];
        let steps = whole["pretokenizers"].as_array().map_or(std::slice::from_ref(whole), Vec::as_slice);
        let (last, before) = steps.split_last()?;
        let (pattern, digits) = match before {
            [] => (None, false),
            [first] if first["individual_digits"] == true => (None, true),
            [first] => (Some(first["pattern"]["Regex"].as_str()?.to_owned()), false),
            _ => return None,
        };
        let ignore_merges = tokenizer["model"]["ignore_merges"] == true;
        (last["type"] == "ByteLevel" && last["add_prefix_space"] != true).then_some(Self {
            pattern,
            digits,
            ignore_merges,
        })
    }
}

/// llama.cpp's name for a tokenizer's way of splitting.
fn pre_tokenizer_name(tokenizer: &Value, importable: &Importable) -> Result<String> {
    let own = PreTokenizer::of(tokenizer);
    let known = importable.pre_tokenizers.iter().find(|(_, known)| own.as_ref() == Some(known));
    let (name, _) =
        known.context("Its tokenizer splits text in a way that Hestia cannot import. Use a GGUF of it instead")?;
    Ok(name.clone())
}

pub fn fields(folder: &Path, config: &Value, importable: &Importable) -> Result<Vec<(String, Field)>> {
    let tokenizer = read_json(folder, "tokenizer.json")?;
    let settings = if folder.join("tokenizer_config.json").exists() {
        read_json(folder, "tokenizer_config.json")?
    } else {
        Value::Null
    };
    let model = &tokenizer["model"];
    let vocab =
        model["vocab"].as_object().context("Hestia imports BPE tokenizers only. Use a GGUF of this model instead")?;
    let pieces = model["byte_fallback"] == true;
    let size = config["vocab_size"].as_u64().unwrap_or(0) as usize;
    let mut tokens: Vec<_> = (0..size).map(|id| format!("[PAD{id}]")).collect();
    let mut kinds = vec![UNUSED; size];
    let is_byte = |text: &str| pieces && text.len() == 6 && text.starts_with("<0x") && text.ends_with('>');
    let ordinary = vocab.iter().map(|(text, id)| (text.as_str(), id, if is_byte(text) { BYTE } else { NORMAL }));
    let added = tokenizer["added_tokens"].as_array().into_iter().flatten().map(|token| {
        (
            token["content"].as_str().unwrap_or(""),
            &token["id"],
            if token["special"] == true { CONTROL } else { USER_DEFINED },
        )
    });
    for (text, id, kind) in ordinary.chain(added) {
        let id = id.as_u64().map(|id| id as usize).filter(|id| *id < size);
        let id = id.with_context(|| {
            format!("The token {text:?} is outside config.json's vocab_size. Download both files again")
        })?;
        (tokens[id], kinds[id]) = (text.to_owned(), kind);
    }
    let merges: Vec<String> = (model["merges"].as_array().into_iter().flatten())
        .map(|merge| {
            merge
                .as_str()
                .map_or_else(|| [&merge[0], &merge[1]].map(|half| half.as_str().unwrap_or("")).join(" "), String::from)
        })
        .collect();
    ensure!(!merges.is_empty(), "tokenizer.json has no merges. Download it again.");

    let mut fields = Vec::new();
    for role in ["bos", "eos"] {
        let named = &settings[format!("{role}_token")];
        let by_name =
            named.as_str().or(named["content"].as_str()).and_then(|text| tokens.iter().position(|token| token == text));
        let listed = &config[format!("{role}_token_id")];
        let id = by_name.or(listed.get(0).unwrap_or(listed).as_u64().map(|id| id as usize)).filter(|id| *id < size);
        fields.extend(id.map(|id| (format!("ggml.{role}_token_id"), Field::U32(id as u32))));
    }
    let processor = &tokenizer["post_processor"];
    let processors = processor["processors"].as_array().map_or(std::slice::from_ref(processor), Vec::as_slice);
    let adds_bos = processors.iter().any(|step| step["single"][0]["SpecialToken"].is_object());
    fields.push(("ggml.add_bos_token".into(), Field::Bool(adds_bos)));
    if pieces {
        // llama.cpp joins the pair whose result scores highest, which is the earliest merge.
        let mut scores = vec![-1e9; size];
        for (rank, merge) in merges.iter().enumerate().rev() {
            if let Some(id) = vocab.get(&merge.replacen(' ', "", 1)).and_then(Value::as_u64) {
                scores[id as usize] = -(rank as f32);
            }
        }
        fields.push(("ggml.model".into(), Field::Text("llama".into())));
        fields.push(("ggml.scores".into(), Field::F32s(scores)));
    } else {
        fields.push(("ggml.model".into(), Field::Text("gpt2".into())));
        fields.push(("ggml.pre".into(), Field::Text(pre_tokenizer_name(&tokenizer, importable)?)));
        fields.push(("ggml.merges".into(), Field::Texts(merges)));
    }
    fields.push(("ggml.tokens".into(), Field::Texts(tokens)));
    fields.push(("ggml.token_type".into(), Field::I32s(kinds)));
    fields.extend(templates(folder, &settings["chat_template"])?);
    Ok(fields.into_iter().map(|(key, field)| (format!("tokenizer.{key}"), field)).collect())
}

fn templates(folder: &Path, listed: &Value) -> Result<Vec<(String, Field)>> {
    let file = folder.join("chat_template.jinja");
    let only = if file.exists() { Some(std::fs::read_to_string(file)?) } else { listed.as_str().map(String::from) };
    if let Some(template) = only {
        return Ok(vec![("chat_template".into(), Field::Text(template))]);
    }
    let named = |one: &Value| {
        let key = match one["name"].as_str()? {
            "default" => "chat_template".to_owned(),
            name => format!("chat_template.{name}"),
        };
        Some((key, Field::Text(one["template"].as_str()?.to_owned())))
    };
    Ok(listed.as_array().into_iter().flatten().filter_map(named).collect())
}
