//! The engine on real weights.

mod cache;
mod grammar;
mod head;
mod rollback;
mod speed;
mod thinking;
mod tokens;

use tempfile::TempDir;

use super::Engine;
use crate::base::config::{CacheType, DialectName, Launch};
use crate::base::protocol::{Cancel, Event, Finish, Message, Model, PromptTooLong, Question, Reply, Request, Role};
use crate::inference::chat_format::tests::{CHANNELS, TAGGED_JSON, WITH_TOOLS, XML_PAIRS};
use crate::testing::{self, assert_has};

/// A home, and the machine to itself.
struct Bench {
    home: TempDir,
    _alone: std::sync::MutexGuard<'static, ()>,
}

impl Bench {
    fn new() -> Self {
        Self { _alone: testing::alone(), home: TempDir::new().unwrap() }
    }

    fn launch(&self) -> Launch {
        let mut launch = testing::launch(testing::small_model(), self.home.path());
        launch.sampling.temperature = Some(0.0);
        launch
    }

    /// The same weights under a template that has tools.
    fn with_template(&self, template: &str) -> Launch {
        Launch { template: template.into(), dialect: DialectName::Template, context: 2048, ..self.launch() }
    }

    fn start(&self) -> Engine {
        Engine::start(self.launch()).unwrap()
    }
}

fn asking(text: &str, max_tokens: usize) -> Request {
    Request { messages: vec![Message::new(Role::User, text)], max_tokens, ..Request::default() }
}

fn reply(engine: &Engine, request: &Request) -> Reply {
    engine.reply(request.clone(), &mut drop).unwrap()
}

/// About ten tokens a sentence.
fn filler(sentences: usize) -> String {
    let parts = [
        ["The river", "A farmer", "Our garden", "That old road"],
        ["looked", "seemed", "stayed", "became"],
        ["quiet", "green", "busy", "grey"],
    ];
    let mut random = fastrand::Rng::with_seed(1);
    (0..sentences)
        .map(|_| parts.map(|words| words[random.usize(..4)]).join(" ") + " all through the long day. ")
        .collect()
}

fn capital() -> Question {
    Question {
        examples: "Italy: Rome\nSpain: Madrid\n".into(),
        case: "France:".into(),
        options: vec![" Oslo\n".into(), " Paris\n".into()],
        ..Question::default()
    }
}

#[test]
fn imported_weights_answer_and_stream_the_same_text() {
    let bench = Bench::new();
    let mut streamed = String::new();
    let sink = &mut |event| {
        if let Event::Text(text) = event {
            streamed += &text
        }
    };
    let reply = bench.start().reply(asking("What is the capital of France?", 20), sink).unwrap();
    assert_has(&reply.message.content, "Paris");
    assert_eq!(streamed, reply.message.content);
}

#[test]
fn a_long_prompt_is_split_into_batches_and_a_side_job_takes_none_of_its_window() {
    let bench = Bench::new();
    let engine = Engine::start(Launch { batch: 512, ..bench.launch() }).unwrap();
    assert!(engine.choose(capital(), &mut drop).unwrap()[1] > 0.9);
    let reply = reply(&engine, &asking(&filler(740), 4));
    assert!(reply.usage.prompt_tokens > 7000 && !reply.message.content.is_empty(), "{reply:?}");
}

#[test]
fn a_prompt_past_the_window_is_refused_with_its_count() {
    let bench = Bench::new();
    let engine = Engine::start(Launch { context: 512, ..bench.launch() }).unwrap();
    let error = engine.reply(asking(&"漢".repeat(600), 8), &mut drop).unwrap_err();
    assert!(
        error.downcast_ref::<PromptTooLong>().is_some_and(|long| long.tokens > 1200 && long.window == 512),
        "{error}"
    );
    assert_eq!(reply(&engine, &asking("Hi", 4)).usage.generated_tokens, 4);
}

#[test]
fn cancelling_lands_within_a_batch_and_the_next_turn_works() {
    let bench = Bench::new();
    let (engine, cancel) = (Engine::start(Launch { batch: 64, ..bench.launch() }).unwrap(), Cancel::default());
    let (request, mut furthest) = (asking(&filler(100), 2), 0);
    let mut watch = |event| {
        if let Event::Reading { done, .. } = event {
            furthest = done;
            cancel.set(done >= 128);
        }
    };
    assert_eq!(
        engine.reply(Request { cancel: cancel.clone(), ..request.clone() }, &mut watch).unwrap().finish,
        Finish::Cancelled
    );
    // The engine may have begun one more batch before the flag was set.
    assert!(furthest <= 192, "{furthest}");
    let next = reply(&engine, &request);
    assert!(next.usage.cached_tokens >= 128 && next.usage.generated_tokens == 2, "{next:?}");
}

#[test]
fn every_cache_type_recalls_a_code_from_2000_tokens_back() {
    let bench = Bench::new();
    for kind in [CacheType::F32, CacheType::F16, CacheType::Bf16, CacheType::Q8_0] {
        let mut launch = Launch { context: 2560, template: "{{ messages[0].content }}".into(), ..bench.launch() };
        (launch.engine.cache_type_k, launch.engine.cache_type_v) = (kind, kind);
        let reply = reply(
            &Engine::start(launch).unwrap(),
            &asking(&format!("The secret code is 48213. {}The secret code is", filler(215)), 8),
        );
        assert!(reply.usage.prompt_tokens > 2000 && reply.message.content.contains("48213"), "{kind:?}: {reply:?}");
    }
}

#[test]
fn a_looping_phrase_ends_the_reply() {
    let bench = Bench::new();
    let engine = Engine::start(Launch { template: "{{ messages[0].content }}".into(), ..bench.launch() }).unwrap();
    let reply = reply(&engine, &asking(&" round and".repeat(40), 2000));
    assert!(reply.finish == Finish::Repeating && reply.usage.generated_tokens < 200, "{reply:?}");
}
