use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use super::*;
use crate::testing::{Folder, assert_has, failure};

fn store(folder: &Folder) -> Checkpoints {
    Checkpoints {
        folder: folder.root.path().join("home/checkpoints"),
        workspace: folder.path(""),
        skipped: Vec::new(),
        max_bytes: 1_000_000,
    }
}

fn act(store: &Checkpoints, turn: i64, work: impl FnOnce()) {
    act_in(store, "s", turn, work);
}

fn act_in(store: &Checkpoints, session: &str, turn: i64, work: impl FnOnce()) {
    store.take(vec![store.workspace.clone()]).unwrap().around(session, turn, work).unwrap().1.unwrap();
}

fn forced() -> Undo {
    Undo { force: true, ..Undo::default() }
}

fn damage(store: &Checkpoints, text: &str) {
    let copy = store.blobs().all().find(|(_, path, _)| fs::read(path).unwrap() == text.as_bytes()).unwrap();
    fs::write(copy.1, "rot").unwrap();
}

/// Every path's kind and mode, and its bytes or target.
fn picture(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let entries =
        ignore::WalkBuilder::new(root).standard_filters(false).build().map(|entry| entry.unwrap().into_path());
    let bytes = |path: &Path| {
        path.read_link()
            .map(|target| target.into_os_string().into_vec())
            .or_else(|_| fs::read(path))
            .unwrap_or_default()
    };
    entries.map(|path| (path.clone(), (path.symlink_metadata().unwrap().mode(), bytes(&path)))).collect()
}

/// One edit, move, deletion or the like, which may well fail.
fn disturb(root: &Path, random: &mut fastrand::Rng) {
    let mut name =
        || root.join((0..random.usize(1..4)).map(|_| ["a", "b c", ".d", "漢"][random.usize(..4)]).collect::<PathBuf>());
    let (path, other) = (name(), name());
    drop(match random.u8(..9) {
        0..3 => fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| fs::write(&path, vec![random.u8(..); random.usize(..4) * 20_000])),
        3 => fs::rename(path, other),
        4 => fs::remove_file(path),
        5 => fs::remove_dir_all(path),
        6 => fs::create_dir_all(path),
        7 => symlink(other, path),
        _ => fs::set_permissions(path, PermissionsExt::from_mode(0o700 | random.u32(..0o100))),
    });
}

#[test]
fn any_run_of_changes_is_taken_back_turn_by_turn_and_byte_for_byte() {
    let mut undone = 0;
    for seed in 0..60 {
        let (folder, mut random) = (Folder::new(&[]), fastrand::Rng::with_seed(seed));
        let (store, root, mut pictures) =
            (Checkpoints { max_bytes: 100_000_000, ..store(&folder) }, folder.path(""), Vec::new());
        (0..25).for_each(|_| disturb(&root, &mut random));
        for turn in 0..3 {
            let (before, records) = (picture(&root), store.files("record").len());
            (0..3).for_each(|_| act(&store, turn, || (0..6).for_each(|_| disturb(&root, &mut random))));
            pictures.extend((store.files("record").len() > records).then_some(before));
        }
        for before in pictures.into_iter().rev() {
            assert_eq!(store.undo(&Undo::default()).unwrap().unwrap().kept, BTreeMap::new(), "seed {seed}");
            assert!(picture(&root) == before, "seed {seed}");
            undone += 1;
        }
        assert!(store.undo(&Undo::default()).unwrap().is_none());
    }
    assert!(undone > 150);
}

