//! Formats worked out from templates of several kinds, none of which is a real model's.

mod grammar;
mod prompts;
mod replies;

use super::conformance::{loses_nothing, only_grows, reads_its_calls};
use super::{ChatFormat, Specials, detect};
use crate::base::config::DialectName;

pub const TAGGED_JSON: &str = include_str!("templates/tagged_json.jinja");
pub const XML_PAIRS: &str = include_str!("templates/xml_pairs.jinja");
pub const BARE_KEYS: &str = include_str!("templates/bare_keys.jinja");
pub const CHANNELS: &str = include_str!("templates/channels.jinja");
pub const STRICT_LIST: &str = include_str!("templates/strict_list.jinja");
pub const NO_CALLS: &str = include_str!("templates/no_calls.jinja");
pub const NO_TOOLS: &str = include_str!("templates/no_tools.jinja");
pub const WITH_TOOLS: [&str; 6] = [TAGGED_JSON, XML_PAIRS, BARE_KEYS, CHANNELS, STRICT_LIST, NO_CALLS];

fn specials() -> Specials {
    let ends = ["</s>", "<|im_end|>", "<|call|>"].map(String::from).into();
    Specials { bos: "<s>".into(), eos: "</s>".into(), ends, all: Vec::new() }
}

pub fn format(source: &str) -> ChatFormat {
    ChatFormat::new(source, &specials(), detect(source)).unwrap()
}

#[test]
fn only_a_template_that_knows_nothing_of_tools_is_guided() {
    assert_eq!(WITH_TOOLS.map(detect), [DialectName::Template; 6]);
    assert_eq!([NO_TOOLS, crate::base::prompt::CHATML, "{% if"].map(detect), [DialectName::Guided; 3]);
}

#[test]
fn every_kind_of_template_loses_nothing_reads_its_own_calls_and_only_grows() {
    for source in WITH_TOOLS.into_iter().chain([NO_TOOLS]) {
        let format = format(source);
        let checks = [
            loses_nothing(&format),
            reads_its_calls(&format, &specials()),
            only_grows(&format, false),
            only_grows(&format, true),
        ];
        checks.into_iter().for_each(|check| check.unwrap_or_else(|error| panic!("{error:#}\n{source}")));
    }
}

#[test]
fn a_template_without_tools_can_be_given_the_generic_form() {
    let format = ChatFormat::new(NO_TOOLS, &specials(), DialectName::Template).unwrap();
    loses_nothing(&format).and_then(|()| reads_its_calls(&format, &specials())).unwrap();
}

#[test]
fn a_stored_setting_that_names_a_family_takes_the_template_s_form() {
    for name in ["hermes", "qwen-xml", "llama3", "gemma4", "mistral-nemo", "mistral-small", "ministral", "harmony"] {
        assert_eq!(serde_json::from_value::<DialectName>(name.into()).unwrap(), DialectName::Template);
    }
}
