//! Writing text that others chose, so that a terminal shows it and never obeys it.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

/// C0, DEL, C1, and the characters that reorder or break a line.
fn is_command(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with each character that a terminal obeys written as a JSON escape.
pub(super) fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_command(character) {
            let _ = write!(shown, "\\u{:04x}", u32::from(character));
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Writes one inert line of a command's result. Unlike `println!`, it survives a closed pipe.
pub(super) fn say(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert(&line.to_string()))
}

/// Writes one inert line for the person, apart from the result.
pub(super) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", inert(&line.to_string()));
}
