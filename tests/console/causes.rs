//! Each reason for an event not to arrive is told in words, beside a form that cures it.

use crate::support::{Api, Json, Receiver, Reply, Server, json, time_in};
use crate::visitor::{Visitor, between};

fn page_of_new_event(api: &Api) -> String {
    format!("events/{}", api.publish("order.paid", json!({ "total": 5 })))
}

/// Sends the form whose button has this label.
#[track_caller]
fn press(visitor: &Visitor, page: &str, label: &str) -> String {
    let form = page.split("<form").find(|form| form.contains(&format!(">{label}</button>")));
    let form = between(form.unwrap_or_else(|| panic!("no {label} in {page}")), "", "</form>");
    let fields = form.split("<input").skip(1);
    let fields: Vec<_> =
        fields.map(|it| (between(it, "name=\"", "\""), between(it, "value=\"", "\""))).collect();
    visitor.submit(between(form, " action=\"", "\""), &fields)
}

#[test]
fn a_pause_and_an_open_circuit_are_named_and_cleared() {
    let (server, (receiver, is_well)) = (Server::start(), Receiver::failing(503));
    let circuit = json!({ "failures": 5, "cooldown_ms": 600_000, "max_cooldown_ms": 600_000 });
    let subscription = server
        .webhook(&receiver, json!({ "circuit": circuit, "retry": { "initial_ms": 600_000 } }));
    let visitor = Visitor::signed_in(&server);
    visitor.sees(&page_of_new_event(&server), "Next retry");
    visitor.sees(&subscription.path, "Attempts are failing");
    server.publish_many(4);
    subscription.wait_for_health(json!({ "circuit": "open" }));

    let held = page_of_new_event(&server);
    visitor.sees("", "Every attempt has failed since");
    visitor.sees("events", "1 waiting");
    is_well.set(true);
    press(&visitor, &visitor.sees(&held, "503 Service Unavailable"), "Retry now");
    visitor.sees(&held, "the receiver answered 200");

    subscription.act("pause");
    let held = page_of_new_event(&server);
    press(&visitor, &visitor.sees(&held, "Nothing is sent until it is resumed"), "Resume");
    visitor.sees(&held, "the receiver answered 200");
}

#[test]
fn an_open_circuit_with_nothing_behind_it_says_so() {
    let (server, down) = (Server::start(), Receiver::always(503));
    let circuit = json!({ "failures": 5, "cooldown_ms": 600_000, "max_cooldown_ms": 600_000 });
    let subscription =
        server.webhook(&down, json!({ "circuit": circuit, "retry": { "max_retries": 0 } }));
    for dead in 1..=5 {
        server.publish_many(1);
        subscription.wait_for_health(json!({ "failed_attempts": dead }));
    }
    subscription.wait_for_health(json!({ "circuit": "open", "pending": 0 }));
    Visitor::signed_in(&server).sees(&subscription.path, "No delivery is waiting.");
}

#[test]
fn each_kind_of_waiting_is_named() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    server.webhook(&receiver, json!({ "rate_limit": { "per_second": 0.001 } }));
    server.consumer("pull", json!({}));
    let failing = Receiver::always(400);
    server.webhook(&failing, json!({ "ordered": true, "retry": { "initial_ms": 600_000 } }));
    let visitor = Visitor::signed_in(&server);
    let second = [(); 2].map(|()| page_of_new_event(&server))[1].clone();
    for cause in ["Rate limited", "Waiting for a consumer", "Waiting its turn"] {
        visitor.sees(&second, cause);
    }

    let later = server.new_workspace("later");
    later.webhook(&receiver, json!({}));
    let id = later.publish_event(json!({ "type": "a", "data": 1, "deliver_at": time_in(600_000) }));
    visitor.at(&later).sees(&format!("events/{id}"), "Scheduled for");
}

#[test]
fn an_event_that_went_nowhere_says_why_and_can_be_sent_afterwards() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let other = server.webhook(&receiver, json!({ "types": ["invoice.*"] }));
    let (visitor, event) = (Visitor::signed_in(&server), page_of_new_event(&server));
    assert!(
        visitor.sees(&event, "No subscription matched this type").contains("new?types=order.paid")
    );
    visitor.sees("events", "Not sent");
    let delivery =
        format!("deliveries/msg_{}{}/send", &event["events/evt_".len()..], &other.id[4..]);
    assert_eq!(visitor.post(&delivery, &[]).status, 422);

    server.webhook(&receiver, json!({ "filter": "data.total > 9" }));
    let broken = server.webhook(&receiver, json!({ "filter": "data.missing > 9" }));
    visitor.sees(&event, "Its filter turns this event down");
    assert!(!visitor.sees(&event, "Its filter fails on this event").contains("Subscribe to"));
    assert_eq!(broken.read()["health"]["filter_errors"], 0);

    server.webhook(&receiver, json!({}));
    press(&visitor, &visitor.sees(&event, "created after this event"), "Send it now");
    assert!(event.ends_with(receiver.wait_for_exactly(1)[0].id()));
}

#[test]
fn a_scheduled_event_cannot_be_sent_before_its_time() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let event = json!({ "type": "order.paid", "data": 0, "deliver_at": time_in(3_600_000) });
    let (id, visitor) = (server.publish_event(event), Visitor::signed_in(&server));
    let later = server.webhook(&receiver, json!({}));
    assert!(!visitor.sees(&format!("events/{id}"), "scheduled time").contains("Send it now"));
    let send = format!("deliveries/msg_{}{}/send", &id["evt_".len()..], &later.id["sub_".len()..]);
    assert_eq!(visitor.post(&send, &[]).status, 422);
    later.wait_for_health(json!({ "pending": 0, "delivered": 0 }));
}

