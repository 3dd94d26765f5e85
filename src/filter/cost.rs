//! The budget of one run of a filter, and the hidden functions that charge it.
//!
//! The interpreter can only count turns of a loop, but one turn can copy a whole payload, and
//! twenty can double a string twenty times. So values are charged by size before they are used.

use std::cell::Cell;

use cel::common::functions::Function;
use cel::common::types::{
    CelBool, CelBytes, CelDouble, CelInt, CelList, CelMap, CelString, DYN_TYPE,
};
use cel::common::value::{CowVal, Val};
use cel::{Env, ExecutionError};

use super::regex::Regex;

/// A step is one operation, one value, or [`BYTES_PER_STEP`] of text.
const BUDGET: usize = 200_000;
const BYTES_PER_STEP: usize = 32;
const REGEX_MOVES_PER_STEP: usize = 16;
/// Copying and dropping a value recurse. This leaves room around the deepest payload.
const MAX_VALUE_DEPTH: usize = 160;

// No filter can spell these names.
/// `(value)`: the value, charged with all that is inside it.
pub(super) const WHOLE: &str = "@whole";
/// `(value)`: the value, charged without its elements.
pub(super) const SHALLOW: &str = "@shallow";
/// `(value)`: the value, charged as an index.
pub(super) const KEY: &str = "@key";
/// `(range, steps)`: the range, charged for a loop with a body of that many steps.
pub(super) const LOOP: &str = "@loop";
/// `(value, collection)`: `value in collection`.
pub(super) const AMONG: &str = "@among";
/// `(text, regex)`: `text.matches(regex)`.
pub(super) const MATCHES: &str = "@matches";

thread_local! {
    /// Steps left in this thread's run; `None` once it has asked for more.
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

type Args<'b, 'v> = Vec<CowVal<'b, 'v>>;
type Outcome<T> = Result<T, ExecutionError>;

pub(super) fn declare(env: &mut Env) {
    let functions: [(&str, usize, Function); 6] = [
        (WHOLE, 1, whole),
        (SHALLOW, 1, shallow),
        (KEY, 1, key),
        (LOOP, 2, range),
        (AMONG, 2, among),
        (MATCHES, 2, matches),
    ];
    for (name, arity, function) in functions {
        let args: Vec<_> = (0..arity).map(|_| DYN_TYPE).collect();
        env.add_overload(name, name, args, function).expect("the names differ");
    }
}

/// Runs a filter on a fresh budget. `None` if that was not enough.
pub(super) fn within_budget<T>(run: impl FnOnce() -> T) -> Option<T> {
    LEFT.set(Some(BUDGET));
    let outcome = run();
    LEFT.get().map(|_| outcome)
}

/// The steps that a value costs without its elements.
pub(super) fn own_steps(value: &dyn Val) -> usize {
    let text = value.downcast_ref::<CelString>().map(|text| text.inner().len());
    let bytes = text.or_else(|| value.downcast_ref::<CelBytes>().map(|bytes| bytes.inner().len()));
    1 + bytes.unwrap_or(0) / BYTES_PER_STEP
}

fn charge(steps: usize) -> Outcome<usize> {
    LEFT.set(LEFT.get().and_then(|left| left.checked_sub(steps)));
    // `||`, `&&` and loops carry on after most errors, but not after this one.
    LEFT.get().map(|_| steps).ok_or(ExecutionError::Interrupted)
}

fn charge_whole(value: &dyn Val, depth: usize) -> Outcome<usize> {
    let mut steps = charge(if depth < MAX_VALUE_DEPTH { own_steps(value) } else { usize::MAX })?;
    if let Some(list) = value.downcast_ref::<CelList>() {
        for element in list.inner() {
            steps += charge_whole(element.as_ref(), depth + 1)?;
        }
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        for (key, element) in map.inner() {
            steps += charge(own_steps(key.inner()))? + charge_whole(element.as_ref(), depth + 1)?;
        }
    }
    Ok(steps)
}

fn unpack<'b, 'v, const N: usize>(args: Args<'b, 'v>) -> Outcome<[CowVal<'b, 'v>; N]> {
    args.try_into().map_err(|_| misfit())
}

fn misfit() -> ExecutionError {
    ExecutionError::MissingArgumentOrTarget
}

fn whole<'b, 'v>(args: Args<'b, 'v>) -> Outcome<CowVal<'b, 'v>> {
    let [value] = unpack(args)?;
    charge_whole(value.as_ref(), 0)?;
    Ok(value)
}

fn shallow<'b, 'v>(args: Args<'b, 'v>) -> Outcome<CowVal<'b, 'v>> {
    let [value] = unpack(args)?;
    charge(own_steps(value.as_ref()))?;
    Ok(value)
}

fn key<'b, 'v>(args: Args<'b, 'v>) -> Outcome<CowVal<'b, 'v>> {
    let key = whole(args)?;
    match key.downcast_ref::<CelDouble>().map(|number| *number.inner()) {
        // The interpreter's own error for this holds a copy of the list.
        Some(number) if number.fract() != 0.0 || number.abs() >= i64::MAX as f64 => Err(misfit()),
        _ => Ok(key),
    }
}

fn range<'b, 'v>(args: Args<'b, 'v>) -> Outcome<CowVal<'b, 'v>> {
    let [range, body] = unpack(args)?;
    let turns = *range.as_sizer().ok_or_else(misfit)?.size().inner();
    let body = *body.downcast_ref::<CelInt>().ok_or_else(misfit)?.inner();
    charge(turns.saturating_mul(body) as usize)?;
    charge_whole(range.as_ref(), 0)?;
    Ok(range)
}

fn among<'b, 'v>(args: Args<'b, 'v>) -> Outcome<CowVal<'b, 'v>> {
    let [value, collection] = unpack(args)?;
    let steps = charge_whole(value.as_ref(), 0)?;
    if let Some(list) = collection.downcast_ref::<CelList>() {
        charge(steps.saturating_mul(list.len()))?;
        charge_whole(list, 0)?;
    }
    let found = collection.as_container().ok_or_else(misfit)?.contains(value.as_ref())?;
    Ok(CowVal::owned(CelBool::from(found)))
}

fn matches<'b, 'v>(args: Args<'b, 'v>) -> Outcome<CowVal<'b, 'v>> {
    let [text, regex] = unpack(args)?;
    let text = text.downcast_ref::<CelString>().ok_or_else(misfit)?.inner();
    let regex = regex.downcast_ref::<Regex>().ok_or_else(misfit)?;
    charge((text.len() + 1).saturating_mul(regex.width) / REGEX_MOVES_PER_STEP)?;
    Ok(CowVal::owned(CelBool::from(regex.compiled.is_match(text))))
}
