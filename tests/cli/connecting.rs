//! Finding the server and the key.

use std::fs;

use crate::run::{Run, alone, cli, line};
use crate::support::{Authority, Json, Receiver, Reply, Server, Setup, json};

fn with_key_file() -> Server {
    Setup::embedded().unset("admin_key").start()
}

#[test]
fn a_server_in_the_same_folder_needs_no_flags() {
    let server = with_key_file();
    line(&server, "publish order.paid 1").ok();
    let own_url = format!("http://{}/", server.address());
    cli(&server, &["stats", "--json", "--url", &own_url])
        .json()
        .assert_has(json!({ "published": 1 }));
}

#[test]
fn a_client_needs_no_master_key_beside_a_database_url() {
    let server = with_key_file();
    Run::start(
        server
            .setup()
            .command()
            .arg("stats")
            .env("HOOKLOFT_DATABASE_URL", "postgres://127.0.0.1/unused"),
    )
    .ok();
}

#[test]
fn data_dir_and_config_lead_to_a_server_elsewhere() {
    let server = with_key_file();
    let data_dir = server.setup().data_dir();
    let config = server.setup().folder().join("hookloft.toml");
    fs::write(&config, format!("data_dir = {data_dir:?}")).unwrap();
    for (flag, path) in [("--data-dir", &data_dir), ("--config", &config)] {
        Run::start(alone().1.current_dir("/").args(["stats", flag]).arg(path)).ok();
    }
}

#[test]
fn the_local_admin_key_goes_to_no_other_server() {
    let stranger = Receiver::ok();
    for server in [with_key_file(), Server::start()] {
        cli(&server, &["stats", "--url", &stranger.url()]).fails(&["--key"]);
        let mut by_variable = server.setup().command();
        Run::start(by_variable.arg("stats").env("HOOKLOFT_URL", stranger.url())).fails(&["--key"]);
    }
    assert_eq!(stranger.connections(), 0);
}

#[test]
fn the_address_that_a_killed_server_left_is_not_trusted() {
    let (mut server, stranger) = (with_key_file(), Receiver::ok());
    server.kill();
    fs::write(server.setup().data_dir().join("address"), stranger.address().to_string()).unwrap();
    line(&server, "stats").fails(&["no server is running", "hookloft serve"]);
    assert_eq!(stranger.connections(), 0);
}

#[test]
fn a_redirect_is_not_followed() {
    let (server, stranger) = (Server::start(), Receiver::ok());
    let location = stranger.url();
    let mock = Receiver::new(move |_| Reply::full(307, &[("location", &location)], ""));
    cli(&server, &["stats", "--url", &mock.url(), "--key", "sk_test"]).fails(&["307", "--url"]);
    assert_eq!(stranger.connections(), 0);
}

#[test]
fn variables_name_the_server_and_a_key_acts_in_its_own_workspace() {
    let server = Server::start();
    let shop = server.new_workspace("shop").new_key(&["events:publish"]);
    let (_folder, mut command) = alone();
    command
        .env("HOOKLOFT_URL", format!("http://{}", server.address()))
        .env("HOOKLOFT_KEY", &shop.key);
    Run::start(command.args(["publish", "order.paid", "1"])).ok();
    assert_eq!(server.in_workspace("shop").list("events").len(), 1);
    Run::start(command.env("HOOKLOFT_WORKSPACE", "default")).fails(&["--workspace"]);
}

#[test]
fn errors_say_what_to_do() {
    let server = Server::start();
    let publisher = server.new_key(&["events:publish"]);
    line(&server, "stats --key sk_live_wrong").fails(&["check --key"]);
    cli(&server, &["stats", "--key", &publisher.key]).fails(&["subscriptions:read", "keys create"]);
    cli(&server, &["stats", "--key", "two\nlines"]).fails(&["--key: a key is"]);
    line(&server, "stats --key k --url example.com").fails(&["--url: expected http"]);
    let (folder, mut command) = alone();
    Run::start(command.arg("stats")).fails(&["hookloft serve", "--url and --key"]);
    assert_eq!(fs::read_dir(folder.folder()).unwrap().count(), 0);
}

#[test]
fn a_reset_admin_key_holds_at_once_in_a_running_server() {
    let server = with_key_file();
    line(&server, "admin-key reset").ok();
    server.get("stats").expect(401);
    line(&server, "stats").ok();
}

#[test]
fn a_reset_fails_if_the_server_has_its_admin_key_from_a_setting() {
    let (server, (_folder, mut command)) = (Server::start(), alone());
    command.args(["admin-key", "reset", "--data-dir"]).arg(server.setup().data_dir());
    Run::start(&mut command).fails(&["admin_key setting"]);
    server.get("stats").expect(200);
}

#[test]
fn https_checks_the_certificate() {
    let (server, authority) = (Server::start(), Authority::generate());
    let answer = |_: &_| Reply::full(200, &[], r#"{"published":7}"#);
    let mock = Receiver::tls(authority.server_config("127.0.0.1"), answer);
    let url = mock.url();
    let stats = ["stats", "--json", "--url", &url, "--key", "sk_test", "--workspace", "w"];
    cli(&server, &stats).fails(&["certificate"]);
    assert_eq!(mock.count(), 0);
    let trusting = [&stats[..], &["--ca-file", authority.file().to_str().unwrap()]].concat();
    assert_eq!(cli(&server, &trusting).json(), json!({ "published": 7 }));
    let request = &mock.received()[0];
    assert!(request.path.contains("/hook/v1/workspaces/w/stats"), "{}", request.path);
    assert_eq!(request.header("authorization"), "Bearer sk_test");
}
