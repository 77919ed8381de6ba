//! Markdown drawn as it arrives. The unfinished line is drawn again whenever it grows.

use console::{Style, Term, measure_text_width};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::base::text::printable;

#[derive(Default)]
pub struct Markdown {
    line: String,
    /// The rows that `line` has on the screen.
    rows: Vec<String>,
    in_code: bool,
    /// Whether it is a model's thinking, which goes to stderr, faint and as it is written.
    is_thinking: bool,
}

impl Markdown {
    pub fn thinking() -> Self {
        Self { is_thinking: true, ..Self::default() }
    }

    pub fn is_mid_line(&self) -> bool {
        !self.rows.is_empty()
    }

    fn term(&self) -> Term {
        if self.is_thinking { Term::buffered_stderr() } else { Term::buffered_stdout() }
    }

    pub fn push(&mut self, text: &str) {
        for piece in printable(text).split_inclusive('\n') {
            self.line += piece.trim_end_matches('\n');
            drop(self.draw());
            if piece.ends_with('\n') {
                self.end_line();
            }
        }
    }

    pub fn finish(&mut self) {
        if !self.line.is_empty() {
            self.end_line();
        }
        self.in_code = false;
    }

    fn end_line(&mut self) {
        let term = self.term();
        drop(term.write_line(if term.is_term() { "" } else { &self.line }).and_then(|()| term.flush()));
        self.in_code ^= is_fence(&self.line);
        self.line.clear();
        self.rows.clear();
    }

    fn draw(&mut self) -> std::io::Result<()> {
        let term = self.term();
        if !term.is_term() {
            return Ok(());
        }
        let faint = || vec![(Style::new().for_stderr().dim().italic(), self.line.replace('\t', "    "))];
        let runs = if self.is_thinking { faint() } else { render(&self.line, self.in_code) };
        let rows = wrap(&runs, usize::from(term.size().1).max(20) - 1);
        let same = self.rows.iter().zip(&rows).take_while(|(old, new)| old == new).count();
        let from = same.min(self.rows.len().saturating_sub(1)).min(rows.len() - 1);
        term.move_cursor_up(self.rows.len().saturating_sub(from + 1))?;
        term.clear_to_end_of_screen()?;
        term.write_str(&rows[from..].join("\n"))?;
        self.rows = rows;
        term.flush()
    }
}

fn is_fence(line: &str) -> bool {
    line.trim_start().starts_with("```")
}

/// One line as runs of text, each with its style.
fn render(line: &str, in_code: bool) -> Vec<(Style, String)> {
    let line = line.replace('\t', "    ");
    if in_code || is_fence(&line) {
        return vec![(if is_fence(&line) { Style::new().dim() } else { Style::new().cyan() }, line)];
    }
    let body = line.trim_start();
    let mut runs = vec![(Style::new(), line[..line.len() - body.len()].to_owned())];
    let (mut styles, mut number, mut link) = (vec![Style::new()], None, String::new());
    for (event, range) in Parser::new_ext(body, Options::ENABLE_STRIKETHROUGH).into_offset_iter() {
        let now = styles.last().cloned().unwrap_or_default();
        // `2*3*4` and `__init__` are not emphasis.
        let literal =
            body[range.clone()].starts_with('_') || body[..range.start].ends_with(|c: char| c.is_ascii_alphanumeric());
        match event {
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) if literal => {
                runs.push((now, body[range][..1].to_owned()))
            }
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) if literal => {
                runs.push((now, body[range][..2].to_owned()))
            }
            Event::Start(tag) => styles.push(match tag {
                Tag::Heading { .. } | Tag::Strong => now.bold(),
                Tag::Emphasis => now.italic(),
                Tag::Strikethrough => now.strikethrough(),
                Tag::List(first) => {
                    number = first;
                    now
                }
                Tag::Item | Tag::BlockQuote(_) => {
                    let mark = if tag == Tag::Item {
                        number.map_or("• ".into(), |n| format!("{n}. "))
                    } else {
                        "│ ".into()
                    };
                    runs.push((Style::new().dim(), mark));
                    now
                }
                Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                    link = printable(&dest_url);
                    now.underlined()
                }
                _ => now,
            }),
            Event::End(tag) => {
                styles.pop();
                runs.extend(
                    matches!(tag, TagEnd::Link | TagEnd::Image).then(|| (Style::new().dim(), format!(" ({link})"))),
                );
            }
            Event::Code(text) => runs.push((now.cyan(), text.to_string())),
            // An entity such as `&#27;` becomes a control character only here.
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                runs.push((now, printable(&text).replace('\n', " ")))
            }
            Event::Rule => runs.push((Style::new().dim(), "─".repeat(20))),
            _ => {}
        }
    }
    // A line that Markdown would swallow, such as `[1]: source`, is shown as it is.
    if runs.len() == 1 { vec![(Style::new(), line)] } else { runs }
}

/// Rows of at most `width` columns, broken between words where that is possible.
fn wrap(runs: &[(Style, String)], width: usize) -> Vec<String> {
    let (mut rows, mut row, mut used) = (Vec::new(), String::new(), 0);
    for (style, text) in runs {
        for word in text.split_inclusive(' ') {
            let is_long = measure_text_width(word) > width;
            for piece in word.split_inclusive(|_| is_long) {
                if used > 0 && used + measure_text_width(piece) > width {
                    rows.push(std::mem::take(&mut row));
                    used = 0;
                }
                row += &style.apply_to(piece).to_string();
                used += measure_text_width(piece);
            }
        }
    }
    rows.push(row);
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(line: &str, width: usize) -> String {
        console::strip_ansi_codes(&wrap(&render(line, false), width).join("|")).into_owned()
    }

    #[test]
    fn markup_goes_and_every_word_stays() {
        assert_eq!(shown("  - **Run** `a_b` [here](http://x.test)", 80), "  • Run a_b here (http://x.test)");
        assert_eq!(shown("12. 2*3*4 in __init__ of <T>", 80), "12. 2*3*4 in __init__ of <T>");
        assert_eq!(shown("[1]: source", 80), "[1]: source");
        assert_eq!(shown("&#27;[2J", 80), "␛[2J");
    }

    #[test]
    fn rows_break_between_words_or_within_a_long_one() {
        assert_eq!(shown("one two three", 8), "one two |three");
        assert_eq!(shown("漢字漢字漢", 4), "漢字|漢字|漢");
    }
}
