use super::*;
use crate::knowledge::memory::{Erased, FORGOTTEN, Target};

impl Rig {
    pub(super) fn forget(&self, text: &str) -> Erased {
        let memory = &self.agent.cx.memory;
        let trace = memory.trace(&memory.to_forget(text).unwrap()).unwrap();
        memory.forget(&self.agent.paths, &trace, false, &mut drop).unwrap()
    }

    /// A turn in a session of its own, whose id it gives.
    fn chat(&mut self, text: &str, replies: impl IntoIterator<Item = Reply>) -> String {
        self.new_session();
        match text.strip_prefix("Remember that ") {
            Some(facts) => self.tell(text, &facts.split(" and ").collect::<Vec<_>>(), replies),
            None => drop(self.turn(text, replies)),
        }
        self.session.id.clone()
    }

    fn said_in(&self, session: &str) -> Vec<String> {
        self.agent.store.session(session).unwrap().messages.into_iter().map(|message| message.content).collect()
    }

    fn has_stored(&self, text: &str) -> bool {
        let files = ignore::WalkBuilder::new(&self.agent.paths.profile).standard_filters(false).build().flatten();
        files.filter_map(|file| std::fs::read(file.path()).ok()).any(|it| String::from_utf8_lossy(&it).contains(text))
    }
}

#[test]
fn a_note_goes_with_its_turn_and_what_only_shares_its_words_stays() {
    let mut rig = Rig::new(&[]);
    let own = rig.chat("Remember that I work at Google", [says("So Google employs you.")]);
    rig.turn("what is two and two?", [says("Four.")]);
    let wife = rig.chat("Remember that my wife works at Google", [says("Noted.")]);
    let recalls = calls(&[("recall", json!({ "query": "Google" }))]);
    let maps = rig.chat("Does Google Maps work offline?", [recalls, says("Yes, Google Maps does work offline.")]);
    let (memory, before) = (&rig.agent.cx.memory, rig.said_in(&maps));
    memory.pin(memory.current().unwrap()[1].id, true, &mut drop).unwrap();
    assert_has(&before[2], "So Google employs you.");
    rig.forget("I work at Google");
    assert_eq!(rig.said_in(&own), [FORGOTTEN, FORGOTTEN, "what is two and two?", "Four."]);
    assert_eq!(rig.said_in(&wife), ["Remember that my wife works at Google", "Noted."]);
    let after = rig.said_in(&maps);
    assert!([0, 3].iter().all(|at| after[*at] == before[*at]) && after[2].contains("my wife works"), "{after:?}");
    assert!(rig.noted() == ["my wife works at Google"] && memory.current().unwrap()[0].pinned);
    assert_has(&rig.agent.store.session(&maps).unwrap().notes, "- my wife works at Google");
    assert!(!rig.has_stored("I work at Google") && !rig.has_stored("employs"));
}

#[test]
fn a_note_of_any_length_goes_alone() {
    for (note, other) in [("a", "a cat"), ("the", "the end"), ("tea", "Drinks: tea"), ("茶", "绿茶"), ("7", "Room 7")]
    {
        let mut rig = Rig::new(&[]);
        [note, other].iter().for_each(|text| rig.agent.cx.memory.note(Target::Memory, text, &mut drop).unwrap());
        let session = rig.chat(note, [says(note)]);
        rig.forget(note);
        let notes = rig.agent.store.session(&session).unwrap().notes;
        assert!(rig.noted() == [other] && rig.said_in(&session) == [note, note], "{note}");
        assert_eq!(notes.trim_end(), rig.agent.notes(&mut drop).unwrap().trim_end());
    }
}

#[test]
fn another_note_from_the_same_message_stays_and_so_does_the_fact_that_was_superseded() {
    let mut rig = Rig::new(&[]);
    rig.chat("Remember that I live in Oslo and my dog is called Rex.", []);
    rig.judges(REPLACES, "changed");
    rig.chat("Remember that I live in Lima now.", []);
    rig.forget("I live in Lima now.");
    assert!(rig.has_stored("I live in Oslo") && !rig.has_stored("Lima"));
    rig.forget("I live in Oslo");
    assert!(rig.noted() == ["my dog is called Rex."] && !rig.has_stored("Oslo"));
}

