//! Too much, too slow and too many.

use std::io::Write;

use rlimit::Resource;

use crate::common::*;
use crate::support::*;

const MIB: usize = 1 << 20;

/// An event whose data is this many bytes as written.
fn event_of(bytes: usize) -> Value {
    json!({ "type": "large", "data": "x".repeat(bytes - 2) })
}

#[test]
fn a_payload_may_have_one_mebibyte_and_a_request_sixteen() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    server.webhook(&receiver, json!({}));
    assert_eq!(
        server.post("events", event_of(MIB + 1)).refused(413, "payload_too_large")["field"],
        "data"
    );
    server.publish_event(event_of(MIB));
    assert_eq!(receiver.wait_for(1)[0].data(), event_of(MIB)["data"]);

    let announced = (16 * MIB + 1).to_string();
    let unsent = server.try_send("POST", "events/batch", &[("content-length", &announced)], b"");
    unsent.unwrap().refused(413, "payload_too_large");
    assert_eq!(server.get("stats").expect(200)["published"], 1);
}

#[test]
fn a_chunked_body_is_read_only_up_to_the_limit() {
    let server = Server::start();
    let send = |chunks: &[&[u8]]| {
        let mut connection = Connection::open(server.address()).unwrap();
        let (path, key) = (server.path("events"), &server.key);
        let head = format!(
            "POST {path} HTTP/1.1\r\nhost: h\r\nauthorization: Bearer {key}\r\ntransfer-encoding: chunked\r\n\r\n"
        );
        connection.socket().write_all(head.as_bytes()).unwrap();
        for chunk in chunks {
            let framed = [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat();
            connection.socket().write_all(&framed).unwrap();
        }
        connection.receive().unwrap()
    };
    send(&[br#"{"type":"a","#, br#""data":1}"#, b""]).expect(202);
    send(&[&vec![b' '; 16 * MIB], b" "]).refused(413, "payload_too_large");
}

#[test]
fn slow_and_idle_clients_are_dropped_and_hold_up_nobody() {
    let server = Server::start();
    let partial = |bytes: &[u8]| {
        let mut connection = Connection::open(server.address()).unwrap();
        connection.socket().write_all(bytes).unwrap();
        connection
    };
    let mut stalled_body = server.begin("POST", "events", &[("content-length", "100")], b"{");
    let mut clients: Vec<_> = (0..50)
        .flat_map(|_| [partial(b""), partial(b"POST /v1/webhooks HTTP/1.1\r\nhos")])
        .collect();
    clients.push(partial(b"GET /healthz HTTP/1.1\r\nhost: h\r\n\r\nGET /healthz HT"));
    clients.push(partial(b"\x16\x03\x01 is not HTTP\r\n\r\n"));

    server.publish_many(1);
    stalled_body.receive().unwrap().refused(408, "request_timeout");
    for (index, mut client) in clients.into_iter().chain([stalled_body]).enumerate() {
        assert!(client.is_closed_in_time(), "client {index} is still connected");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn clients_that_never_read_their_answers_are_dropped() {
    let server = Server::start();
    let subscription = server.consumer("stream", json!({}));
    server.publish_all(vec![event_of(MIB); 12]);
    let sockets = || {
        let files = std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().flatten();
        let targets = files.filter_map(|file| std::fs::read_link(file.path()).ok());
        std::collections::BTreeSet::from_iter(
            targets.filter(|it| it.to_string_lossy().starts_with("socket:")),
        )
    };
    let before = sockets();
    let _unread = [subscription.at("stream"), "events".into()].map(|path| {
        let mut client = server.begin("GET", &path, &[], b"");
        assert_eq!(client.receive_head().unwrap().status, 200);
        client
    });
    let theirs = &sockets() - &before;
    assert!(theirs.len() >= 2);

    std::thread::sleep(ms(25_000));
    eventually("they are dropped", || (&sockets() & &theirs).len() <= theirs.len() - 2);
}

#[test]
fn a_flood_of_unfinished_uploads_is_refused_and_small_requests_go_on() {
    let server = Server::start();
    let (length, part) = ((16 * MIB).to_string(), vec![b' '; 8 * MIB]);
    let upload = || server.begin("POST", "events/batch", &[("content-length", &length)], &part);
    let mut uploads: Vec<_> = (0..8).map(|_| upload()).collect();

    server.publish_many(1);
    let refusal = poll(|| {
        let answered = uploads
            .iter_mut()
            .find_map(|it| (!it.arrived().is_empty()).then(|| it.receive().ok()).flatten());
        answered.ok_or_else(|| "every upload is still being held".into())
    });
    refusal.refused(503, "overloaded");
    assert!(refusal.headers.get("retry-after").is_some());
    drop(uploads);
    let large = json!({ "events": vec![event_of(MIB); 4] });
    until_equal(202, || server.post("events/batch", large.clone()).status);
}

#[test]
fn a_backlog_stays_out_of_memory() {
    let (server, hanging) = (Server::start(), Receiver::new(|_| Reply::Hang));
    server.webhook(&hanging, json!({}));
    server.consumer("pull", json!({}));
    let batch = json!({ "events": vec![event_of(64 << 10); 16] }).to_string();
    let memory_after = |mebibytes| {
        (0..mebibytes).for_each(|_| drop(server.send("POST", "events/batch", &batch).expect(202)));
        server.memory() as usize
    };
    let (warm, later) = (memory_after(64), memory_after(128));
    assert!(later < warm + 48 * MIB, "128 MiB of backlog took memory from {warm} to {later}");
}

#[test]
fn running_out_of_file_descriptors_costs_no_attempt() {
    let (server, receiver) = (Server::start(), Receiver::ok());
    let subscription = server.webhook(&receiver, no_retries());
    subscription.act("pause");
    server.publish_many(20);
    let mut connection = server.begin("GET", "/healthz", &[], b"");
    connection.receive().unwrap().expect(200);

    let (pid, (mut soft, mut hard)) = (server.pid() as i32, (0, 0));
    rlimit::prlimit(pid, Resource::NOFILE, None, Some((&mut soft, &mut hard))).unwrap();
    rlimit::prlimit(pid, Resource::NOFILE, Some((3, hard)), None).unwrap();
    let bearer = format!("Bearer {}", server.key);
    let resume = server.path(&subscription.at("resume"));
    connection.request("POST", &resume, &[("authorization", &bearer)], b"").unwrap().expect(200);
    let mut unaccepted = server.begin("GET", "/healthz", &[], b"");
    settle();
    receiver.wait_for_exactly(0);

    rlimit::prlimit(pid, Resource::NOFILE, Some((soft, hard)), None).unwrap();
    unaccepted.receive().unwrap().expect(200);
    subscription.wait_for_health(json!({ "delivered": 20, "failed_attempts": 0 }));
}

#[test]
fn connections_to_endpoints_that_were_used_once_are_closed() {
    let (server, receiver) = (Server::with("max_subscriptions", 200), Receiver::ok());
    for _ in 0..200 {
        server.webhook(&receiver, json!({}));
    }
    let before = server.open_files();
    server.publish_many(1);
    receiver.wait_for(200);
    eventually("open files fall", || server.open_files() < before + 20);
}

#[test]
fn tests_of_an_endpoint_that_hangs_cannot_use_up_the_sockets() {
    let (server, hanging) = (Server::start(), Receiver::new(|_| Reply::Hang));
    let subscription = server.webhook(&hanging, json!({ "delivery": { "timeout_ms": 300_000 } }));
    let _tests = [(); 16].map(|()| server.begin("POST", &subscription.at("test"), &[], b""));
    hanging.wait_for(16);
    server.post(&subscription.at("test"), json!({})).refused(503, "overloaded");
    assert_eq!(server.list("events?type=hookloft.test").len(), 16);
}

#[test]
fn unread_answers_fill_the_budget_of_their_own_workspace_alone() {
    let server = Server::start();
    let (other, subscription) = (server.new_workspace("other"), server.consumer("pull", json!({})));
    server.publish_all(vec![event_of(MIB); 9]);
    other.publish_event(event_of(MIB));
    let mut unread = Vec::new();
    let refused = (0..40).find(|_| {
        let mut client = server.begin("GET", "events", &[], b"");
        let status = client.receive_head().unwrap().status;
        unread.push(client);
        status == 503
    });
    assert!(refused.is_some_and(|count| count >= 12), "refused after {refused:?}");
    server.post(&subscription.at("pull"), json!({})).refused(503, "overloaded");
    server.get("stats").expect(200);
    assert_eq!(other.list("events").len(), 1);

    drop(unread);
    until_equal(200, || server.get("events").status);
}
