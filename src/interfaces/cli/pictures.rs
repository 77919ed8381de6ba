//! Drawing an image in the terminals that can.

use crate::base::protocol::Image;

/// The most that kitty takes in one escape.
const PIECE: usize = 4096;

/// What draws it, in the terminal that `variable` describes. A multiplexer would not pass that on.
pub fn escapes(image: &Image, columns: u16, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let is = |name: &str, values: &[&str]| variable(name).is_some_and(|own| values.contains(&own.as_str()));
    let (columns, data) = (columns.min(80), image.data.as_bytes());
    let is_base64 = data.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte));
    if variable("TMUX").or(variable("STY")).is_some() || !is_base64 {
        return None;
    }
    if is("TERM_PROGRAM", &["iTerm.app", "WezTerm", "mintty"]) || is("LC_TERMINAL", &["iTerm2"]) {
        return Some(format!("\x1b]1337;File=inline=1;width={columns}:{}\x07", image.data));
    }
    let piece = |at: usize| {
        let opening = if at == 0 { format!("a=T,f=100,q=2,c={columns},") } else { String::new() };
        let end = data.len().min(at + PIECE);
        format!("\x1b_G{opening}m={};{}\x1b\\", u8::from(end < data.len()), &image.data[at..end])
    };
    (is("TERM", &["xterm-kitty", "xterm-ghostty"]) && image.media_type() == "image/png")
        .then(|| (0..data.len()).step_by(PIECE).map(piece).collect())
}

#[test]
fn each_terminal_gets_its_own_escapes_or_none() {
    let image = Image { data: "A".repeat(PIECE + 4), ..Image::default() };
    let drawn =
        |all: &[(&str, &str)]| escapes(&image, 200, |name| Some(all.iter().find(|own| own.0 == name)?.1.into()));
    let kitty = drawn(&[("TERM", "xterm-kitty")]).unwrap();
    assert!(kitty.starts_with("\x1b_Ga=T,f=100,q=2,c=80,m=1;AAAA") && kitty.ends_with("\x1b\\\x1b_Gm=0;AAAA\x1b\\"));
    assert!(drawn(&[("TERM_PROGRAM", "WezTerm")]).unwrap().starts_with("\x1b]1337;File=inline=1"));
    assert_eq!([drawn(&[("TERM", "xterm-kitty"), ("TMUX", "1")]), drawn(&[("TERM", "xterm")])], [None, None]);
}
