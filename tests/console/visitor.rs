//! A client of the console that keeps a cookie and sends forms, and obeys no browser's rules.

use url::form_urlencoded::Serializer;

use crate::support::{Api, Json, Response, Value, poll};

#[derive(Clone)]
pub struct Visitor {
    api: Api,
    pub cookie: String,
    /// The token in its forms.
    pub csrf: String,
}

/// The text between the first `start` and the next `end`.
#[track_caller]
pub fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let found = text.split_once(start).and_then(|(_, rest)| rest.split_once(end));
    let Some((found, _)) = found else { panic!("no {start} in {text}") };
    found
}

pub fn portal_link(api: &Api, options: Value) -> String {
    api.post("portal-sessions", options).expect(201).text("url").into()
}

impl Visitor {
    /// One who has loaded the sign-in page.
    #[track_caller]
    pub fn new(api: &Api) -> Self {
        let mut visitor =
            Self { api: api.with_key(""), cookie: String::new(), csrf: String::new() };
        visitor.take_cookie(&visitor.get("/console/sign-in"));
        visitor
    }

    #[track_caller]
    pub fn signed_in(api: &Api) -> Self {
        Self::entering(api, "/console/sign-in", ("key", &api.key))
    }

    #[track_caller]
    pub fn in_portal(api: &Api, options: Value) -> Self {
        let link = portal_link(api, options);
        Self::entering(api, "/console/portal", ("token", link.split_once('#').unwrap().1))
    }

    #[track_caller]
    fn entering(api: &Api, door: &str, proof: (&str, &str)) -> Self {
        let mut visitor = Self::new(api);
        let answer = visitor.post(door, &[proof]);
        assert_eq!(answer.status, 303, "{answer:?}");
        visitor.take_cookie(&answer);
        visitor
    }

    #[track_caller]
    fn take_cookie(&mut self, answer: &Response) {
        self.cookie = between(answer.headers.get("set-cookie").unwrap(), "", ";").into();
        self.csrf =
            between(&self.get("/console/sign-in").text(), r#"name="csrf" value=""#, "\"").into();
    }

    /// The same visitor, at another node.
    pub fn at(&self, api: &Api) -> Self {
        Self { api: api.with_key(""), ..self.clone() }
    }

    /// A path with no leading slash is inside the workspace.
    #[track_caller]
    pub fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        fields: &[(&str, &str)],
    ) -> Response {
        let inside = format!("/console/w/{}/{path}", self.api.workspace);
        let path = if path.starts_with('/') { path } else { &inside };
        let body = Serializer::new(String::new()).extend_pairs(fields).finish();
        let headers = [&[("cookie", self.cookie.as_str())], headers].concat();
        self.api.try_send(method, path, &headers, body.as_bytes()).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.send("GET", path, &[], &[])
    }

    #[track_caller]
    pub fn post(&self, path: &str, fields: &[(&str, &str)]) -> Response {
        self.send("POST", path, &[], &[&[("csrf", self.csrf.as_str())], fields].concat())
    }

    /// Sends a form that must be accepted, and returns the page that it leads to.
    #[track_caller]
    pub fn submit(&self, path: &str, fields: &[(&str, &str)]) -> String {
        let mut answer = self.post(path, fields);
        while answer.status == 303 {
            answer = self.get(answer.headers.get("location").unwrap());
        }
        assert_eq!(answer.status, 200, "{}", answer.text());
        answer.text()
    }

    /// Loads a page until it has this text, and returns it.
    #[track_caller]
    pub fn sees(&self, path: &str, expected: &str) -> String {
        poll(|| match self.get(path).text() {
            page if page.contains(expected) => Ok(page),
            page => Err(format!("{expected:?} is not in {page}")),
        })
    }

    pub fn is_signed_in(&self) -> bool {
        self.get("/console").headers.get("location") != Some("/console/sign-in")
    }
}
