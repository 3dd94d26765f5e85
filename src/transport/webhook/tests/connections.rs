//! Reuse of connections, answers that come early, and running out of sockets.

use std::fs::File;
use std::process::Command;
use std::rc::Rc;

use futures_util::future::join_all;
use tokio::sync::Barrier;

use super::mock_receiver::Receiver;
use super::*;

#[actix_rt::test]
async fn a_request_on_a_connection_that_closes_goes_again_on_a_new_one() {
    for farewell in ["", "HTTP/1.1 408 Timeout\r\nconnection: close\r\n\r\n"] {
        let receiver = Receiver::start(async |mut peer| {
            peer.reply(OK).await;
            peer.reply(farewell).await;
        })
        .await;
        let sender = sender(&receiver.url());
        // Several pooled connections, all of which would fail the same way.
        assert_eq!(join_all([(); 3].map(|()| send(&sender))).await, [CONFIRMED; 3]);
        assert_eq!(send(&sender).await, CONFIRMED);
        assert_eq!((receiver.connections(), receiver.requests().len()), (4, 5));
    }
}

#[actix_rt::test]
async fn a_request_is_not_repeated_once_its_answer_has_begun_or_on_a_new_connection() {
    let receiver = Receiver::start(async |mut peer| {
        if peer.number == 0 {
            peer.reply(OK).await;
            peer.reply("HTTP/1.").await;
        } else {
            peer.request().await;
        }
    })
    .await;
    let sender = sender(&receiver.url());
    assert_eq!(send(&sender).await, CONFIRMED);
    for requests in [2, 3] {
        assert_fails(send(&sender).await, Failure::Network, "no answer");
        assert_eq!(receiver.requests().len(), requests);
    }
}

#[actix_rt::test]
async fn an_answer_that_comes_after_the_deadline_goes_to_nobody() {
    let receiver = Receiver::start(async |mut peer| {
        if peer.number == 0 {
            peer.request().await;
            peer.reply(OK).await;
        }
        peer.always("HTTP/1.1 500 No\r\ncontent-length: 0\r\n\r\n").await;
    })
    .await;
    let sender = sender_for(&Webhook { timeout_ms: 1500, ..webhook(&receiver.url()) });
    assert_fails(send(&sender).await, Failure::Timeout, "");
    assert_fails(send(&sender).await, Failure::Status(500), "");
}

#[actix_rt::test]
async fn a_connection_that_gets_bytes_while_idle_is_dropped() {
    let turn = Rc::new(Barrier::new(2));
    let receivers_turn = turn.clone();
    let receiver = Receiver::start(async move |mut peer| {
        if peer.number == 0 {
            peer.reply(OK).await;
            receivers_turn.wait().await;
            peer.say("HTTP/1.1 500 Stray\r\ncontent-length: 0\r\n\r\n").await;
            receivers_turn.wait().await;
        }
        peer.always(OK).await;
    })
    .await;
    let sender = sender(&receiver.url());
    assert_eq!(send(&sender).await, CONFIRMED);
    turn.wait().await;
    turn.wait().await;
    pause(20).await;
    assert_eq!((send(&sender).await, receiver.connections()), (CONFIRMED, 2));
}

#[actix_rt::test]
async fn an_answer_before_the_body_is_read_counts() {
    let too_large = "HTTP/1.1 413 Too Large\r\ncontent-length: 3\r\n\r\nbig";
    for (answer, closes) in [(too_large, true), (too_large, false), (OK, true), (OK, false)] {
        let receiver = Receiver::start(async move |mut peer| {
            peer.head().await;
            peer.say(answer).await;
            if !closes {
                std::future::pending::<()>().await;
            }
        })
        .await;
        let sender = sender(&receiver.url());
        for _ in 0..2 {
            match send_event(&sender, &huge_event()).await {
                verdict if answer == OK => assert_eq!(verdict, CONFIRMED),
                verdict => assert_fails(verdict, Failure::Status(413), "big"),
            }
        }
        assert_eq!(receiver.connections(), 2);
    }
}

#[actix_rt::test]
async fn a_receiver_that_confirms_first_and_reads_afterwards_gets_the_whole_body() {
    let receiver = Receiver::start(async |mut peer| {
        let head = peer.head().await.unwrap();
        peer.say(OK).await;
        pause(20).await;
        peer.body(head).await;
    })
    .await;
    let event = huge_event();
    assert_eq!(send_event(&sender(&receiver.url()), &event).await, CONFIRMED);
    until(|| receiver.open_connections() == 0).await;
    assert!(receiver.requests()[0].body == event.envelope());
}

#[actix_rt::test]
async fn attempts_never_queue_and_their_sockets_close_with_the_sender() {
    const AT_ONCE: usize = 120;
    let everyone = Barrier::new(AT_ONCE);
    let receiver = Receiver::start(async move |mut peer| {
        while peer.request().await.is_some() {
            everyone.wait().await;
            peer.say(OK).await;
        }
    })
    .await;
    let sender = sender(&receiver.url());
    assert_eq!(join_all((0..AT_ONCE).map(|_| send(&sender))).await, [CONFIRMED; AT_ONCE]);
    assert_eq!(receiver.open_connections(), AT_ONCE);
    drop(sender);
    until(|| receiver.open_connections() == 0).await;
}

/// A read buffer or a handshake held across an await would take several KiB.
#[actix_rt::test]
async fn an_attempts_future_is_small() {
    let size = size_of_val(&sender("http://127.0.0.1/").send(&event("1")));
    assert!(size <= 1024, "{size} bytes");
}

/// Runs itself again in a process of its own, where it can use up every file descriptor.
#[cfg(unix)]
#[actix_rt::test]
async fn with_no_file_descriptor_left_nothing_is_sent_or_counted() {
    const ALONE: &str = "HOOKLOFT_TEST_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let output = Command::new("sh")
            .args(["-c", r#"ulimit -n 64 && exec "$0" with_no_file_descriptor_left"#])
            .arg(std::env::current_exe().unwrap())
            .env(ALONE, "1")
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(report.contains("ok. 1 passed"), "{report}");
        return;
    }
    let receiver = Receiver::answering(OK).await;
    let dns = mock_dns::name_server(|_, _| Some(vec!["127.0.0.1"])).await;
    let network = network(&loopback(), dns);
    let named = format!("http://hooks.example:{}/", receiver.address.port());
    for sender in [receiver.url(), named].map(|url| sender_on(&network, &url)) {
        until(|| receiver.open_connections() == 0).await;
        let hoard: Vec<File> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        assert_eq!(send(&sender).await, Verdict::NotSent);
        drop(hoard);
        assert_eq!(send(&sender).await, CONFIRMED);
    }
}
