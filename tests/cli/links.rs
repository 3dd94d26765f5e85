//! Every relative link in the manual leads to a file, and to a heading if it names one.

use std::fs;
use std::path::Path;

use regex::Regex;

use crate::manual::in_project;

/// A page without its fenced blocks, in which `#` begins a comment.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|&it| it.is_alphanumeric() || "-_".contains(it)).collect()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.into() } else { page.with_file_name(file) };
    let is_wanted = |line: &str| line.starts_with('#') && anchor(line) == wanted;
    target.exists() && (wanted.is_empty() || prose(&target).lines().any(is_wanted))
}

#[test]
fn every_relative_link_resolves() {
    let relative_link = Regex::new(r"\]\(([^):]+)\)").unwrap();
    let files = ["", "docs"].into_iter().flat_map(|it| fs::read_dir(in_project(it)).unwrap());
    let pages = files.map(|file| file.unwrap().path());
    let mut links = Vec::new();
    for page in pages.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        let text = prose(&page);
        links.extend(relative_link.captures_iter(&text).map(|it| (page.clone(), it[1].to_owned())));
    }
    assert!(!links.is_empty());
    links.retain(|(page, link)| !resolves(page, link));
    assert!(links.is_empty(), "broken: {links:#?}");
}
