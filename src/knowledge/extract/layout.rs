//! From the characters of a PDF page to its lines, and from those to paragraphs and tables.

use pdf_extract::{MediaBox, OutputDev, OutputError, Transform};

use super::Section;
use crate::base::text::is_cjk;

/// Distances, in the size of the font: between words, table cells, lines and paragraphs.
const WORD_GAP: f64 = 0.12;
const CELL_GAP: f64 = 0.95;
const LINE_GAP: f64 = 0.6;
const PARAGRAPH_GAP: f64 = 1.6;
/// An exponent is smaller than its number by this factor, and this far above it.
const SMALL_TYPE: f64 = 0.9;
const RAISE: f64 = 0.15;
/// A hyphen after these is part of the word.
const PREFIXES: [&str; 6] = ["self", "non", "well", "cross", "high", "low"];

/// Writes characters in the order in which the page draws them, which is column by column. A tab stands for a wide gap.
pub struct Lines<'a> {
    text: &'a mut String,
    /// Where the last character ended, and its size.
    last: Option<[f64; 3]>,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a mut String) -> Self {
        Self { text, last: None }
    }
}

impl OutputDev for Lines<'_> {
    fn output_character(
        &mut self,
        place: &Transform,
        width: f64,
        spacing: f64,
        size: f64,
        text: &str,
    ) -> Result<(), OutputError> {
        let scale = place.m11.hypot(place.m12).max(f64::MIN_POSITIVE);
        let (along, across) = (place.m11 / scale, place.m12 / scale);
        let ([x, y], size) = ([place.m31, place.m32], (size * scale).abs());
        if let Some([last_x, last_y, last_size]) = self.last {
            let (dx, dy, unit) = (x - last_x, y - last_y, size.max(last_size));
            let (ahead, sideways) = ((dx * along + dy * across) / unit, (dy * along - dx * across).abs() / unit);
            let is_power = size < SMALL_TYPE * last_size
                && (dy * along - dx * across) / unit > RAISE
                && self.text.ends_with(char::is_numeric)
                && text.starts_with(|c: char| c.is_ascii_digit() || "-−–".contains(c));
            *self.text += match () {
                () if sideways > PARAGRAPH_GAP => "\n\n",
                () if sideways > LINE_GAP => "\n",
                () if ahead.abs() > CELL_GAP => "\t",
                () if ahead > WORD_GAP => " ",
                () if is_power => "^",
                () => "",
            };
        }
        *self.text += text;
        // Spacing as wide as a gap between words is one.
        let advance =
            width * size + Some(spacing * scale).filter(|spacing| *spacing < 1.5 * WORD_GAP * size).unwrap_or(0.0);
        self.last = Some([x + advance * along, y + advance * across, size]);
        Ok(())
    }

    fn begin_page(&mut self, _: u32, _: &MediaBox, _: Option<(f64, f64, f64, f64)>) -> Result<(), OutputError> {
        Ok(())
    }

    fn end_page(&mut self) -> Result<(), OutputError> {
        Ok(())
    }

    fn begin_word(&mut self) -> Result<(), OutputError> {
        Ok(())
    }

    fn end_word(&mut self) -> Result<(), OutputError> {
        Ok(())
    }

    fn end_line(&mut self) -> Result<(), OutputError> {
        Ok(())
    }
}

/// Joins the lines that were only wrapped, and the words that were split by that. `all` shows how the document spells.
fn unwrapped(lines: &[&str], all: &str) -> String {
    let lines: Vec<_> = lines.iter().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let mut widths: Vec<_> = lines.iter().map(|line| line.chars().count()).filter(|width| *width > 0).collect();
    widths.sort_unstable();
    let full = widths.get(widths.len() * 3 / 4).map_or(0, |width| width * 3 / 4);
    let is_unspaced = |c: char| c > '\u{2e7f}' && !('가'..='힣').contains(&c) && (is_cjk(c) || !c.is_alphanumeric());
    let mut text = String::new();
    for (at, line) in lines.iter().enumerate().filter(|(_, line)| !line.is_empty()) {
        text += line;
        let gap = lines[at + 1..].iter().take_while(|line| line.is_empty()).count();
        let Some(next) = lines.get(at + 1 + gap) else { break };
        let (goes_on, is_full) = (next.starts_with(char::is_lowercase), line.chars().count() >= full);
        let start = line
            .strip_suffix('-')
            .and_then(|rest| rest.rsplit(' ').next())
            .filter(|start| start.ends_with(char::is_alphabetic));
        let is_ended = line.ends_with(['.', '。', '！', '？', ':']);
        match start {
            Some(start) if goes_on => {
                let end = next.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
                let is_compound = start.chars().count() < 2
                    || PREFIXES.contains(&start)
                    || start.contains('-')
                    || all.contains(&format!("{start}-{end}"));
                text.truncate(text.len() - usize::from(!is_compound || all.contains(&format!("{start}{end}"))));
            }
            Some(_) if gap == 0 => {}
            _ if gap == 0 && line.ends_with('—') => {}
            _ if is_full && (gap == 0 || !is_ended) && line.ends_with(is_unspaced) && next.starts_with(is_unspaced) => {
            }
            _ if is_full && !is_ended && (goes_on || gap == 0 && !next.starts_with(['•', '-', '●', '*'])) => {
                text.push(' ')
            }
            _ => text += if gap > 0 { "\n\n" } else { "\n" },
        }
    }
    text
}

/// A page's prose, and apart from it each table: three or more lines that have as many cells, most of them short.
pub fn sections(page: u32, text: &str, all: &str) -> Vec<Section> {
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let cells = |line: &str| {
        line.split('\t').map(str::trim).filter(|cell| !cell.is_empty()).map(String::from).collect::<Vec<_>>()
    };
    let (mut sections, mut start, mut at) = (Vec::new(), 0, 0);
    let prose = |lines: &[&str]| Section { page: Some(page), text: unwrapped(lines, all), ..Section::default() };
    while at < lines.len() {
        let width = cells(lines[at]).len();
        let length =
            lines[at..].iter().take_while(|line| width > 2 && (line.is_empty() || cells(line).len() == width)).count();
        let rows: Vec<_> =
            lines[at..at + length].iter().filter(|line| !line.is_empty()).map(|line| cells(line).join("\t")).collect();
        if rows.len() < 3 {
            at += 1;
            continue;
        }
        let caption = lines[start..at]
            .iter()
            .rev()
            .filter(|line| !line.is_empty())
            .take(1)
            .chain(lines[at + length..].iter().take(1))
            .find(|line| line.starts_with("Table"));
        let heading = caption.map(|line| crate::base::text::one_line(line, 100)).unwrap_or_default();
        // A first row of figures names no columns.
        let has_figure = rows[0].split('\t').skip(1).any(|cell| {
            !cell.contains(char::is_alphabetic) && cell.len() != 4 || cell.parse::<f64>().is_ok() && cell.contains('.')
        });
        let header = if has_figure { "\t".to_owned() } else { rows[0].clone() };
        sections
            .extend([prose(&lines[start..at]), Section { page: Some(page), heading, header, text: rows.join("\n") }]);
        at += length;
        start = at;
    }
    sections.push(prose(&lines[start..]));
    sections
}
