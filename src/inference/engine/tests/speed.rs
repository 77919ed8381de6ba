//! Drafts, forced text and batched sequences take fewer runs of the model, and change no word.

use std::time::Instant;

use llama_cpp_2::token::LlamaToken;
use serde_json::json;

use super::*;
use crate::base::protocol::{Offer, ToolSpec};
use crate::inference::engine::draft::{Doubt, look_up};
use crate::testing::synthetic::Synthetic;

const VERSE: &str =
    "Seven copper kettles hung above the stove, and nobody in the house remembered who had bought them.";

/// The model goes on from the text as it is.
fn bare(bench: &Bench) -> Launch {
    Launch { template: "{{ messages[0].content }}".into(), ..bench.launch() }
}

pub fn slowly(mut launch: Launch) -> Engine {
    (launch.engine.speculate, launch.engine.batch_forced) = (false, false);
    Engine::start(launch).unwrap()
}

pub fn together(engine: &Engine, requests: &[Request]) -> Vec<Reply> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = requests.iter().map(|request| scope.spawn(|| reply(engine, request))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn counting(start: &str, from: usize, max_tokens: usize) -> Request {
    asking(
        &format!("{start}\n{}", (from..from + 6).map(|n| format!("{n}, ")).collect::<String>().trim_end()),
        max_tokens,
    )
}

#[test]
fn copied_text_is_drafted_and_is_the_same_text() {
    let bench = Bench::new();
    let request = asking(&format!("{VERSE}\n{VERSE}\nSeven copper"), 36);
    let (fast, slow) = (reply(&Engine::start(bare(&bench)).unwrap(), &request), reply(&slowly(bare(&bench)), &request));
    assert_has(&fast.message.content, "remembered who had bought them");
    assert_eq!(fast.message, slow.message);
    assert!(3 * fast.usage.batches < slow.usage.batches, "{fast:?}");
}

#[test]
fn drafts_back_off_as_they_miss_and_come_back_as_they_hold() {
    let tokens = [1, 2, 3, 4, 5, 6, 7, 9, 1, 2, 3].map(LlamaToken);
    let mut doubt = Doubt::default();
    assert_eq!(look_up(&tokens, doubt), &tokens[3..5]);
    assert_eq!(look_up(&tokens[..9], doubt), []);
    doubt.learn(3, 0);
    assert_eq!(look_up(&tokens, doubt), &tokens[3..4]);
    doubt.learn(2, 0);
    assert_eq!(look_up(&tokens, doubt), []);
    doubt.learn(4, 4);
    assert!(!look_up(&tokens, doubt).is_empty());
}

#[test]
fn a_copy_is_drafted_again_from_the_first_token_after_an_edit() {
    let drafted = |parts: &[&[i32]]| -> Vec<_> {
        let tokens: Vec<_> = parts.concat().into_iter().map(LlamaToken).collect();
        look_up(&tokens, Doubt::default()).iter().take(3).map(|token| token.0).collect()
    };
    // The token after the edit has been seen in a later place too.
    let source: Vec<_> = (1..30).chain([13, 90, 91]).collect();
    let (replaced, added) = ([&source[..10], &[70, 71, 72]].concat(), [&source[..12], &[70]].concat());
    for copy in [&replaced, &added, &source[..10]] {
        assert_eq!(drafted(&[&source, copy, &[13]]), [14, 15, 16], "{copy:?}");
    }
    assert_eq!(drafted(&[&source, &source[..12], &[70, 71, 72, 73, 74, 75, 76, 13]]), [0; 0]);
}

#[test]
fn a_draft_model_saves_runs_and_one_with_another_vocabulary_is_refused() {
    let bench = Bench::new();
    let request = asking("The alphabet: A B C D E F G H", 16);
    let drafted = reply(&Engine::start(Launch { draft: Some(bare(&bench).into()), ..bare(&bench) }).unwrap(), &request);
    let slow = reply(&slowly(bare(&bench)), &request);
    assert_eq!(drafted.message, slow.message);
    assert!(2 * drafted.usage.batches < slow.usage.batches, "{drafted:?}");
    let other = testing::launch(&Synthetic::new("llama").save(bench.home.path()), bench.home.path());
    assert_has(
        &testing::failure(Engine::start(Launch { draft: Some(other.into()), ..bench.launch() })),
        "another vocabulary",
    );
}

#[test]
fn forced_text_takes_few_runs_with_or_without_markers() {
    let bench = Bench::new();
    let properties = json!({ "the_name_of_the_place_to_look_in": { "const": "north side of the river" } });
    let schema =
        json!({ "type": "object", "properties": properties, "required": ["the_name_of_the_place_to_look_in"] });
    let tools = vec![ToolSpec { name: "look_around".into(), description: "Looks.".into(), schema }];
    let request = Request { tools, offer: Offer { must_call: true, ..Offer::default() }, ..asking("Look.", 80) };
    for mut launch in [bench.launch(), bench.with_template(TAGGED_JSON)] {
        let dialect = launch.dialect;
        launch.engine.speculate = false;
        let (fast, slow) = (reply(&Engine::start(launch.clone()).unwrap(), &request), reply(&slowly(launch), &request));
        assert_eq!(fast.message.calls[0].arguments, slow.message.calls[0].arguments);
        assert!(2 * fast.usage.batches < slow.usage.batches, "{dialect:?}: {fast:?} {slow:?}");
    }
}

#[test]
fn requests_at_once_share_one_prefix_and_get_what_each_would_alone() {
    let bench = Bench::new();
    // Four copies of the prefix would not fit, and more requests come than there are lanes.
    let engine = Engine::start(Launch { context: 1024, ..bare(&bench) }).unwrap();
    let requests = [11, 21, 31, 41, 51, 61].map(|from| counting(&filler(50), from, 24));
    let replies = together(&engine, &requests);
    assert_eq!(replies.iter().filter(|reply| reply.usage.cached_tokens < 400).count(), 1, "{replies:?}");
    let mut starts: Vec<_> =
        replies.iter().map(|reply| (reply.usage.first_token.unwrap(), reply.usage.decode)).collect();
    starts.sort();
    assert!(starts[3].0 < starts[0].0 + starts[0].1, "the fourth began only after the first had ended");
    let alone = slowly(bare(&bench));
    for (request, together) in requests.iter().zip(replies) {
        assert_eq!(together.message, reply(&alone, request).message);
    }
}

#[test]
fn a_reply_that_yields_lets_another_pass_and_ends_as_it_would_alone() {
    for lanes in [1, 4] {
        let bench = Bench::new();
        let mut launch = bare(&bench);
        launch.engine.sequences = lanes;
        let (engine, job, (begun, begins)) = (slowly(launch), counting("", 11, 150), std::sync::mpsc::channel());
        let (passing, (passed, ended)) = std::thread::scope(|scope| {
            let sink = move |event| _ = matches!(event, Event::Text(_)).then(|| begun.send(()));
            let passed =
                scope.spawn(|| (engine.ranked(true).reply(job.clone(), &mut { sink }).unwrap(), Instant::now()));
            begins.recv().unwrap();
            (reply(&engine, &counting("", 501, 200)).usage, passed.join().unwrap())
        });
        assert!(passing.first_token.unwrap() + passing.decode <= ended, "the shorter reply did not wait");
        assert_eq!(passed.message, reply(&engine, &job).message);
    }
}

#[test]
fn replies_that_outgrow_the_pool_take_turns_and_each_has_the_whole_window() {
    let bench = Bench::new();
    let engine = Engine::start(Launch { context: 256, ..bare(&bench) }).unwrap();
    let requests = [101, 201, 301].map(|from| counting("Numbers:", from, 160));
    for (reply, last) in together(&engine, &requests).iter().zip(["136, 137", "236, 237", "336, 337"]) {
        assert_eq!(reply.usage.generated_tokens, 160);
        assert_has(&reply.message.content, last);
    }
}

#[test]
fn each_kind_of_cache_takes_requests_at_once() {
    for architecture in ["gemma3", "lfm2", "mamba"] {
        let bench = Bench::new();
        let mut launch = testing::launch(&Synthetic::new(architecture).save(bench.home.path()), bench.home.path());
        launch.sampling.temperature = Some(0.0);
        let requests = [1, 2, 3].map(|sentences| asking(&filler(sentences), 8));
        let (replies, alone) = (together(&Engine::start(launch.clone()).unwrap(), &requests), slowly(launch));
        for (request, together) in requests.iter().zip(replies) {
            assert_eq!(together.message, reply(&alone, request).message, "{architecture}");
        }
    }
}

#[test]
fn drafts_on_a_hybrid_save_runs_and_change_no_token() {
    ["lfm2", "qwen35"].into_iter().for_each(drafts_change_no_token);
}

fn drafts_change_no_token(architecture: &str) {
    let bench = Bench::new();
    let mut launch = testing::launch(&Synthetic::new(architecture).save(bench.home.path()), bench.home.path());
    launch.sampling.temperature = Some(0.0);
    // With two letters to choose from, a random model repeats itself in part, so some drafts hold and some miss.
    let offer = || Offer { form: Some("[XZ]{200}".into()), ..Offer::default() };
    let requests = [1, 2, 3, 5].map(|sentences| Request { offer: offer(), ..asking(&filler(sentences), 90) });
    let (fast, slow) = (Engine::start(launch.clone()).unwrap(), slowly(launch));
    let plain: Vec<_> = requests.iter().map(|request| reply(&slow, request)).collect();
    let batches = |replies: &[Reply]| replies.iter().map(|reply| reply.usage.batches).sum::<usize>();
    let in_turn: Vec<_> = requests.iter().map(|request| reply(&fast, request)).collect();
    assert!(batches(&in_turn) < batches(&plain), "{in_turn:?}");
    for drafted in [in_turn, together(&fast, &requests)] {
        assert!(drafted.iter().zip(&plain).all(|(a, b)| a.message == b.message), "{drafted:?} {plain:?}");
    }
}

#[test]
fn a_model_that_loads_behind_says_at_its_first_use_that_it_did_not() {
    let bench = Bench::new();
    let engine = Engine::start_behind(Launch { path: bench.home.path().join("gone.gguf"), ..bench.launch() }).unwrap();
    assert_has(&testing::failure(engine.reply(asking("Hi", 1), &mut drop)), "gone.gguf did not load");
}
