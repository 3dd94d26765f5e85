//! Buttons that change something, and what the page after them tells.

use std::fmt::Display;

use actix_web::HttpResponse;
use maud::{Markup, Render, html};
use serde::{Deserialize, Serialize};

use super::form::token;
use crate::console::context::{Context, redirect};
use crate::model::{DeliveryId, Permission, SubscriptionId, text_as_serde};

/// A button that is a form of its own, and returns to this page. Without the right, it is nothing.
pub(in crate::console) struct Action<'a> {
    cx: &'a Context,
    url: String,
    label: &'a str,
    class: Option<&'a str>,
    question: Option<String>,
    fields: Vec<(&'a str, String)>,
    is_offered: bool,
}

impl<'a> Action<'a> {
    pub fn new(cx: &'a Context, path: impl Display, label: &'a str) -> Self {
        let (url, fields) = (cx.url(path), vec![("back", cx.here())]);
        Self { cx, url, label, class: None, question: None, fields, is_offered: true }
    }

    pub fn needs(self, permission: Permission) -> Self {
        Self { is_offered: self.is_offered && self.cx.may(permission), ..self }
    }

    pub fn primary(self) -> Self {
        Self { class: Some("primary"), ..self }
    }

    pub fn danger(self) -> Self {
        Self { class: Some("danger"), ..self }
    }

    pub fn confirm(self, question: impl Into<String>) -> Self {
        Self { question: Some(question.into()), ..self }
    }

    pub fn with(mut self, name: &'a str, value: impl ToString) -> Self {
        self.fields.push((name, value.to_string()));
        self
    }
}

impl Render for Action<'_> {
    fn render(&self) -> Markup {
        // The script replaces a form whose purpose has changed, so a click never lands on another.
        let purpose: Vec<_> = self.fields[1..].iter().map(|(_, value)| value.as_str()).collect();
        html! {
            @if self.is_offered {
                form.action method="post" action=(self.url) data-purpose=(purpose.join(" ")) data-confirm=[&self.question] {
                    (token(self.cx))
                    @for (name, value) in &self.fields { input type="hidden" name=(name) value=(value); }
                    button class=[self.class] { (self.label) }
                }
            }
        }
    }
}

/// What a button does to a subscription. Its name ends the form's path.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::console) enum Change {
    Pause,
    Resume,
    Test,
    Rotate,
    Delete,
    Restore,
    Purge,
}

text_as_serde!(Change);

impl Change {
    pub fn button<'a>(self, cx: &'a Context, id: SubscriptionId, label: &'a str) -> Action<'a> {
        Action::new(cx, format_args!("subscriptions/{id}/{self}"), label)
            .needs(Permission::SubscriptionsWrite)
    }
}

/// As [`Change`], for a delivery.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::console) enum Remedy {
    Replay,
    Send,
    Discard,
}

text_as_serde!(Remedy);

impl Remedy {
    pub fn button<'a>(self, cx: &'a Context, id: DeliveryId, label: &'a str) -> Action<'a> {
        Action::new(cx, format_args!("deliveries/{id}/{self}"), label).needs(Permission::DeadReplay)
    }
}

/// What an action has done. Only its name is in the URL, so no link can put words on a page.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::console) enum Done {
    Saved,
    Paused,
    Resumed,
    Deleted,
    Restored,
    Published,
    Queued,
    Discarded,
    Revoked,
    Erased,
}

text_as_serde!(Done);

impl Done {
    pub fn words(self) -> &'static str {
        match self {
            Self::Saved => "Saved.",
            Self::Paused => "Paused. Events queue up until you resume.",
            Self::Resumed => "Sending again, starting with what waited.",
            Self::Deleted => "The subscription was deleted.",
            Self::Restored => "Restored, with the secret that it had.",
            Self::Published => "Published.",
            Self::Queued => "Queued for delivery.",
            Self::Discarded => "The dead letter was deleted.",
            Self::Revoked => "The key was revoked, with its sessions.",
            Self::Erased => "The workspace was erased.",
        }
    }

    /// Tells it on the page that sent the form.
    pub fn back(self, cx: &Context) -> HttpResponse {
        cx.back_with("done", self)
    }

    /// Tells it on the page at `url`.
    pub fn at(self, url: &str) -> HttpResponse {
        redirect(format!("{url}?done={self}"))
    }
}
