//! `backup` and `restore`, where they meet pipes and signals.

use std::fs;

use crate::run::line;
use crate::support::{Setup, json};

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
        restore(&bytes[..bytes.len() - 1]).fails(&["cut short"]);
        assert!(restore(&bytes).ok().contains("events 300"));
    }
    server.start_again();
    server.wait_for("stats", json!({ "published": 300 }));
}
