//! Checks a parsed filter's names and depth, and turns it into the form that runs.

use std::mem::take;

use cel::IdedExpr;
use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, SelectExpr, operators as op,
};

use super::regex::Regex;
use super::{ENV, Filter, cost};

/// The interpreter recurses, on the caller's stack.
const MAX_DEPTH: usize = 48;
const MAX_REGEXES: usize = 8;
pub(super) const TOO_DEEP: &str = "the filter is nested too deep";
/// The variable in which a macro gathers its result.
const ACCUMULATOR: &str = "@result";

/// Something that a running filter reads as a variable.
#[derive(Debug)]
pub(super) enum Input {
    Type,
    Source,
    Data,
    Member(String),
    HasMember(String),
    Regex(Regex),
}

/// The place among a filter's inputs that a variable stands for.
pub(super) fn input_index(variable: &str) -> Option<usize> {
    variable.strip_prefix('@')?.parse().ok()
}

pub(super) fn rewrite(mut expression: IdedExpr) -> Result<Filter, String> {
    let mut rewriter = Rewriter::default();
    rewriter.visit(&mut expression)?;
    Ok(Filter { expression, inputs: rewriter.inputs })
}

#[derive(Default)]
struct Rewriter {
    inputs: Vec<Input>,
    /// The variables of the loops around the node being visited.
    locals: Vec<String>,
    depth: usize,
    /// What the nodes visited so far cost to run once.
    steps: usize,
}

impl Rewriter {
    fn visit(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        self.depth += 1;
        self.steps += 1;
        if self.depth > MAX_DEPTH {
            return Err(TOO_DEEP.into());
        }
        match self.as_input(&node.expr) {
            Some(input) => node.expr = self.bind(input),
            None => self.visit_parts(&mut node.expr)?,
        }
        self.depth -= 1;
        Ok(())
    }

