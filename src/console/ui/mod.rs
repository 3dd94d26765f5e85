//! The pieces that pages are made of. maud escapes every value, so users' text stays text.

pub(super) mod actions;
pub(super) mod chart;
pub(super) mod findings;
pub(super) mod form;
pub(super) mod layout;
pub(super) mod parts;
pub(super) mod payload;
pub(super) mod words;
