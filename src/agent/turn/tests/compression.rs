use super::*;
use crate::base::store::{Pin, PinKind};
use crate::inference::chat_format::tests::{WITH_TOOLS, format};
use crate::inference::chat_format::{Conversation, Wanted};

fn rig(window: usize) -> Rig {
    let log: String =
        (0..60).map(|line| format!("worker {} handled request {} in {line} ms\n", line % 7, 1000 + line)).collect();
    let rig = Rig::new(&[("run.log", &log)]);
    rig.script.borrow_mut().window = Some(window);
    rig
}

fn reads_log() -> Reply {
    calls(&[("terminal", json!({ "command": "head -40 run.log" }))])
}

#[test]
fn two_hundred_turns_never_overflow_and_keep_what_has_to_survive() {
    let mut rig = rig(4096);
    rig.script.borrow_mut().told =
        Some(json!({ "user": [], "work": [], "rules": ["From now on, end each answer with a full stop."] }));
    rig.send("From now on, end each answer with a full stop. The build key is K-7731.", []);
    rig.turn("We decided to use Postgres.", []);
    rig.agent.store.pin(&rig.session.id, &Pin { kind: PinKind::Todo, text: "renew the domain".into() }).unwrap();
    for turn in 0..200 {
        let done = rig.turn(
            &format!("tell me about item {turn} and what else there is to say of it"),
            [says(&"It is fine. ".repeat(12))],
        );
        assert_eq!(done.stop, Stop::Done, "{done:?}");
    }
    for part in [
        "From now on, end each answer with a full stop.",
        "K-7731",
        "- We decided to use Postgres.",
        "To do: renew the domain",
        "CONTEXT_SUMMARY: some",
    ] {
        assert_has(&rig.prompt(), part);
    }
    let stored = rig.agent.store.session(&rig.session.id).unwrap();
    assert!((3..20).contains(&stored.compression.times), "{}", stored.compression.times);
    assert!(stored.messages.len() == 404 && stored.context() == rig.session.context());
}

#[test]
fn a_running_task_stays_word_for_word_with_its_calls_and_results_in_pairs() {
    let mut rig = rig(4096);
    rig.turn("first, task A", []);
    let request = format!("now task B: {}", "look at the log again and again ".repeat(12));
    let steps =
        (0..12).map(|step| calls(&[("terminal", json!({ "command": format!("head -{} run.log", 30 + step) }))]));
    assert_eq!(rig.turn(&request, steps).stop, Stop::Done);
    let last = rig.script.borrow().seen.last().cloned().unwrap();
    assert!(rig.session.compression.times > 0 && last.messages.iter().any(|message| message.content == request));
    assert!(!last.messages.iter().any(|message| message.content == "first, task A"));
    assert_has(&last.messages.last().unwrap().content, "request 1040");
    let shape: String = last.messages[1..]
        .iter()
        .map(|message| match message.role {
            Role::Assistant if message.calls.is_empty() => 'a',
            Role::Assistant => 'c',
            Role::Tool => 't',
            _ => 'u',
        })
        .collect();
    assert!(regex::Regex::new("^(u(ct)*a)+u(ct)+$").unwrap().is_match(&shape), "{shape}");
    for template in WITH_TOOLS {
        let conversation = Conversation { messages: &last.messages, tools: &last.tools, ..Conversation::default() };
        assert_has(&format(template).prompt(conversation, Wanted::Anything).unwrap(), "request 1040");
    }
}

#[test]
fn a_long_text_from_the_user_stays_whole_for_follow_ups_while_it_fits() {
    let mut rig = rig(8192);
    let mut text = String::new();
    while rig.agent.model.count(&text) < 4500 {
        text += "the river ran on past the mill and the meadow ";
    }
    rig.turn(&text, []);
    (0..3).for_each(|_| drop(rig.turn("and what else?", [])));
    assert!(rig.session.compression.times == 0 && rig.session.context()[0].content == text);
    (0..12).for_each(|_| drop(rig.turn("look at the log", [reads_log()])));
    assert!(rig.session.compression.times > 0);
}

#[test]
fn a_failed_summary_is_told_and_leaves_the_rules_result_and_the_history() {
    let mut rig = rig(8192);
    rig.script.borrow_mut().fails_at_forms = true;
    rig.turn("the lighthouse is painted green", []);
    (0..8).for_each(|_| drop(rig.turn("look at the log", [reads_log()])));
    let [before, after_rules, after] = rig
        .agent
        .history()
        .compress(&mut rig.session, true, &Cancel::default(), &mut |event| rig.person.show(event))
        .unwrap();
    assert!(after < before && after_rules < before / 2, "{before} {after_rules} {after}");
    assert!(rig.person.notices.iter().any(|notice| notice.contains("No summary could be written (out of order)")));
    assert_has(&rig.folder.cx.memory.recall("lighthouse").unwrap(), "painted green");
}

#[test]
fn a_megabyte_result_is_cut_with_a_marker_in_one_pass() {
    let mut rig = rig(8192);
    let asked = reads_log().message;
    let result = Message::result(&asked.calls[0], Outcome::Ok, "all is well here\n".repeat(60_000));
    for message in [Message::new(Role::User, "look"), asked, result] {
        rig.agent.store.append(&mut rig.session, message).unwrap();
    }
    rig.agent.history().reply(&mut rig.session, Request::default(), &mut Vec::new(), &mut drop).unwrap();
    assert!(rig.session.compression.times == 1 && rig.last_read(0).contains("[…]"));
}

#[test]
fn a_message_that_can_never_fit_is_counted_refused_and_costs_nothing_else() {
    let mut rig = rig(4096);
    rig.turn("hello", []);
    assert!(rig.turn(&"漢字".repeat(5000), []).error.unwrap().is::<PromptTooLong>());
    assert_eq!((rig.session.context().len(), rig.turn("hello again", []).stop), (2, Stop::Done));
}

#[test]
fn a_retry_after_compression_takes_the_last_turn_out_of_the_context_too() {
    let mut rig = rig(8192);
    (0..6).for_each(|turn| drop(rig.turn(&format!("look at log {turn}"), [reads_log()])));
    rig.agent.history().compress(&mut rig.session, true, &Cancel::default(), &mut drop).unwrap();
    rig.retry([says("Again.")]);
    assert!(rig.prompt().contains("look at log 4") && rig.prompt().matches("look at log 5").count() == 1);
    assert_eq!(rig.stored()[20..], ["look at log 5", "Again."]);
}
