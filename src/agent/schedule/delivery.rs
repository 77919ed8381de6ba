//! Who somebody on a chat platform is here, and where a message for a user goes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::base::config::{PLATFORMS, Platform};
use crate::base::store::{Seat, Store};

/// The platforms, as one conversation or job sees them.
#[derive(Clone, Default)]
pub struct DeliveryTargets {
    pub platforms: BTreeMap<String, Platform>,
    /// The chat that the conversation is in.
    pub here: Option<Seat>,
    /// Whether a server is running, without which no job does.
    pub is_served: bool,
    /// Whether reminders are delivered all the same, as they are in an open chat.
    pub reminds: bool,
}

pub struct Person {
    /// Whose memory and sessions they have.
    pub user: String,
    /// Whether they are only paired, and so are kept from the workspace, the terminal and the web.
    pub is_guest: bool,
}

#[derive(Debug, PartialEq)]
pub enum Destination {
    Inbox,
    File(PathBuf),
    Chat { platform: String, chat: String },
}

/// The user that somebody is until they are linked. In a group nobody has their own memory, linked or not.
pub fn own_name(seat: &Seat) -> String {
    use sha2::Digest;
    let (Seat { platform, sender, direct, .. }, chat) = (seat, seat.room());
    let is_plain =
        sender.len() <= 40 && sender.chars().all(|c| c.is_ascii_digit() || c.is_ascii_lowercase() || c == '_');
    let digest = |text: &str| hex::encode(&sha2::Sha256::digest(text)[..10]);
    match direct {
        true if is_plain => format!("{platform}-{sender}"),
        true => format!("{platform}--{}", digest(sender)),
        false => format!("{platform}-group-{}", digest(&format!("{chat}\n{sender}"))),
    }
}

impl DeliveryTargets {
    /// `None` for a stranger.
    pub fn person(&self, store: &Store, seat: &Seat) -> Result<Option<Person>> {
        let Some(settings) = self.platforms.get(&seat.platform) else { return Ok(None) };
        let is_listed = settings
            .allowed_users
            .iter()
            .any(|id| *id == seat.sender || seat.platform == "email" && id.to_lowercase() == seat.sender);
        let known = store.people(&seat.platform)?.into_iter().find(|(sender, _)| *sender == seat.sender);
        let (is_in, link) = (is_listed || known.is_some(), known.and_then(|(_, user)| user));
        let is_guest = !is_listed && link.as_deref() != Some("");
        Ok(is_in.then(|| Person { user: link.filter(|_| seat.direct).unwrap_or_else(|| own_name(seat)), is_guest }))
    }

    /// `user`'s own chat on a platform. An owner who is not linked there is its only listed user, if it has but one.
    fn chat_of(&self, store: &Store, platform: &str, user: &str) -> Result<String> {
        let (seats, people) = (store.seats(platform)?, store.people(platform)?);
        let mut senders: Vec<_> =
            people.iter().filter(|(_, link)| link.as_deref() == Some(user)).map(|(id, _)| id).collect();
        senders.extend(seats.iter().filter(|seat| own_name(seat) == user).map(|seat| &seat.sender));
        if let ([only], true) = (&self.platforms[platform].allowed_users[..], senders.is_empty() && user.is_empty()) {
            senders.push(only);
        }
        if let Some(seat) = seats.iter().find(|seat| seat.direct && senders.contains(&&seat.sender)) {
            return Ok(seat.room().to_owned());
        }
        let sender = senders.first();
        let sender = sender.with_context(|| {
            format!("Hestia does not know who you are on {platform}. Run `hestia gateway link {platform}:ID`")
        })?;
        // The others take a person's id for their chat.
        ensure!(
            !["discord", "matrix", "mattermost"].contains(&platform),
            "There is no chat with {sender} yet. Write to the bot on {platform} first"
        );
        Ok((*sender).clone())
    }

    /// Where `inbox`, `file:PATH`, a platform or `PLATFORM:CHAT` leads for a user.
    pub fn resolve(&self, store: &Store, address: &str, user: &str) -> Result<Destination> {
        let (kind, rest) = address.split_once(':').unwrap_or((address, ""));
        let platform = kind.to_lowercase();
        match platform.as_str() {
            "inbox" | "terminal" if rest.is_empty() => return Ok(Destination::Inbox),
            "file" if !rest.is_empty() => return Ok(Destination::File(rest.into())),
            name if self.platforms.contains_key(name) => {}
            name if PLATFORMS.contains(&name) => bail!("{kind} is not set up. Run `hestia gateway setup {name}`"),
            _ => bail!("Nothing can be delivered to {address}. Give inbox, file:PATH, a platform or PLATFORM:CHAT"),
        }
        let chat = if rest.is_empty() { self.chat_of(store, &platform, user)? } else { rest.to_owned() };
        Ok(Destination::Chat { platform, chat })
    }

    /// The address that a tool's argument stands for, and whether it is the user's own. Only the owner may name another's.
    pub fn address(&self, store: &Store, given: Option<&str>) -> Result<(String, bool)> {
        let here = self.here.as_ref().map(|seat| (&seat.platform, format!("{}:{}", seat.platform, seat.chat)));
        let given = match (given, here) {
            (None, None) => "inbox",
            (None | Some("here"), Some((_, here))) => return Ok((here, true)),
            (Some(given), Some((platform, here))) if given.eq_ignore_ascii_case(platform) || given == here => {
                return Ok((here, true));
            }
            (Some(given), _) => given,
        };
        let (place, is_own) = (self.resolve(store, given, store.user())?, !given.contains(':'));
        ensure!(!matches!(place, Destination::File(_)), "only `hestia cron add --deliver` can deliver to a file");
        ensure!(is_own || store.user().is_empty(), "only the owner can write to another chat");
        Ok((if is_own { given.to_lowercase() } else { given.to_owned() }, is_own))
    }
}
