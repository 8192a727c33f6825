//! What years of hand edits and a site's own patches leave on the nodes, for the upgrade to keep.

use drover_tests::kube;
use serde_json::{Value, json};

use crate::*;

const COMPONENTS: [&str; 4] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
pub const NODES: [&str; 4] = ["c1", "c2", "c3", "w1"];

fn edit_manifest(node: &str, component: &str, edit: impl FnOnce(&mut Value)) {
    let path = format!("/etc/kubernetes/manifests/{component}.yaml");
    let mut pod: Value = serde_saphyr::from_str(&on(node, &format!("cat {path}"))).unwrap();
    let before = on(node, &format!("pidof {component}"));
    edit(&mut pod["spec"]);
    let pod = serde_saphyr::to_string(&pod).unwrap();
    on(
        node,
        &format!(
            "cat >/etc/kubernetes/edited <<'END'\n{pod}\nEND\nmv /etc/kubernetes/edited {path}"
        ),
    );
    eventually("it runs as edited", 120, || {
        let now = on(node, &format!("pidof {component} || true"));
        !now.is_empty() && !now.contains(&before)
    });
}

fn push(list: &mut Value, item: Value) {
    *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect();
}

/// With no `value`, the flag is taken out.
fn set_flag(spec: &mut Value, name: &str, value: Option<&str>) {
    let command = spec["containers"][0]["command"].as_array_mut().unwrap();
    // A later one is Drover's.
    let own = command.iter().position(|it| it.as_str().unwrap().starts_with(&format!("--{name}=")));
    own.map(|at| command.remove(at));
    if let Some(value) = value {
        command.insert(1, format!("--{name}={value}").into());
    }
}

/// c1's upgrade takes two tries, and c3's is skipped halfway.
pub fn make() {
    edit_manifest("c1", "etcd", |spec| {
        set_flag(spec, "quota-backend-bytes", Some("4294967296"));
        spec["containers"][0]["livenessProbe"]["failureThreshold"] = 12.into();
    });
    edit_manifest("c1", "kube-apiserver", |spec| {
        set_flag(spec, "enable-admission-plugins", Some("NodeRestriction,NamespaceExists"));
        set_flag(spec, "event-ttl", Some("7h"));
        push(&mut spec["volumes"], json!({"name": "site", "hostPath": {"path": "/srv"}}));
        push(
            &mut spec["containers"][0]["volumeMounts"],
            json!({"name": "site", "mountPath": "/site"}),
        );
    });
    edit_manifest("c1", "kube-controller-manager", |spec| {
        push(&mut spec["containers"][0]["env"], json!({"name": "SITE", "value": "north"}));
        spec["containers"][0]["resources"]["limits"] = json!({"memory": "2Gi"});
    });
    edit_manifest("c3", "kube-scheduler", |spec| {
        set_flag(spec, "bind-address", Some("0.0.0.0"));
        set_flag(spec, "leader-elect", None);
        push(&mut spec["containers"], json!({"name": "helper", "image": "lab.invalid/pause:3.10"}));
    });
    for (node, script) in
        [("c1", "$a maxPods: 77"), ("w1", "s/^rotateCertificates/#&/; $a podPidsLimit: 9000")]
    {
        on(
            node,
            &format!("sed -i '{script}' /var/lib/kubelet/config.yaml; systemctl restart kubelet"),
        );
    }
}

pub const NAMED_IN_THE_PLAN: [&str; 6] = [
    "etcd.yaml: --quota-backend-bytes, livenessProbe.failureThreshold",
    "kube-apiserver.yaml: --enable-admission-plugins, --event-ttl, volumeMounts[/site], volumes[site]",
    "kube-controller-manager.yaml: env[SITE], resources.limits.memory",
    "kube-scheduler.yaml: --bind-address, --leader-elect, containers[helper]",
    "config.yaml: maxPods",
    "config.yaml: podPidsLimit, rotateCertificates",
];

/// By each process and each kubelet's own word, and by the mirror pods.
pub fn in_force() -> BTreeMap<String, Value> {
    let mut all = BTreeMap::new();
    for node in PLANES {
        for component in COMPONENTS {
            let words =
                on(node, &format!("tr '\\0' '\\n' </proc/$(pidof {component})/cmdline | sort"));
            // A member reads these only when it is made.
            let words = words.lines().filter(|it| !it.starts_with("--initial-cluster"));
            all.insert(format!("{node} {component} flags"), words.collect());
            let pod =
                kube::get(&["--namespace", "kube-system", "pod", &format!("{component}-{node}")]);
            let main = &pod["spec"]["containers"][0];
            let lists = [
                ("containers", &pod["spec"]["containers"]),
                ("volumes", &pod["spec"]["volumes"]),
                ("mounts", &main["volumeMounts"]),
                ("env", &main["env"]),
            ];
            for (what, list) in lists {
                let by_name = list.as_array().into_iter().flatten().map(|it| {
                    let value = if what == "containers" { &it["resources"] } else { it };
                    (it["name"].as_str().unwrap(), value.clone())
                });
                all.insert(format!("{node} {component} {what}"), by_name.collect());
            }
            let threshold = main["livenessProbe"]["failureThreshold"].clone();
            all.insert(format!("{node} {component} probe"), threshold);
        }
    }
    for node in NODES {
        for (field, value) in kube::configz(node).as_object().unwrap() {
            all.insert(format!("{node} kubelet {field}"), value.clone());
        }
    }
    all
}

#[track_caller]
pub fn assert_still_in_force(before: &BTreeMap<String, Value>) {
    let now = in_force();
    let changed = before.iter().filter(|(what, value)| now.get(*what) != Some(value));
    let changed: Vec<_> = changed
        .map(|(what, value)| format!("{what}: {value} is {}", json!(now.get(what))))
        .collect();
    assert!(changed.is_empty(), "{}", changed.join("\n"));
    assert_eq!(now["c1 kubelet maxPods"], 77);
    assert_eq!(now["w1 kubelet podPidsLimit"], 9000);
    assert_eq!(now["c1 etcd probe"], 12);
    assert!(now["c3 kube-scheduler containers"].get("helper").is_some());
}
