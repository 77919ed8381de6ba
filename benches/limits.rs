//! What no engine can pass on this machine: the bytes that it reads from memory in a second, and its multiply-adds of bytes.
//! It prints those as JSON, with the number of weights that each token of a prompt is multiplied by.
//!
//!     cargo bench --bench limits -- FILE THREADS

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, bail};
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::LlamaModelParams;

const WORDS: usize = 1 << 27;
const STREAMS: usize = 4;
const ROUNDS: usize = 20_000_000;
/// Enough independent chains to keep every multiplier busy.
const CHAINS: usize = 12;

/// The least time that `work` takes on all the threads at once.
fn seconds(threads: usize, work: impl Fn(usize) + Sync) -> f64 {
    let once = |_| {
        let (began, work) = (Instant::now(), &work);
        std::thread::scope(|scope| (0..threads).for_each(|thread| drop(scope.spawn(move || work(thread)))));
        began.elapsed().as_secs_f64()
    };
    (0..5).map(once).fold(f64::MAX, f64::min)
}

/// Memory is fastest when it is read in several places at once. A word of each line of the cache fetches the whole line.
fn read(words: &[u64]) -> u64 {
    let apart = words.len() / STREAMS - 8;
    (0..apart).step_by(8).map(|at| (0..STREAMS).map(|stream| words[stream * apart + at]).sum::<u64>()).sum()
}

/// Gives how many multiply-adds it has done.
#[cfg(target_feature = "avx2")]
fn multiply() -> usize {
    use std::arch::x86_64::*;
    // SAFETY: the build has the instructions.
    unsafe {
        #[cfg(target_feature = "avx512vnni")]
        let (one, step) = (black_box(_mm512_set1_epi8(1)), |x, one| _mm512_dpbusd_epi32(x, one, x));
        #[cfg(not(target_feature = "avx512vnni"))]
        let (one, step) = (black_box(_mm256_set1_epi8(1)), |x, one| _mm256_maddubs_epi16(one, x));
        black_box((0..ROUNDS).fold(black_box([one; CHAINS]), |all, _| all.map(|x| step(x, one))));
        ROUNDS * CHAINS * size_of_val(&one)
    }
}

/// With floats, for want of a stable name for this processor's products of bytes.
#[cfg(not(target_feature = "avx2"))]
fn multiply() -> usize {
    let one = black_box(1.0_f32);
    black_box((0..ROUNDS).fold(black_box([one; 4 * CHAINS]), |all, _| all.map(|x| x.mul_add(one, one))));
    ROUNDS * 4 * CHAINS
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [file, threads] = &arguments[..] else { bail!("Give FILE THREADS") };
    let (mut backend, threads) = (LlamaBackend::init()?, threads.parse::<usize>()?);
    backend.void_logs();
    let model = LlamaModel::load_from_file(&backend, file, &LlamaModelParams::default())?;
    let weights = model.n_params() - model.n_vocab() as u64 * model.n_embd() as u64;
    let (words, part) = (vec![1_u64; WORDS], WORDS / threads);
    let reading = seconds(threads, |thread| _ = black_box(read(&words[thread * part..][..part])));
    let multiply_adds = (threads * multiply()) as f64 / seconds(threads, |_| _ = multiply());
    let bytes = (8 * part * threads) as f64 / reading;
    println!("{}", serde_json::json!({ "bytes": bytes, "multiply_adds": multiply_adds, "weights": weights }));
    Ok(())
}
