//! Grammars over this model's vocabulary, through llguidance.

use std::sync::Arc;

use anyhow::{Context, Result};
use llama_cpp_2::token::LlamaToken;
use llama_cpp_2::vocab::VocabType;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenId, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};
use serde_json::json;

use super::tokenizer::Tokenizer;
use crate::config::DialectName;
use crate::dialect;
use crate::protocol::{Offer, ToolSpec};

struct Vocabulary {
    trie: TokTrie,
    /// Set where text that a grammar forces can be tokenized as the model would write it.
    canonical: Option<Arc<Tokenizer>>,
    /// The dialect's, which the model writes as single tokens where it has them.
    markers: &'static [&'static str],
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<TokenId> {
        let Some(tokenizer) = &self.canonical else { return self.trie.greedy_tokenize(bytes) };
        let encode = |text: &str| {
            let restore = |text: String, marker: &&str| text.replace(&tokenizer.defuse(marker), marker);
            let text = self.markers.iter().fold(tokenizer.defuse(text), restore);
            tokenizer.encode(&text).iter().map(|token| token.0 as TokenId).collect()
        };
        self.trie.tokenize_with_greedy_fallback(bytes, encode)
    }

    fn tokenize_is_canonical(&self) -> bool {
        self.canonical.is_some()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("No grammar can be made of the schema")]
pub struct BadGrammar;

pub struct Grammars {
    factory: ParserFactory,
    dialect: DialectName,
}

impl Grammars {
    pub fn new(tokenizer: &Arc<Tokenizer>, dialect: DialectName) -> Result<Self> {
        let (vocab, markers) = (tokenizer.model.vocab(), dialect::get(dialect).markers);
        // A dialect's markers count as their text. No other control token can match any text.
        let word = |token| {
            let piece = tokenizer.piece(token);
            let special = vocab.is_eog(token)
                || vocab.is_control(token) && !markers.iter().any(|marker| marker.as_bytes() == piece);
            if special { [&[TokTrie::SPECIAL_TOKEN_MARKER], piece].concat() } else { piece.to_vec() }
        };
        let words: Vec<_> = vocab.tokens().map(word).collect();
        let ends: Vec<_> =
            vocab.tokens().filter(|token| vocab.is_eog(*token)).map(|token| token.0 as TokenId).collect();
        anyhow::ensure!(!ends.is_empty(), "This model has no token that ends a reply. Choose a chat model.");
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, ends[0]), &words).with_eos_tokens(&ends);
        let canonical = (vocab.vocab_type() == VocabType::BPE).then(|| tokenizer.clone());
        let vocabulary: TokEnv = Arc::new(Vocabulary { trie, canonical, markers });
        let mut factory = ParserFactory::new_simple(&vocabulary)?;
        factory.quiet();
        factory.limits_mut().initial_lexer_fuel *= 20;
        factory.limits_mut().step_lexer_fuel *= 20;
        Ok(Self { factory, dialect })
    }

    pub fn compile(&self, lark: String) -> Result<Matcher> {
        Ok(Matcher::new(Ok(self.factory.create_parser(TopLevelGrammar::from_lark(lark)).context(BadGrammar)?)))
    }

    /// Compiles `grammar`. If one tool's schema is beyond the compiler, that tool takes any values,
    /// to be checked after the call, and the other tools are unaffected.
    fn compile_for(&self, tools: &[ToolSpec], grammar: impl Fn(&[ToolSpec]) -> String) -> Result<Matcher> {
        self.compile(grammar(tools)).or_else(|_| {
            let loosen = |tool: &ToolSpec| {
                let mut tool = tool.clone();
                if self.compile(dialect::call_grammar(self.dialect, std::slice::from_ref(&tool))).is_err() {
                    let plain = |schema: &serde_json::Value| {
                        if schema["type"] == "string" { json!({ "type": "string" }) } else { json!({}) }
                    };
                    let properties: serde_json::Map<_, _> =
                        tool.parameters().map(|(name, schema, _)| (name.to_owned(), plain(schema))).collect();
                    let required: Vec<_> = tool.parameters().filter(|p| p.2).map(|p| p.0).collect();
                    tool.schema = json!({ "type": "object", "properties": properties, "required": required });
                }
                tool
            };
            self.compile(grammar(&tools.iter().map(loosen).collect::<Vec<_>>()))
        })
    }

    /// One spelling of the text that a grammar forces, for a vocabulary in which the model may prefer another.
    pub fn spell_forced(&self, matcher: &mut Matcher) -> Vec<LlamaToken> {
        let vocabulary = self.factory.tok_env();
        if vocabulary.tokenize_is_canonical() {
            return Vec::new();
        }
        let tokens = vocabulary.tok_trie().greedy_tokenize(&matcher.compute_ff_bytes());
        tokens.into_iter().map(|id| LlamaToken(id as i32)).collect()
    }

    /// The grammar of a whole reply, if it has one.
    pub fn for_reply(&self, tools: &[ToolSpec], offer: &Offer) -> Result<Option<Matcher>> {
        let grammar = |tools: &[ToolSpec]| dialect::reply_grammar(self.dialect, tools, offer);
        grammar(tools).map(|_| self.compile_for(tools, |tools| grammar(tools).unwrap_or_default())).transpose()
    }

    /// The grammar for the rest of a call that opened with `begun`, unless that is already astray.
    pub fn for_call(&self, tools: &[ToolSpec], begun: &str) -> Result<Option<Matcher>> {
        let mut matcher = self.compile_for(tools, |tools| dialect::call_grammar(self.dialect, tools))?;
        let tokens = self.factory.tok_env().tok_trie().greedy_tokenize(begun.as_bytes());
        Ok(matcher.consume_tokens(&tokens).is_ok().then_some(matcher))
    }
}
