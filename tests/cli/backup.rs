//! `backup` and `restore`, where they meet pipes and signals.

use std::fs;

use crate::run::{against, line};
use crate::support::{Receiver, Reply, Setup, json};

#[test]
fn a_backup_is_restored_from_a_pipe() {
    let mut server = Setup::embedded().start();
    server.publish_many(300);
    line(&server, "backup copy").ok();
    server.stop();
    let bytes = fs::read(server.setup().folder().join("copy")).unwrap();
    for name in ["-", "/dev/stdin"] {
        fs::remove_dir_all(server.setup().data_dir()).unwrap();
        let restore = |bytes: &[u8]| line(&server, &format!("restore {name}")).feed(bytes);
        // Refused while the pipe is still open.
        restore(&[b'y'; 64]).until_it_says("not a hookloft backup").fails(&[]);
        restore(&bytes[..bytes.len() - 1]).fails(&["cut short"]);
        assert!(restore(&bytes).ok().contains("events 300"));
    }
    server.start_again();
    server.wait_for("stats", json!({ "published": 300 }));
}

#[test]
fn a_backup_that_is_stopped_or_refused_leaves_no_file() {
    let begun = b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\nhookloft";
    for signal in ["INT", "TERM"] {
        let mock = Receiver::new(|_| Reply::Bytes(begun.into()));
        let (setup, run) = against(&mock, &["backup", "copy"]);
        let files = || fs::read_dir(setup.folder()).unwrap().count();
        mock.wait_for(1);
        assert_eq!(files(), 1);
        run.signal(signal).fails(&["stopped by a signal"]);
        assert_eq!(files(), 0);
    }
    let (setup, run) = against(&Receiver::ok(), &["backup", "-"]);
    run.fails(&["name a file"]);
    assert_eq!(fs::read_dir(setup.folder()).unwrap().count(), 0);
}
