//! Stats and metrics.

use std::collections::BTreeMap;

use crate::common::*;
use crate::support::*;

/// Three events, each of which is delivered once, dies once after two attempts, and waits once.
fn make_traffic(api: &Api) {
    let (healthy, failing) = (Receiver::ok(), Receiver::always(500));
    api.webhook(&healthy, json!({}));
    api.webhook(&failing, retrying(1, 1));
    api.consumer("pull", json!({}));
    api.publish_many(3);
    api.wait_for("stats", json!({ "delivered": 3, "dead": 3 }));
}

fn samples(api: &Api) -> BTreeMap<String, f64> {
    let answer = api.get("/metrics");
    assert!(
        answer.headers.get("content-type").unwrap().starts_with("application/openmetrics-text")
    );
    let text = answer.text();
    assert!(text.ends_with("# EOF\n"));
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    lines
        .map(|line| {
            line.rsplit_once(' ')
                .map(|(name, value)| (name.into(), value.parse().unwrap()))
                .unwrap()
        })
        .collect()
}

#[test]
fn stats_add_up_over_what_the_key_can_see_and_survive_a_kill() {
    let mut server = Server::start();
    let acme = server.new_workspace("acme").new_key(&PERMISSIONS);
    make_traffic(&server);
    make_traffic(&acme);
    let times = |n: u64| {
        json!({
            "published": 3 * n, "delivered": 3 * n, "failed_attempts": 6 * n, "pending": 3 * n,
            "dead": 3 * n, "dlq_inflow": 3 * n, "open_circuits": 0,
        })
    };
    for _ in 0..2 {
        let began = std::time::Instant::now();
        std::thread::sleep(ms(20));
        for (api, path, workspaces) in
            [(&*server, "stats", 1), (&acme, "/stats", 1), (&server, "/stats", 2)]
        {
            let least_age = began.elapsed().as_millis() as u64 - 5;
            let stats = api.get(path).expect(200);
            stats.assert_has(times(workspaces));
            assert!((least_age..60_000).contains(&stats.number("oldest_pending_ms")), "{stats}");
        }
        server.kill_and_restart();
    }
}

#[test]
fn metrics_agree_with_the_stats_and_do_not_grow_with_workspaces() {
    let server = Server::start();
    make_traffic(&server);
    let first = samples(&server);
    for (name, value) in [
        ("published_total", 3.0),
        ("delivered_total", 3.0),
        ("failed_attempts_total", 6.0),
        ("pending", 3.0),
        ("dead", 3.0),
        ("open_circuits", 0.0),
        ("storage_ready", 1.0),
        ("publish_duration_seconds_count", 1.0),
        (r#"attempt_duration_seconds_count{mode="webhook"}"#, 9.0),
        (r#"attempts_total{mode="webhook",outcome="status_5xx"}"#, 6.0),
    ] {
        assert_eq!(first.get(&format!("hookloft_{name}")), Some(&value), "{name}");
    }
    assert!(first["hookloft_commit_duration_seconds_count"] > 0.0);
    assert!(first.keys().all(|name| name.starts_with("hookloft_")));

    make_traffic(&server.new_workspace("acme"));
    assert!(samples(&server).keys().eq(first.keys()));
}

#[test]
fn the_metrics_key_opens_the_metrics_and_nothing_else() {
    let key = "only-for-the-scraper";
    let server = Server::with("metrics_key", key);
    let scraper = server.with_key(key);
    assert_eq!(samples(&scraper)["hookloft_workspaces"], 1.0);
    for path in ["/stats", "events", "/v1/workspaces"] {
        scraper.get(path).refused(401, "unauthorized");
    }
}
