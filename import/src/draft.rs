//! A spec while it is being put together.

use std::collections::{BTreeSet, HashSet};

use drover_spec::Role;
use serde_json::{Value as Json, json};

use crate::settings::Settings;

pub struct Draft {
    pub name: String,
    pub defaults: Settings,
    pub pools: Vec<Pool>,
    pub api_services: Vec<Json>,
    /// The other top-level keys, as a spec has them.
    pub more: Json,
    /// The names and addresses of the nodes so far.
    pub taken: HashSet<String>,
}

pub struct Pool {
    pub name: String,
    pub roles: BTreeSet<Role>,
    pub settings: Settings,
    pub nodes: Vec<Node>,
    /// The pool's other keys, as a spec has them.
    pub more: Json,
}

#[derive(Default)]
pub struct Node {
    pub name: Option<String>,
    pub address: Option<String>,
    pub settings: Settings,
}

impl Draft {
    pub fn new(name: String) -> Draft {
        let (defaults, pools, api_services, taken) = Default::default();
        Draft { name, defaults, pools, api_services, more: json!({}), taken }
    }

    /// Returns its name, which has a number added if another pool has it.
    pub fn add(&mut self, mut pool: Pool) -> String {
        let names: HashSet<_> = self.pools.iter().map(|it| it.name.as_str()).collect();
        if names.contains(pool.name.as_str()) {
            let stem = &pool.name[..pool.name.floor_char_boundary(57)];
            let mut numbered = (2..).map(|number| format!("{stem}-{number}"));
            pool.name = numbered.find(|it| !names.contains(it.as_str())).unwrap_or_default();
        }
        let name = pool.name.clone();
        self.pools.push(pool);
        name
    }
}

impl Pool {
    pub fn new(name: &str, roles: impl IntoIterator<Item = Role>) -> Pool {
        let (settings, nodes) = Default::default();
        Pool {
            name: name.into(),
            roles: roles.into_iter().collect(),
            settings,
            nodes,
            more: json!({}),
        }
    }

    pub fn is_control_plane(&self) -> bool {
        self.roles.iter().any(|role| *role != Role::Worker)
    }
}

impl Node {
    pub fn id(&self) -> &str {
        self.name.as_deref().or(self.address.as_deref()).unwrap_or_default()
    }
}
