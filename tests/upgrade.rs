//! A home as the first release left it opens whole.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::home::Home;

fn write_database(path: &Path) {
    let (root, db) = (Path::new(env!("CARGO_MANIFEST_DIR")), rusqlite::Connection::open(path).unwrap());
    let steps = (1..=6).map(|step| format!("src/base/store/migrations/{step}.sql"));
    for name in steps.chain(["tests/fixtures/state-6.sql".into()]) {
        db.execute_batch(&std::fs::read_to_string(root.join(name)).unwrap()).unwrap();
    }
}

/// The checkpoint of a move of old.log to new.log. A record has whole paths, so it is spelled out here field by field.
fn write_checkpoint(home: &Home) {
    let (work, hash) = (home.path("work").canonicalize().unwrap().display().to_string(), xxh3_128(b"900 degrees"));
    let (key, file) = (xxh3_64(work.as_bytes()), |name| vec![(format!("{work}/{name}"), (0u32, 0o644u32, hash))]);
    let record = ("kiln2345", 3i64, vec![&work], file("old.log"), Some(file("new.log")), false);
    let keep = |name: String, bytes: Vec<u8>| std::fs::write(home.path("home/checkpoints").join(name), bytes).unwrap();
    keep(format!("{key:016x}-01583053260000000000.record"), postcard::to_stdvec(&record).unwrap());
    keep(format!("{key:016x}.index"), postcard::to_stdvec(&HashMap::from([(7u64, hash)])).unwrap());
    keep(format!("copies/{hash:032x}"), b"900 degrees".into());
    home.write("work/new.log", "900 degrees");
    std::fs::set_permissions(home.path("work/new.log"), PermissionsExt::from_mode(0o644)).unwrap();
}

#[test]
fn a_database_of_version_6_its_backup_and_its_checkpoints_open_whole() {
    let home = Home::new();
    for folder in ["memories", "backups", "checkpoints/copies"] {
        std::fs::create_dir_all(home.path("home").join(folder)).unwrap();
    }
    ["home/state.db", "home/backups/state-2020-03-08.db"].iter().for_each(|name| write_database(&home.path(name)));
    home.write("home/memories/MEMORY.md", "the kiln is electric.\n§\n[forgotten]");
    home.write("home/config.toml", "[tools]\ntoolsets = [\"tables\"]\nallow = [\"query_csv\"]");
    let step = "{tool: query_csv, input: {path: loads.csv, operation: sum, column: pots}}";
    home.write("home/skills/pots.yaml", &format!("description: Add up the pots\ncues: [pots]\nsteps: [{step}]"));
    home.write("work/loads.csv", "day,pots\nMon,14\nTue,9\n");
    write_checkpoint(&home);
    home.json(&["cron", "run", "upkeep"]).done();
    let sessions = home.json(&["session", "list"]).done();
    assert_eq!(json!([sessions[0]["title"], sessions[1]["messages"]]), json!(["今天的新闻", 4]));
    assert_eq!(home.json(&["cron", "history", "job234"]).done()[0]["output"], "No news.");
    assert_eq!(home.json(&["memory", "show"]).done()["memory"], json!(["the kiln is electric."]));
    let profiles = home.json(&["honcho", "list", "--all"]).done();
    assert_eq!(json!([profiles[0]["pinned"], profiles[0]["sources"], profiles[1]]), json!([true, [1], null]));
    assert_eq!(home.json(&["undo", "--session", "kiln"]).done()["removed"], json!(["new.log"]));
    assert_eq!(home.read("work/old.log"), "900 degrees");
    assert_eq!(home.json(&["memory", "forget", "the kiln is electric"]).done()["erased"]["backups"], 2);
    assert!(home.holders("electric").is_empty() && home.holders("rename the log").len() == 3);
    assert_eq!(home.json(&["skill", "run", "pots"]).done()["output"], "The total pots is 23.");
}