    fn visit_parts(&mut self, expr: &mut Expr) -> Result<(), String> {
        match expr {
            Expr::Literal(literal) => self.steps += cost::own_steps(&*literal.to_val()) - 1,
            Expr::Ident(name) if self.locals.contains(name) => {}
            Expr::Ident(name) if ENV.types().find_type(name).is_some() => {}
            Expr::Ident(name) => {
                return Err(format!("unknown variable {name}; a filter has type, source and data"));
            }
            Expr::Select(select) => {
                self.steps += select.field.len() / 8;
                self.visit(&mut select.operand)?;
            }
            Expr::Call(call) => self.visit_call(call)?,
            Expr::Comprehension(each) => self.visit_loop(each)?,
            Expr::List(list) => {
                for element in &mut list.elements {
                    self.visit_charged(element, cost::WHOLE)?;
                }
            }
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else {
                        return Err("a map holds keys and values".into());
                    };
                    self.visit_charged(&mut entry.key, cost::WHOLE)?;
                    self.visit_charged(&mut entry.value, cost::WHOLE)?;
                }
            }
            Expr::Struct(message) => return Err(format!("unknown type {}", message.type_name)),
            Expr::Unspecified => return Err("not a CEL expression".into()),
        }
        Ok(())
    }

    /// Visits a node whose value is about to be copied or scanned.
    fn visit_charged(&mut self, node: &mut IdedExpr, charge: &str) -> Result<(), String> {
        self.visit(node)?;
        // What is written out in the filter has been charged piece by piece.
        let paid = match &node.expr {
            Expr::Literal(LiteralValue::Double(_)) => charge != cost::KEY,
            Expr::Literal(_) | Expr::List(_) | Expr::Map(_) => true,
            // The interpreter appends to it in place, but only while it sees the bare name.
            Expr::Ident(name) => name == ACCUMULATOR,
            _ => false,
        };
        if !paid {
            *node = hidden_call(charge, vec![take(node)]);
        }
        Ok(())
    }

    fn visit_call(&mut self, call: &mut CallExpr) -> Result<(), String> {
        let name = call.func_name.clone();
        let is_named = name.starts_with(|first: char| first.is_alphabetic() || first == '.')
            || name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        if is_named {
            check_function(call)?;
        }
        let mut operands: Vec<_> =
            call.target.as_deref_mut().into_iter().chain(&mut call.args).collect();
        match (name.as_str(), operands.as_mut_slice()) {
            ("matches", [text, regex]) => {
                self.visit(text)?;
                regex.expr = self.bind_regex(&regex.expr)?;
                *call = call_of(cost::MATCHES, vec![take(*text), take(*regex)]);
            }
            (op::IN, [value, collection]) => {
                self.visit(value)?;
                self.visit(collection)?;
                call.func_name = cost::AMONG.into();
            }
            (op::INDEX, [collection, key]) => {
                self.visit(collection)?;
                self.visit_charged(key, cost::KEY)?;
            }
            // Comparing with a literal reads no more of the other side than the literal's length.
            (op::EQUALS | op::NOT_EQUALS, [_, IdedExpr { expr: Expr::Literal(_), .. }])
            | (
                op::CONDITIONAL
                | op::LOGICAL_AND
                | op::LOGICAL_OR
                | op::LOGICAL_NOT
                | op::NOT_STRICTLY_FALSE,
                _,
            ) => operands.into_iter().try_for_each(|operand| self.visit(operand))?,
            _ => {
                // No standard function looks inside a list or a map.
                let charge = if is_named { cost::SHALLOW } else { cost::WHOLE };
                operands.into_iter().try_for_each(|operand| self.visit_charged(operand, charge))?;
            }
        }
        Ok(())
    }

    fn visit_loop(&mut self, each: &mut ComprehensionExpr) -> Result<(), String> {
        self.visit(&mut each.iter_range)?;
        self.visit(&mut each.accu_init)?;
        let (outer_locals, steps_before) = (self.locals.len(), self.steps);
        self.steps += each.iter_var.len() / 8;
        self.locals.extend([each.iter_var.clone(), each.accu_var.clone()]);
        for part in [&mut each.loop_cond, &mut each.loop_step, &mut each.result] {
            self.visit(part)?;
        }
        self.locals.truncate(outer_locals);
        let body = LiteralValue::Int(((self.steps - steps_before) as i64).into());
        let body = IdedExpr { id: 0, expr: Expr::Literal(body) };
        each.iter_range = hidden_call(cost::LOOP, vec![take(&mut each.iter_range), body]);
        Ok(())
    }

    fn as_input(&self, expr: &Expr) -> Option<Input> {
        let is = |expr: &Expr, variable: &str| matches!(expr, Expr::Ident(name) if name == variable && !self.locals.contains(name));
        match expr {
            _ if is(expr, "type") => Some(Input::Type),
            _ if is(expr, "source") => Some(Input::Source),
            _ if is(expr, "data") => Some(Input::Data),
            Expr::Select(SelectExpr { operand, field, test }) if is(&operand.expr, "data") => {
                Some(if *test { Input::HasMember } else { Input::Member }(field.clone()))
            }
            Expr::Call(call) => match (call.func_name.as_str(), call.args.as_slice()) {
                (op::INDEX, [data, key]) if is(&data.expr, "data") => {
                    Some(Input::Member(literal_text(&key.expr)?.into()))
                }
                _ => None,
            },
            _ => None,
        }
    }

    fn bind(&mut self, input: Input) -> Expr {
        self.inputs.push(input);
        Expr::Ident(format!("@{}", self.inputs.len() - 1))
    }

    fn bind_regex(&mut self, source: &Expr) -> Result<Expr, String> {
        let source = literal_text(source).ok_or("matches takes a quoted regular expression")?;
        let earlier = self.inputs.iter().filter(|input| matches!(input, Input::Regex(_)));
        if earlier.count() == MAX_REGEXES {
            return Err(format!("a filter has at most {MAX_REGEXES} regular expressions"));
        }
        Ok(self.bind(Input::Regex(Regex::compile(source)?)))
    }
}

fn check_function(call: &CallExpr) -> Result<(), String> {
    let (name, is_method) = (&call.func_name, call.target.is_some());
    let function = ENV.function(name).ok_or_else(|| format!("unknown function {name}"))?;
    let arity = call.args.len() + usize::from(is_method);
    let fits = function.overloads().any(|overload| {
        overload.is_member_function() == is_method && overload.arg_types().len() == arity
    });
    let style = if is_method { "method" } else { "function" };
    let misfit = || format!("{name} is not a {style} of {} argument(s)", call.args.len());
    fits.then_some(()).ok_or_else(misfit)
}

fn literal_text(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

fn call_of(name: &str, args: Vec<IdedExpr>) -> CallExpr {
    CallExpr { func_name: name.into(), target: None, args }
}

fn hidden_call(name: &str, args: Vec<IdedExpr>) -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Call(call_of(name, args)) }
}
