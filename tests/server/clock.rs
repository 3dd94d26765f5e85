//! A wall clock that steps, as the server sees it through libfaketime.

use std::fs;
use std::path::Path;

use crate::common::*;
use crate::support::*;

#[test]
fn a_step_of_an_hour_either_way_changes_no_wait_and_erases_nothing() {
    let library =
        format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    if !Path::new(&library).exists() {
        return outside::missing("libfaketime");
    }
    for hours in [1, -1] {
        let setup = Setup::embedded().set("pending_ttl", "30m").set("dead_retention", "30m");
        let [offset_file, draft] = ["offset", "offset.new"].map(|name| setup.folder().join(name));
        let set_offset = |hours: i64| {
            fs::write(&draft, format!("{hours:+}h")).and_then(|()| fs::rename(&draft, &offset_file))
        };
        set_offset(0).unwrap();
        let setup =
            setup.env("LD_PRELOAD", &library).env("FAKETIME_TIMESTAMP_FILE", offset_file.display());
        let mut server =
            setup.env("FAKETIME_NO_CACHE", 1).env("FAKETIME_DONT_FAKE_MONOTONIC", 1).start();
        let [soon, later] = [(); 2].map(|()| Receiver::always(500));
        let dying = server.webhook(&soon, retrying(500, 1));
        server.webhook(&later, retrying(HOUR_MS / 2, 1));
        let unread = server.consumer("pull", json!({}));
        let before = server.publish("order.paid", json!(1));
        soon.wait_for(1);
        later.wait_for(1);

        set_offset(hours).unwrap();
        let after = server.publish("order.paid", json!(2));
        let [first, second] = [&before, &after]
            .map(|id| server.get(&format!("events/{id}")).expect(200).time("time"));
        assert!(
            (second.duration_since(first).as_mins() - hours * 60).abs() <= 1,
            "the clock did not step"
        );
        assert!(before < after);
        dying.wait_for_health(json!({ "dead": 2, "failed_attempts": 4 }));
        let retried: Vec<_> = soon.received().into_iter().filter(|it| it.id() == before).collect();
        assert!(gaps(&retried)[0] >= ms(500));

        later.wait_for(2);
        server.restart();
        later.wait_for_exactly(2);
        assert_eq!(event_ids(&unread.pull(json!({}))), [before, after]);
    }
}
