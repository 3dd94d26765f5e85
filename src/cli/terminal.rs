//! Writing text that others chose, so that a terminal shows it and never obeys it.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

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

/// JSON on one line, with the same meaning. Its raw line breaks and tabs all lie outside strings.
pub(super) fn unfolded(json: &str) -> String {
    json.replace(['\n', '\r', '\t'], " ")
}

/// Writes JSON, or a whole part of it: untouched to a program, and inert to a terminal.
pub(super) fn write_json(json: &[u8]) -> io::Result<()> {
    if io::stdout().is_terminal() {
        return io::stdout().write_all(inert(&unfolded(&String::from_utf8_lossy(json))).as_bytes());
    }
    io::stdout().write_all(json)
}

/// As [`write_json`], and ends the line.
pub(super) fn say_json(json: impl AsRef<[u8]>) -> io::Result<()> {
    write_json(json.as_ref())?;
    say("")
}

/// Standard output for lines that arrive in pieces, each shown as [`say_json`] would.
#[derive(Default)]
pub(super) struct Lines(Vec<u8>);

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.0.extend_from_slice(piece);
            if let Some(line) = self.0.strip_suffix(b"\n") {
                say_json(line)?;
                self.0.clear();
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
