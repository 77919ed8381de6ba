use super::*;

fn packed(folder: &Path) -> Vec<u8> {
    std::fs::create_dir(folder.join("in")).unwrap();
    std::fs::write(folder.join("in").join("long".repeat(40)), "one").unwrap();
    std::fs::write(folder.join("in/二"), "two").unwrap();
    let mut bytes = Vec::new();
    pack(&mut bytes, "bundle", Value::Null, &files_under(&folder.join("in"), "top").unwrap(), &mut drop).unwrap();
    bytes
}

#[test]
fn any_flipped_missing_or_added_byte_is_refused() {
    let mut bytes = packed(tempfile::tempdir().unwrap().path());
    let check = |bytes: &[u8]| verify(bytes, "bundle", 0, &mut drop);
    assert_eq!(check(&bytes).unwrap().files.len(), 2);
    for at in 0..bytes.len() {
        bytes[at] ^= 1;
        assert!(check(&bytes).is_err() && check(&bytes[..at]).is_err(), "{at}");
        bytes[at] ^= 1;
    }
    assert!(check(&[&bytes[..], &[0]].concat()).is_err());
    assert!(verify(&bytes[..], "profile", 0, &mut drop).unwrap_err().to_string().contains("hestia bundle import"));
}

#[test]
fn a_path_that_escapes_and_a_link_are_refused() {
    let cases = [("../x", tar::EntryType::Regular), ("/x", tar::EntryType::Regular), ("x", tar::EntryType::Symlink)];
    for ((name, kind), cause) in cases.into_iter().zip(["leads out", "leads out", "not a plain file"]) {
        let mut header = header(0, false);
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_cksum();
        assert!(verify(&header.as_bytes()[..], "bundle", 0, &mut drop).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn parts_join_again_and_a_missing_one_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let (bytes, path) = (packed(folder.path()), folder.path().join("lab.tar"));
    let mut parts = Parts::new(&path, Some(2000)).unwrap();
    parts.write_all(&bytes).unwrap();
    let paths = parts.finish(true).unwrap();
    assert!(paths.len() > 2 && paths.iter().all(|part| part.metadata().unwrap().len() <= 2000));
    let manifest = verify(join(&path).unwrap().0, "bundle", 0, &mut drop).unwrap();
    unpack(join(&paths[1]).unwrap().0, &manifest, |name| Some((folder.path().join(name), false)), &mut drop).unwrap();
    assert!(manifest.files["top/二"].is_at(&folder.path().join("top/二")));
    std::fs::remove_file(&paths[1]).unwrap();
    assert!(join(&path).err().unwrap().to_string().contains("lab.tar.002"));
}
