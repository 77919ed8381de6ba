//! The lists of `lexicon.toml`.

use std::collections::HashMap;
use std::sync::LazyLock;

static LISTS: LazyLock<HashMap<String, Vec<String>>> = LazyLock::new(|| {
    let lists: HashMap<String, String> = toml::from_str(include_str!("lexicon.toml")).expect("a fixed file");
    lists.into_iter().map(|(name, items)| (name, items.split(',').map(|item| item.trim().into()).collect())).collect()
});

pub fn list(name: &str) -> &'static [String] {
    &LISTS[name]
}

pub fn listed(name: &str, word: &str) -> bool {
    list(name).contains(&word.to_lowercase())
}

pub fn is_stop_word(word: &str) -> bool {
    listed("common", word)
}
