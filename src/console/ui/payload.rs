//! An event's payload: exactly as it was published, or indented for reading.

use maud::{Markup, html};

use super::parts::{Tone, card, copyable, notice, tabs};
use super::words::{count, number};
use crate::console::context::Context;
use crate::model::Event;

const SHOWN_BYTES: usize = 64 << 10;
/// Deeper levels stay on their line, so that nesting cannot multiply the page's size.
const INDENTED_LEVELS: usize = 8;

pub(in crate::console) fn payload(cx: &Context, event: &Event) -> Markup {
    let whole = String::from_utf8_lossy(event.raw_data());
    let shown = &whole[..whole.floor_char_boundary(SHOWN_BYTES)];
    let view = cx.query.text("payload");
    let text = if view == "indented" { &indented(shown) } else { shown };
    let content = html! {
        div.padded.stack #payload {
            @if shown.len() == whole.len() { (copyable(text)) } @else {
                (notice(Tone::Plain, html! { "Only the first " (number(shown.len() as u64)) " bytes are shown." }))
                pre tabindex="0" { code { (text) } }
            }
        }
        footer {
            (count(whole.len() as u64, "byte", "bytes")) " · "
            a href=(cx.url(format_args!("events/{}/payload", event.id()))) { "Download" }
        }
    };
    card("Payload", tabs(cx, "payload", view, &[("", "Exact"), ("indented", "Indented")]), content)
}

/// Changes only the space between tokens. Parsing would round numbers and drop repeated keys.
fn indented(json: &str) -> String {
    let (mut out, mut depth) = (String::new(), 0_usize);
    let (mut in_string, mut is_escaped, mut previous) = (false, false, ' ');
    for char in json.chars() {
        if in_string {
            (in_string, is_escaped) = (is_escaped || char != '"', !is_escaped && char == '\\');
        } else if char.is_ascii_whitespace() {
            continue;
        } else {
            let (has_opened, closes) = (matches!(previous, '{' | '['), matches!(char, '}' | ']'));
            let breaks = (has_opened != closes || previous == ',') && depth <= INDENTED_LEVELS;
            depth = depth.saturating_sub(closes.into());
            if breaks {
                out.push('\n');
                out.push_str(&"  ".repeat(depth));
            } else if previous == ':' {
                out.push(' ');
            }
            depth += usize::from(matches!(char, '{' | '['));
            (in_string, previous) = (char == '"', char);
        }
        out.push(char);
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indenting_leaves_every_token_alone() {
        let json = r#"{"a" :[1.10,{}, []],"a":"\\","b\" {":1E+308}"#;
        let lines = [
            "{",
            r#"  "a": ["#,
            "    1.10,",
            "    {},",
            "    []",
            "  ],",
            r#"  "a": "\\","#,
            r#"  "b\" {": 1E+308"#,
            "}",
        ];
        assert_eq!(indented(json), lines.join("\n"));
        assert!(indented(&"[".repeat(SHOWN_BYTES)).len() < SHOWN_BYTES + 200);
    }
}
