//! Ending a streamed text before any of a few sequences.

pub struct Stops {
    sequences: Vec<String>,
    /// All that has been let through.
    pub text: String,
    /// What may be the start of a sequence.
    held: String,
    pub is_hit: bool,
}

impl Stops {
    pub fn new(sequences: Vec<String>) -> Self {
        Self { sequences, text: String::new(), held: String::new(), is_hit: false }
    }

    /// Gives what has become certain. With `None`, the text has ended.
    pub fn push(&mut self, more: Option<&str>) -> String {
        if self.is_hit {
            return String::new();
        }
        self.held += more.unwrap_or_default();
        let hit = self.sequences.iter().filter_map(|sequence| self.held.find(sequence)).min();
        let mut starts = self.held.char_indices().map(|(at, _)| at).filter(|_| more.is_some());
        let doubt = starts.find(|at| self.sequences.iter().any(|sequence| sequence.starts_with(&self.held[*at..])));
        let sure: String = self.held.drain(..hit.or(doubt).unwrap_or(self.held.len())).collect();
        self.is_hit = hit.is_some();
        self.text += &sure;
        sure
    }
}

#[test]
fn a_text_ends_in_the_same_place_however_it_is_cut() {
    for (text, expected) in [("one, tw two✓ three", "one, tw "), ("a last tw", "a last tw")] {
        for (at, _) in text.char_indices() {
            let mut stops = Stops::new(vec!["three".into(), "two✓".into()]);
            assert_eq!([Some(&text[..at]), Some(&text[at..]), None].map(|part| stops.push(part)).concat(), expected);
        }
    }
}
