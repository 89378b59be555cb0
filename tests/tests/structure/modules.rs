//! A crate's modules and the paths in them, read from the source with no compiler.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each module with the siblings that it, or anything in it, imports. A module is its file's path
/// with no `.rs` or `/mod.rs`, and a crate's root is its folder.
pub type Imports = BTreeMap<PathBuf, BTreeSet<PathBuf>>;

type Words<'a> = std::iter::Peekable<std::slice::Iter<'a, String>>;

#[derive(Default)]
struct Module {
    paths: Vec<Vec<String>>,
    /// Those of its `use` declarations.
    used: Vec<Vec<String>>,
}

pub struct Crate {
    root: PathBuf,
    modules: BTreeMap<PathBuf, Module>,
}

/// The names and marks of a file, without its comments and its unit tests.
fn words(file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    let lines = text.lines().take_while(|&line| line != "mod tests {");
    let mut spaced = String::new();
    for it in lines.flat_map(|line| line.split("//").next().unwrap().chars().chain([' '])) {
        match it.is_alphanumeric() || it == '_' {
            true => spaced.push(it),
            false => spaced.extend([' ', it, ' ']),
        }
    }
    spaced.replace(":  :", "::").split_whitespace().map(String::from).collect()
}

/// Takes one path, or a tree of them in braces.
fn take_paths(words: &mut Words<'_>) -> Vec<Vec<String>> {
    let Some(first) = words.next() else { return Vec::new() };
    if first == "{" {
        let mut paths = Vec::new();
        while words.peek().is_some_and(|&it| it != "}") {
            paths.extend(take_paths(words));
            while words.next_if(|&it| it != "," && it != "}").is_some() {}
            words.next_if(|&it| it == ",");
        }
        words.next();
        return paths;
    }
    let rests = words.next_if(|&it| it == "::").map_or(vec![Vec::new()], |_| take_paths(words));
    rests.into_iter().map(|rest| [vec![first.clone()], rest].concat()).collect()
}

impl Crate {
    pub fn read(root_file: &Path) -> Self {
        let mut new = Self { root: root_file.parent().unwrap().into(), modules: BTreeMap::new() };
        new.add(new.root.clone(), root_file);
        new
    }

    fn add(&mut self, name: PathBuf, file: &Path) {
        let (words, mut module) = (words(file), Module::default());
        for (at, three) in words.windows(3).enumerate() {
            let paths = || take_paths(&mut words[at + 1..].iter().peekable());
            match [0, 1, 2].map(|index| three[index].as_str()) {
                ["mod", child, ";"] if child != "tests" => {
                    let child = name.join(child);
                    let files = [child.with_extension("rs"), child.join("mod.rs")];
                    // One with a `#[path]` belongs to another crate.
                    files
                        .iter()
                        .filter(|it| it.exists())
                        .for_each(|it| self.add(child.clone(), it));
                }
                ["use", _, "::"] => module.used.extend(paths()),
                [before, _, "::"] if before != "::" => module.paths.extend(paths()),
                _ => {}
            }
        }
        self.modules.insert(name, module);
    }

    /// The module that defines what `path` names in `module`, unless another crate does.
    fn home(&self, module: &Path, path: &[String]) -> Option<PathBuf> {
        let mut at = module.to_owned();
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => at.clone_from(&self.root),
                "super" => _ = at.pop(),
                "self" => {}
                _ if self.modules.contains_key(&at.join(name)) => at.push(name),
                _ if index == 0 => return None,
                _ => {
                    let used =
                        self.modules.get(&at)?.used.iter().find(|it| it.last() == Some(name));
                    return used.map_or(Some(at.clone()), |path| self.home(&at, path));
                }
            }
        }
        Some(at)
    }

    pub fn add_imports(&self, imports: &mut Imports) {
        for (name, Module { paths, used }) in &self.modules {
            for home in paths.iter().chain(used).filter_map(|path| self.home(name, path)) {
                let mut pairs = name.iter().zip(&home);
                // A parent and its child are one unit.
                let Some(shared) = pairs.position(|(one, other)| one != other) else { continue };
                let [from, to] = [name, &home].map(|it| it.iter().take(shared + 1).collect());
                imports.entry(from).or_default().insert(to);
            }
        }
    }
}
