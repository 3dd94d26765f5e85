//! The manual's own commands and code, taken from its Markdown and run against the real server.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::run::Run;
use crate::support::{Receiver, Server, json, outside};

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read(path: &str) -> String {
    fs::read_to_string(in_project(path)).unwrap()
}

/// The fenced blocks of one language.
fn blocks<'a>(markdown: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = markdown.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn the_readme_s_commands_deliver_a_verified_webhook() {
    const BINARY: &str = "target/release/hookloft";
    let readme = read("README.md");
    let opening = readme.split("\n## ").next().unwrap();
    let [serve, listen, publish] = blocks(opening, "sh")[..] else {
        panic!("expected a block for each of three terminals");
    };
    let checkout = tempfile::tempdir().unwrap();
    let binary = checkout.path().join(BINARY);
    fs::create_dir_all(binary.parent().unwrap()).unwrap();
    symlink(env!("CARGO_BIN_EXE_hookloft"), binary).unwrap();
    // The build is already done, and the default port may be taken.
    let terminal = |typed: &str| {
        let typed = format!("exec {}", typed.replace("cargo run --release --", BINARY));
        let mut shell = Command::new("/bin/sh");
        shell.env_clear().env("HOOKLOFT_LISTEN", "127.0.0.1:0").current_dir(&checkout);
        Run::start(shell.args(["-c", &typed]))
    };

    let server = terminal(serve).until_it_says("listening on");
    let receiver = terminal(listen).until_it_says("Listening");
    terminal(publish).ok();
    let arrived = receiver.until_it_says("order.paid").signal("INT").ok();
    assert!(arrived.contains(r#"[signature verified]  {"id": 7}"#), "{arrived}");

    let key_file = opening.split('`').find(|code| code.ends_with(".admin-key")).unwrap();
    assert!(checkout.path().join(key_file).is_file(), "{key_file}");
    server.signal("INT").ok();
}

#[test]
fn the_snippets_are_those_that_the_console_shows() {
    let page = read("docs/signatures.md");
    for (language, extension) in [("js", "mjs"), ("python", "py")] {
        let file = |format| read(&format!("src/console/snippets/{format}.{extension}"));
        assert_eq!(blocks(&page, language), ["envelope", "standard"].map(file));
    }
}

/// `verdicts` goes after the snippet, and prints one for each case in the first argument.
fn check_snippets(language: &str, program: &Path, flags: &[&str], verdicts: &str) {
    let page = read("docs/signatures.md");
    let [envelope, standard] = blocks(&page, language)[..] else {
        panic!("expected two snippets in {language}");
    };
    let svix = standard.replace("webhook-", "svix-");
    let server = Server::start();
    for (format, snippet) in [("envelope", envelope), ("standard", standard), ("svix", &svix)] {
        let receiver = Receiver::ok();
        let options = json!({ "types": [format], "delivery": { "format": format } });
        let subscription = server.webhook(&receiver, options);
        let rotated = subscription.act("rotate-secret");
        server.publish(format, json!("é"));
        let request = receiver.wait_for(1).remove(0);
        let (headers, body) = (BTreeMap::from_iter(request.headers.0.clone()), request.text());
        let cases = json!([
            [subscription.secret(), headers, body],
            [rotated["signing_secret"], headers, body],
            ["whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", headers, body],
            [subscription.secret(), headers, format!("{body} ")],
        ]);
        let mut command = Command::new(program);
        command.args(flags).args([format!("{snippet}\n{verdicts}"), cases.to_string()]);
        let said = Run::start(&mut command).ok().to_lowercase();
        assert_eq!(said, "true\ntrue\nfalse\nfalse\n", "{format}");
    }
}

#[test]
fn the_node_snippets_take_both_secrets_of_a_rotation_and_no_other() {
    let Some(node) = outside::program("node") else { return };
    let verdicts = "for (const [key, headers, body] of JSON.parse(process.argv[1])) \
        console.log(String(isGenuine(key, headers, Buffer.from(body))));";
    check_snippets("js", &node, &["--input-type=module", "--eval"], verdicts);
}

#[test]
fn the_python_snippets_take_both_secrets_of_a_rotation_and_no_other() {
    let Some(python) = outside::program("python3") else { return };
    let verdicts = "import json, sys\nfor key, headers, body in json.loads(sys.argv[1]): \
        print(is_genuine(key, headers, body.encode()))";
    check_snippets("python", &python, &["-c"], verdicts);
}
