use super::*;

#[test]
fn hand_edited_notes_load_whole_and_the_profiles_follow_them() {
    let home = TempDir::new().unwrap();
    let (memory, long) = (testing::memory(home.path(), ""), "x".repeat(3000));
    std::fs::create_dir_all(&memory.folder).unwrap();
    std::fs::write(
        memory.path(Target::User),
        format!("\u{feff}Ada\r\nbinds books § fast\r\n§\r\n\r\n§ \r\n{long}\r\n§\r\n{long}\r\n"),
    )
    .unwrap();
    assert_eq!(memory.notes(Target::User).unwrap(), ["Ada\nbinds books § fast", &long]);
    assert_eq!(memory.matching("who binds books?", &mut drop).unwrap().len(), 1);
    std::fs::write(memory.path(Target::User), "Bo").unwrap();
    assert!(memory.matching("who binds books?", &mut drop).unwrap().is_empty());
}

#[test]
fn a_full_file_gives_up_its_oldest_entries_whole_to_the_profiles() {
    let home = TempDir::new().unwrap();
    let (memory, mut notices) = (testing::memory(home.path(), ""), 0);
    let entries: Vec<_> =
        (0..40).map(|number| format!("Shelf {number} holds the jars that were filled in week {number}.")).collect();
    entries.iter().for_each(|entry| memory.note(Target::User, entry, &mut |_| notices += 1).unwrap());
    let (kept, (length, limit)) = (memory.notes(Target::User).unwrap(), memory.fullness(Target::User).unwrap());
    assert!(length <= limit && entries.ends_with(&kept) && notices == 40 - kept.len() && notices > 0);
    assert_eq!(memory.current().unwrap().into_iter().map(|profile| profile.belief).collect::<Vec<_>>(), entries);
}

#[test]
fn notes_added_from_two_chats_at_once_all_stay() {
    let home = TempDir::new().unwrap();
    std::thread::scope(|scope| {
        for chat in 0..2 {
            let memory = testing::memory(home.path(), "");
            scope.spawn(move || {
                (0..15).for_each(|number| memory.note(Target::Memory, &format!("{chat} {number}"), &mut drop).unwrap())
            });
        }
    });
    let memory = testing::memory(home.path(), "");
    assert_eq!((memory.notes(Target::Memory).unwrap().len(), memory.current().unwrap().len()), (30, 30));
}
