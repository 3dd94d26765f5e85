//! Connecting, migrating, and what stops a start.

use std::net::TcpListener;
use std::{fs, thread};

use crate::nodes::*;
use crate::support::*;

#[track_caller]
fn assert_refused(setup: Setup, reason: &str) {
    let said = setup.refusal();
    assert!(said.contains(reason) && !said.contains("hunter2"), "{said}");
}

#[test]
fn nodes_that_start_together_make_one_installation() {
    let Some(database) = database() else { return };
    let nodes = thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| node_at(&database.url()).start()))
            .map(|it| it.join().unwrap())
    });
    wait_for_balance(&database, 4);
    assert_eq!(nodes[3].list("/v1/workspaces").len(), 1);
    assert_eq!(database.sql("SELECT count(*) FROM eras"), "1");
}

#[test]
fn a_wrong_key_a_wrong_database_or_a_newer_schema_stops_the_start() {
    let Some(database) = database() else { return };
    let url = database.url().replace("postgres@", "postgres:hunter2@");
    node_at(&url).start().stop();
    let other_key = MASTER_KEY.replace('B', "C");
    assert_refused(node_at(&url).set("master_key", other_key), "master_key: it is not the key");
    assert_refused(node_at(&format!("{url}_missing")), "does not exist");
    assert_refused(node_at(&format!("{url}?sslmode=require")), "TLS");
    database.sql("INSERT INTO migrations VALUES (999)");
    assert_refused(node_at(&url), "version 999");
    assert_eq!(database.sql("SELECT count(*) FROM nodes"), "0");
}

#[test]
fn a_database_that_never_answers_stops_the_start() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://me:hunter2@{}/events", silent.local_addr().unwrap());
    assert_refused(node_at(&url), "did not answer");
}

#[test]
fn of_several_hosts_the_one_that_answers_is_used() {
    let Some(database) = database() else { return };
    let rude = Receiver::new(|_| Reply::Close);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = format!("@{},{},", silent.local_addr().unwrap(), rude.address());
    let node = node_at(&database.url().replace('@', &hosts)).start();
    node.publish("order.paid", json!(1));
}

#[test]
fn tls_is_checked_as_far_as_sslmode_says() {
    let Some(database) = database_on_its_own_server() else { return };
    let (authority, stranger, server) =
        (Authority::generate(), Authority::generate(), &database.server);
    let (certificate, key) = authority.issue("localhost");
    server.put_file("server.crt", &certificate.pem());
    server.put_file("server.key", &key.serialize_pem());
    server.put_file("pg_hba.conf", "hostssl all all 127.0.0.1/32 trust");
    server.configure("ssl = on");
    server.crash();
    server.start_again();

    let url = |host: &str, mode: &str, roots: &Authority| {
        let url = database.url().replace("127.0.0.1", host);
        node_at(&format!(
            "{url}?hostaddr=127.0.0.1&sslmode={mode}&sslrootcert={}",
            roots.file().display()
        ))
    };
    url("localhost", "verify-full", &authority).start().stop();
    url("127.0.0.1", "verify-ca", &authority).start().stop();
    node_at(&database.url()).start().stop();
    assert_refused(url("127.0.0.1", "verify-full", &authority), "not valid for name");
    assert_refused(url("localhost", "verify-ca", &stranger), "invalid peer certificate");
    assert_refused(url("localhost", "require", &stranger), "invalid peer certificate");
    assert_refused(url("localhost", "disable", &authority), "no encryption");
}

#[test]
fn the_master_key_rotates_once_every_node_has_stopped() {
    let Some(database) = database() else { return };
    let [mut node] = start_nodes(&database);
    let subscription = node.consumer("pull", json!({}));
    node.publish("order.paid", json!("before"));
    let (setup, file) = (node_at(&database.url()), node.setup().folder().join("next.key"));
    let rotate = || {
        setup
            .command()
            .args(["master-key", "rotate", "--new-key-file"])
            .arg(&file)
            .output()
            .unwrap()
    };
    let refusal = String::from_utf8(rotate().stderr).unwrap();
    assert!(refusal.contains("stop every node"), "{refusal}");
    node.stop();
    assert!(rotate().status.success());

    assert_refused(setup, "master_key: it is not the key");
    node.configure(|setup| setup.unset("master_key").set("master_key_file", file.display()));
    node.start_again();
    assert_eq!(subscription.pull(json!({}))[0]["event"]["data"], "before");
}

#[test]
fn commands_find_a_running_node_and_distrust_the_address_of_a_killed_one() {
    let Some(database) = database() else { return };
    let ([mut node], stranger) = (start_nodes(&database), Receiver::ok());
    let stats = |node: &Server| node.setup().command().arg("stats").output().unwrap();
    assert!(stats(&node).status.success());
    node.kill();
    fs::write(node.setup().data_dir().join("address"), stranger.address().to_string()).unwrap();
    let refusal = String::from_utf8(stats(&node).stderr).unwrap();
    assert!(refusal.contains("no server is running"), "{refusal}");
    assert_eq!(stranger.connections(), 0);
}

#[test]
fn a_database_with_no_store_is_not_given_one_by_a_rotation() {
    let Some(database) = database() else { return };
    let setup = node_at(&database.url());
    let rotate = ["master-key", "rotate", "--new-key-file", "next.key"];
    let refusal = String::from_utf8(setup.command().args(rotate).output().unwrap().stderr).unwrap();
    assert!(refusal.contains("holds no store"), "{refusal}");
    assert_eq!(database.sql("SELECT count(*) FROM pg_namespace WHERE nspname = 'hookloft'"), "0");
}
