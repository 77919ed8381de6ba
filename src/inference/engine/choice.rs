//! Choosing among a few texts. Each one's probability is the product of its share at every token where they part ways.

use anyhow::{Result, ensure};
use llama_cpp_2::token::LlamaToken;

use super::reader::Reading;
use super::tokenizer::{Tokenizer, shared_length};
use crate::base::config::SIDE_CONTEXT;
use crate::base::protocol::{Finish, Question};

pub struct Choice {
    examples: Vec<LlamaToken>,
    options: Vec<Vec<LlamaToken>>,
    shares: Vec<f32>,
    /// Options that have yet to be told apart.
    groups: Vec<Vec<usize>>,
    /// The group that is being read, and where it parts.
    fork: (Vec<usize>, usize),
}

impl Choice {
    pub fn new(tokenizer: &Tokenizer, question: &Question) -> Result<Self> {
        let encode = |text: String| tokenizer.encode_prompt(&tokenizer.defuse(&text));
        let spell = |option: &String| encode(format!("{}{}{option}", question.examples, question.case));
        let options: Vec<_> = question.options.iter().map(spell).collect();
        let longest = options.iter().map(Vec::len).max().unwrap_or(0);
        ensure!(
            longest <= SIDE_CONTEXT as usize,
            "A side job's examples are {longest} tokens long, and {SIDE_CONTEXT} fit. Shorten your files in prompts/."
        );
        Ok(Self {
            examples: encode(question.examples.clone()),
            shares: vec![1.0; options.len()],
            groups: vec![(0..options.len()).collect()],
            fork: Default::default(),
            options,
        })
    }

    /// The tokens up to the next place where options part, if there is one.
    pub fn next_fork(&mut self) -> Result<Option<Reading>> {
        self.groups.retain(|group| group.len() > 1);
        let Some(group) = self.groups.pop() else { return Ok(None) };
        let first = &self.options[group[0]];
        let at = group.iter().map(|other| shared_length(first, &self.options[*other])).min().unwrap_or(0);
        ensure!(
            at > 0 && group.iter().all(|index| self.options[*index].len() > at),
            "One option is the start of another"
        );
        self.fork = (group, at);
        let prefixes = vec![shared_length(&self.examples, &first[..at])];
        Ok(Some(Reading { tokens: first[..at].to_vec(), prefixes, ..Reading::default() }))
    }

    /// Takes the logits at the fork.
    pub fn weigh(&mut self, logits: &[f32]) {
        let (group, at) = &self.fork;
        let token_of = |index: &usize| self.options[*index][*at].0 as usize;
        let mut branches: Vec<_> = group.iter().map(token_of).collect();
        branches.sort_unstable();
        branches.dedup();
        let top = branches.iter().map(|token| logits[*token]).fold(f32::MIN, f32::max);
        let total: f32 = branches.iter().map(|token| (logits[*token] - top).exp()).sum();
        for token in branches {
            let members: Vec<_> = group.iter().copied().filter(|index| token_of(index) == token).collect();
            members.iter().for_each(|index| self.shares[*index] *= (logits[token] - top).exp() / total);
            self.groups.push(members);
        }
    }

    pub fn finish(self, finish: Finish) -> Vec<f32> {
        if finish == Finish::Cancelled { vec![0.0; self.shares.len()] } else { self.shares }
    }
}
