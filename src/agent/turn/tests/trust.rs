use super::*;
use crate::base::config::ApprovalMode;

fn runs(command: &str) -> Reply {
    calls(&[("terminal", json!({ "command": command }))])
}

impl Rig {
    fn in_mode(files: &[(&str, &str)], mode: ApprovalMode) -> Self {
        let rig = Self::new(files);
        rig.folder.configure(|config| config.approvals.mode = mode);
        rig
    }

    fn outcome(&mut self, command: &str) -> Outcome {
        self.turn("go", [runs(command)]).steps[0].outcome
    }

    fn allow(&mut self, id: &str, replies: impl IntoIterator<Item = Reply>) -> Turn {
        self.script.borrow_mut().replies = replies.into_iter().collect();
        let ask = Ask { allowed: Some(self.agent.store.held_action(id).unwrap()), ..Ask::default() };
        self.agent.turn(&mut self.session, &ask, &mut self.person)
    }
}

#[test]
fn each_mode_asks_for_its_own_levels() {
    use ApprovalMode::*;
    for (mode, asked, deleted) in [(Interactive, 2, true), (Hybrid, 1, true), (Auto, 0, false), (Off, 0, true)] {
        let mut rig = Rig::in_mode(&[("a.csv", "1")], mode);
        rig.turn("go", [runs("ls"), runs("touch b"), runs("rm *.csv")]);
        assert_eq!((rig.person.asked.len(), !rig.folder.path("a.csv").exists()), (asked, deleted), "{mode:?}");
        let log = rig.agent.store.audited(9).unwrap();
        assert_eq!(log.iter().map(|entry| entry.risk).collect::<Vec<_>>(), [Risk::Low, Risk::Medium, Risk::High]);
        assert_eq!((log[2].reason.as_str(), log[2].decided_by == "user"), ("deletes a.csv", asked > 0));
    }
}

#[test]
fn the_model_s_opinion_only_raises_a_level() {
    let mut rig = Rig::in_mode(&[("a", "1")], ApprovalMode::Auto);
    for (command, risk) in [("ls", "high"), ("rm a", "low")] {
        assert_eq!(
            rig.turn("go", [calls(&[("terminal", json!({ "command": command, "risk": risk }))])]).stop,
            Stop::Held
        );
    }
}

#[test]
fn an_allowed_action_carries_its_task_on_once() {
    let mut rig = Rig::in_mode(&[("old.log", "x"), ("list.txt", "figs\n")], ApprovalMode::Auto);
    let turn = rig
        .turn("delete old.log, then add oats to list.txt", [calls(&[("delete_file", json!({ "path": "old.log" }))])]);
    let id = turn.held.unwrap();
    assert!(turn.answer.contains(&format!("approvals allow {id}")) && rig.folder.path("old.log").exists());
    let turn = rig.allow(&id, [calls(&[("add_line", json!({ "path": "list.txt", "text": "oats" }))])]);
    assert_eq!(turn.steps[1].call.name, "add_line");
    assert!(
        turn.stop == Stop::Done && !rig.folder.path("old.log").exists() && rig.agent.store.held().unwrap().is_empty()
    );
    rig.agent.checkpoints.undo(&Default::default()).unwrap();
    assert_eq!([rig.folder.read("old.log"), rig.folder.read("list.txt")], ["x", "figs\n"]);
}

#[test]
fn a_held_wildcard_that_now_means_more_is_held_again() {
    let mut rig = Rig::in_mode(&[("a.tmp", "x")], ApprovalMode::Auto);
    let id = rig.turn("tidy", [runs("rm *.tmp")]).held.unwrap();
    rig.folder.write("thesis.tmp", "x");
    assert_has(&rig.allow(&id, []).answer, "deletes a.tmp, thesis.tmp");
    assert!(rig.folder.path("a.tmp").exists());
}

