//! A bare llama.cpp loop with its default settings and none of Hestia's code. It prints the tokens written a second.
//!
//!     cargo bench --bench bare -- FILE THREADS TOKENS PROMPT

use std::num::NonZeroU32;
use std::time::Instant;

use anyhow::{Result, bail};
use llama_cpp_2::context::params::LlamaContextParams;
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::LlamaModelParams;
use llama_cpp_2::sampling::LlamaSampler;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [file, threads, count, prompt] = &arguments[..] else { bail!("Give FILE THREADS TOKENS PROMPT") };
    let (mut backend, threads, count) = (LlamaBackend::init()?, threads.parse()?, count.parse::<u32>()?);
    backend.void_logs();
    let model = LlamaModel::load_from_file(&backend, file, &LlamaModelParams::default())?;
    let params = LlamaContextParams::default().with_n_ctx(NonZeroU32::new(2048));
    let mut context = model.new_context(&backend, params.with_n_threads(threads).with_n_threads_batch(threads))?;
    let (prompt, mut sampler) = (model.vocab().tokenize(prompt.as_bytes(), false, true), LlamaSampler::greedy());
    context.decode(&mut LlamaBatch::get_one(&prompt)?)?;
    let began = Instant::now();
    for _ in 0..count {
        let token = [sampler.sample(&context, -1)];
        context.decode(&mut LlamaBatch::get_one(&token)?)?;
    }
    println!("{}", f64::from(count) / began.elapsed().as_secs_f64());
    Ok(())
}
