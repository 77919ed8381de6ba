//! A model's own multi-token head, on models whose weights are set so that what it should guess is known.

use llama_cpp_2::token::LlamaToken;

use super::speed::{slowly, together};
use super::*;
use crate::inference::engine::load;
use crate::inference::engine::pool::{Piece, Pool};
use crate::testing::synthetic::{Synthetic, WIDTH};

const TOKENS: usize = 261;

fn token(byte: u8) -> LlamaToken {
    LlamaToken(5 + i32::from(byte))
}

fn tokens(text: &str) -> Vec<LlamaToken> {
    text.bytes().map(token).collect()
}

/// It follows each character from `0` to `o` with the next. Its head's guess is the token that it is given, moved on by one,
/// or if it has a `stride`, the token of the state that it is given, moved on by that many.
fn reciter(architecture: &str, stride: Option<usize>) -> Synthetic {
    let table = |rows: usize, columns: usize, value: f32, is_set: &dyn Fn(usize, usize) -> bool| {
        (0..rows * columns).map(|at| if is_set(at / columns, at % columns) { value } else { 0.0 }).collect()
    };
    let is_spoken = |row: usize| (token(b'0').0..=token(b'o').0).contains(&(row as i32));
    let joins = |row: usize, column: usize| match stride {
        None => column == row,
        Some(stride) => column >= WIDTH && (column + stride - 1) % WIDTH == row,
    };
    let given = [
        ("token_embd.weight", table(TOKENS, WIDTH, 1000.0, &|row, column| row % WIDTH == column)),
        ("output.weight", table(TOKENS, WIDTH, 4.0, &|row, column| is_spoken(row) && (row - 1) % WIDTH == column)),
        ("blk.5.nextn.eh_proj.weight", table(WIDTH, 2 * WIDTH, 100.0, &joins)),
    ];
    Synthetic { given: given.map(|(name, numbers)| (name.to_owned(), numbers)).into(), ..Synthetic::new(architecture) }
}

fn launch(bench: &Bench, model: &Synthetic) -> Launch {
    let mut launch = testing::launch(&model.save(bench.home.path()), bench.home.path());
    launch.sampling.temperature = Some(0.0);
    Launch { template: "{{ messages[0].content }}".into(), ..launch }
}

#[test]
fn a_head_saves_runs_on_text_that_the_context_does_not_have() {
    for (architecture, stride) in [("qwen35", None), ("qwen35", Some(2)), ("qwen35moe", Some(2))] {
        let bench = Bench::new();
        let engine = Engine::start(launch(&bench, &reciter(architecture, stride))).unwrap();
        // The longer prompts take several batches, and each leaves the last one's text behind.
        for sentences in [0, 12, 12, 3] {
            let drafted = reply(&engine, &asking(&format!("{}0", filler(sentences)), 41));
            assert_eq!(drafted.message.content, "123456789:;<=>?@ABCDEFGHIJKLMNOPQRSTUVWXY");
            assert!(drafted.usage.batches <= 13, "{architecture} {stride:?}: {drafted:?}");
        }
    }
}

#[test]
fn a_head_that_guesses_wrongly_changes_no_token_alone_or_beside_others() {
    let bench = Bench::new();
    let launch = launch(&bench, &reciter("qwen35", Some(3)));
    let requests = [(1, 10), (9, 50), (4, 30)].map(|(sentences, most)| asking(&(filler(sentences) + "A"), most));
    let (fast, slow) = (Engine::start(launch.clone()).unwrap(), slowly(launch));
    for drafted in [requests.iter().map(|request| reply(&fast, request)).collect(), together(&fast, &requests)] {
        for (request, drafted) in requests.iter().zip(drafted) {
            assert_eq!(drafted.message, reply(&slow, request).message);
        }
    }
}

#[test]
fn a_head_has_each_lanes_own_state_after_a_shared_batch_a_cut_and_a_restore() {
    let bench = Bench::new();
    let launch = launch(&bench, &reciter("qwen35", Some(2)));
    let model = load::model(&launch).unwrap();
    let mut pool = Pool::new(&model, &launch, launch.context, launch.engine.sequences).unwrap();
    let (letters, digits) = (tokens("ABCDEFG"), tokens("012"));
    pool.feed(&[Piece { lane: 2, tokens: &letters, scored: 1 }, Piece { lane: 0, tokens: &digits, scored: 1 }])
        .unwrap();
    assert_eq!(pool.draft(0, &tokens("0123"), 9).unwrap(), tokens("456"));
    assert!(pool.cut(2, 5));
    assert_eq!(pool.draft(2, &tokens("ABCDEF"), 2).unwrap(), tokens("GH"));
    assert_eq!(pool.draft(2, &tokens("ABCDEFG"), 2).unwrap(), []);
    let file = bench.home.path().join("lane");
    let checkpoints = pool.save(0, &file).unwrap();
    assert!(pool.restore(2, &file, &digits, checkpoints));
    pool.read(2, &tokens("a")).unwrap();
    assert_eq!(pool.draft(2, &tokens("012ab"), 3).unwrap(), tokens("cde"));
}

#[test]
fn a_head_whose_drafts_miss_rests_and_is_tried_again() {
    let bench = Bench::new();
    let launch = launch(&bench, &reciter("qwen35", Some(3)));
    let model = load::model(&launch).unwrap();
    let mut pool = Pool::new(&model, &launch, launch.context, launch.engine.sequences).unwrap();
    let text: Vec<_> = (b'0'..=b'o').cycle().take(400).map(token).collect();
    let mut has_drafted = |read: &usize| {
        pool.read(0, &text[read - 1..*read]).unwrap();
        !pool.draft(0, &text[..=*read], 3).unwrap().is_empty()
    };
    let tried: Vec<_> = (1..text.len()).filter(&mut has_drafted).collect();
    assert!(tried.len() < 20 && tried.last() > Some(&300), "{tried:?}");
}

#[test]
fn a_head_is_planned_for_only_where_it_is_in_the_file_and_wanted() {
    let (bench, mut model) = (Bench::new(), Synthetic::new("qwen35"));
    let planned = |model: &Synthetic, is_wanted: bool| {
        let mut app = testing::app(bench.home.path());
        app.config.engine.draft_head = is_wanted;
        let installed = app.models.find(model.save(bench.home.path()).to_str().unwrap()).unwrap().unwrap();
        app.plan(&installed, &app.machine().unwrap()).unwrap()
    };
    let ((with, _), (without, _)) = (planned(&model, true), planned(&model, false));
    assert!(with.head_price.is_some() && without.head_price.is_none());
    assert_eq!(with.kv_bytes - without.kv_bytes, u64::from(with.context) * 2 * 2 * WIDTH as u64);
    model.tensors.retain(|tensor| !tensor.name.starts_with("blk.5."));
    assert_eq!(planned(&model, true).1.head_price, None);
}
