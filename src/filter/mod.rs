//! CEL filters, which choose among the events that a subscription's patterns match.
//!
//! A filter is parsed, then rewritten ([`rewrite`]) so that it pays for its work ([`cost`]) and
//! reads only the parts of the payload that it names ([`subject`]).

mod cost;
mod regex;
mod rewrite;
mod subject;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock, OnceLock};

use cel::common::types::CelBool;
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{Context, Env, ExecutionError, IdedExpr, Value};

use crate::error::{Error, Result};
use rewrite::Input;
pub(crate) use subject::Subject;

const MAX_BYTES: usize = 4096;
const MAX_NESTING: u16 = 32;
/// The parser takes many large frames for each level. Only the pages that it touches use memory.
const PARSER_STACK: usize = 64 << 20;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    // Optional values copy what they wrap, where no cost can be charged.
    let mut env = Env::default().with_optional_support(false).with_stdlib();
    cost::declare(&mut env);
    Arc::new(env)
});

/// A compiled filter.
#[derive(Debug)]
pub(crate) struct Filter {
    expression: IdedExpr,
    inputs: Vec<Input>,
}

/// Why a filter gave no answer for an event. It holds nothing of the payload.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FilterError {
    #[error("the filter reads a field that the event does not have")]
    MissingField,
    #[error("the filter's result is not true or false")]
    NotBoolean,
    #[error("the filter costs too much on this event")]
    TooCostly,
    #[error("the data is nested too deep, or holds a number or text that CEL cannot")]
    UnreadableData,
    #[error("an operator or function does not fit the values that it was given")]
    Operation,
}

impl Filter {
    pub fn compile(source: &str) -> Result<Self> {
        let invalid = |message: String| Error::invalid("filter", message);
        if source.len() > MAX_BYTES {
            return Err(invalid(format!("a filter has at most {MAX_BYTES} bytes")));
        }
        if source.trim().is_empty() {
            return Err(invalid("expected an expression, such as data.total > 100".into()));
        }
        // On a thread of its own, the parser needs none of the caller's stack.
        std::thread::scope(|scope| {
            std::thread::Builder::new()
                .name("hookloft-filter".into())
                .stack_size(PARSER_STACK)
                .spawn_scoped(scope, || parse(source).and_then(rewrite::rewrite))
                .map_err(|_| Error::Overloaded)?
                .join()
                .unwrap_or_else(|_| Err("not a CEL expression".into()))
                .map_err(invalid)
        })
    }

    pub fn matches(&self, subject: &Subject) -> Result<bool, FilterError> {
        let variables = Variables { inputs: &self.inputs, subject, failure: OnceLock::new() };
        let mut context = Context::with_env(Arc::clone(&ENV));
        context.set_variable_resolver(&variables);
        // One user's filter must not stop everyone's publishing, whatever the interpreter does.
        let run = || catch_unwind(AssertUnwindSafe(|| context.resolve(&self.expression)));
        match cost::within_budget(run).ok_or(FilterError::TooCostly)? {
            Ok(Ok(Value::Bool(matched))) => Ok(matched),
            Ok(Ok(_)) => Err(FilterError::NotBoolean),
            Ok(Err(ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_))) => {
                Err(FilterError::MissingField)
            }
            _ => Err(variables.failure.get().copied().unwrap_or(FilterError::Operation)),
        }
    }
}

fn parse(source: &str) -> Result<IdedExpr, String> {
    let parser = cel::parser::Parser::new().max_recursion_depth(MAX_NESTING);
    parser.error_recovery_limit(4).parse(source).map_err(|failure| match failure.errors.first() {
        Some(first) if first.msg.to_lowercase().contains("recursion") => rewrite::TOO_DEEP.into(),
        Some(first) => format!("line {}, column {}: {}", first.pos.0, first.pos.1, first.msg),
        None => "not a CEL expression".into(),
    })
}

/// Gives one run of a filter its inputs, each when it is first read.
struct Variables<'s, 'a> {
    inputs: &'s [Input],
    subject: &'s Subject<'a>,
    /// The interpreter hears only that a variable is missing; this is why.
    failure: OnceLock<FilterError>,
}

impl Variables<'_, '_> {
    fn read<'b>(&'b self, input: &'b Input) -> Result<&'b (dyn Val + 'b), FilterError> {
        Ok(match input {
            Input::Type => &self.subject.event_type,
            Input::Source => &self.subject.source,
            Input::Data => self.subject.data()?,
            Input::Member(name) => self.subject.member(name)?,
            Input::HasMember(name) if self.subject.has_member(name)? => &CelBool::TRUE,
            Input::HasMember(_) => &CelBool::FALSE,
            Input::Regex(regex) => regex,
        })
    }
}

impl VariableResolver for Variables<'_, '_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        let input = self.inputs.get(rewrite::input_index(variable)?)?;
        let value = self.read(input).map_err(|failure| self.failure.set(failure)).ok()?;
        Some(CowVal::Borrowed(value))
    }
}
