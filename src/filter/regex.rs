//! The regular expressions of `matches`, compiled once with their filter.

use std::any::Any;
use std::fmt::Display;

use cel::common::types::{ANY_TYPE, Type};
use cel::common::value::{StaticVal, Val};
use regex_syntax::hir::{Hir, HirKind};

const MAX_BYTES: usize = 512;
const MAX_NESTING: u32 = 32;
const MAX_MEMORY: usize = 512 << 10;

#[derive(Debug, Clone)]
pub(super) struct Regex {
    pub compiled: ::regex::Regex,
    /// The most steps that one byte of text can take.
    pub width: usize,
}

impl Regex {
    pub fn compile(source: &str) -> Result<Self, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("a regular expression has at most {MAX_BYTES} bytes"));
        }
        let tree = regex_syntax::ParserBuilder::new().nest_limit(MAX_NESTING).build().parse(source);
        let width = width(&tree.map_err(|error| in_one_line(&error))?);
        let mut builder = ::regex::RegexBuilder::new(source);
        let compiled = builder.size_limit(MAX_MEMORY).dfa_size_limit(MAX_MEMORY).build();
        let too_large = r"the regular expression is too large; repeat less, or write [a-z] for \w";
        Ok(Self { compiled: compiled.map_err(|_| too_large)?, width })
    }
}

/// The parser's own message takes several lines, to point at the place.
fn in_one_line(error: &regex_syntax::Error) -> String {
    let (cause, span): (&dyn Display, _) = match error {
        regex_syntax::Error::Parse(error) => (error.kind(), error.span()),
        regex_syntax::Error::Translate(error) => (error.kind(), error.span()),
        _ => return "not a regular expression".into(),
    };
    format!("column {} of the regular expression: {cause}", span.start.column)
}

fn width(tree: &Hir) -> usize {
    match tree.kind() {
        HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Capture(group) => width(&group.sub).saturating_add(1),
        HirKind::Repetition(repeat) => {
            let copies = repeat.max.unwrap_or(repeat.min).max(1) as usize;
            width(&repeat.sub).saturating_mul(copies).saturating_add(1)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(width).fold(0, usize::saturating_add)
        }
    }
}

impl StaticVal for Regex {}

impl Val for Regex {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &ANY_TYPE
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}
