//! The output of `drover render`: resolved settings in the notation of the spec.

use serde_json::{Map, Value, json};

use crate::machines::Recipe;
use crate::quantity::format_bytes;
use crate::value::without_defaults;
use crate::{
    Cluster, DiskSelector, Mount, MountSource, NodeConfig, Placement, RaidLevel, Taint,
    VolumeGroup, VolumeKind, VolumeSet, host,
};

impl Cluster {
    /// What each listed node and each pool resolves to.
    pub fn render(&self) -> Value {
        let (mut nodes, mut pools) = (Map::new(), Map::new());
        for (index, pool) in self.pools.iter().enumerate() {
            let resolved = |listed| self.config(Placement { pool: index, listed }).render();
            for (listed, node) in pool.nodes.iter().enumerate() {
                let mut settings = resolved(Some(listed));
                settings["pool"] = json!(pool.name);
                settings["address"] =
                    node.host_name.as_ref().map_or(json!(node.address), |it| json!(it));
                settings["roles"] = json!(pool.roles);
                nodes.insert(node.id(), settings);
            }
            let mut settings = resolved(None);
            pool.size.inspect(|size| settings["size"] = json!(size));
            if let Some(it) = &pool.machines {
                let Recipe { driver, options } = &it.recipe;
                let machines =
                    json!({"driver": driver, "options": options, "min": it.min, "max": it.max});
                settings["machines"] = without_defaults(machines);
            }
            pools.insert(pool.name.clone(), settings);
        }
        let mut rendered = Value::from_iter([("nodes", nodes), ("pools", pools)]);
        self.kubernetes.as_ref().inspect(|section| rendered["kubernetes"] = json!(section));
        if !self.api_services.is_empty() {
            rendered["apiServices"] = json!(self.api_services);
        }
        rendered
    }
}

impl NodeConfig {
    /// These settings as a pool or node would write them.
    pub fn render(&self) -> Value {
        let args = self.kubelet.args.iter().map(|(flag, values)| match values.as_slice() {
            [only] => (flag, json!(only)),
            several => (flag, json!(several)),
        });
        let mut written = json!({
            "labels": self.labels,
            "taints": self.taints.iter().map(Taint::to_string).collect::<Value>(),
            "kubelet": {"args": args.collect::<Value>(), "config": self.kubelet.config},
            "mounts": self.mounts.iter().map(mount).collect::<Value>(),
        });
        if !self.volumes.is_empty() {
            written["volumes"] = self.volumes.iter().map(volume_set).collect();
        }
        if !self.volume_groups.is_empty() {
            written["volumeGroups"] = self.volume_groups.iter().map(volume_group).collect();
        }
        if !self.host.is_empty() {
            written["host"] = host::render(&self.host);
        }
        written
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
        MountSource::Nfs { export } => json!({"nfs": export}),
        MountSource::Disk(request) => {
            let mut disk = selector(&request.selector);
            disk["each"] = json!(request.each.then_some(true));
            disk["raid"] = json!(request.raid.map(RaidLevel::number));
            json!({
                "disk": without_defaults(disk),
                "format": request.format,
                "encrypt": request.encrypt.then_some(true),
                "ephemeral": request.ephemeral.then_some(true),
            })
        }
    };
    written["path"] = json!(mount.path);
    written["options"] = json!((!mount.options.is_empty()).then_some(&mount.options));
    written["required"] = json!(mount.required.then_some(true));
    written["publish"] = json!(mount.publish.as_ref().map(|class| json!({"storageClass": class})));
    written["adopt"] = json!(mount.adopt.then_some(true));
    without_defaults(written)
}

fn selector(selector: &DiskSelector) -> Value {
    without_defaults(json!({
        "serial": selector.serial,
        "wwid": selector.wwid,
        "model": selector.model,
        "rotational": selector.rotational,
        "minSize": selector.min_size.map(format_bytes),
        "maxSize": selector.max_size.map(format_bytes),
    }))
}

fn volume_group(group: &VolumeGroup) -> Value {
    without_defaults(
        json!({"name": group.name, "disk": selector(&group.selector), "adopt": group.adopt.then_some(true)}),
    )
}

fn volume_set(set: &VolumeSet) -> Value {
    let mut written = match set.kind {
        VolumeKind::Share { count } => json!({"share": set.path, "count": count}),
        VolumeKind::Discover => json!({"discover": set.path}),
    };
    written["storageClass"] = json!(set.storage_class);
    written["adopt"] = json!(set.adopt.then_some(true));
    without_defaults(written)
}
