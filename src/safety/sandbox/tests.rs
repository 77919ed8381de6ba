use std::os::unix::fs::symlink;
use std::time::Duration;

use super::*;
use crate::base::protocol::{Access, Permit};
use crate::testing::{Folder, assert_has, failure};

fn under(access: Access, folder: &Folder, script: &str, seconds: u64) -> (String, Ending) {
    run(script, &folder.path(""), &Permit { access, time: Duration::from_secs(seconds), ..Permit::default() }).unwrap()
}

fn shell(folder: &Folder, script: &str, seconds: u64) -> (String, Ending) {
    under(Access { writable: vec![folder.path("")], ..Access::default() }, folder, script, seconds)
}

/// Waits for the process whose id was printed to be gone, or to be only a zombie.
fn assert_ended(output: &str) {
    let is_gone = || {
        let state =
            std::process::Command::new("ps").args(["-o", "stat=", "-p", output.trim()]).output().unwrap().stdout;
        std::thread::sleep(Duration::from_millis(20));
        state.first().is_none_or(|state| *state == b'Z')
    };
    assert!((0..250).any(|_| is_gone()), "{output} still runs");
}

#[test]
fn no_path_leads_out_of_the_workspace() {
    let folder = Folder::new(&[("sub/a.txt", "")]);
    let outside = folder.root.path().join("outside.txt");
    std::fs::write(&outside, "").unwrap();
    for (target, name) in
        [("../outside.txt", "link"), ("../new.txt", "dangling"), ("..", "up"), ("loop", "loop"), ("sub/a.txt", "inner")]
    {
        symlink(target, folder.path(name)).unwrap();
    }
    let workspace = &folder.cx.workspace;
    for path in
        ["../outside.txt", "sub/../../x", "link", "dangling", "up/new/x", "nowhere/../link", outside.to_str().unwrap()]
    {
        assert_has(&failure(workspace.resolve(path)), "outside the workspace");
    }
    assert_has(&failure(workspace.resolve("loop")), "loop of links");
    assert_eq!(workspace.resolve("inner").unwrap(), folder.path("sub/a.txt"));
    assert_eq!(workspace.list(workspace.root()).files, ["inner", "sub/a.txt"]);
}

#[test]
fn file_tools_never_open_a_home_that_is_inside_the_workspace() {
    let folder = Folder::new(&[("own/state.db", ""), ("own/config.toml", ""), ("a.txt", "")]);
    let workspace = Workspace::new(&folder.path(""), &folder.path("own")).unwrap();
    assert_has(&failure(workspace.resolve("own/state.db")), "Hestia's own folder");
    assert_eq!(workspace.list(workspace.root()).files, ["a.txt"]);
}

#[test]
fn a_command_writes_only_in_the_workspace_and_its_temporary_folder() {
    let folder = Folder::new(&[]);
    let outside = folder.root.path().join("outside.txt");
    std::fs::write(&outside, "kept").unwrap();
    assert_eq!(
        shell(&folder, "echo a > a.txt && echo b > $TMPDIR/b && cat a.txt $TMPDIR/b 2>/dev/null", 30).0,
        "a\nb\n"
    );
    for script in [
        "echo x > ../outside.txt",
        "rm ../outside.txt",
        "ln -s ../outside.txt l && echo x >> l",
        "mv ../outside.txt .",
        "touch ../new",
    ] {
        assert_ne!(shell(&folder, script, 30).1, Ending::Exited(Some(0)), "{script}");
    }
    assert_eq!(std::fs::read_to_string(outside).unwrap(), "kept");
}

#[test]
fn a_command_has_no_network() {
    let (folder, listener) = (Folder::new(&[]), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let script = format!("echo hi > /dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
    assert_has(&shell(&folder, &script, 30).0, "not permitted");
    assert_eq!(under(Access { network: true, ..Access::default() }, &folder, &script, 30).1, Ending::Exited(Some(0)));
}

#[test]
fn a_hidden_folder_cannot_be_read_by_any_name() {
    let folder = Folder::new(&[("a.txt", "open\n"), ("deep/keys/id", "private\n"), ("deep/b.txt", "near\n")]);
    symlink("deep/keys", folder.path("link")).unwrap();
    let access = Access { hidden: vec![folder.path("deep/keys")], ..Access::default() };
    let script = "cat a.txt deep/b.txt deep/keys/id link/id /proc/$PPID/environ 2>/dev/null; ln deep/keys/id $TMPDIR/x 2>/dev/null && cat $TMPDIR/x";
    assert_eq!(under(access, &folder, script, 30).0, "open\nnear\n");
}

#[test]
fn neither_a_background_child_nor_a_timeout_leaves_a_process() {
    let folder = Folder::new(&[]);
    for (script, seconds, ending) in
        [("sleep 999 & echo $!", 60, Ending::Exited(Some(0))), ("sleep 999 & echo $!; wait", 1, Ending::TimedOut)]
    {
        let (output, ended) = shell(&folder, script, seconds);
        assert_eq!(ended, ending);
        assert_ended(&output);
    }
}

#[test]
fn endless_output_is_stopped_and_its_cut_is_marked() {
    let (output, ending) = shell(&Folder::new(&[]), "yes", 120);
    assert!(ending == Ending::TooMuchOutput && output.len() < 2_000_000 && output.contains("were not kept"));
}

#[test]
fn modes_owners_and_times_change_only_where_a_command_may_write() {
    use std::os::unix::fs::MetadataExt;
    let folder = Folder::new(&[("a", "")]);
    let outside = folder.root.path().join("outside");
    std::fs::write(&outside, "").unwrap();
    symlink("../outside", folder.path("link")).unwrap();
    let facts =
        |path: &std::path::Path| path.metadata().map(|it| (it.mode() & 0o777, it.mtime(), it.ctime_nsec())).unwrap();
    let before = facts(&outside);
    for script in [
        "chmod 700 ../outside",
        "chmod 700 link",
        "chown $(id -u) ../outside",
        "touch -c -d 2001-01-01 link",
        "python3 -c 'import os; os.fchmod(os.open(\"link\", os.O_RDONLY), 0o700)'",
    ] {
        assert_ne!(shell(&folder, script, 30).1, Ending::Exited(Some(0)), "{script}");
    }
    let script =
        "chmod 741 a && touch -d @86400 a && chown $(id -u) a && touch -h link && cp -a a link $TMPDIR && cp -p a b";
    assert_eq!(shell(&folder, script, 30), (String::new(), Ending::Exited(Some(0))));
    let (mode, time, _) = facts(&folder.path("b"));
    assert_eq!((facts(&outside), mode, time), (before, 0o741, 86_400));
}
