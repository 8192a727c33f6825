//! The output of `drover render`: resolved settings in the notation of the spec.

use serde_json::{Map, Value, json};

use crate::quantity::format_bytes;
use crate::{Cluster, Mount, MountSource, NodeConfig, Placement, Taint};

impl Cluster {
    /// What each listed node and each pool resolves to.
    pub fn render(&self) -> Value {
        let (mut nodes, mut pools) = (Map::new(), Map::new());
        for (index, pool) in self.pools.iter().enumerate() {
            let resolved = |listed| self.config(Placement { pool: index, listed }).render();
            for (listed, node) in pool.nodes.iter().enumerate() {
                let mut settings = resolved(Some(listed));
                settings["pool"] = json!(pool.name);
                settings["address"] = json!(node.address);
                settings["roles"] = json!(pool.roles);
                nodes.insert(node.id(), settings);
            }
            pools.insert(pool.name.clone(), resolved(None));
        }
        Value::from_iter([("nodes", nodes), ("pools", pools)])
    }
}

impl NodeConfig {
    /// These settings as a pool or node would write them.
    pub fn render(&self) -> Value {
        let args = self.kubelet.args.iter().map(|(flag, values)| match values.as_slice() {
            [only] => (flag, json!(only)),
            several => (flag, json!(several)),
        });
        json!({
            "labels": self.labels,
            "taints": self.taints.iter().map(Taint::to_string).collect::<Value>(),
            "kubelet": {"args": args.collect::<Value>(), "config": self.kubelet.config},
            "mounts": self.mounts.iter().map(mount).collect::<Value>(),
        })
    }
}

fn mount(mount: &Mount) -> Value {
    let mut written = match &mount.source {
        MountSource::Tmpfs { size: None } => json!({"tmpfs": {}}),
        MountSource::Tmpfs { size: Some(size) } => json!({"tmpfs": {"size": format_bytes(*size)}}),
        MountSource::Bind { from } => json!({"bind": from}),
        MountSource::Device { device, fs_type: None } => json!({"device": device}),
        MountSource::Device { device, fs_type: Some(fs_type) } => {
            json!({"device": device, "fsType": fs_type})
        }
    };
    written["path"] = json!(mount.path);
    if !mount.options.is_empty() {
        written["options"] = json!(mount.options);
    }
    written
}
