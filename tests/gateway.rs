use serde_json::json;

use crate::home::Home;
use crate::listening::sdk;
use crate::platforms::{Fake, SPOKEN, TOKEN, signature, whatsapp};
use crate::scripted::{Act, Scripted, calls, runs, says};
use crate::served::{Served, sent, wait_for_empty_outbox, wait_until};

const CHATS: [&str; 10] =
    ["telegram", "discord", "slack", "feishu", "matrix", "dingtalk", "wecom", "wechat", "whatsapp", "mattermost"];

fn start(name: &'static str, acts: impl IntoIterator<Item = Act>) -> (Home, Scripted, Fake, Served) {
    let (home, lab) = (Home::new(), Scripted::new(acts));
    let fake = Fake::new(name, &home, &(lab.table("lab").replace("= 2", "= 600") + "share_memory = true"));
    let server = fake.serve_in(&home);
    (home, lab, fake, server)
}

#[test]
fn each_platform_carries_long_replies_documents_and_approvals_and_refuses_strangers() {
    for name in CHATS {
        let long = format!(
            "{}{} end",
            "🦙".repeat(if ["wecom", "mattermost"].contains(&name) { 13_000 } else { 3000 }),
            ".".repeat(4096)
        );
        let pinging = "@everyone <!channel> <at user_id=\"all\"></at> @room";
        let acts =
            [says(pinging), says(&long), says("Read it."), runs("rm old.txt"), runs("rm old.txt"), says("Gone.")];
        let (home, lab, fake, _server) = start(name, acts);
        assert!(fake.ask("666", "hello").contains("hestia gateway pair") && lab.seen().is_empty(), "{name}");
        fake.say("666", "let me in");
        assert!(fake.ask("1001", "ping them").contains("everyone") && fake.state().pings == 0, "{name}");
        fake.say("1001", "go on at length");
        wait_until(name, || fake.texts("1001")[1..].concat().replace(' ', "") == long.replace(' ', ""));
        fake.send_document("1001");
        wait_until(name, || fake.texts("1001").last().unwrap() == "Read it.");
        assert!(lab.seen()[2].body.to_string().contains("code is 7141"), "{name}");
        home.write("work/old.txt", "");
        for (answer, is_left) in [("no", true), ("Yes!", false)] {
            let question = fake.ask("1001", "tidy up");
            assert!(question.contains("rm old.txt") && question.contains("yes or no"), "{name}: {question}");
            fake.ask("1001", answer);
            assert_eq!(home.path("work/old.txt").exists(), is_left, "{name}");
        }
        assert!(fake.texts("666").len() == 1 && !lab.sent().contains("let me in"), "{name}");
        assert_eq!(home.json(&["gateway", "status"]).done()["platforms"][name]["state"], "connected");
    }
}

#[test]
fn a_chat_plans_steers_retries_and_branches() {
    let write = || calls("write_file", json!({ "path": "plan.txt", "content": "x" }));
    let waits = runs("until test -e go; do sleep 0.1; done");
    let acts = [
        write(),
        says("1. Write it."),
        write(),
        says("Written."),
        waits,
        says("Voilà."),
        says("Encore."),
        says("Other."),
    ];
    let (home, lab, fake, _server) = start("telegram", acts);
    home.json(&["gateway", "link", "telegram:1001"]).done();
    assert!(fake.ask("1001", "/plan write a file").contains("1. Write it.") && !home.path("work/plan.txt").exists());
    assert!(fake.ask("1001", "/accept").contains("Written.") && home.path("work/plan.txt").exists());
    fake.say("1001", "wait for it");
    wait_until("the command", || lab.seen().len() == 5);
    fake.say("1001", "/steer in French");
    // This one is answered at once, so the one before it has come in.
    assert!(fake.ask("77", "hello").contains("I don't know you"));
    home.write("work/go", "");
    wait_until("the answers", || fake.texts("1001").len() == 4);
    assert_eq!(fake.texts("1001")[2..], ["Voilà.", "I have taken that into account."]);
    assert!(lab.seen()[5].body.to_string().contains("in French"));
    assert_eq!(fake.ask("1001", "/retry"), "Encore.");
    assert!(fake.ask("1001", "/branch 2").contains("a branch from turn 2"));
    assert_eq!(fake.ask("1001", "and now?"), "Other.");
    let sent = lab.seen()[7].body["messages"].to_string();
    assert!(sent.contains("Written.") && !sent.contains("Encore."), "{sent}");
}

