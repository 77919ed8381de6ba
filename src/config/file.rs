//! Reading and changing `config.toml`.

use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;
use toml_edit::{DocumentMut, Item};

use super::{Config, private_folder};

impl Config {
    /// Reads the file, or gives the defaults if there is none.
    pub fn load(path: &Path) -> Result<Self> {
        parse(&read(path)?).map_err(|error| anyhow!("{} needs correcting. {error:#}", path.display()))
    }

    /// Every setting as a dotted key and its value, which is null if unset.
    pub fn entries(&self) -> Result<Vec<(String, Value)>> {
        // Going through text keeps an f32 such as 0.1 from growing digits.
        let tables: serde_json::Map<String, Value> = serde_json::from_str(&serde_json::to_string(self)?)?;
        let mut entries = Vec::new();
        for (name, value) in tables {
            match value {
                Value::Object(table) => entries.extend(table.into_iter().map(|(key, v)| (format!("{name}.{key}"), v))),
                value => entries.push((name, value)),
            }
        }
        Ok(entries)
    }

    pub fn get(&self, key: &str) -> Result<Value> {
        let entries = self.entries()?;
        if let Some((_, value)) = entries.iter().find(|(name, _)| name == key) {
            return Ok(value.clone());
        }
        let keys = || entries.iter().map(|(name, _)| name.as_str());
        match keys().find(|name| name.ends_with(&format!(".{key}"))).or_else(|| crate::text::closest(key, keys())) {
            Some(near) => bail!("There is no setting {key}. Did you mean {near}?"),
            None => bail!("There is no setting {key}. `hestia config show` lists them."),
        }
    }
}

fn read(path: &Path) -> Result<String> {
    match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        bytes => Ok(crate::text::decode(&bytes.with_context(|| format!("Cannot read {}", path.display()))?)?.0),
    }
}

fn parse(text: &str) -> Result<Config> {
    let config: Config = toml::from_str(text)?;
    config.check()?;
    Ok(config)
}

/// Sets one key, or removes it if `value` is `None`. Comments stay, and a bad value changes nothing.
pub fn set(path: &Path, key: &str, value: Option<&str>, check: impl Fn(&Config) -> Result<()>) -> Result<()> {
    Config::default().get(key)?;
    let folder = path.parent().context("The config file has no folder")?;
    private_folder(folder)?;
    let lock = std::fs::File::create(folder.join("config.lock"))?;
    lock.lock()?;
    let mut document: DocumentMut =
        read(path)?.parse().map_err(|error| anyhow!("{} needs correcting. {error}", path.display()))?;
    let (table, name) = match key.split_once('.') {
        Some((table, name)) => (document.entry(table).or_insert(toml_edit::table()), name),
        None => (document.as_item_mut(), key),
    };
    let table = table.as_table_like_mut().with_context(|| format!("{key} is not inside a table. Correct the file."))?;
    match value {
        None => drop(table.remove(name)),
        Some(text) => {
            let mut new = text.parse::<toml_edit::Value>().unwrap_or_else(|_| text.into());
            let slot = table.entry(name).or_insert(Item::None);
            if let Some(old) = slot.as_value() {
                *new.decor_mut() = old.decor().clone();
            }
            *slot = Item::Value(new);
        }
    }
    let text = document.to_string();
    parse(&text).and_then(|config| check(&config)).map_err(|error| anyhow!("{key} was not changed. {error:#}"))?;
    // A config that is a link into a dotfiles folder stays a link.
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let mut file = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(folder))?;
    file.write_all(text.as_bytes()).with_context(|| format!("Cannot write {}", path.display()))?;
    file.persist(target)?;
    Ok(())
}
