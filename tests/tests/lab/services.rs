use drover_tests::lab::{on, try_on};
use drover_tests::{Cluster, eventually};
use serde_json::json;

/// It copies its settings as it starts and as it reloads, and ends a moment after it has read bad ones.
const UNIT: &str = "[Service]\nExecStart=/bin/sh -c 'cp /etc/lab/start /run/lab-read; sleep 2; ! grep bad /etc/lab/start && exec sleep 1d'\n\
    ExecReload=/bin/cp /etc/lab/reload /run/lab-read\nRestart=always\n[Unit]\nConflicts=lab-rival.service\n[Install]\nWantedBy=multi-user.target\n";

fn run_of(node: &str, unit: &str) -> String {
    on(node, &format!("systemctl show --value --property InvocationID {unit}"))
}

fn state_of(unit: &str) -> String {
    try_on("n1", &format!("systemctl is-active {unit} || true; systemctl is-enabled {unit}"))
        .stdout
        .replace('\n', " ")
}

#[test]
fn a_service_follows_its_files_and_one_that_does_not_stay_up_is_taken_back() {
    let cluster = Cluster::with(&["n1"]);
    let spec = |start: &str, reload: &str| {
        let files = [
            ("/etc/systemd/system/lab-a.service", UNIT),
            ("/etc/lab/start", start),
            ("/etc/lab/reload", reload),
        ];
        let files = files.map(|(path, content)| json!({"path": path, "content": content}));
        let service =
            json!({"name": "lab-a", "restartOn": "/etc/lab/start", "reloadOn": "/etc/lab/reload"});
        cluster.spec(&format!("host: {}", json!({"files": files, "services": [service]})), "")
    };
    let read = || on("n1", "cat /run/lab-read");
    on(
        "n1",
        "printf '[Service]\\nExecStart=/bin/sleep 2d' >/run/systemd/system/lab-rival.service; systemctl start lab-rival",
    );
    cluster.apply(&spec("bad", "a")).exits(1);
    assert!(state_of("lab-rival").starts_with("active"));
    cluster.apply(&spec("one", "a")).ok().says(&["starts lab-a.service"]);
    assert_eq!((read(), state_of("lab-a")), ("one".into(), "active enabled ".into()));

    assert!(!cluster.drover(&["events"]).ok().stdout.contains("repaired drift"));

    let first = run_of("n1", "lab-a");
    cluster.apply(&spec("one", "b")).ok().says(&["reloads lab-a.service"]);
    assert_eq!((read(), run_of("n1", "lab-a")), ("b".into(), first));
    cluster
        .apply(&spec("bad", "b"))
        .exits(1)
        .says(&["rolled back", "lab-a.service did not stay up"]);
    assert_eq!((read(), state_of("lab-a")), ("one".into(), "active enabled ".into()));

    on("n1", "systemctl disable --now lab-a");
    eventually("it is back", 40, || state_of("lab-a") == "active enabled ");
    cluster.apply(&cluster.spec("", "")).ok();
    assert_eq!(
        try_on("n1", "pgrep --full 'sleep 1[d]'; find /etc/systemd -name 'lab-a*'").stdout,
        ""
    );
    assert!(state_of("lab-rival").starts_with("active"));
    on("n1", "systemctl stop lab-rival; rm /run/systemd/system/lab-rival.service");
}

#[test]
fn a_service_that_was_there_stays_and_one_that_idles_counts_as_up() {
    let cluster = Cluster::with(&["n1"]);
    on(
        "n1",
        "cd /etc/systemd/system; unit() { printf \"$2\\n[Install]\\nWantedBy=multi-user.target\\n\" >lab-$1.service; }
         unit theirs '[Service]\\nExecStart=/bin/sleep 2d'
         unit once '[Service]\\nType=oneshot\\nExecStart=/bin/sh -c \"echo ran >>/srv/once\"'
         unit skipped '[Unit]\\nConditionPathExists=/nowhere\\n[Service]\\nExecStart=/bin/sleep 2d'
         unit idle '[Service]\\nExecStart=/bin/false'
         printf '[Socket]\\nListenStream=/run/lab-idle\\n' >/run/systemd/system/lab-idle.socket
         ln -s /dev/null lab-masked.service; systemctl daemon-reload; systemctl start lab-theirs lab-idle.socket",
    );
    let theirs = run_of("n1", "lab-theirs");
    let spec = |names: &str| cluster.spec(&format!("host: {{services: [{names}]}}"), "");
    cluster.plan(&spec("lab-masked")).exits(1).says(&["is masked"]);
    cluster.apply(&spec("lab-theirs, lab-once, lab-skipped, lab-idle")).ok();
    eventually("the condition is reported", 40, || {
        cluster.node("n1").to_string().contains("a condition")
    });
    assert_eq!(
        (on("n1", "cat /srv/once"), state_of("lab-theirs")),
        ("ran".into(), "active enabled ".into())
    );

    cluster.apply(&spec("")).ok();
    assert_eq!(
        (run_of("n1", "lab-theirs"), state_of("lab-theirs")),
        (theirs, "active disabled ".into())
    );
    on("n1", "systemctl stop lab-idle.socket; rm /run/systemd/system/lab-idle.socket");
}