#[test]
fn a_webhook_takes_only_fresh_signed_messages_and_each_once() {
    let (_home, lab, fake, server) = start("webhook", [says("Hello."), says("Again.")]);
    let post = |id: &str, age: i64, user: &str, signed: &str| {
        let (time, body) = ((jiff::Timestamp::now().as_second() - age).to_string(), |text| {
            json!({ "user": user, "text": text }).to_string()
        });
        let request = server.bare("POST", "/webhook").header("webhook-id", id).header("webhook-timestamp", &time);
        sent(request.header("webhook-signature", signature(id, &time, &body(signed))).body(body("hi"))).0
    };
    assert_eq!([post("a", 0, "1001", "other"), post("a", 900, "1001", "hi"), post("a", 0, "7", "hi")], [401, 401, 403]);
    assert_eq!(["a", "a", "b"].map(|id| post(id, 0, "1001", "hi")), [202; 3]);
    wait_until("the answers", || fake.texts("1001") == ["Hello.", "Again."]);
    assert_eq!(lab.seen().len(), 2);
}

#[test]
fn nobody_has_anothers_memory_or_sessions_until_the_owner_links_them() {
    let recall = || calls("recall", json!({ "query": "locker" }));
    let (home, lab, fake, _server) =
        start("telegram", [says("Noted."), says("Noted."), recall(), says("No idea."), says("Yes."), says("Hi.")]);
    home.json(&["memory", "add", "My cat is called Mirabel."]).done();
    let own = home.json(&["ask", "--model", "@lab", "the kiln is at 900 degrees"]).done()["session"].take();
    fake.ask("1001", "my locker has the number 5150");
    fake.ask("1002", "which locker?");
    let seen = lab.seen()[2..].iter().map(|seen| seen.body.to_string()).collect::<String>();
    assert!(["5150", "Mirabel", "kiln"].iter().all(|secret| !seen.contains(secret)), "{seen}");
    assert!(fake.ask("1002", &format!("/resume {}", own.as_str().unwrap())).contains("no session"));
    home.json(&["gateway", "link", "telegram:1002"]).done();
    assert!(fake.ask("1002", "/resume").contains("kiln"));
    fake.ask("1002", "is that hot?");
    assert!(lab.seen()[4].body.to_string().contains("900 degrees"));

    let code = fake.ask("77", "hello").trim_end_matches('`').rsplit(' ').next().unwrap().to_owned();
    home.json(&["gateway", "pair", "00000000"]).fails(1, "is wrong");
    home.json(&["gateway", "pair", &code]).done();
    home.json(&["gateway", "pair", &code]).fails(1, "used");
    assert_eq!(fake.ask("77", "hello"), "Hi.");
    let tools = lab.seen()[5].body["tools"].to_string();
    assert!(tools.contains("\"read_file\"") && !tools.contains("\"terminal\"") && !tools.contains("\"http_get\""));
    home.json(&["gateway", "revoke", "telegram:77"]).done();
    assert!(fake.ask("77", "hello").contains("I don't know you"));
}

#[test]
fn a_rate_limit_is_waited_out_a_conflict_is_shown_and_the_token_is_nowhere() {
    let (home, lab, fake, server) = start("telegram", [runs("env"), says("Done.")]);
    fake.state().faults.push_back(("sendMessage", 429));
    fake.ask("1001", "show the environment");
    let sends: Vec<_> =
        fake.state().requests.iter().filter(|(line, _)| line.ends_with("sendMessage")).map(|(_, at)| *at).collect();
    assert!(sends.len() == 2 && (sends[1] - sends[0]).as_secs() >= 3 && fake.texts("1001") == ["Done."]);
    fake.state().faults.extend([("getUpdates", 409); 50]);
    let status = || home.json(&["gateway", "status"]).done();
    wait_until("the conflict", || status()["platforms"]["telegram"]["state"] == "conflict");
    let shown = status().to_string();
    assert!(shown.contains("in use twice") && fake.state().faults.len() > 40, "{shown}");
    assert_eq!(server.stop(), Some(0));
    let files = ignore::WalkBuilder::new(home.path("home")).standard_filters(false).build().flatten();
    let stored: Vec<_> = files.flat_map(|file| std::fs::read(file.path())).flatten().collect();
    let all = format!("{}{shown}{}", String::from_utf8_lossy(&stored), lab.sent());
    assert!(all.contains("WARN telegram") && !all.contains(&TOKEN[5..]));
}

