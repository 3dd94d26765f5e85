//! Forms. A field is named as the API names it, so that a refusal finds its own field.

use std::cell::Cell;

use maud::{Markup, html};

use super::parts::{Tone, notice};
use super::words::sentence;
use crate::console::context::{Fields, Request};
use crate::error::Error;

pub(in crate::console) fn token(request: &Request) -> Markup {
    html! { input type="hidden" name="csrf" value=(request.cookie.form_token()); }
}

/// How a field is filled in.
#[derive(Clone, Copy)]
pub(in crate::console) enum Control<'a> {
    /// One line, with an example.
    Text(&'a str),
    /// As `Text`, for what a program reads.
    Code(&'a str),
    Number(&'a str),
    Password,
    Time,
    /// Several lines of code, with an example.
    Lines(&'a str),
    Prose,
    /// One of these values, each with its label.
    Select(&'a [(&'a str, &'a str)]),
}

/// What was entered, and what was wrong with it.
pub(in crate::console) struct Form<'a> {
    pub values: &'a Fields,
    pub refusal: Option<&'a Error>,
    is_placed: Cell<bool>,
}

impl<'a> Form<'a> {
    pub fn new(values: &'a Fields, refusal: Option<&'a Error>) -> Self {
        Self { values, refusal, is_placed: false.into() }
    }

    /// Whether the refusal blames this field, or a part of it.
    pub fn blames(&self, name: &str) -> bool {
        let rest = self.refusal.and_then(|error| error.field()?.strip_prefix(name));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    fn complaint(&self, name: &str) -> Option<String> {
        let text = self.refusal.filter(|_| self.blames(name))?.to_string();
        self.is_placed.set(true);
        let message = text.strip_prefix(name)?.trim_start_matches(['.', ':', ' ']);
        let item = message.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        Some(match item.and_then(|(index, rest)| Some((index.parse::<usize>().ok()?, rest))) {
            Some((index, rest)) => format!("Entry {}{rest}.", index + 1),
            None => sentence(message),
        })
    }

    /// `fields`, after any refusal that none of them has shown.
    pub fn around(&self, fields: Markup) -> Markup {
        html! {
            @if let Some(error) = self.refusal.filter(|_| !self.is_placed.get()) {
                div role="alert" { (notice(Tone::Bad, html! { (sentence(error)) })) }
            }
            (fields)
        }
    }

    pub fn field(&self, name: &str, label: &str, control: Control<'_>, hint: &str) -> Markup {
        let (value, complaint) = (self.values.all(name).next().unwrap_or(""), self.complaint(name));
        let (id, note) = (format!("field-{name}"), format!("note-{name}"));
        let (invalid, focus) = (complaint.as_ref().map(|_| "true"), complaint.is_some());
        let input = |kind: &str, class: &str, example: &str| {
            html! {
                input id=(id) name=(name) type=(kind) class=(class) value=(value) placeholder=(example)
                    step=[(kind == "datetime-local").then_some(1)] inputmode=[(class == "number").then_some("decimal")]
                    autocomplete="off" autocapitalize="off" spellcheck="false"
                    aria-describedby=(note) aria-invalid=[invalid] autofocus[focus];
            }
        };
        // A parser drops the first line break of a textarea.
        let area = |class: &str, example: &str| {
            html! {
                textarea id=(id) name=(name) class=(class) rows="2" placeholder=(example) spellcheck="false"
                    aria-describedby=(note) aria-invalid=[invalid] autofocus[focus] { "\n" (value) }
            }
        };
        html! {
            div.field {
                label for=(id) { (label) }
                @match control {
                    Control::Text(example) => (input("text", "", example)),
                    Control::Code(example) => (input("text", "code", example)),
                    Control::Number(example) => (input("text", "number", example)),
                    Control::Password => (input("password", "code", "")),
                    Control::Time => (input("datetime-local", "", "")),
                    Control::Lines(example) => (area("code", example)),
                    Control::Prose => (area("", "")),
                    Control::Select(choices) => select id=(id) name=(name) aria-describedby=(note) aria-invalid=[invalid] autofocus[focus] {
                        @for (choice, label) in choices { option value=(choice) selected[*choice == value] { (label) } }
                    },
                }
                div id=(note) {
                    @if let Some(complaint) = &complaint { p.complaint { (complaint) } }
                    @if !hint.is_empty() { p.hint { (hint) } }
                }
            }
        }
    }

    pub fn checkbox(&self, name: &str, value: &str, label: Markup) -> Markup {
        let is_checked = self.values.all(name).any(|given| given == value);
        html! { label.check { input type="checkbox" name=(name) value=(value) checked[is_checked]; span { (label) } } }
    }

    /// Checkboxes that share a name.
    pub fn group(&self, name: &str, label: &str, boxes: Markup) -> Markup {
        html! {
            fieldset.field {
                legend { (label) }
                (boxes)
                @if let Some(complaint) = self.complaint(name) { p.complaint role="alert" { (complaint) } }
            }
        }
    }
}
