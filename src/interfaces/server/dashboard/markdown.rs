//! A model's Markdown as HTML that runs nothing and loads nothing.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, html::push_html};

/// A text that nests deeper is shown as it is written.
const DEEPEST: i32 = 60;

/// `copy` is the label of each code block's button.
pub fn html(text: &str, copy: &str) -> String {
    let inert = |event| match event {
        Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
        Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
        Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
        Event::Start(Tag::Image { link_type, dest_url, title, id }) => {
            Event::Start(Tag::Link { link_type, dest_url, title, id })
        }
        Event::End(TagEnd::Image) => Event::End(TagEnd::Link),
        Event::SoftBreak => Event::HardBreak,
        event => event,
    };
    let events: Vec<_> =
        Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH).map(inert).collect();
    let mut depths = events.iter().scan(0, |depth, event| {
        *depth += i32::from(matches!(event, Event::Start(_))) - i32::from(matches!(event, Event::End(_)));
        Some(*depth)
    });
    let mut html = String::new();
    match depths.any(|depth| depth > DEEPEST) {
        true => html = format!("<pre>{}</pre>", ammonia::clean_text(text)),
        false => push_html(&mut html, events.into_iter()),
    }
    let mut cleaner = ammonia::Builder::default();
    cleaner.rm_tags(["img"]).url_schemes(["http", "https", "mailto"].into()).url_relative(ammonia::UrlRelative::Deny);
    let clean = cleaner.set_tag_attribute_value("a", "target", "_blank").clean(&html).to_string();
    let button = format!(r#"<div class="code"><button type="button" data-copy>{copy}</button><pre>"#);
    clean.replace("<pre>", &button).replace("</pre>", "</pre></div>")
}

#[test]
fn markup_stays_text_and_nothing_is_loaded() {
    let text = "<script>a()</script>\n\n<img src=x onerror=a()> ![cat](http://x.example/c.png) [b](javascript:a()) [c](/do/x \"<pre>\")\n\n|A|\n|-|\n|`1<2`|";
    let shown = html(text, "Copy");
    assert!(
        ["<script", "<img", "javascript:", "href=\"/", "<button"].iter().all(|part| !shown.contains(part)),
        "{shown}"
    );
    assert!(
        ["&lt;script&gt;a()", "href=\"http://x.example/c.png\"", "<td><code>1&lt;2"]
            .iter()
            .all(|part| shown.contains(part)),
        "{shown}"
    );
    assert!(!html(&">".repeat(100_000), "Copy").contains("<blockquote"));
}