#[test]
fn a_kill_loses_no_message_and_repeats_no_action() {
    for name in ["telegram", "discord", "dingtalk", "wecom", "wechat", "whatsapp", "mattermost"] {
        let acts = [Act::Stall, says("First."), runs("echo once >> log"), Act::Stall, says("Third.")];
        let (home, lab, fake, mut server) = start(name, acts);
        for (text, requests) in [("one", 1), ("two", 4)] {
            fake.say("1001", text);
            wait_until(text, || lab.seen().len() == requests && fake.texts("1001").len() == requests / 4);
            wait_for_empty_outbox(&home, name);
            drop(server);
            server = fake.serve_in(&home);
        }
        fake.say("1001", "three");
        wait_until("all answers", || fake.texts("1001").len() == 3);
        let texts = fake.texts("1001");
        assert!(texts[0] == "First." && texts[1].contains("have not repeated it") && texts[2] == "Third.", "{texts:?}");
        assert_eq!(home.read("work/log"), "once\n");
        drop(server);
    }
}

#[test]
fn setup_keeps_a_token_only_once_it_works() {
    let home = Home::new();
    let (_fake, before) = (Fake::new("telegram", &home, ""), home.read("home/config.toml"));
    let setup = |token: &str| {
        home.write("typed", &format!("{token}\r\n"));
        let mut command = home.command(&["gateway", "setup", "telegram", "--json", "--token", "-", "--allow", "5"]);
        crate::home::run(command.stdin(std::fs::File::open(home.path("typed")).unwrap()))
    };
    setup("1:wrong-token-0123456789").fails(1, "token is refused");
    assert_eq!(home.read("home/config.toml"), before);
    assert_eq!(setup(TOKEN).done()["bot"], "@lab_bot");
    assert!(!home.read("home/config.toml").contains(TOKEN));
    assert_eq!(
        home.json(&["gateway", "status"]).done()["platforms"]["telegram"]["allowed_users"],
        json!(["1001", "1002", "5"])
    );
}

#[test]
fn a_reply_stays_in_its_topic_or_thread_which_is_a_conversation_of_its_own() {
    for name in ["telegram", "slack", "mattermost"] {
        let (_home, lab, fake, _server) = start(name, [says("One."), says("Two."), says("Three.")]);
        assert_eq!(
            [("1001/7", "plums"), ("1001", "figs"), ("1001/7", "more")].map(|(at, text)| fake.ask(at, text)),
            ["One.", "Two.", "Three."]
        );
        let said: Vec<_> =
            lab.seen()[2].body["messages"].as_array().unwrap().iter().map(|own| own["content"].clone()).collect();
        assert!(said.contains(&json!("One.")) && !said.contains(&json!("Two.")), "{name}");
    }
}

#[test]
fn setup_says_what_the_platform_will_hide_or_refuse() {
    for (name, advice) in [("telegram", "privacy mode is on"), ("slack", "It lacks app_mentions:read, files:write:")] {
        let home = Home::new();
        let _fake = Fake::new(name, &home, "");
        assert!(home.json(&["gateway", "setup", name]).done()["advice"].as_str().unwrap().contains(advice));
    }
}

#[test]
fn each_platform_takes_a_voice_note_and_sends_speech_and_files_back() {
    let mut note = Vec::new();
    for name in CHATS {
        let (file, secret) = (json!({ "path": "样品.csv" }), json!({ "path": ".env" }));
        let acts = [says("Yes."), calls("send_file", file), says("Sent."), calls("send_file", secret)];
        let (home, lab, fake, _server) = start(name, acts);
        if note.is_empty() {
            home.json(&["say", SPOKEN, "--out", "note.ogg"]).done();
            note = std::fs::read(home.path("work/note.ogg")).unwrap();
        }
        fake.state().voice = Some(note.clone());
        fake.ask("1001", "/voice on");
        fake.send_document("1001");
        // Mattermost has no voice notes, so its recording is a document, and is answered in writing.
        let spoken = usize::from(name != "mattermost");
        wait_until(name, || fake.state().shared == spoken && fake.texts("1001").len() == 2);
        assert!(lab.sent().to_lowercase().contains("in the kitchen") && fake.texts("1001")[1] == "Yes.", "{name}");
        home.write("work/样品.csv", "a,b\n7141,2\n");
        fake.say("1001", "send me the table");
        wait_until(name, || fake.state().shared == spoken + 1 && fake.texts("1001").last().unwrap() == "Sent.");
        let uploads: Vec<_> =
            fake.state().uploads.iter().map(|own| String::from_utf8_lossy(own).into_owned()).collect();
        assert!(
            uploads[..spoken].iter().all(|own| own.contains("OpusHead")) && uploads[spoken].contains("a,b\n7141,2\n"),
            "{name}"
        );
        home.write("work/.env", "KEY=1\n");
        assert!(fake.ask("1001", "and the keys").contains("yes or no") && fake.state().shared == spoken + 1, "{name}");
    }
}

