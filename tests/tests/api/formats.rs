//! Every format that was ever stored must still open. `tests/fixtures/format-N` holds a database, a
//! backup and an agent's state, taken in mid-trial; its keys were made for it and guard nothing.
//! `WRITE_FIXTURE=format-N` adds one for a new format. Old ones are never rewritten.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering;

use drover_engine::trial::Phase;
use drover_tests::fleet::{self, Agent};
use drover_tests::lab::repository;
use drover_tests::{Coordinator, eventually};
use serde_json::json;

const AGENT_FILES: [&str; 2] = ["identity.json", "trial.json"];
const FIRST: &str = "labels: {tier: a}, taints: ['k=v:NoSchedule'], kubelet: {config: {maxPods: 50}}, \
    mounts: [{path: /mnt/a, tmpfs: {size: 1Mi}}, {path: /mnt/b, bind: /srv/b}, {path: /mnt/c, device: LABEL=c, options: [ro]}]";

fn write_fixture(folder: &Path) {
    fs::create_dir(folder).unwrap();
    let mut coordinator = Coordinator::start("127.0.0.1", &["--node-certificate-life", "7000d"]);
    let agents = fleet::start(&coordinator, 1);
    coordinator.drover(&["user", "add", "reader", "--role", "viewer"]).ok();
    coordinator.apply(&fleet::spec(FIRST)).ok();
    let _apply = coordinator
        .start_apply(&fleet::spec(&FIRST.replace("50", "60").replace("tier: a", "tier: b")));
    eventually("the trial is open", 10, || {
        matches!(agents[0].store.trial().unwrap().unwrap().ledger.phase, Phase::Verified { .. })
    });
    coordinator.drover(&["backup", folder.join("backup").to_str().unwrap()]).ok();
    coordinator.kill();
    let database = rusqlite::Connection::open(coordinator.data().join("drover.db")).unwrap();
    database.execute("VACUUM INTO ?1", [folder.join("drover.db").to_str()]).unwrap();
    for name in AGENT_FILES {
        fs::write(folder.join(name), &agents[0].disk.0.lock().unwrap()[Path::new(name)]).unwrap();
    }
}

fn from_database(fixture: &Path) -> Coordinator {
    let coordinator = Coordinator::stopped("127.0.0.1", &[]);
    fs::create_dir(coordinator.data()).unwrap();
    fs::copy(fixture.join("drover.db"), coordinator.data().join("drover.db")).unwrap();
    coordinator
}

#[test]
fn every_stored_format_opens_whole_and_its_rollout_ends() {
    let fixtures = repository("tests/fixtures");
    if let Some(name) = std::env::var_os("WRITE_FIXTURE") {
        write_fixture(&fixtures.join(name));
    }
    let entries = fs::read_dir(fixtures).unwrap().map(|entry| entry.unwrap());
    let formats =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("format-"));
    let fixtures: Vec<_> = formats.map(|entry| entry.path()).collect();
    assert!(!fixtures.is_empty());
    for fixture in fixtures {
        let mut coordinator = from_database(&fixture);
        coordinator.restart();
        assert_eq!(coordinator.outcomes(), ["completed", "running"]);
        coordinator.drover(&["user", "list"]).ok().says(&["reader"]);
        coordinator.drover(&["events"]).ok().says(&["w1 enrolled", "w1 has revision 1"]);
        coordinator.drover(&["explain", "w1"]).ok().says(&[
            "LABEL=c",
            "/srv/b",
            "taints.k:NoSchedule",
            "cluster.yaml:5",
        ]);

        let mut agent = Agent::new("w1");
        agent.disk.0.lock().unwrap().extend(
            AGENT_FILES.map(|name| (name.into(), fs::read_to_string(fixture.join(name)).unwrap())),
        );
        let mut identity = agent.store.identity().unwrap();
        identity.credentials.server.clone_from(&coordinator.address);
        agent.store.save_identity(&identity).unwrap();
        assert_eq!(agent.label("tier").unwrap(), "a");
        agent.start();
        coordinator.drover(&["rollout", "wait"]).ok();
        assert_eq!(
            (agent.label("tier").unwrap(), agent.host.trials.load(Ordering::SeqCst)),
            ("b".into(), 1)
        );

        let mut restored = Coordinator::stopped("127.0.0.1", &[]);
        restored
            .drover(&["restore", fixture.join("backup").to_str().unwrap(), "--data-dir", "data"])
            .ok();
        restored.restart();
        assert_eq!(restored.outcomes(), ["completed", "aborted"]);
        assert_eq!(
            (&restored.node("w1")["phase"], &restored.node("w1")["revision"]),
            (&json!("held"), &json!(1))
        );
    }
}

/// `tests/tests/lab/release.rs` has the same cluster's nodes.
#[test]
fn a_whole_clusters_database_and_backup_open_with_a_spec_that_is_refused_now() {
    let fixture = repository("tests/fixtures/cluster-66d3f95");
    let restored = Coordinator::stopped("127.0.0.1", &[]);
    restored
        .drover(&["restore", fixture.join("backup").to_str().unwrap(), "--data-dir", "data"])
        .ok();
    let entries = |folder: &Path| -> Vec<(String, Vec<u8>)> {
        let uri = format!(
            "file:{}/drover.db?mode=ro{}",
            folder.display(),
            if folder == fixture { "&immutable=1" } else { "" }
        );
        let database = rusqlite::Connection::open(uri).unwrap();
        let mut rows = database.prepare("SELECT key, value FROM entries").unwrap();
        rows.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    };
    for mut coordinator in [from_database(&fixture), restored] {
        fs::copy(fixture.join("secrets.key"), coordinator.data().join("secrets.key")).unwrap();
        coordinator.restart();
        assert_eq!(coordinator.outcomes(), ["completed", "completed"]);
        let status = coordinator.drover(&["status"]).ok().says(&["stays in force", "50-site.conf"]);
        assert!(!status.text().contains("secrets.key"), "{}", status.text());
        let explained = coordinator.drover(&["explain", "n1", "-o", "json"]).json();
        let settings = explained["settings"].as_array().unwrap();
        assert!(settings.iter().all(|it| it["wanted"] == it["current"]), "{explained}");
        for kind in
            ["disks.", "secrets.token", "kubernetes", "host.files./etc/sysctl.d/50-site.conf"]
        {
            assert!(
                settings.iter().any(|it| it["name"].as_str().unwrap().starts_with(kind)),
                "{kind}"
            );
        }
        let now = entries(&coordinator.data());
        for entry in entries(&fixture) {
            let is_kept_as_it_is = ["machine/", "secret/", "spec/", "config/"]
                .iter()
                .any(|it| entry.0.starts_with(it));
            assert!(!is_kept_as_it_is || now.contains(&entry), "{}", entry.0);
        }
    }
}

#[test]
fn a_newer_database_is_refused_and_left_as_it_is() {
    let coordinator = from_database(&repository("tests/fixtures/format-1"));
    let database = rusqlite::Connection::open(coordinator.data().join("drover.db")).unwrap();
    database
        .execute("UPDATE entries SET value = ?1 WHERE key = 'meta'", [br#"{"format": 99}"#])
        .unwrap();
    let contents = || {
        database
            .query_row("SELECT group_concat(hex(value)) FROM entries", [], |row| {
                row.get::<_, String>(0)
            })
            .unwrap()
    };
    let before = contents();
    coordinator
        .drover(&["serve", "--data-dir", "data", "--listen", "127.0.0.1:0"])
        .exits(1)
        .says(&["format 99", "newer coordinator"]);
    assert_eq!(contents(), before);
}
