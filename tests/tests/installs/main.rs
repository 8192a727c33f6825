//! The programs as other people get them. `make test-installs` builds those first.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::path::PathBuf;
use std::process::Command;

use drover_tests::lab::{self, lab, on, repository};
use drover_tests::{Background, Cluster, binary, eventually, run};

fn built(path: &str) -> PathBuf {
    binary("drover").parent().unwrap().with_file_name(path)
}

#[test]
fn the_arm64_agent_enrolls_and_changes_a_kubelet() {
    let mut cluster = Cluster::with(&[]);
    lab(&["add", "new1", "21"]).ok();
    lab(&["join", "new1"]).ok();
    let deb = built(&format!("packages/drover-agent_{}_arm64.deb", env!("CARGO_PKG_VERSION")));
    lab(&["copy", "new1", deb.to_str().unwrap(), "/srv/agent.deb"]).ok();
    let bring = r#"tar -chC / usr/aarch64-linux-gnu/lib usr/bin/qemu-aarch64-static | "$0" exec new1 tar -xC /"#;
    run(Command::new("sh").args(["-c", bring]).arg(repository("tests/lab/lab")), "").ok();
    let agent = "qemu-aarch64-static -L /usr/aarch64-linux-gnu /srv/agent/usr/bin/drover-agent";
    on(
        "new1",
        &format!(
            "dpkg-deb --extract /srv/agent.deb /srv/agent
             {agent} join --server {} --token {}
             systemd-run {agent} run",
            cluster.address,
            cluster.token(&[])
        ),
    );
    cluster.nodes = vec!["new1"];
    cluster.await_connected(&["new1"]);
    assert!(cluster.node("new1").to_string().contains("aarch64"));
    cluster.apply(&cluster.spec("kubelet: {args: {max-pods: 64}}", "")).ok();
    assert!(lab::runs_with("new1", "--max-pods=64"));
}

#[test]
fn what_cargo_installs_applies_a_change() {
    let mut cluster = Cluster::with(&[]);
    cluster.kill();
    lab(&["add", "new1", "21"]).ok();
    lab(&["join", "new1"]).ok();
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(built("installed/bin/drover"), folder.path().join("drover")).unwrap();
    let drover = |words: &str| {
        let mut command = Command::new(folder.path().join("drover"));
        command
            .current_dir(folder.path())
            .env("DROVER_CONFIG", "data/admin.yaml")
            .env("DROVER_KUBECONFIG", Cluster::kubeconfig());
        Background::start(command.args(words.split(' ')), "")
    };
    let _serving = drover(&format!("serve --data-dir data --listen {}", cluster.address));
    eventually("it serves", 30, || drover("status").wait().code == Some(0));
    lab(&[
        "copy",
        "new1",
        built("installed/bin/drover-agent").to_str().unwrap(),
        "/srv/drover-agent",
    ])
    .ok();
    on("new1", "/srv/drover-agent install-service");
    cluster.join("new1", &drover("token create").wait().line(), "").ok();
    cluster.nodes = vec!["new1"];
    std::fs::write(
        folder.path().join("spec.yaml"),
        cluster.spec("kubelet: {args: {max-pods: 65}}", ""),
    )
    .unwrap();
    drover("apply -f spec.yaml --yes").wait().ok();
    assert!(lab::runs_with("new1", "--max-pods=65"));
}
