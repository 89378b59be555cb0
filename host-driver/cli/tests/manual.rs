//! The manual names only pages, sections, subcommands and flags that exist.

mod common;

use std::fs;
use std::path::{Path, PathBuf};

use common::{ferrule, succeeds};

/// The README first.
fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap();
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = [root.join("README.md")].into_iter().chain(docs);
    let pages = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// What is outside fenced blocks.
fn prose(text: &str) -> String {
    text.split("```").step_by(2).collect()
}

fn links(text: &str) -> Vec<String> {
    let target = |rest: &str| rest.split(')').next().unwrap().to_owned();
    prose(text).split("](").skip(1).map(target).filter(|it| !it.contains("://")).collect()
}

/// As GitHub makes them of headings.
fn anchors(text: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    prose(text).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let (mut checked, mut broken) = (0, Vec::new());
    for (page, text) in pages() {
        for link in links(&text) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = |text: String| anchors(&text).iter().any(|it| it == anchor);
            if !target.exists()
                || !(anchor.is_empty() || fs::read_to_string(target).is_ok_and(has_anchor))
            {
                broken.push(format!("{}: {link}", page.display()));
            }
            checked += 1;
        }
    }
    assert!(broken.is_empty() && checked > 100, "of {checked} links: {broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let pages = pages();
    let listed = links(&pages[0].1);
    for (page, _) in &pages[1..] {
        assert!(listed.iter().any(|link| page.ends_with(link)), "{}", page.display());
    }
}

#[test]
fn every_command_exists_with_its_flags() {
    let (mut checked, mut unknown) = (0, Vec::new());
    for (page, text) in pages() {
        // At the start of a line or of a code span.
        for usage in text.split(['\n', '`']).filter_map(|it| it.strip_prefix("ferrule ")) {
            let mut words = usage.split([' ', '[', ']']).take_while(|it| !["--", "#"].contains(it));
            let Some(name) = words.next().filter(|it| it.starts_with(char::is_lowercase)) else {
                continue;
            };
            // Each benchmark is a subcommand with flags of its own.
            let benchmark = words
                .clone()
                .next()
                .filter(|it| name == "bench" && it.starts_with(char::is_lowercase));
            let help = succeeds(ferrule(&format!("help {name}")).args(benchmark));
            let known: Vec<_> = help.split([' ', ',', '\n', '[']).collect();
            // These pass the flags that they do not know to another program.
            if !["cc", "c++", "mpirun", "oshcc", "oshc++"].contains(&name) {
                let wrong = words.filter(|word| word.starts_with('-') && !known.contains(word));
                unknown.extend(wrong.map(|flag| format!("{}: {name} {flag}", page.display())));
            }
            checked += 1;
        }
    }
    assert!(unknown.is_empty() && checked > 50, "of {checked} commands: {unknown:#?}");
}
