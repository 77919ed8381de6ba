//! A hybrid search against a bare FTS5 query and one embedding, at 120,000 messages and at ten times that.
//! The messages' words follow Zipf's law and their vectors are synthetic. The queries' vectors are real.
//!
//!     cargo bench --features internals --bench search -- EMBEDDER_FOLDER

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hestia::internals::{Embedder, Message, MiniLm, Role, Search, Session, Store, find};

const SIZES: [usize; 2] = [120_000, 1_200_000];
const VOCABULARY: f64 = 50_000.0;
const QUERIES: usize = 100;

/// A word of at least the rank `from`.
fn word(random: &mut fastrand::Rng, from: f64) -> String {
    let rank = (from * (VOCABULARY / from).powf(random.f64())) as usize;
    [rank % 40, rank / 40 % 40, rank / 1600]
        .map(|part| format!("{}{}", &"bdkmptvz"[part % 8..][..1], &"aiouy"[part / 8..][..1]))
        .concat()
        + "k"
}

/// Each vector lies near one of `topics`, so that a search has as many near misses to read as with real text.
fn fill(
    store: &Store,
    sessions: std::ops::Range<usize>,
    topics: &[Vec<f32>],
    random: &mut fastrand::Rng,
) -> Result<()> {
    for batch in Vec::from_iter(sessions).chunks(200) {
        let mut session = |number: &usize| {
            let mut text = || (0..random.usize(5..45)).map(|_| word(random, 1.0)).collect::<Vec<_>>().join(" ");
            let messages =
                [Role::User, Role::Assistant].repeat(20).into_iter().map(|role| Message::new(role, text())).collect();
            (Session { messages, ..Session::begin(String::new(), String::new(), String::new()) }, number.to_string())
        };
        store.import(&batch.iter().map(&mut session).collect::<Vec<_>>())?;
        let messages = store.unembedded(40 * batch.len())?;
        let near = |_| topics[random.usize(..topics.len())].iter().map(|x| x + 0.2 * (random.f32() - 0.5)).collect();
        store.embed("bench", &messages, &messages.iter().map(near).collect::<Vec<_>>())?;
    }
    Ok(())
}

fn median_ms(queries: &[String], mut run: impl FnMut(&str) -> Result<usize>) -> Result<f64> {
    let mut times = Vec::new();
    for query in queries {
        let began = Instant::now();
        ensure!(run(query)? > 0, "nothing was found for {query}");
        times.push(1e3 * began.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

/// The process's peak memory in MB since the last call. Linux only.
fn peak() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    std::fs::write("/proc/self/clear_refs", "5")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1e3)
}

fn main() -> Result<()> {
    let folder = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let embedder = MiniLm::new("bench", Path::new(&folder.context("give the folder of all-MiniLM-L6-v2")?).into(), 256);
    let (home, mut random) = (tempfile::tempdir()?, fastrand::Rng::with_seed(1));
    let path = home.path().join("state.db");
    let store = Store::open(&path, "", &mut drop)?;
    store.use_embedder("bench")?;
    // The hundred commonest words stand for the stop words, which a query leaves out.
    let queries: Vec<_> = (0..QUERIES).map(|_| [0; 4].map(|_| word(&mut random, 100.0)).join(" ")).collect();
    let topics = embedder.embed(&queries.iter().map(String::as_str).collect::<Vec<_>>())?;
    let (bare, mut results) = (rusqlite::Connection::open(&path)?, Vec::new());
    for (from, size) in [0, SIZES[0]].into_iter().zip(SIZES) {
        fill(&store, from / 40..size / 40, &topics, &mut random)?;
        peak()?;
        let words = median_ms(&queries, |query| {
            let mut select = bare
                .prepare_cached("SELECT rowid FROM message_words WHERE message_words MATCH ? ORDER BY rank LIMIT 10")?;
            Ok(select.query_map([query.replace(' ', " OR ")], |row| row.get::<_, i64>(0))?.count())
        })?;
        let vector = median_ms(&queries, |query| Ok(embedder.embed(&[query])?.len()))?;
        let hybrid =
            median_ms(&queries, |query| Ok(find(&store, Some(&embedder), &Search::new(query, 10), &mut drop)?.len()))?;
        let (ratio, memory) = (hybrid / (words + vector), peak()?);
        println!(
            "{size} messages: FTS5 {words:.1} ms, embedding {vector:.1} ms, hybrid {hybrid:.1} ms, ratio {ratio:.2}, peak {memory:.0} MB"
        );
        results.push([ratio, hybrid, memory]);
    }
    let [time, memory] = [1, 2].map(|at| results[1][at] / results[0][at]);
    println!("ten times the messages: {time:.1} times the time, {memory:.1} times the memory");
    ensure!(results[0][0] <= 2.0 && time <= 10.0 && memory <= 10.0, "a target is missed");
    Ok(())
}