#[test]
fn dead_letters_are_grouped_and_replayed_by_cause_or_all_together() {
    let server = Server::start();
    let receiver = Receiver::new(|request| {
        let first = if request.data() == "odd" { 404 } else { 400 };
        Reply::status(if request.try_number > 1 { 200 } else { first })
    });
    let subscription = server.webhook(&receiver, json!({ "retry": { "max_retries": 0 } }));
    server.publish_many(520);
    subscription.wait_for_health(json!({ "dead": 520 }));
    let odd = server.publish_all(vec![json!({ "type": "a", "data": "odd" }); 3]);
    subscription.wait_for_health(json!({ "dead": 523 }));

    let visitor = Visitor::signed_in(&server);
    let page = visitor.sees("dead", "Groups cover only the newest 500");
    assert!(
        page.contains(r#"400 Bad Request <span class="tag">497<"#)
            && page.contains(r#"404 Not Found <span class="tag">3<"#)
    );
    press(&visitor, &page, "Delete");
    let group = [
        ("subscription", subscription.id.as_str()),
        ("cause", "webhook_status_404"),
        ("back", "/console/w/default/dead"),
    ];
    let page = visitor.submit("dead/replay", &group);
    assert!(page.contains("Replayed 2 dead letters"), "{page}");
    subscription.wait_for_health(json!({ "dead": 520, "delivered": 2 }));
    assert!(receiver.ids()[523..].iter().all(|id| odd.contains(id)));

    press(&visitor, &page, "Replay all");
    subscription.wait_for_health(json!({ "dead": 0, "delivered": 522 }));
    visitor.sees("dead", "No dead letters");
}

#[test]
fn events_are_found_by_id_type_and_time() {
    let server = Server::start();
    let subscription = server.consumer("pull", json!({}));
    let (order, invoice) =
        (server.publish("order.paid", json!(1)), server.publish("invoice.sent", json!(2)));
    let visitor = Visitor::signed_in(&server);
    let delivery = server.list(&subscription.at("pending")).remove(0);
    for id in [order.as_str(), delivery.text("delivery_id")] {
        assert!(
            visitor
                .get(&format!("events?q={id}"))
                .headers
                .get("location")
                .unwrap()
                .ends_with(&order)
        );
    }
    assert!(!visitor.sees("events?q=invoice.*&since=2020-01-01T00:00", &invoice).contains(&order));
    visitor.sees("events?until=2020-01-01T00:00:05", "No event matches");
    visitor.sees(&format!("events?q=evt_{:026}", 0), "has no such event");
    assert!(
        visitor.submit("events/new", &[("type", "by.hand"), ("data", "[1.10]")]).contains("[1.10]")
    );
    assert_eq!(visitor.post("events/new", &[("type", "by.hand"), ("data", "[")]).status, 422);
}

#[test]
fn the_admin_s_first_page_names_the_other_workspaces_in_trouble() {
    const NOTICE: &str = "Other workspaces need attention";
    let (server, rejecting, down) = (Server::start(), Receiver::always(400), Receiver::always(503));
    let kill = |workspace: &Api, events: usize| {
        let subscriptions = [(); 2]
            .map(|()| workspace.webhook(&rejecting, json!({ "retry": { "max_retries": 0 } })));
        workspace.publish_many(events);
        workspace.wait_for("stats", json!({ "dead": 2 * events }));
        subscriptions
    };
    kill(&server, 9);
    server.new_workspace("well").consumer("pull", json!({}));
    let admin = Visitor::signed_in(&server);
    assert!(!admin.sees("", "Overview").contains(NOTICE));

    kill(&server.new_workspace("a"), 1);
    kill(&server.new_workspace("b"), 2);
    let worst = kill(&server.new_workspace("c"), 3);
    let outage = server.new_workspace("d");
    let options = json!({ "circuit": { "failures": 5 }, "retry": { "initial_ms": 600_000 } });
    outage.webhook(&down, options);
    outage.publish_many(5);
    let link = |id| format!(r#"<a href="/console/w/{id}/">{id}</a>"#);
    let [b, c, d] = ["b", "c", "d"].map(link);
    let list = format!("{d} (1 open circuit), {c} (6 dead letters), {b} (4 dead letters) and ");
    assert!(admin.sees("", &list).contains(">1 more<"));
    let tenant = Visitor::signed_in(&server.new_key(&["subscriptions:read"]));
    assert!(!tenant.sees("", "Overview").contains(NOTICE));

    worst.iter().for_each(|it| drop(it.api.delete(&it.path)));
    admin.sees("", &format!("{b} (4 dead letters), {} (2 dead letters).", link("a")));
}

#[test]
fn the_charts_show_traffic_and_latency() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let acme = server.new_workspace("acme");
    acme.webhook(&receiver, json!({})).act("pause");
    acme.webhook(&receiver, json!({}));
    acme.publish_many(30);
    let visitor = Visitor::signed_in(&acme);
    visitor.sees("", "<strong>30</strong> waiting");
    let page = visitor.sees("", "median, p95");
    assert!(!page.contains("Deliveries in the last 5 minutes, at most 0"));
    assert!(page.contains("Failed attempts in the last 5 minutes, at most 0"));
}