#[test]
fn a_group_is_answered_there_and_after_a_refusal_that_passes() {
    let all = [
        ("dingtalk", "groupMessages"),
        ("wecom", "send_msg"),
        ("whatsapp", "/messages"),
        ("mattermost", "POST /api/v4/posts"),
    ];
    for (name, sending) in all {
        let (_home, lab, fake, _server) = start(name, [says("Noted."), says("No idea.")]);
        fake.ask("1001", "my locker has the number 5150");
        fake.say("666@group", "let me in");
        fake.state().faults.push_back((sending, 429));
        assert_eq!(fake.ask("1001@group", "which locker?"), "No idea.", "{name}");
        let seen = lab.seen()[1].body.to_string();
        assert!(
            fake.state().faults.is_empty() && !seen.contains("5150") && seen.contains("\\n\\nwhich locker?"),
            "{name}"
        );
    }
}

#[test]
fn whatsapp_takes_only_what_meta_has_signed_and_each_message_once() {
    let (home, lab, fake, server) = start("whatsapp", [says("Hello."), says("Again.")]);
    let advice = home.json(&["gateway", "setup", "whatsapp"]).done()["advice"].as_str().unwrap().to_owned();
    let check = |token: &str| {
        let target = format!("/webhook/whatsapp?hub.mode=subscribe&hub.challenge=42&hub.verify_token={token}");
        sent(server.bare("GET", &target))
    };
    assert!(check(&advice.split_once("verify token ").unwrap().1[..32]) == (200, json!(42)) && check(TOKEN).0 == 401);
    assert_eq!(whatsapp::push(&server.url, &json!({}), "another secret"), Some(401));
    fake.ask("1001", "one");
    assert_eq!(whatsapp::push(&server.url, &fake.event(0).unwrap(), TOKEN), Some(200));
    assert!(fake.ask("1001", "two") == "Again." && lab.seen().len() == 2);
}

#[test]
fn what_is_written_while_the_server_is_down_is_answered() {
    for name in ["wechat", "mattermost"] {
        let (home, _lab, fake, server) = start(name, [says("One."), says("Two."), says("Three.")]);
        fake.ask("1001", "first");
        wait_for_empty_outbox(&home, name);
        drop(server);
        ["second", "third"].iter().for_each(|text| fake.say("1001", text));
        let _server = fake.serve_in(&home);
        wait_until(name, || fake.texts("1001").len() >= 3);
        assert_eq!(fake.texts("1001"), ["One.", "Two.", "Three."], "{name}");
    }
}

#[test]
fn setup_refuses_a_wrong_secret_and_wechat_s_is_a_scan() {
    for name in ["dingtalk", "wecom", "wechat", "whatsapp", "mattermost"] {
        let home = Home::new();
        let _fake = Fake::new(name, &home, "");
        let mut wrong = home.command(&["gateway", "setup", name, "--json", "--token", "env:WRONG"]);
        crate::home::run(wrong.env("WRONG", "wrong-secret")).fails(1, "token is refused");
        let done = home.json(&["gateway", "setup", name]);
        let has_scanned = done.stderr.contains("Scan this") && home.read("home/config.toml").contains("ann@im.wechat");
        assert!(done.code == 0 && has_scanned == (name == "wechat"), "{done:?}");
    }
}

#[test]
fn the_makers_own_clients_take_the_stand_ins_for_their_platforms() {
    for name in ["dingtalk", "wecom", "wechat", "mattermost"] {
        let home = Home::new();
        let fake = Fake::new(name, &home, "");
        fake.say("1001", "你好");
        (name != "dingtalk").then(|| fake.send_document("1001"));
        let printed = if name == "dingtalk" {
            sdk("dingtalk.py", &[&fake.url, TOKEN])
        } else {
            sdk("chats.mjs", &[name, &fake.url, TOKEN])
        };
        assert_eq!(printed.trim(), "1001 你好 The safe's code is 7141.", "{name}");
        // DingTalk's has no call that sends.
        assert!(if name == "dingtalk" {
            fake.state().confirmed == 1
        } else {
            fake.texts("1001") == ["Read."] && fake.state().shared == 1
        });
    }
}
