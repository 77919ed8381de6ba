//! A consistent copy of a profile, taken while it is in use.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use heck::ToShoutySnakeCase;

use crate::agent::mcp;
use crate::app::App;
use crate::base::archive::files_under;
use crate::base::config::{self, Paths, private_file, private_folder};
use crate::base::secrets::{self, Mask};
use crate::base::store::Store;
use crate::base::text;

/// What `--clone` takes.
pub const SETTINGS: [&str; 6] = ["config.toml", "rules.toml", "hooks.toml", "mcp.json", "SOUL.md", "prompts"];
/// What each user has.
const OWN: [&str; 4] = ["memories", "skills", "library", "workspace"];
pub const DATABASE: &str = "state.db";

/// Whether a path in a profile is of something that is kept. Caches, logs, checkpoints and other profiles are not.
pub fn is_kept(name: &str) -> bool {
    let is_kept = match name.split('/').collect::<Vec<_>>()[..] {
        ["users", user, part, _, ..] => OWN.contains(&part) && Paths::user_name(user).is_ok(),
        ["secrets", key] => key != "server",
        [part, ..] => SETTINGS.contains(&part) || OWN[..3].contains(&part) || name == DATABASE,
        [] => false,
    };
    is_kept && !name.ends_with("/.lock")
}

/// The files of a profile that are kept and `wanted`.
pub fn files(profile: &Path, wanted: impl Fn(&str) -> bool) -> Result<BTreeMap<String, PathBuf>> {
    let users = std::fs::read_dir(profile.join("users")).into_iter().flatten().flatten();
    let users = users.flat_map(|user| OWN.map(|part| format!("users/{}/{part}", user.file_name().to_string_lossy())));
    let mut all = BTreeMap::new();
    for part in SETTINGS.iter().chain(&OWN).chain(&["secrets", DATABASE]).map(|part| part.to_string()).chain(users) {
        all.extend(
            files_under(&profile.join(&part), &part)?.into_iter().filter(|(name, _)| is_kept(name) && wanted(name)),
        );
    }
    Ok(all)
}

pub fn take(profile: &Path, to: &Path, wanted: impl Fn(&str) -> bool) -> Result<()> {
    private_folder(to)?;
    for (name, path) in files(profile, wanted)? {
        let target = to.join(&name);
        private_folder(target.parent().unwrap_or(to))?;
        private_file(&target)?;
        match name.as_str() {
            DATABASE => Store::open(&path, "", &mut drop)?.copy_to(&target)?,
            _ => drop(std::fs::copy(&path, target).with_context(|| format!("Cannot copy {}", path.display()))?),
        }
    }
    Ok(())
}

/// Has the settings and the library in `folder` name `new` where they named `old`.
pub fn relocate(folder: &Path, old: &str, new: &Path) -> Result<()> {
    let (new, path) = (config::real_path(new)?.display().to_string(), folder.join("config.toml"));
    if let Some(text) = path.exists().then(|| config::read(&path)).transpose()? {
        let [before, after] = [old, &new].map(|folder| format!("file://{}/secrets/", folder.replace('\\', "/")));
        let moved = text.replace(&before, &after);
        config::replace(&path, moved.as_bytes())?;
    }
    if folder.join(DATABASE).exists() {
        Store::open(&folder.join(DATABASE), "", &mut drop)?.relocate(old, &new)?;
    }
    Ok(())
}