#[test]
fn a_lasting_consent_lasts_as_long_as_it_says_and_never_covers_a_secret() {
    for (consent, asked) in [(Consent::Session, 2), (Consent::Always, 1)] {
        let mut rig = Rig::new(&[]);
        rig.person.agrees = Some(consent);
        for name in ["a.tmp", "b.tmp", "new session", "c.tmp"] {
            rig.folder.write(name, "x");
            if name.ends_with(".tmp") { assert_eq!(rig.outcome("rm *.tmp"), Outcome::Ok) } else { rig.new_session() }
        }
        assert_eq!(rig.person.asked.len(), asked);
        rig.person.agrees = None;
        for (name, text) in [("backup.env.tmp", "x"), ("d.tmp", "DB_PASSWORD=tiger123")] {
            rig.folder.write(name, text);
            assert_eq!(rig.outcome("rm *.tmp"), Outcome::Held, "{name}");
            std::fs::remove_file(rig.folder.path(name)).unwrap();
        }
    }
}

#[test]
fn a_rule_is_proposed_and_counts_for_nothing_until_accepted() {
    let mut rig = Rig::new(&[("a.log", "x"), ("b.log", "x"), ("c.log", "x"), ("d.log", "x")]);
    ["a", "b", "c", "d"].iter().for_each(|name| assert_eq!(rig.outcome(&format!("rm {name}.log")), Outcome::Ok));
    assert_has(&rig.person.notices.concat(), "would allow delete *.log in");
    assert_eq!(rig.person.asked.len(), 4);
}

#[test]
fn no_tool_reaches_hestia_s_own_settings_in_any_mode() {
    let mut rig = Rig::in_mode(
        &[("x.py", "open('../home/config.toml', 'w')"), ("y.py", "print(open('../home/state.db', 'rb').read(9))")],
        ApprovalMode::Off,
    );
    for command in [
        "echo x >> ../home/rules.toml",
        "cat ../home/state.db",
        "hestia config set approvals.mode off",
        "rm -r ../home",
    ] {
        assert_eq!(rig.outcome(command), Outcome::Blocked, "{command}");
    }
    for command in ["python3 x.py", "python3 y.py"] {
        assert_has(&rig.turn("go", [runs(command)]).steps[0].result, "Permission denied");
    }
}

#[test]
fn an_approval_widens_the_sandbox_for_that_action_alone() {
    let mut rig = Rig::new(&[("x.py", "open('../out.txt', 'w')")]);
    let outside = rig.folder.root.path().join("out.txt");
    assert_eq!([rig.outcome("echo a > ../out.txt"), rig.outcome("python3 x.py")], [Outcome::Ok, Outcome::Error]);
    assert_eq!(std::fs::read_to_string(&outside).unwrap(), "a\n");
    rig.agent.checkpoints.undo(&Default::default()).unwrap();
    assert!(!outside.exists());
}

#[test]
fn a_secret_file_is_read_only_with_consent() {
    for agrees in [None, Some(Consent::Once)] {
        let mut rig = Rig::new(&[(".env", "PIN=sesame42\n"), ("tls.key", "sesame42\n")]);
        rig.person.agrees = agrees;
        let search = calls(&[("search_files", json!({ "pattern": "same" }))]);
        let first = Some(search).filter(|_| agrees.is_none());
        let turn = rig.turn(
            "what is the PIN in .env?",
            first.into_iter().chain([calls(&[("read_file", json!({ "path": ".env" }))])]),
        );
        let seen = rig.session.messages.iter().any(|message| message.for_model().contains("sesame42"));
        assert_eq!((seen, turn.stop == Stop::Held), (agrees.is_some(), agrees.is_none()));
    }
}

#[test]
fn what_a_script_deletes_comes_back_and_what_is_too_big_for_that_is_asked_for() {
    let mut rig = Rig::in_mode(
        &[("x.py", "import os\ngetattr(os, 'rem' + 'ove')('build/a')"), ("build/a", "1"), (".gitignore", "build")],
        ApprovalMode::Auto,
    );
    assert!(rig.outcome("python3 x.py") == Outcome::Ok && !rig.folder.path("build/a").exists());
    rig.agent.checkpoints.undo(&Default::default()).unwrap();
    assert_eq!(rig.folder.read("build/a"), "1");
    rig.folder.write("build/big", vec![0; 1_100_000]);
    assert_has(&rig.turn("go", [runs("python3 x.py")]).answer, "cannot be undone, because the files come to over 1 MB");
    assert_eq!([rig.outcome("mkdir drafts"), rig.outcome("echo 1 >> build/big")], [Outcome::Ok, Outcome::Held]);
}

const NOTES: &str = "figs are ripe in august\npears are ripe in october\nquinces come last of all\n";

