//! How plain text says what a page says by position or by look.

/// A cell may span no more than this, as in HTML.
const MAX_SPAN: usize = 1000;

/// In brackets, unless it is one number or word.
pub fn grouped(text: &str) -> String {
    let bare = text.trim().trim_start_matches(['-', '−', '–', '+']);
    if bare.chars().all(|c| c.is_alphanumeric() || c == '.') {
        text.trim().to_owned()
    } else {
        format!("({})", text.trim())
    }
}

/// What to add to `before` for raised text. The "st" of "1st" and the "[3]" of a note need no mark.
pub fn raised(before: &str, text: &str) -> String {
    let is_ending =
        ["st", "nd", "rd", "th", "er", "e", "o", "a"].contains(&text.trim()) && before.ends_with(char::is_numeric);
    let is_marked = text.trim().starts_with(|c: char| c.is_alphanumeric() || "-−–+".contains(c)) && !is_ending;
    if is_marked { format!("^{}{}", grouped(text), &text[text.trim_end().len()..]) } else { text.to_owned() }
}

/// The same for lowered text. H2O is found as it is typed, so only a digit is kept apart from a digit.
pub fn lowered(before: &str, text: &str) -> String {
    let runs_on = before.ends_with(char::is_numeric) && text.starts_with(char::is_numeric);
    format!("{}{text}", if runs_on { "_" } else { "" })
}

pub fn struck(text: &str) -> String {
    if text.trim().is_empty() { text.to_owned() } else { format!(" [struck out: {}] ", text.trim()) }
}

/// The space keeps it apart from a whole number before it.
pub fn fraction(above: &str, below: &str) -> String {
    format!(" {}/{} ", grouped(above), grouped(below))
}

pub fn picture(about: &str) -> String {
    format!(" [picture{}{}] ", if about.trim().is_empty() { "" } else { ": " }, about.trim())
}

pub struct Cell {
    pub text: String,
    pub columns: usize,
    pub rows: usize,
}

/// A line for each row, with every value under its own heading. A cell of several rows is in each of them.
pub fn grid(rows: Vec<Vec<Cell>>) -> String {
    // For each column, what reaches down into it, and for how many more rows.
    let (mut above, mut lines) = (Vec::<(String, usize)>::new(), Vec::new());
    for row in rows {
        let mut at = 0;
        for Cell { text, columns, rows } in row {
            at += above.iter().skip(at).take_while(|(_, left)| *left > 0).count();
            let mut text = text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "¦");
            for _ in 0..columns.clamp(1, MAX_SPAN) {
                above.resize(above.len().max(at + 1), Default::default());
                above[at] = (std::mem::take(&mut text), rows.clamp(1, MAX_SPAN));
                at += 1;
            }
        }
        let cells: Vec<_> = above.iter().map(|(text, left)| if *left > 0 { text.as_str() } else { "" }).collect();
        lines.push(cells.join(" | ").trim_end_matches([' ', '|']).to_owned());
        above.iter_mut().for_each(|(_, left)| *left = left.saturating_sub(1));
    }
    lines.retain(|line| !line.is_empty());
    lines.join("\n")
}
