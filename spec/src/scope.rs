//! Whether a new spec stays within some worker pools.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::layer::Merged;
use crate::{Cluster, NodeConfig, Placement, Pool};

impl Cluster {
    /// The first thing that differs from `old` and is more than the settings and policies of these worker pools.
    /// `maintenance` is for the caller to judge.
    pub fn change_beyond(&self, old: &Cluster, pools: &BTreeSet<String>) -> Option<String> {
        let mut pairs = old.outside_pools().into_iter().zip(self.outside_pools());
        if let Some(((what, _), _)) = pairs.find(|(before, after)| before != after) {
            return Some(what.into());
        }
        for (index, (before, after)) in old.pools.iter().zip(&self.pools).enumerate() {
            let name = &before.name;
            if membership(before) != membership(after) {
                return Some(format!("the membership of pool {name}"));
            }
            // The coordinator runs them, with its own network and its own rights.
            if before.rollout.gates != after.rollout.gates {
                return Some(format!("the gates of pool {name}"));
            }
            let is_same = || {
                before.rollout == after.rollout
                    && before.patching == after.patching
                    && old.configs(index) == self.configs(index)
            };
            if !is_among(before, pools) && !is_same() {
                return Some(format!("pool {name}"));
            }
        }
        let had = old.secrets_of(|pool| is_among(pool, pools));
        let named = self.secrets_of(|pool| is_among(pool, pools));
        named.difference(&had).next().map(|name| format!("which pools get the secret {name}"))
    }

    /// The secrets that these worker pools get, and no other pool.
    pub fn own_secrets(&self, pools: &BTreeSet<String>) -> BTreeSet<String> {
        &self.secrets_of(|it| is_among(it, pools)) - &self.secrets_of(|it| !is_among(it, pools))
    }

    fn outside_pools(&self) -> [(&'static str, Value); 5] {
        // Taken apart, so that the compiler names a new field that is not judged.
        let Cluster {
            pools,
            kubernetes,
            api_services,
            notify,
            defaults,
            maintenance: _,
            name: _,
            faults: _,
            unread_sources: _,
            patches: _,
            index: _,
            files: _,
            secrets: _,
        } = self;
        [
            ("`defaults`", json!(Merged::of([defaults]).config())),
            ("`kubernetes`", json!(kubernetes)),
            ("`apiServices`", json!(api_services)),
            ("`notify`", json!(notify)),
            ("the list of pools", pools.iter().map(|it| &*it.name).collect()),
        ]
    }

    /// The pool's own, and each listed node's.
    fn configs(&self, pool: usize) -> BTreeMap<String, NodeConfig> {
        let config = |listed| self.config(Placement { pool, listed });
        let nodes = self.pools[pool].nodes.iter().enumerate();
        let special = nodes.filter(|(_, node)| !node.layer.sections.is_empty());
        let of_nodes = special.map(|(listed, node)| (node.id(), config(Some(listed))));
        of_nodes.chain([(String::new(), config(None))]).collect()
    }

    fn secrets_of(&self, is_meant: impl Fn(&Pool) -> bool) -> BTreeSet<String> {
        let meant = (0..self.pools.len()).filter(|it| is_meant(&self.pools[*it]));
        let configs = meant.flat_map(|pool| self.configs(pool).into_values());
        configs.flat_map(|it| it.secrets.into_keys()).collect()
    }
}

fn is_among(pool: &Pool, workers: &BTreeSet<String>) -> bool {
    workers.contains(&pool.name) && !pool.is_control_plane()
}

fn membership(pool: &Pool) -> Value {
    let Pool {
        roles,
        ephemeral,
        size,
        machines,
        repair,
        nodes,
        provision,
        requires,
        matcher,
        name: _,
        rollout: _,
        patching: _,
        layer: _,
    } = pool;
    let nodes = nodes
        .iter()
        .map(|it| (&it.name, it.address, it.mac, &it.serial, &it.install_disk, &it.power));
    json!([
        roles,
        ephemeral,
        size,
        machines,
        repair,
        provision,
        requires,
        matcher,
        BTreeSet::from_iter(nodes)
    ])
}
