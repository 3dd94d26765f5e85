use proptest::prelude::*;

use super::FilterError::*;
use super::*;
use crate::model::{Draft, EventType};

const ORDER: &str = r#"{"total": 150, "rate": 2.0, "price": 19.99, "big": 18446744073709551615,
    "note": null, "x-id": "a\nb", "caf\u00e9": 1, "twice": 1, "twice": 2, "at": "2027-01-01T00:00:00Z",
    "user": {"email": "ann@example.com"}, "items": [{"sku": "a", "n": 1}, {"sku": "b", "n": 2.5}]}"#;

fn draft(data: &str) -> Draft {
    Draft {
        event_type: EventType::parse("order.paid").unwrap(),
        data: data.to_owned().into(),
        source: "shop".into(),
        ..Draft::of_engine("test", &serde_json::Value::Null)
    }
}

fn run(filter: &str, data: &str) -> Result<bool, FilterError> {
    let compiled = Filter::compile(filter).unwrap_or_else(|error| panic!("{filter}: {error}"));
    compiled.matches(&Subject::new(&draft(data)))
}

fn refusal(filter: &str) -> String {
    let error = Filter::compile(filter).expect_err(filter);
    assert_eq!(error.field(), Some("filter"));
    error.to_string()
}

fn numbers(count: usize) -> String {
    format!("{:?}", (0..count).collect::<Vec<_>>())
}

