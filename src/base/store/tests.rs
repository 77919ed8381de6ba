use tempfile::TempDir;

use super::*;
use crate::base::protocol::{Message, Outcome, Role, ToolCall};
use crate::testing::{assert_has, failure};

fn open(folder: &TempDir) -> Result<Store> {
    Store::open(&folder.path().join("state.db"), "", &mut drop)
}

fn begin() -> Session {
    Session::begin("/work".into(), "model".into(), "notes".into())
}

#[test]
fn a_session_comes_back_whole() {
    let (folder, mut session) = (TempDir::new().unwrap(), begin());
    let call =
        ToolCall { id: "1".into(), name: "read_file".into(), arguments: serde_json::json!({ "path": "a'; --" }) };
    let messages = [
        Message { attached: "File".into(), files: vec!["a".into()], ..Message::new(Role::User, "nul \0 漢\nnext") },
        Message { thinking: "hm".into(), calls: vec![call.clone()], ..Message::new(Role::Assistant, "") },
        Message::result(&call, Outcome::Error, "no"),
    ];
    messages.iter().for_each(|message| open(&folder).unwrap().append(&mut session, message.clone()).unwrap());
    let store = open(&folder).unwrap();
    let stored = store.session(&session.id[..4]).unwrap().messages;
    assert_eq!(stored, session.messages);
    assert_eq!(stored.into_iter().map(|message| Message { id: 0, ..message }).collect::<Vec<_>>(), messages);
    store.truncate(&mut session, 1).unwrap();
    assert_eq!(store.sessions().unwrap()[0].messages, 1);
    store.delete(&session.id).unwrap();
    assert_has(&failure(store.session(&session.id)), "There is no session");
}

#[test]
fn a_full_disk_is_named_and_loses_nothing() {
    let (folder, mut session) = (TempDir::new().unwrap(), begin());
    let store = open(&folder).unwrap();
    store.append(&mut session, Message::new(Role::User, "kept")).unwrap();
    store.db().pragma_update(None, "max_page_count", 1).unwrap();
    assert_has(&failure(store.append(&mut session, Message::new(Role::User, "x".repeat(100_000)))), "disk is full");
    assert_eq!(store.session(&session.id).unwrap().messages, session.messages);
    assert_eq!(session.messages.len(), 1);
}

#[test]
fn a_network_file_system_gets_a_rollback_journal_and_a_notice() {
    for (kind, journal, notices) in [("nfs4", "delete", 1), ("virtiofs", "delete", 1), ("ext4", "wal", 0)] {
        let (folder, mut seen) = (TempDir::new().unwrap(), 0);
        let db = Store::connect(&folder.path().join("state.db"), kind, &mut |_| seen += 1).unwrap();
        let mode: String = db.pragma_query_value(None, "journal_mode", |row| row.get(0)).unwrap();
        assert_eq!((mode.as_str(), seen), (journal, notices));
    }
}

#[test]
fn a_newer_or_damaged_database_is_refused_and_left_alone() {
    let folder = TempDir::new().unwrap();
    open(&folder).unwrap().db().pragma_update(None, "user_version", 99).unwrap();
    assert_has(&failure(open(&folder)), "upgrade Hestia");
    let junk = "not a database".repeat(100);
    std::fs::write(folder.path().join("state.db"), &junk).unwrap();
    assert_has(&failure(open(&folder)), "move it aside");
    assert_eq!(std::fs::read_to_string(folder.path().join("state.db")).unwrap(), junk);
}

#[test]
fn a_database_of_each_earlier_version_opens_whole() {
    for version in 1..MIGRATIONS.len() {
        let (folder, mut session) = (TempDir::new().unwrap(), begin());
        let db = Connection::open(folder.path().join("state.db")).unwrap();
        db.execute_batch(&format!("{} PRAGMA user_version = {version}", MIGRATIONS[..version].concat())).unwrap();
        Store { db: Mutex::new(db), user: String::new() }
            .append(&mut session, Message::new(Role::User, "kept"))
            .unwrap();
        let store = open(&folder).unwrap();
        assert!(
            store.session(&session.id).unwrap().messages == session.messages && store.schedules().unwrap().is_empty()
        );
    }
}

#[test]
fn an_emptied_or_damaged_database_is_called_that() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.db");
    for (bytes, cause) in [(&[][..], "has been emptied"), (&[7; 8192], "is damaged")] {
        std::fs::write(&path, bytes).unwrap();
        let said = crate::testing::failure(Store::open(&path, "", &mut drop));
        assert!(said.contains(cause) && !said.contains("disk") && std::fs::read(&path).unwrap() == bytes, "{said}");
    }
}

#[test]
fn wide_and_narrow_forms_are_found_by_their_ordinary_ones_after_an_upgrade_too() {
    let store = Store::in_memory().unwrap();
    let mut session = Session::begin(String::new(), String::new(), String::new());
    store.append(&mut session, crate::base::protocol::Message::own("ＰＣＲ ４２ ｶﾒﾗ")).unwrap();
    let finds =
        || ["pcr", "42", "カメラ"].map(|word| store.matching(&format!("\"{}\"", searchable(word))).unwrap().len());
    assert_eq!(finds(), [1; 3]);
    let unfolded = "UPDATE message_words SET text = 'ＰＣＲ ４２ ｶﾒﾗ'; DROP TABLE shared_sessions;
        ALTER TABLE sessions DROP COLUMN named; PRAGMA user_version = 7";
    store.db().execute_batch(unfolded).unwrap();
    assert_eq!(finds(), [0; 3]);
    migrate(&mut store.db()).unwrap();
    assert_eq!(finds(), [1; 3]);
}