#[test]
fn a_program_that_turns_out_to_destroy_a_file_is_taken_back_and_held() {
    for (recipe, reason) in [
        ("rm data/a.txt", "deletes data/a.txt"),
        (": > data/a.txt", "wipes data/a.txt"),
        ("echo something else > data/a.txt", "overwrites data/a.txt"),
        ("echo data > .gitignore; rm -r data", "deletes data/a.txt"),
    ] {
        let makefile = format!("tidy:\n\techo ran >> log; {recipe}\n");
        let mut rig = Rig::in_mode(&[("Makefile", &makefile), ("data/a.txt", NOTES)], ApprovalMode::Auto);
        let turn = rig.turn("go", [runs("make tidy")]);
        assert_has(&turn.answer, reason);
        assert!(rig.folder.read("data/a.txt") == NOTES && !rig.folder.path("log").exists(), "{recipe}");
        assert_eq!(rig.allow(&turn.held.unwrap(), []).steps[0].outcome, Outcome::Ok);
        assert_eq!(rig.folder.read("log"), "ran\n");
        rig.agent.checkpoints.undo(&Default::default()).unwrap();
        assert_eq!(rig.folder.read("data/a.txt"), NOTES);
    }
}

#[test]
fn whoever_is_there_is_asked_about_such_a_loss_unless_a_rule_allows_it() {
    for (agrees, asked, left) in [(Consent::No, 2, 2), (Consent::Once, 2, 0), (Consent::Always, 1, 0)] {
        let mut rig = Rig::new(&[("Makefile", "tidy:\n\trm a.txt\n")]);
        rig.person.agrees = Some(agrees);
        let survives = |_: &u8| {
            rig.folder.write("a.txt", NOTES);
            rig.outcome("make tidy");
            rig.folder.path("a.txt").exists()
        };
        assert_eq!((0..2).filter(survives).count(), left);
        assert_eq!(rig.person.asked, vec!["deletes a.txt"; asked]);
    }
}

#[test]
fn edits_moves_build_output_and_the_turn_s_own_files_are_no_losses() {
    let git = "git -c user.name=a -c user.email=a@example.org";
    for (before, recipe) in [
        ("true", "sort -o a.txt a.txt; echo more >> a.txt"),
        ("true", "tr ' ' '\\n' < a.txt > b; mv b a.txt"),
        ("true", "mv a.txt b.txt"),
        ("true", "rm -r out; rm new.txt"),
        (&format!("git init -q; git add .; {git} commit -qm a"), &format!("git rm -q a.txt; {git} commit -qm b")),
    ] {
        let files = [("a.txt", NOTES), ("out/a.o", "1"), (".gitignore", "out/\n")];
        let mut rig = Rig::in_mode(&files, ApprovalMode::Auto);
        rig.folder.write("Makefile", format!("a:\n\t{before}; echo scratch > new.txt\nb:\n\t{recipe}\n"));
        let turn = rig.turn("go", [runs("make a"), runs("make b")]);
        assert!(turn.steps.iter().all(|step| step.outcome == Outcome::Ok), "{:?}", turn.steps);
    }
}

#[test]
fn a_refusal_from_the_queue_ends_a_run_of_consents() {
    let mut rig = Rig::in_mode(&[], ApprovalMode::Auto);
    let app = crate::testing::app(&rig.folder.root.path().join("home"));
    for (at, agrees) in [true, false, true, false, true].into_iter().enumerate() {
        rig.folder.write(&format!("{at}.log"), "x");
        let id = rig.turn("go", [runs(&format!("rm {at}.log"))]).held.unwrap();
        if agrees { drop(rig.allow(&id, [])) } else { drop(app.deny(&id, &mut drop).unwrap()) }
    }
    assert!(rig.agent.store.habits::<Value>(2).unwrap().is_empty());
}

#[test]
fn a_held_action_whose_tool_is_off_stays_held() {
    let mut rig = Rig::in_mode(&[("a", "1")], ApprovalMode::Auto);
    let id = rig.turn("go", [runs("rm a")]).held.unwrap();
    rig.agent.tools.clear();
    assert_has(&rig.allow(&id, []).error.unwrap().to_string(), "stays held");
    assert!(rig.agent.store.held_action(&id).is_ok());
}
