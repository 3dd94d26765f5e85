//! Starts, and the ones that are refused.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const ANOTHER_KEY: &str = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";

#[track_caller]
fn assert_refused(setup: &Setup, naming: &str) {
    let said = setup.refusal();
    assert!(said.replace(['-', ' '], "_").contains(naming), "{naming} is not named in: {said}");
}

fn with_made_keys() -> Server {
    Setup::embedded().unset("admin_key").unset("master_key").start()
}

#[test]
fn a_first_start_makes_private_keys_beside_a_private_folder() {
    let mut server = with_made_keys();
    for (name, mode) in
        [("hookloft-data", 0o700), ("hookloft-data.key", 0o600), ("hookloft-data.admin-key", 0o600)]
    {
        let permissions = server.setup().folder().join(name).metadata().unwrap().permissions();
        assert_eq!(permissions.mode() & 0o777, mode, "{name}");
    }
    let (first, id) = (server.api(), server.publish("order.paid", json!(1)));
    server.restart();
    first.get(&format!("events/{id}")).expect(200);
    assert!(!server.log().contains(&first.key));
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let setup = Setup::any_store()
        .args(&["--config", "hookloft.toml"])
        .env("HOOKLOFT_PORT", "tcp://unknown");
    fs::write(setup.folder().join("hookloft.toml"), "brand = 'file'").unwrap();
    let (mut server, receiver) = (setup.start(), Receiver::ok());
    let subscription = server.webhook(&receiver, json!({}));
    subscription.act("test");
    server.configure(|setup| setup.set("brand", "variable"));
    server.restart();
    subscription.act("test");
    server.configure(|setup| setup.args(&["--brand", "flag"]));
    server.restart();
    subscription.act("test");

    let brand =
        |request: &Received| request.header("user-agent").split('/').next().unwrap().to_owned();
    assert_eq!(Vec::from_iter(receiver.received().iter().map(brand)), ["file", "variable", "flag"]);
}

#[test]
fn a_bad_setting_stops_the_start_and_is_named() {
    for (name, value) in [
        ("listen", "nowhere"),
        ("allow_networks", "127.0.0.1/33"),
        ("pending_ttl", "7 fortnights"),
        ("max_subscriptions", "-1"),
        ("log_format", "xml"),
        ("master_key", "c2hvcnQ="),
        ("ca_file", "absent.pem"),
    ] {
        assert_refused(&Setup::embedded().set(name, value), name);
    }
    assert_refused(&Setup::embedded().args(&["--colour", "red"]), "colour");
    let setup = Setup::embedded().args(&["--config", "hookloft.toml"]);
    assert_refused(&setup, "hookloft.toml");
    fs::write(setup.folder().join("hookloft.toml"), "colour = 'red'").unwrap();
    assert_refused(&setup, "colour");
    assert!(!setup.data_dir().exists());
}

#[test]
fn a_folder_or_a_port_in_use_is_refused_and_its_user_goes_on() {
    let server = Setup::embedded().start();
    let address_file = || fs::read(server.setup().data_dir().join("address")).unwrap();
    let before = address_file();
    assert_refused(server.setup(), "data_dir");
    assert_refused(&Setup::embedded().set("listen", server.address()), "listen");
    server.publish_many(1);
    assert_eq!(address_file(), before);
}

#[test]
fn a_wrong_or_missing_master_key_is_refused_and_harms_nothing() {
    let mut server = with_made_keys();
    let id = server.publish("order.paid", json!(1));
    server.stop();
    let file = server.setup().folder().join("hookloft-data.key");
    let key = fs::read(&file).unwrap();

    fs::remove_file(&file).unwrap();
    assert_refused(server.setup(), "master_key");
    assert!(!file.exists());
    fs::write(&file, ANOTHER_KEY).unwrap();
    assert_refused(server.setup(), "master_key");
    fs::write(&file, key).unwrap();
    server.start_again();
    server.get(&format!("events/{id}")).expect(200);
}

#[test]
fn a_store_of_a_newer_format_is_refused() {
    let mut server = Setup::embedded().start();
    server.stop();
    fs::write(server.setup().data_dir().join("format"), "hookloft store 999\n").unwrap();
    assert_refused(server.setup(), "format_999");
}
