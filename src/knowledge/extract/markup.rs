//! Markdown and notebooks.

use anyhow::{Context, Result};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde_json::Value;

use super::Document;
use super::plain::at_headings;

fn parser(source: &str) -> Parser<'_> {
    Parser::new_ext(source, Options::ENABLE_TABLES | Options::ENABLE_YAML_STYLE_METADATA_BLOCKS)
}

pub fn markdown(source: &str) -> Document {
    let (mut headings, mut is_inside) = (Vec::<(usize, String)>::new(), false);
    for (event, range) in parser(source).into_offset_iter() {
        match event {
            Event::Start(Tag::Heading { .. }) => {
                headings.push((range.start, String::new()));
                is_inside = true;
            }
            Event::End(TagEnd::Heading(_)) => is_inside = false,
            Event::Text(text) | Event::Code(text) if is_inside => {
                headings.last_mut().into_iter().for_each(|last| last.1 += &text)
            }
            _ => {}
        }
    }
    at_headings(source, headings)
}

pub fn notebook(source: &str) -> Result<Document> {
    let notebook: Value = serde_json::from_str(source).context("it is damaged: it is not JSON")?;
    let text = |value: &Value| {
        value.as_array().map_or(value.as_str().unwrap_or_default().to_owned(), |lines| {
            lines.iter().filter_map(Value::as_str).collect()
        })
    };
    let mut cells = Vec::new();
    for cell in notebook["cells"].as_array().context("it is no notebook of version 4; save it again in Jupyter")? {
        let outputs = cell["outputs"]
            .as_array()
            .into_iter()
            .flatten()
            .flat_map(|output| [&output["text"], &output["data"]["text/plain"]]);
        let all = [&cell["source"]]
            .into_iter()
            .chain(outputs)
            .map(text)
            .filter(|text| !text.is_empty())
            .collect::<Vec<_>>()
            .join("\n");
        // Fenced, so that a comment is no heading.
        cells.push(if cell["cell_type"] == "markdown" { all } else { format!("````\n{all}\n````") });
    }
    Ok(markdown(&cells.join("\n\n")))
}
