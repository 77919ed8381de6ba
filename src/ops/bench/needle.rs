//! Whether a model finds codes that are spread through a long text.

use anyhow::Result;
use serde_json::json;

use super::stats::Share;
use crate::base::prompt::Prompts;
use crate::base::protocol::{Message, Model, Offer, Request, Role};

const LOCKERS: [&str; 10] = ["red", "green", "blue", "yellow", "black", "white", "orange", "purple", "grey", "brown"];
/// What a code's sentence takes.
const NEEDLE_TOKENS: usize = 16;

/// The text is read once, and each code is then asked for in turn.
pub fn recall(model: &dyn Model, prompts: &Prompts, text: &str, depth: usize, count: usize) -> Result<Share> {
    let (lockers, mut random) = (&LOCKERS[..count.min(LOCKERS.len())], fastrand::Rng::with_seed(depth as u64));
    let mut words = text.split_inclusive(|c: char| c.is_whitespace() || crate::base::text::is_cjk(c)).cycle();
    let part = |locker: &&str| {
        let mut text = String::new();
        while model.count(&text) + NEEDLE_TOKENS < depth / lockers.len() {
            text.extend(words.by_ref().take(4 + depth / 512));
        }
        json!({ "text": text.trim(), "locker": locker, "code": random.u32(10_000..100_000).to_string() })
    };
    let parts: Vec<_> = lockers.iter().map(part).collect();
    let ask = |part: &serde_json::Value| {
        let prompt = prompts.render("needle.j2", json!({ "parts": parts, "locker": part["locker"] }))?;
        let offer = Offer { form: Some("[0-9]{5}".into()), ..Offer::default() };
        let request =
            Request { messages: vec![Message::new(Role::User, prompt)], offer, max_tokens: 8, ..Request::default() };
        Ok(part["code"] == model.reply(request, &mut drop)?.message.content)
    };
    parts.iter().map(ask).collect::<Result<Vec<_>>>().map(Share::of)
}
