use std::process::Command;

use drover_tests::lab::{self, lab, on};
use drover_tests::{Cluster, Coordinator, eventually, kube, run, stays};

use crate::max_pods;

fn names(cluster: &Cluster) -> Vec<String> {
    cluster
        .json("nodes")
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["name"].as_str().unwrap().to_owned())
        .collect()
}

fn agent_log(machine: &str) -> String {
    on(
        machine,
        "journalctl --merge --output cat _SYSTEMD_INVOCATION_ID=$(systemctl show --value --property InvocationID drover-agent)",
    )
}

#[test]
fn wrong_expired_used_and_foreign_tokens_are_refused_and_never_logged() {
    let cluster = Cluster::with(&[]);
    let (expired, single) = (cluster.token(&["--ttl", "1ms"]), cluster.token(&["--ttl", "20s"]));
    let wrong = format!("{}{}", &single[..single.len() - 32], "0".repeat(32));
    let foreign = Coordinator::start("127.0.0.1", &[]).token(&[]);
    let mut said = String::new();
    for (token, code, words) in [
        (&*wrong, 1, &["does not know this token"][..]),
        (&expired, 1, &["has expired", "drover token create"]),
        (&foreign, 1, &["not this cluster's coordinator"]),
        (&single[..single.len() - 1], 2, &["not a whole Drover token"]),
    ] {
        said += &cluster.join("n1", token, "").exits(code).says(words).text();
    }
    assert_eq!(names(&cluster), [""; 0]);
    cluster.join("n1", &single, "").ok();
    said += &cluster.join("n2", &single, "").exits(1).says(&["used up"]).text();
    said += &cluster
        .drover(&["events"])
        .ok()
        .says(&["refused an enrollment from 10.77.0.11: the token has expired"])
        .text();

    // A first-boot script runs again, with a token that is no good any more.
    said += &cluster.join("n1", &expired, "").ok().says(&["Already enrolled"]).text();
    cluster.await_connected(&["n1"]);
    assert_eq!(names(&cluster), ["n1"]);
    said += &(cluster.log() + &agent_log("n1"));
    said += &String::from_utf8_lossy(&std::fs::read(cluster.data().join("drover.db-wal")).unwrap());
    for token in [&expired, &single] {
        assert!(!said.contains(&token[token.len() - 32..token.len() - 1]));
    }
}

#[test]
fn machines_from_one_image_never_merge() {
    let cluster = Cluster::with(&["n1"]);
    on("n2", &format!("echo {} >/etc/machine-id", on("n1", "cat /etc/machine-id")));
    let state = on("n1", "tar -C /var/lib -c drover-agent | base64");
    on(
        "n2",
        &format!("echo '{state}' | base64 -d | tar -C /var/lib -x; systemctl start drover-agent"),
    );
    eventually("the clone is refused", 30, || {
        agent_log("n2").contains("has the key of n1 and is refused")
    });
    cluster.drover(&["status"]).ok().says(&["another machine (n2 10.77.0.12) has the key of n1"]);

    // One that has the same host name too is told apart by the real one answering.
    on(
        "n3",
        &format!(
            "echo '{state}' | base64 -d | tar -C /var/lib -x; unshare --uts sh -c 'hostname n1; timeout 5 drover-agent run || true' 2>/root/log; grep -q 'has the key of n1' /root/log"
        ),
    );
    assert_eq!(
        agent_log("n1").matches("connected").count(),
        1,
        "the real n1 has kept its one connection"
    );

    cluster.join("n2", &cluster.token(&[]), "").ok().says(&["Enrolled as n2"]);
    cluster.await_connected(&["n1", "n2"]);
    cluster.drover(&["status"]).ok().says(&["n1, n2 share one /etc/machine-id"]);
}

#[test]
fn a_taken_name_needs_one_admin_step_and_the_old_certificate_dies() {
    let cluster = Cluster::with(&["n1"]);
    let spec = cluster.spec(&format!("labels: {{tier: a}}, {}", max_pods(50)), "");
    cluster.apply(&spec).ok();
    cluster
        .join("n2", &cluster.token(&[]), "--name n1")
        .exits(1)
        .says(&["already enrolled", "--replace"]);
    assert_eq!(
        (&cluster.node("n1")["connected"], &cluster.node("n1")["facts"]["hostname"]),
        (&true.into(), &"n1".into())
    );

    on("n1", "systemctl stop drover-agent; mv /var/lib/drover-agent /srv/old; rm -r /etc/drover /etc/systemd/system/kubelet.service.d/zz-drover.conf
              systemctl daemon-reload; systemctl restart kubelet");
    cluster.join("n1", &cluster.token(&["--node", "n1", "--replace"]), "").ok();
    eventually("n1 has its settings back", 60, || {
        lab::runs_with("n1", "--max-pods=50") && cluster.node("n1")["inSync"] == true
    });
    assert_eq!((names(&cluster), kube::label("n1", "tier")), (vec!["n1".into()], Some("a".into())));
    on("n2", "systemctl stop drover-agent; rm -rf /var/lib/drover-agent");
    on(
        "n2",
        &format!(
            "echo '{}' | base64 -d | tar -C /srv -x; mv /srv/old /var/lib/drover-agent; systemctl start drover-agent",
            on("n1", "tar -C /srv -c old | base64")
        ),
    );
    eventually("the old certificate is refused", 30, || agent_log("n2").contains("is revoked"));

    let started = lab::invocation("n1");
    cluster.drover(&["node", "remove", "n1", "--yes"]).ok();
    eventually("its stream has ended", 30, || agent_log("n1").contains("is revoked"));
    assert_eq!(names(&cluster), [""; 0]);
    cluster.join("n1", &cluster.token(&[]), "").ok().says(&["Enrolled as n1"]);
    cluster.await_connected(&["n1"]);
    cluster.apply(&spec).ok();
    assert_eq!((lab::invocation("n1"), &cluster.node("n1")["inSync"]), (started, &true.into()));
}

#[test]
fn a_wrong_clock_is_named_and_costs_no_token() {
    let cluster = Cluster::with(&[]);
    let listing = run(Command::new("dpkg").args(["--listfiles", "libfaketime"]), "").line();
    let library = listing.lines().find(|file| file.ends_with("/libfaketimeMT.so.1")).unwrap();
    let join = |machine: &str, offset: &str| {
        lab(&["copy", machine, library, "/srv/faketime.so"]).ok();
        let clock = "LD_PRELOAD=/srv/faketime.so FAKETIME_TIMESTAMP_FILE=/srv/offset FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1";
        lab::spawn(
            machine,
            &format!(
                "echo {offset} >/srv/offset; {clock} drover-agent join --server {} --token {}",
                cluster.address,
                cluster.token(&[])
            ),
        )
    };
    join("n1", "-2m").wait().ok();

    let mut late = join("n2", "-365d");
    eventually("the error names the clock", 30, || late.so_far().stderr.contains("clock says"));
    let last_year = (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(365 * 24))
        .strftime("clock says %Y-%m")
        .to_string();
    late.so_far().says(&[&last_year, "valid from"]);
    stays("it does not enroll", 2, || late.is_running() && names(&cluster) == ["n1"]);
    on("n2", "echo +0 >/srv/offset");
    late.wait().ok();
    cluster.await_connected(&["n1", "n2"]);
}