/// Puts `${NAME}` in the place of each secret value of a server's, and gives those names.
pub fn withhold(server: &str, settings: &mut mcp::Settings, mask: &Mask) -> Vec<String> {
    let mut names = Vec::new();
    let mut hide = |name: String, value: &mut String| *value = format!("${{{}}}", names.push_mut(name));
    let is_secret = |key: &str, value: &str| {
        !value.contains("${") && (secrets::is_variable(&key.to_shouty_snake_case(), value) || mask.sure(value) != value)
    };
    let own = |key: &str| format!("{server} {key}").to_shouty_snake_case();
    settings
        .env
        .iter_mut()
        .filter(|(key, value)| is_secret(key, value))
        .for_each(|(key, value)| hide(key.clone(), value));
    let is_login =
        |key: &str, value: &str| is_secret(if key.eq_ignore_ascii_case("authorization") { "auth" } else { key }, value);
    settings
        .headers
        .iter_mut()
        .filter(|(key, value)| is_login(key, value))
        .for_each(|(key, value)| hide(own(key), value));
    settings
        .url
        .iter_mut()
        .filter(|url| is_secret(url.split_once('?').map_or("", |cut| cut.1), url))
        .for_each(|url| hide(own("url"), url));
    let mut flag = String::new();
    for (at, word) in settings.args.iter_mut().enumerate() {
        let named = word.split_once('=').map_or(flag, |(key, _)| key.to_owned());
        flag = if word.starts_with('-') && !word.contains('=') { word.clone() } else { String::new() };
        if flag.is_empty() && is_secret(&named, word) {
            hide(own(&format!("argument {}", at + 1)), word);
        }
    }
    names
}

/// Whether the library has read a key in a document.
pub fn has_key(store: &Store, path: &str, mask: &Mask) -> bool {
    store.passages_of(path, u32::MAX).map_or(true, |all| all.iter().any(|own| mask.sure(&own.text) != own.text))
}

/// A file's bytes with its keys masked, or `None` if it has to be left out. `is_holder` says that a parser has found one in it.
pub fn without_keys(name: &str, bytes: &[u8], is_holder: bool, mask: &Mask) -> Option<Vec<u8>> {
    match text::decode(bytes) {
        _ if secrets::is_named_as_one(&Path::new("/").join(name)) => None,
        Ok((text, _)) if mask.sure(&text) != text => Some(mask.sure(&text).into_bytes()),
        _ => (!is_holder).then(|| bytes.to_vec()),
    }
}

/// Takes the secrets out of a copy, and says what has gone.
pub fn sanitize(copy: &App, mask: &Mask) -> Result<Vec<String>> {
    let (paths, mut gone) = (&copy.paths, Vec::new());
    for (name, settings) in mcp::load(&paths.mcp())? {
        let mut settings = settings.with_context(|| format!("The MCP server {name}"))?;
        let names = withhold(&name, &mut settings, mask);
        if !names.is_empty() {
            mcp::set(&paths.mcp(), &name, None).and_then(|()| mcp::set(&paths.mcp(), &name, Some(&settings)))?;
            gone.push(format!("The keys of the MCP server {name}, which now takes them from {}", names.join(", ")));
        }
    }
    let mut holders = Vec::new();
    for user in copy.store(&mut drop)?.users()? {
        let memory = copy.as_user(&user)?.records(&mut drop)?;
        for source in memory.store.sources()? {
            let documents = memory.store.documents(&source.path)?.into_iter().map(|filed| filed.path);
            let own: Vec<_> = documents.filter(|path| has_key(&memory.store, path, mask)).collect();
            let ids: Vec<_> = memory.store.stamps(&source.path)?.into_values().map(|(id, _)| id).collect();
            memory.store.discard(&ids, |path| own.iter().any(|own| own == path))?;
            holders.extend(own);
        }
        let masked = memory.mask(&|text| mask.sure(text))?;
        gone.extend((masked > 0).then(|| format!("Keys in {}", text::count(masked, "message"))));
    }
    gone.extend(holders.iter().map(|path| format!("The library's index of {path}, which has a key")));
    for (name, path) in files(&paths.profile, |name| name != DATABASE && name != "mcp.json")? {
        let (bytes, is_holder) = (std::fs::read(&path)?, holders.iter().any(|own| Path::new(own).ends_with(&name)));
        match without_keys(&name, &bytes, is_holder, mask).filter(|_| !name.starts_with("secrets/")) {
            Some(clean) if clean == bytes => {}
            Some(clean) => std::fs::write(&path, clean).map(|()| gone.push(format!("A key in {name}")))?,
            None => std::fs::remove_file(path).map(|()| gone.push(name))?,
        }
    }
    copy.store(&mut drop)?.vacuum()?;
    Ok(gone)
}
