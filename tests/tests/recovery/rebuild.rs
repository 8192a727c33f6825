use drover_tests::blank;
use drover_tests::bucket::s3;
use drover_tests::lab::{install_agent, repository};

use crate::disasters::{PLANES, spec};
use crate::*;

const TOKENS: &str = "/etc/kubernetes/pki/tokens.csv";
const OWN_FOLDER: &str = "--wal-dir=/var/lib/etcd/member/wal";

fn own_api_server(octet: u8) -> String {
    format!("--master=https://10.77.0.{octet}:6443")
}

/// The commands under the manual's heading, in their order.
fn manual() -> Vec<String> {
    let text = std::fs::read_to_string(repository("docs/guides/disaster-recovery.md")).unwrap();
    let (_, section) = text.split_once("## When every control plane is lost").unwrap();
    let section = section.split("\n## ").next().unwrap();
    let blocks = section.split("```sh\n").skip(1).map(|it| it.split("```").next().unwrap());
    blocks
        .flat_map(str::lines)
        .map(|it| it.split('#').next().unwrap().trim().to_owned())
        .filter(|it| !it.is_empty())
        .collect()
}

/// The lab differs from the manual in its names and paths, and in having no one to ask.
fn follow(fleet: &mut Blank, line: &str, spec: &str, tokens: &mut Vec<String>) {
    let words: Vec<_> = line.split(' ').collect();
    match words[..] {
        ["drover", "restore", "drover.backup", "--data-dir", _] => {
            fleet.drover(&["restore", "drover.backup", "--data-dir", "data"]).ok();
        }
        // The lab's coordinator is no service, and has no user of its own.
        ["chown", ..] => {}
        ["systemctl", "enable", "--now", "drover-coordinator"] => fleet.restart(),
        ["drover", "node", "remove", "NODE"] => {
            PLANES.iter().for_each(|it| drop(fleet.drover(&["node", "remove", it, "--yes"]).ok()));
        }
        ["drover", "token", "create", "--node", "NODE"] => {
            tokens.extend(PLANES.map(|it| fleet.token(&["--node", it])));
        }
        ["drover-agent", "join", "--server", "COORDINATOR", "--token", "TOKEN"] => {
            for (node, token) in PLANES.iter().zip(&*tokens) {
                on(node, &format!("drover-agent join --server {} --token {token}", fleet.address));
            }
        }
        ["drover", "etcd", "list"] => {
            eventually("the bucket is in view", 60, || {
                fleet.drover(&words[1..]).ok().stdout.contains("last")
            });
        }
        ["drover", "etcd", "rebuild", "SNAPSHOT"] => {
            let listed = fleet.drover(&["etcd", "list", "--output", "json"]).json();
            let newest =
                listed.as_array().unwrap().last().unwrap()["name"].as_str().unwrap().to_owned();
            fleet
                .drover(&["etcd", "rebuild", &newest, "--yes"])
                .ok()
                .says(&["rebuilt the cluster"]);
        }
        ["drover", "apply", "-f", "cluster.yaml"] => {
            fleet.spawn_on(spec, &["apply", "--yes", "--no-wait"]).wait().ok();
            await_the_end(fleet);
        }
        _ => panic!("the manual has a step that this test does not know: {line}"),
    }
}

pub fn the_cluster_comes_back_by_the_manual(fleet: &mut Blank) {
    kube::bare_pod("survivor", json!({}));
    let pod = || {
        let pod = kube::get(&["pod", "survivor"]);
        [&pod["metadata"]["uid"], &pod["status"]["containerStatuses"][0]["containerID"]]
            .map(Value::clone)
    };
    let before = pod();
    fleet.drover(&["etcd", "rebuild", "any", "--yes"]).exits(1).says(&["is still a control plane"]);
    // The backup lacks the key that the snapshot's Secrets are written with.
    fleet.drover(&["backup", "drover.backup"]).ok();
    let spec = spec().replace("secretsEncryption: true", "secretsEncryption: {key: 2}");
    fleet.spawn_on(&spec, &["apply", "--yes", "--no-wait"]).wait().ok();
    await_the_end(fleet);
    // Some 400 KiB.
    on("c1", &format!("seq 12000 | sed 's/.*/token-number-&,user-&,&/' >{TOKENS}"));
    add_flag_by_hand("c1", "kube-apiserver", &format!("--token-auth-file={TOKENS}"));
    add_flag_by_hand("c1", "kube-controller-manager", &own_api_server(10));
    add_flag_by_hand("c1", "etcd", OWN_FOLDER);
    add_flag_by_hand("c1", "etcd", QUOTA);
    eventually("c1 serves again", 120, || {
        let own = ["--server=https://10.77.0.10:6443", "--request-timeout=2s"];
        kubectl(&[&own[..], &["get", "secret", "treasure"]].concat()).code == Some(0)
    });
    // Enough for an upload in parts.
    for number in 0..12 {
        let metadata = json!({"name": format!("ballast-{number}")});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "x".repeat(900_000)}});
        kube::apply_as("test", &object);
    }
    fleet.drover(&["etcd", "snapshot", "last"]).ok();
    assert!(s3("", &[]).line().contains(".keys.age"));
    fleet.drover(&["etcd", "verify"]).ok().says(&[
        "last from the bucket",
        "4 Nodes",
        "it has the cluster's keys, and a rebuild would lack --wal-dir of etcd",
    ]);

    fleet.kill();
    std::fs::remove_dir_all(fleet.data()).unwrap();
    std::thread::scope(|scope| {
        for (octet, node) in (20..).zip(PLANES) {
            scope.spawn(move || {
                lab(&["delete", node]).ok();
                lab(&["add", node, &octet.to_string()]).ok();
                lab(&["stock", node, &blank::releases()[0]]).ok();
            });
        }
    });
    install_agent(&PLANES);
    assert!(!api_answers());

    let mut tokens = Vec::new();
    manual().iter().for_each(|line| follow(fleet, line, &spec, &mut tokens));
    await_calm(fleet);
    assert_eq!(pod(), before);
    assert!(fleet.log().contains("will lack --wal-dir of etcd"));
    ["10.77.0.20", "10.77.0.21", "10.77.0.22"].into_iter().for_each(assert_secret_is_readable);
    for (octet, node) in (20..).zip(PLANES) {
        assert!(has_flag(node, "etcd", QUOTA), "{node}");
        assert!(has_flag(node, "kube-controller-manager", &own_api_server(octet)), "{node}");
        assert!(!has_flag(node, "etcd", OWN_FOLDER), "{node}");
        let ask = "curl --silent --insecure --header 'Authorization: Bearer token-number-12000'";
        let answer = on(node, &format!("{ask} https://localhost:6443/api/v1/secrets"));
        assert!(answer.contains("user-12000"), "{answer}");
    }
    kubectl(&["exec", "survivor", "--", "true"]).ok();
    kube::bare_pod("newcomer", json!({}));
}