#[test]
fn what_the_user_has_edited_since_stays_unless_forced() {
    let folder = Folder::new(&[("a", "1"), ("b", "1"), (".git/HEAD", "1")]);
    let store = store(&folder);
    act(&store, 1, || ["a", "b", "new/c", ".git/HEAD"].iter().for_each(|name| folder.write(name, "2")));
    ["b", "new/mine"].iter().for_each(|name| folder.write(name, "3"));
    assert_eq!(Vec::from_iter(store.undo(&Undo::default()).unwrap().unwrap().kept.into_keys()), ["b", "new"]);
    assert_eq!(["a", "b", "new/mine", ".git/HEAD"].map(|name| folder.read(name)), ["1", "3", "3", "2"]);
    assert!(store.undo(&Undo::default()).unwrap().is_none() && !folder.path("new/c").exists());
    store.undo(&forced()).unwrap();
    assert_eq!(["b", "new/mine"].map(|name| folder.read(name)), ["1", "3"]);
}

#[test]
fn after_a_crash_what_is_gone_comes_back() {
    let folder = Folder::new(&[("a", "1"), ("b", "1")]);
    let store = store(&folder);
    let crash = || {
        fs::remove_file(folder.path("a")).unwrap();
        folder.write("b", "2");
        std::panic::resume_unwind(Box::new(()));
    };
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| act(&store, 1, crash))).is_err());
    assert_has(&store.undo(&Undo::default()).unwrap().unwrap().kept["b"], "unknown");
    assert_eq!(["a", "b"].map(|name| folder.read(name)), ["1", "2"]);
}

#[test]
fn the_store_keeps_to_its_cap_and_the_latest_turn() {
    let folder = Folder::new(&[]);
    let store = store(&folder);
    for turn in 0..20 {
        act(&store, turn, || folder.write("big", vec![turn as u8; 900_000]));
        assert!(store.blobs().all().map(|blob| blob.2).sum::<u64>() <= STORE_SHARE * store.max_bytes);
    }
    store.undo(&Undo::default()).unwrap();
    assert_eq!(fs::read(folder.path("big")).unwrap()[0], 18);
    folder.write("more", vec![0; 200_000]);
    assert_has(&failure(store.take(vec![folder.path("")])), "over 1 MB");
}

#[test]
fn a_conversation_takes_back_its_own_whole_turn_and_no_other_s() {
    let folder = Folder::new(&[]);
    let store = store(&folder);
    for (session, turn, name) in [("ann", 1, "a1"), ("bo", 2, "b1"), ("ann", 1, "a2"), ("bo", 2, "b2")] {
        act_in(&store, session, turn, || folder.write(name, "new"));
    }
    let (own, before) = (Undo { session: Some("ann".into()), ..Undo::default() }, picture(&folder.path("")));
    let plan = store.undo(&Undo { dry_run: true, ..own.clone() }).unwrap().unwrap();
    assert!(plan.told(false) == "Will remove a1, a2." && picture(&folder.path("")) == before);
    assert_eq!(store.undo(&own).unwrap().unwrap().told(false), "Removed a1, a2.");
    assert!(store.undo(&own).unwrap().is_none());
    assert_eq!(["a1", "a2", "b1", "b2"].map(|name| folder.path(name).exists()), [false, false, true, true]);
}

#[test]
fn nothing_goes_while_a_file_that_the_turn_took_away_cannot_come_back() {
    type Obstruct = fn(&Folder, &Checkpoints);
    let obstacles: [(Obstruct, &str); 3] = [
        (|folder, _| folder.write("in/a", "mine"), "another file has its name"),
        (|_, store| damage(store, "precious"), "damaged"),
        (|folder, _| fs::remove_dir(folder.path("in")).and_then(|()| symlink("/", folder.path("in"))).unwrap(), "link"),
    ];
    for (obstruct, reason) in obstacles {
        let folder = Folder::new(&[("in/a", "precious"), ("c", "1")]);
        let store = store(&folder);
        // What it held lives on in another form, and by another action.
        act(&store, 1, || fs::rename(folder.path("in/a"), folder.path("b")).unwrap());
        act(&store, 1, || {
            [("b", "precious, packed"), ("c", "2")].iter().for_each(|(name, text)| folder.write(name, text))
        });
        obstruct(&folder, &store);
        let before = picture(&folder.path(""));
        for _ in 0..2 {
            let undone = store.undo(&Undo::default()).unwrap().unwrap();
            assert_has(&undone.blocked["in/a"], reason);
            assert!(undone.refused && picture(&folder.path("")) == before, "{reason}");
        }
        let undone = store.undo(&forced()).unwrap().unwrap();
        let kept = if undone.blocked.is_empty() { "in/a" } else { "b" };
        assert!(folder.read(kept).starts_with("precious") && folder.read("c") == "1", "{reason}");
    }
}

