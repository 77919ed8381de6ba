//! No token is read twice, in memory or across processes.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::*;
use crate::testing::synthetic::Synthetic;

fn follow(request: &mut Request, reply: Reply, text: &str) {
    request.messages.extend([reply.message, Message::new(Role::User, text)]);
}

fn snapshots(bench: &Bench) -> Vec<PathBuf> {
    std::fs::read_dir(bench.home.path().join("cache/kv")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn in_session(id: &str, text: &str) -> Request {
    let messages = vec![Message::new(Role::System, filler(10)), Message::new(Role::User, text)];
    Request { messages, fixed: vec![1], session: Some(id.into()), max_tokens: 6, ..Request::default() }
}

#[test]
fn a_second_turn_reads_only_what_is_new_even_after_a_side_job() {
    let bench = Bench::new();
    let (engine, mut request) = (bench.start(), in_session("a", "Name a colour."));
    let first = reply(&engine, &request);
    let read = first.usage.prompt_tokens + first.usage.generated_tokens;
    engine.choose(capital(), &mut drop).unwrap();
    follow(&mut request, first, "Another.");
    assert!(reply(&engine, &request).usage.cached_tokens >= read - 1);
}

#[test]
fn a_new_process_takes_up_the_prefix_and_the_session() {
    let bench = Bench::new();
    let mut request = in_session("a", &format!("{}Name a colour.", filler(8)));
    let first = reply(&bench.start(), &request);
    let read = first.usage.prompt_tokens;
    let other = reply(&bench.start(), &in_session("b", "Hello")).usage;
    assert!(other.prompt_tokens - other.cached_tokens < 12, "{other:?}");
    follow(&mut request, first, "Another.");
    assert!(reply(&bench.start(), &request).usage.cached_tokens >= read);
    assert!(snapshots(&bench).iter().all(|path| path.metadata().unwrap().permissions().mode() & 0o077 == 0));
}

#[test]
fn a_damaged_snapshot_costs_time_and_not_the_answer() {
    let bench = Bench::new();
    let request = in_session("a", "Name a colour.");
    let first = reply(&bench.start(), &request);
    let damages: [fn(&mut Vec<u8>); 3] =
        [|bytes| bytes[50_000] ^= 1, |bytes| bytes.truncate(50_000), |bytes| bytes[..8].fill(255)];
    for damage in damages {
        for path in snapshots(&bench) {
            let mut bytes = std::fs::read(&path).unwrap();
            damage(&mut bytes);
            std::fs::write(path, bytes).unwrap();
        }
        let again = reply(&bench.start(), &request);
        assert_eq!((again.usage.cached_tokens, &again.message), (0, &first.message));
    }
}

#[test]
fn the_least_recently_used_snapshot_goes_at_the_cap() {
    let bench = Bench::new();
    for id in ["a", "b", "c"] {
        let mut launch = bench.launch();
        launch.engine.disk_cache_mb = 7;
        reply(&Engine::start(launch).unwrap(), &Request { fixed: Vec::new(), ..in_session(id, &filler(1)) });
    }
    let mut names: Vec<_> =
        snapshots(&bench).iter().map(|path| path.to_string_lossy().rsplit('-').next().unwrap().to_owned()).collect();
    names.sort();
    assert_eq!(names, ["b.kv", "c.kv"]);
}

#[test]
fn a_cache_that_cannot_be_written_is_a_notice() {
    let bench = Bench::new();
    std::fs::write(bench.home.path().join("cache"), "in the way").unwrap();
    let (engine, mut notices) = (bench.start(), String::new());
    for id in ["a", "b", "c"] {
        let reply = engine.reply(in_session(id, "Hello"), &mut |event| {
            if let Event::Notice(text) = event {
                notices += &text
            }
        });
        assert!(!reply.unwrap().message.content.is_empty());
    }
    assert_has(&notices, "could not be saved");
}

#[test]
fn a_template_that_rewrites_old_turns_rereads_only_the_last() {
    let bench = Bench::new();
    // As Qwen3's does, it opens the reply with a block that it leaves out of history.
    let template = format!("{}<think>\n\n</think>\n\n", crate::base::prompt::CHATML.trim());
    let (engine, mut request) =
        (Engine::start(Launch { template, ..bench.launch() }).unwrap(), in_session("a", "Name a colour."));
    let mut before = 0;
    for text in ["Another.", "One more.", ""] {
        let reply = reply(&engine, &request);
        assert!(reply.usage.cached_tokens + 12 >= before, "{reply:?}");
        before = reply.usage.prompt_tokens;
        follow(&mut request, reply, text);
    }
}

#[test]
fn caches_that_cannot_be_cut_back_retry_from_a_checkpoint() {
    for architecture in ["gemma3", "lfm2", "mamba"] {
        let bench = Bench::new();
        let model = Synthetic::new(architecture).save(bench.home.path());
        let start = || {
            let mut launch = testing::launch(&model, bench.home.path());
            launch.sampling.temperature = Some(0.0);
            Engine::start(launch).unwrap()
        };
        let (engine, mut request, mut lengths) = (start(), in_session("a", &filler(4)), Vec::new());
        for turn in 1..=5 {
            lengths.push(reply(&engine, &request).usage.prompt_tokens);
            if turn < 5 {
                request
                    .messages
                    .extend([Message::new(Role::Assistant, "Noted."), Message::new(Role::User, filler(3 + turn))]);
            }
        }
        // The turn goes on, far past the sliding window, and is then retried.
        let mut longer = request.clone();
        longer.messages.extend([Message::new(Role::Assistant, filler(12)), Message::new(Role::Tool, "done")]);
        reply(&engine, &longer);
        let retried = reply(&engine, &request);
        assert!(retried.usage.cached_tokens > lengths[3], "{architecture}: {retried:?} after {lengths:?}");
        drop(engine);
        let resumed = reply(&start(), &request);
        assert!(resumed.usage.cached_tokens > lengths[3], "{architecture}: {resumed:?}");
        std::fs::remove_dir_all(bench.home.path().join("cache")).unwrap();
        let fresh = reply(&start(), &request);
        assert_eq!(fresh.usage.cached_tokens, 0);
        assert_eq!([&retried.message, &resumed.message], [&fresh.message; 2], "{architecture}");
    }
}
