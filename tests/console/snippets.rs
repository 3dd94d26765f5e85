//! The code that is shown beside a secret accepts real requests, and no altered one.

use std::collections::BTreeMap;
use std::process::Command;

use crate::support::{Receiver, Server, json, outside};
use crate::visitor::{Visitor, between};

const KINDS: [(&str, &str); 4] =
    [("envelope", "hmac"), ("svix", "hmac"), ("standard", "hmac"), ("svix", "ed25519")];

/// `checks` goes after the snippet, and prints its verdict on each case in the first argument.
fn check(language: &str, command: impl Fn() -> Command, checks: &str) {
    let server = Server::start();
    let visitor = Visitor::signed_in(&server);
    for (format, signature) in KINDS {
        let (receiver, kind) = (Receiver::ok(), format!("{format}.{signature}"));
        let fields = [
            ("delivery.url", &*receiver.url()),
            ("types", &kind),
            ("delivery.format", format),
            ("delivery.signature", signature),
        ];
        let page = visitor.submit("subscriptions/new", &fields);
        let code_after =
            |mark: &str| between(page.split_once(mark).unwrap().1, "<code>", "</code>");
        let entities = [("&quot;", "\""), ("&lt;", "<"), ("&gt;", ">"), ("&amp;", "&")];
        let snippet = code_after(&format!("data-language=\"{language}\"")).to_owned();
        let snippet = entities.iter().fold(snippet, |text, (from, to)| text.replace(from, to));
        server.publish(&kind, json!("é"));
        let request = receiver.wait_for(1).remove(0);
        let (key, headers) =
            (code_after("id=\"secret\""), BTreeMap::from_iter(request.headers.0.clone()));
        let cases = json!([
            [key, headers, request.text()],
            [key, headers, "altered"],
            [key, {}, request.text()]
        ]);
        let output =
            command().arg(format!("{snippet}\n{checks}")).arg(cases.to_string()).output().unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stdout).to_lowercase(),
            "true\nfalse\nfalse\n",
            "{kind}: {output:?}"
        );
    }
}

#[test]
fn the_node_snippets_verify() {
    let Some(node) = outside::program("node") else { return };
    let command = || {
        let mut command = Command::new(&node);
        command.args(["--input-type=module", "--eval"]);
        command
    };
    let checks = "for (const [key, headers, body] of JSON.parse(process.argv[1])) \
        console.log(String(isGenuine(key, headers, Buffer.from(body))));";
    check("Node.js", command, checks);
}

#[test]
fn the_python_snippets_verify() {
    let Some(python) = outside::program("python3") else { return };
    let command = || {
        let mut command = Command::new(&python);
        command.arg("-c");
        command
    };
    if !command().arg("import cryptography").output().unwrap().status.success() {
        return outside::missing("the Python package cryptography");
    }
    let checks = "import json, sys\nfor key, headers, body in json.loads(sys.argv[1]): \
        print(is_genuine(key, headers, body.encode()))";
    check("Python", command, checks);
}