#[test]
fn true_filters_match_and_their_opposites_do_not() {
    for filter in [
        "type == 'order.paid' && source == 'shop' && type.startsWith('order.')",
        "data.total > 100 && data.total > 149.5 && data.price < 20 && data.price == 19.99",
        "data.total == 150.0 && data.rate == 2 && 2 == data.rate && data.rate != 3",
        "data.total in [150.0] && data.rate in [1, 2] && [data.rate] == [2]",
        "data.big > 1 && data.total - 151 == -1 && data.note == null",
        r"data['x-id'] == 'a\nb' && data['café'] == 1 && data.twice == 2 && dyn(data).twice == 2",
        "has(data.note) && !has(data.absent) && has(data.user.email) && 'user' in data",
        "data.user.email.matches('^\\\\w+@example') && !matches(source, '^x')",
        "data.items.exists(i, i.n > 2) && data.items.all(data, has(data.sku))",
        "data.items.filter(i, i.n > 1).map(i, i.sku) == ['b'] && data.items[1.0].sku == 'b'",
        "data.items.exists_one(type, type.n == 1) && size(data.items) == 2",
        "type(data.total) == int && {'k': data.total}.k == 150 && (data.total > 1 ? true : false)",
        "timestamp(data.at) + duration('1h') > timestamp('2027-01-01T00:30:00Z')",
        "data.absent == 1 || data.total == 150",
    ] {
        assert_eq!(run(filter, ORDER), Ok(true), "{filter}");
        assert_eq!(run(&format!("!({filter})"), ORDER), Ok(false), "{filter}");
    }
    assert_eq!(run("data[0] == 7", "[7]"), Ok(true));
    assert_eq!(run("data == 'text'", r#""text""#), Ok(true));
}

#[test]
fn a_failure_says_its_kind() {
    for (filter, data, failure) in [
        ("data.absent > 1", ORDER, MissingField),
        ("data.user.absent > 1", ORDER, MissingField),
        ("data.items[9] == 1", ORDER, MissingField),
        ("data.total > 1", "[1]", MissingField),
        ("data.total", ORDER, NotBoolean),
        ("data.user > 1", ORDER, Operation),
        ("data.total / 0 == 1", ORDER, Operation),
        ("data.items[0.5] == 1", ORDER, Operation),
        ("data.total.matches('1')", ORDER, Operation),
        ("data.n > 1", r#"{"n": 1e999}"#, UnreadableData),
    ] {
        assert_eq!(run(filter, data), Err(failure), "{filter}");
    }
}

#[test]
fn a_bad_filter_is_refused_with_its_cause() {
    for (filter, cause) in [
        (" ", "expected an expression"),
        ("data.total >", "line 1, column"),
        ("total > 1", "unknown variable total"),
        ("data.items.all(i, true) && i == 1", "unknown variable i"),
        ("data.name.lower() == 'a'", "unknown function lower"),
        ("_f(1)", "unknown function _f"),
        ("startsWith(type, 'a')", "startsWith is not a function"),
        ("Order{id: 1} == data", "unknown type Order"),
        ("type.matches(data.regex)", "quoted regular expression"),
        ("type.matches('(')", "column 1 of the regular expression: unclosed group"),
        (r"type.matches('a\\p{Nope}')", "column 2 of the regular expression: Unicode property"),
        ("type.matches('(a{1000}){1000}')", "too large"),
        (&["type.matches('a')"; 9].join("||"), "at most 8"),
        (&"1".repeat(MAX_BYTES + 1), "at most 4096 bytes"),
    ] {
        let message = refusal(filter);
        assert!(message.contains(cause), "{filter}: {message}");
    }
}

/// Tests run on 2 MiB stacks, so this would abort if the limits let too much through.
#[test]
fn every_kind_of_nesting_runs_up_to_its_limit_and_is_refused_beyond() {
    let deepest = format!("{}{}", "[".repeat(127), "]".repeat(127));
    for (open, close) in [
        ("(", ")"),
        ("[", "]"),
        ("{1:", "}"),
        ("dyn(", ")"),
        ("[1].map(x,", ")"),
        ("true?1:", ""),
        ("", "+data"),
        ("", ".a"),
        ("", "[0]"),
        ("", ".map(x,[[x]])"),
    ] {
        let nested = |levels| format!("{}data{}", open.repeat(levels), close.repeat(levels));
        let allowed = (1..).map_while(|levels| Filter::compile(&nested(levels)).ok());
        let filters: Vec<_> = allowed.collect();
        assert!((8..64).contains(&filters.len()), "{open}{close}: {}", filters.len());
        assert!(filters.last().unwrap().matches(&Subject::new(&draft(&deepest))).is_err());
        let message = refusal(&nested((MAX_BYTES - 4) / (open.len() + close.len())));
        assert!(message.contains("nested too deep"), "{open}{close}: {message}");
    }
    refusal(&"(".repeat(MAX_BYTES));
    assert_eq!(run(&["data == 1"; 300].join(" || "), "2"), Ok(false));
}

#[test]
fn a_payload_of_200_000_nested_arrays_fails_only_the_filters_that_read_it() {
    let deep = format!("{}{}", "[".repeat(200_000), "]".repeat(200_000));
    assert_eq!(run("size(data) == 1", &deep), Err(UnreadableData));
    assert_eq!(run("data.total > 1", &deep), Err(MissingField));
    let inside = format!(r#"{{"deep": {deep}, "total": 2}}"#);
    assert_eq!(run("size(data.deep) == 1", &inside), Err(UnreadableData));
    assert_eq!(run("data.total > 1", &inside), Ok(true));
}

#[test]
fn runaway_work_is_stopped_and_ordinary_work_is_not() {
    let data = format!(r#"{{"list": {}, "text": "{}"}}"#, numbers(5000), "a".repeat(500_000));
    for filter in [
        "data.list.all(a, data.list.all(b, a + b >= 0))",
        "data.list.all(a, data.list.all(b, a + b >= 0)) || true",
        &format!("size(['ab']{}[0]) > 0", ".map(s, s + s + s + s)".repeat(20)),
        &format!("size([[1]]{}) > 0", ".map(l, [l, l, l, l])".repeat(20)),
        &format!("size([1]{}) > 0", ".map(m, {1: m, 2: m, 3: m})".repeat(20)),
        "size(data.list.map(n, data.text)) > 0",
        "data.list.exists(n, data.text.contains('b'))",
        "data.list.exists(n, n == data.list)",
        "data.text in data.list",
        "data.text.matches('a[ab]{200}c')",
    ] {
        assert_eq!(run(filter, &data), Err(TooCostly), "{filter}");
    }
    for filter in [
        "data.list.map(n, n * 2).exists(n, n == 9998)",
        "data.list.all(n, data.list[n] < size(data.list))",
        "4999 in data.list && !data.text.contains('b') && data.text.matches('^a+$')",
    ] {
        assert_eq!(run(filter, &data), Ok(true), "{filter}");
    }
}

#[test]
fn only_what_filters_name_is_parsed() {
    let draft = draft(ORDER);
    let subject = Subject::new(&draft);
    for (filter, work) in [
        ("type != 'a' || data.total > 1", (false, 0, false)),
        ("has(data.items)", (true, 0, false)),
        ("data.total > 1", (true, 1, false)),
        ("data['total'] > 2 && data.user.email != ''", (true, 2, false)),
        ("size(data) > 1", (true, 2, true)),
    ] {
        assert_eq!(Filter::compile(filter).unwrap().matches(&subject), Ok(true));
        assert_eq!(subject.work_done(), work, "{filter}");
    }
}

fn expressions() -> impl Strategy<Value = String> {
    let leaves = &["1", "2.0", "'a'", "true", "null", "type", "data.total", "data.items", "data"];
    prop::sample::select(leaves).prop_map(String::from).prop_recursive(3, 12, 2, |inner| {
        let forms = prop::sample::select(&[
            "(A == B)",
            "(A < B)",
            "(A + B)",
            "(A in B)",
            "(A || B)",
            "(A)[B]",
            "[A, B]",
            "size([A, B])",
            "[A].map(x, [x, B])",
            "[A].exists(x, x != B)",
        ]);
        (forms, inner.clone(), inner)
            .prop_map(|(form, a, b)| form.replace('A', &a).replace('B', &b))
    })
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn rewriting_changes_no_answer(left in expressions(), right in expressions()) {
        let source = format!("{left} != {right}");
        let draft = draft(ORDER);
        let subject = Subject::new(&draft);
        let mut plain = Context::with_env(Arc::clone(&ENV));
        plain.add_variable_from_value("type", "order.paid");
        plain.add_variable_as_val("data", subject.data().unwrap().clone_as_boxed());
        let expected = plain.resolve(&parse(&source).unwrap()).ok();
        prop_assert_eq!(run(&source, ORDER).ok().map(Value::Bool), expected);
    }

    #[test]
    fn any_text_compiles_or_is_refused_by_name(source in r#"[a-c0-9 .,:?!<=&|()\[\]{}'"`\\é@-]{0,16}"#) {
        if let Err(error) = Filter::compile(&source) {
            prop_assert_eq!(error.field(), Some("filter"));
        }
    }
}
