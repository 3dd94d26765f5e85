//! The stylesheet, the script and the icon, which are inside the binary.

use std::sync::LazyLock;

use actix_web::HttpResponse;
use actix_web::http::header::CACHE_CONTROL;

const STYLE: &str = concat!(
    include_str!("assets/style/base.css"),
    include_str!("assets/style/frame.css"),
    include_str!("assets/style/cards.css"),
    include_str!("assets/style/findings.css"),
    include_str!("assets/style/charts.css"),
    include_str!("assets/style/controls.css"),
    include_str!("assets/style/narrow.css"),
);
const ASSETS: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", STYLE),
    ("console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// Part of each asset's path, so that a browser may keep it for good.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    format!("{:08x}", crc32fast::hash(ASSETS.map(|(.., text)| text).concat().as_bytes()))
});

pub(super) fn url(root: &str, name: &str) -> String {
    format!("{root}/assets/{}/{name}", *VERSION)
}

/// During an upgrade a page may come from another version's node; its assets are then not kept.
pub(super) fn serve(version: &str, name: &str) -> Option<HttpResponse> {
    let (_, kind, text) = ASSETS.into_iter().find(|(known, ..)| *known == name)?;
    let mut response = HttpResponse::Ok();
    if version == *VERSION {
        response.insert_header((CACHE_CONTROL, "max-age=31536000, immutable"));
    }
    Some(response.content_type(kind).body(text))
}
