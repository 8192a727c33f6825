//! Imports point one way: no file of a crate leads back to itself, and no room imports one above it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use drover_tests::lab::repository;
use syn::visit::Visit;
use syn::{Item, UseTree, Visibility};

/// A module, or something in one, from the crate's root on.
type Place = Vec<String>;

#[derive(Default)]
struct Module {
    children: BTreeSet<String>,
    /// What each imported name stands for.
    names: BTreeMap<String, Place>,
    paths: Vec<Place>,
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            // The tests of a file may import anything.
            Item::Mod(it) => drop(self.children.insert(it.ident.to_string())),
            Item::Use(it) => {
                self.import(Vec::new(), &it.tree, !matches!(it.vis, Visibility::Inherited))
            }
            _ => syn::visit::visit_item(self, item),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}
}

impl Module {
    fn import(&mut self, mut path: Place, tree: &UseTree, is_export: bool) {
        let name = match tree {
            UseTree::Path(it) => {
                return self.import(
                    [path, vec![it.ident.to_string()]].concat(),
                    &it.tree,
                    is_export,
                );
            }
            UseTree::Group(it) => {
                return it.items.iter().for_each(|it| self.import(path.clone(), it, is_export));
            }
            UseTree::Glob(_) => return self.paths.extend((!is_export).then_some(path)),
            UseTree::Name(it) if it.ident == "self" => path.last().unwrap().clone(),
            UseTree::Name(syn::UseName { ident })
            | UseTree::Rename(syn::UseRename { ident, .. }) => {
                path.push(ident.to_string());
                ident.to_string()
            }
        };
        if !is_export {
            self.paths.push(path.clone());
        }
        self.names.insert(name, path);
    }
}

fn read(file: &Path, place: Place, modules: &mut BTreeMap<Place, Module>) {
    let mut module = Module::default();
    module.visit_file(&syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap());
    for name in module.children.iter().filter(|it| *it != "tests") {
        let beside = |end: String| file.with_file_name(end);
        if let Some(child) = [format!("{name}.rs"), format!("{name}/mod.rs")]
            .map(beside)
            .iter()
            .find(|it| it.exists())
        {
            read(child, [&place[..], std::slice::from_ref(name)].concat(), modules);
        }
    }
    modules.insert(place, module);
}

/// The module that defines what `path` names in `from`. `None` for what is not of this crate, or is a module itself.
fn definer(modules: &BTreeMap<Place, Module>, from: &Place, path: &[String]) -> Option<Place> {
    let (first, rest) = path.split_first()?;
    let is_plain = !["crate", "self", "super"].contains(&&**first);
    let here = &modules[from];
    if is_plain && !here.names.contains_key(first) && !here.children.contains(first) {
        return None;
    }
    let mut at = if first == "crate" { Vec::new() } else { from.clone() };
    let rest = if first == "crate" { rest } else { path };
    for (index, name) in rest.iter().enumerate() {
        let child = [&at[..], std::slice::from_ref(name)].concat();
        match (&**name, modules[&at].names.get(name)) {
            ("self", _) => {}
            ("super", _) => drop(at.pop()),
            _ if modules.contains_key(&child) => at = child,
            (_, Some(real)) if real[0] != *name => {
                return definer(modules, &at, &[real, &rest[index + 1..]].concat());
            }
            _ => return Some(at),
        }
    }
    None
}

fn imports_of(root: &str) -> BTreeMap<Place, BTreeSet<Place>> {
    let mut modules = BTreeMap::new();
    read(&repository(root), Vec::new(), &mut modules);
    let of_module = |(place, module): (&Place, &Module)| {
        let definers = module.paths.iter().filter_map(|path| definer(&modules, place, path));
        (place.clone(), definers.filter(|it| it != place).collect())
    };
    modules.iter().map(of_module).collect()
}

#[test]
fn no_file_leads_back_to_itself() {
    for name in ["agent", "cli", "coordinator", "engine", "import", "proto", "spec"] {
        let mut left =
            imports_of(&format!("{name}/src/{}.rs", if name == "cli" { "main" } else { "lib" }));
        assert!(left.values().flatten().count() > 3, "{name}: no imports were found");
        // Whatever is in no circle can be peeled off, from the top or from the bottom.
        loop {
            let before = left.clone();
            let is_imported = |place: &Place| before.values().any(|it| it.contains(place));
            left.retain(|place, imports| {
                is_imported(place) && imports.iter().any(|it| before.contains_key(it))
            });
            if left.len() == before.len() {
                break;
            }
        }
        assert!(left.is_empty(), "{name}: a circle among {:?}", left.keys().collect::<Vec<_>>());
    }
}

#[test]
fn no_room_imports_one_above_it_and_no_part_another() {
    let rooms: [(&str, &[&str]); 2] = [
        ("agent", &["linux", "tasks", "parts", "sys"]),
        (
            "coordinator",
            &[
                "server",
                "api",
                "commands",
                "executor",
                "term",
                "state",
                "boot",
                "kubernetes",
                "trust",
                "store",
            ],
        ),
    ];
    for (name, from_the_top) in rooms {
        let floor = |place: &Place| {
            from_the_top.iter().position(|it| place.first().is_some_and(|room| room == it))
        };
        for (place, imports) in imports_of(&format!("{name}/src/lib.rs")) {
            for other in imports {
                let goes_up = floor(&other).zip(floor(&place)).is_some_and(|(to, from)| to < from);
                let is_part = |it: &Place| it.len() > 1 && it[0] == "parts" && it[1] != "part";
                let goes_across = is_part(&place) && is_part(&other) && place[1] != other[1];
                assert!(!goes_up && !goes_across, "{name}: {place:?} imports {other:?}");
            }
        }
    }
}