#[test]
fn a_refused_undo_goes_through_once_the_name_is_free() {
    let folder = Folder::new(&[("a", "precious")]);
    let store = store(&folder);
    act(&store, 1, || {
        fs::rename(folder.path("a"), folder.path("b")).unwrap();
        folder.write("a", "fresh");
    });
    folder.write("a", "mine");
    assert!(store.undo(&Undo::default()).unwrap().unwrap().refused && folder.read("b") == "precious");
    folder.write("a", "fresh");
    assert_eq!(store.undo(&Undo::default()).unwrap().unwrap().told(false), "Restored a.\nRemoved b.");
    assert_eq!(folder.read("a"), "precious");
}

#[test]
fn a_new_checkpoint_makes_a_damaged_copy_anew() {
    for is_indexed in [false, true] {
        let folder = Folder::new(&[("a", "precious")]);
        let store = store(&folder);
        let entries = store.take(vec![store.workspace.clone()]).unwrap().before;
        let files = entries.iter().filter(|entry| is_indexed && entry.state.kind == Kind::File);
        let index: Index =
            files.map(|it| (it.stamp, (it.state.hash, store.blobs().stamp(it.state.hash).unwrap()))).collect();
        save(&store.folder.join(store.key() + ".index"), &index).unwrap();
        damage(&store, "precious");
        act(&store, 1, || fs::remove_file(folder.path("a")).unwrap());
        store.undo(&Undo::default()).unwrap();
        assert_eq!(folder.read("a"), "precious");
    }
}

#[test]
fn a_forgotten_thing_leaves_the_copies_and_every_turn_can_still_be_undone() {
    let folder = Folder::new(&[("a", "one"), ("untouched", "a secret")]);
    let store = store(&folder);
    act(&store, 1, || folder.write("a", "two secret"));
    act(&store, 2, || folder.write("a", "three"));
    for dry_run in [true, false] {
        assert_eq!(Vec::from_iter(store.redact(&|text| text.replace("secret", "-"), dry_run).unwrap()), ["a"]);
        let holds = store.blobs().all().any(|(_, path, _)| fs::read_to_string(path).unwrap().contains("secret"));
        assert_eq!(holds, dry_run);
    }
    for text in ["two -", "one"] {
        store.undo(&Undo::default()).unwrap();
        assert_eq!([folder.read("a"), folder.read("untouched")], [text, "a secret"]);
    }
}

#[test]
fn a_secret_is_kept_only_if_the_action_changed_it() {
    let key = "-----BEGIN PRIVATE KEY-----\nMIIEow\n";
    let folder = Folder::new(&[(".env", "PIN=sesame42"), ("deploy", key), ("a.txt", "a")]);
    let store = store(&folder);
    let kept = || store.blobs().all().map(|(_, path, _)| fs::read_to_string(path).unwrap()).collect::<Vec<_>>();
    store.lock().and_then(|_| store.blobs().keep(&folder.path(".env"), Kind::File)).unwrap();
    act(&store, 1, || folder.write("a.txt", "b"));
    assert_eq!(kept(), ["a"]);
    act(&store, 2, || fs::remove_file(folder.path(".env")).unwrap());
    assert!(!kept().concat().contains("MIIEow"));
    store.undo(&Undo::default()).unwrap();
    assert_eq!(folder.read(".env"), "PIN=sesame42");
}
