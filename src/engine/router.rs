//! Finds the subscriptions whose patterns match a type, at a cost set by the number of matches.

use foldhash::HashMap;

use crate::model::{EventType, Pattern, Shape, SubscriptionId};

/// One workspace's routing table.
#[derive(Default)]
pub(crate) struct Router {
    /// By an exact type, a prefix with its final dot, or the empty text for `*`. No two collide.
    routes: HashMap<Box<str>, Vec<SubscriptionId>>,
}

fn route_of(pattern: &Pattern) -> &str {
    match pattern.shape() {
        Shape::Any => "",
        Shape::Exact(text) | Shape::Under(text) => text,
    }
}

impl Router {
    pub fn add(&mut self, id: SubscriptionId, patterns: &[Pattern]) {
        for route in patterns.iter().map(route_of) {
            let ids = self.routes.entry(route.into()).or_insert_with(|| Vec::with_capacity(1));
            if let Err(place) = ids.binary_search(&id) {
                ids.insert(place, id);
            }
        }
    }

    pub fn remove(&mut self, id: SubscriptionId, patterns: &[Pattern]) {
        for route in patterns.iter().map(route_of) {
            let Some(ids) = self.routes.get_mut(route) else { continue };
            if let Ok(place) = ids.binary_search(&id) {
                ids.remove(place);
            }
            if ids.is_empty() {
                self.routes.remove(route);
            }
        }
    }

    /// Each matching subscription once, in the order of their ids.
    pub fn matches(&self, event_type: &EventType) -> Vec<SubscriptionId> {
        let text = event_type.as_str();
        let any = (!event_type.is_engine()).then_some("");
        let prefixes = text.match_indices('.').map(|(dot, _)| &text[..=dot]);
        let routes = any.into_iter().chain(prefixes).chain([text]);
        let mut ids: Vec<_> =
            routes.filter_map(|route| self.routes.get(route)).flatten().copied().collect();
        ids.sort();
        ids.dedup();
        ids
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn it_agrees_with_trying_every_pattern(
            subscriptions in vec((vec(r"((a|ab|hookloft)\.){0,2}(a|ab|\*)", 1..4), any::<bool>()), 0..12),
            event_type in r"((a|ab|hookloft)\.){0,3}(a|ab)",
        ) {
            let (mut router, mut expected) = (Router::default(), Vec::new());
            for (id, (patterns, removed)) in (0..).map(SubscriptionId).zip(subscriptions) {
                let patterns: Vec<Pattern> = patterns.iter().map(|text| text.parse().unwrap()).collect();
                router.add(id, &patterns);
                if removed {
                    router.remove(id, &patterns);
                } else if patterns.iter().any(|pattern| pattern.matches(&event_type)) {
                    expected.push(id);
                }
            }
            prop_assert_eq!(router.matches(&EventType::parse(&event_type).unwrap()), expected);
        }
    }
}
