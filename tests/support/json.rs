//! Reading and building JSON in few words.

use serde_json::Value;

/// Fields that a test knows to be there.
pub trait Json {
    fn text(&self, field: &str) -> &str;
    fn number(&self, field: &str) -> u64;
    fn time(&self, field: &str) -> jiff::Timestamp;
    fn items(&self, field: &str) -> &[Value];
    /// Whether it has the fields of `part`, at any depth, whatever else it has.
    fn has(&self, part: &Value) -> bool;
    fn assert_has(&self, part: Value);
}

#[track_caller]
fn known<T>(found: Option<T>, field: &str, whole: &Value) -> T {
    let Some(found) = found else { panic!("no fitting {field} in {whole}") };
    found
}

impl Json for Value {
    #[track_caller]
    fn text(&self, field: &str) -> &str {
        known(self[field].as_str(), field, self)
    }

    #[track_caller]
    fn number(&self, field: &str) -> u64 {
        known(self[field].as_u64(), field, self)
    }

    #[track_caller]
    fn time(&self, field: &str) -> jiff::Timestamp {
        let text = self.text(field);
        known(text.parse().ok().filter(|time| format!("{time:.3}") == text), field, self)
    }

    #[track_caller]
    fn items(&self, field: &str) -> &[Value] {
        known(self[field].as_array().map(Vec::as_slice), field, self)
    }

    fn has(&self, part: &Value) -> bool {
        match part.as_object() {
            Some(fields) => fields.iter().all(|(name, value)| self[name].has(value)),
            None => self == part,
        }
    }

    #[track_caller]
    fn assert_has(&self, part: Value) {
        assert!(self.has(&part), "expected {part} in {self}");
    }
}

/// The text at a JSON pointer, such as `/event/event_id`, in each item.
#[track_caller]
pub fn column(items: &[Value], pointer: &str) -> Vec<String> {
    let text =
        |item: &Value| known(item.pointer(pointer).and_then(Value::as_str), pointer, item).into();
    items.iter().map(text).collect()
}

/// `base` with the fields of `extra`, at any depth. Unlike a merge patch, it keeps nulls.
pub fn merged(mut base: Value, extra: Value) -> Value {
    match extra {
        Value::Object(fields) if base.is_object() => {
            for (name, value) in fields {
                base[&name] = merged(base[&name].take(), value);
            }
            base
        }
        other => other,
    }
}