#[test]
fn a_text_is_matched_word_for_word_and_its_mark_is_never_learned() {
    let mut rig = Rig::new(&[]);
    let other = rig.chat("Does the blue door have a key?", []);
    let own = rig.chat("A blue key opens it. Priya manages our lab.", []);
    rig.turn("Which blue key?", []);
    rig.forget("BLUE KEY");
    assert_eq!(rig.said_in(&other)[0], "Does the blue door have a key?");
    rig.session = rig.agent.store.session(&own).unwrap();
    assert_eq!(rig.session.messages[0].content, "[forgotten] Priya manages our lab.");
    rig.turn("Remember that [forgotten] is here", []);
    rig.session.messages.truncate(4);
    rig.script.borrow_mut().told =
        Some(json!({ "user": ["Priya manages our lab.", "A blue key opens it.", FORGOTTEN], "work": [], "rules": [] }));
    rig.agent.memory_work().reflect(&mut rig.session, true, &Cancel::default(), &mut drop).unwrap();
    assert_eq!(rig.beliefs(), ["Priya manages our lab."]);
    assert!(rig.agent.cx.memory.note(Target::User, FORGOTTEN, &mut drop).is_err());
}

#[test]
fn a_chat_that_was_open_writes_nothing_forgotten_back() {
    let mut rig = Rig::new(&[]);
    rig.chat("Remember that my locker is in Zanzibar.", []);
    rig.forget("my locker is in Zanzibar.");
    (rig.session.reflected, rig.script.borrow_mut().told) =
        (0, Some(json!({ "user": ["my locker is in Zanzibar."], "work": [], "rules": [] })));
    rig.agent.memory_work().reflect(&mut rig.session, true, &Cancel::default(), &mut drop).unwrap();
    assert!(rig.beliefs().is_empty() && !rig.has_stored("Zanzibar"));
}

#[test]
fn the_tool_forgets_a_note_only_with_consent_and_takes_its_own_turn_along() {
    let mut rig = Rig::new(&[]);
    rig.chat("Remember that my locker is in Zanzibar.", []);
    let kept = rig.chat("Remember that I keep bees.", []);
    for (consent, is_left) in [(Consent::No, true), (Consent::Once, false)] {
        rig.person.agrees = Some(consent);
        let forgets = calls(&[("memory", json!({ "action": "forget", "old_text": "locker" }))]);
        let request = if is_left { "drop my locker" } else { "drop my locker in Zanzibar" };
        let turn = rig.turn(request, [forgets, says(if is_left { "Kept." } else { "Zanzibar is gone." })]);
        assert!(turn.error.is_none() && rig.has_stored("Zanzibar") == is_left, "{turn:?}");
    }
    assert_has(&rig.person.asked[0], "erases a note");
    assert!(rig.noted() == ["I keep bees."] && rig.said_in(&kept)[0] == "Remember that I keep bees.");
    rig.turn("hello", []);
    assert!(!rig.prompt().contains("Zanzibar"));
}

#[test]
fn a_snapshot_that_a_loaded_model_saves_afterwards_is_deleted_and_a_new_session_has_fresh_notes() {
    for forgets in [false, true] {
        let mut rig = Rig::new(&[]);
        let snapshot = rig.agent.paths.snapshots().join("late.kv");
        rig.agent.sweeper = Some(Sweeper::new(rig.agent.store.clone(), rig.agent.paths.snapshots()).unwrap());
        rig.chat("Remember that I keep bees.", []);
        rig.new_session();
        rig.forget(if forgets { "I keep bees." } else { "wasps" });
        rig.agent.memory_work().refresh_notes(&mut rig.session).unwrap();
        crate::base::config::replace(&snapshot, b"tokens").unwrap();
        drop(rig.agent);
        assert_eq!([rig.session.notes.contains("bees"), snapshot.exists()], [!forgets; 2]);
    }
}
