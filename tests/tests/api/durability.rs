use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use drover_coordinator::store;
use drover_proto::v1::{self, admin_client::AdminClient};
use drover_tests::fleet::{self, RUNTIME};
use drover_tests::{Coordinator, conformance};
use nix::sys::signal::Signal;

use crate::{connect, coordinator};

#[test]
fn sqlite_conforms() {
    let folder = tempfile::tempdir().unwrap();
    RUNTIME.block_on(conformance::run(async || store::open(folder.path(), None).await.unwrap()));
}

/// Applies one spec after another until the coordinator dies, and returns those that it acknowledged.
async fn apply_until_killed(
    mut client: AdminClient<tonic::transport::Channel>,
    kill: u32,
) -> Vec<(u64, String)> {
    let mut acknowledged = Vec::new();
    loop {
        let Ok(status) = client.get_status(v1::Query {}).await else { return acknowledged };
        let name = format!("k{kill}-{}", acknowledged.len());
        let files = vec![v1::SpecFile {
            name: "c.yaml".into(),
            text: fleet::spec(&format!("labels: {{name: {name}}}")),
        }];
        let (proposal, base_revision) =
            (Some(v1::Proposal { files, ..Default::default() }), status.get_ref().revision);
        match client
            .apply(v1::ApplyRequest {
                proposal,
                base_revision,
                user: name.clone(),
                ..Default::default()
            })
            .await
        {
            Ok(applied) => {
                acknowledged.push((applied.get_ref().revision, format!("admin ({name})")))
            }
            Err(_) => return acknowledged,
        }
    }
}

#[test]
fn a_hundred_kills_at_random_moments_lose_no_acknowledged_revision() {
    let mut coordinator = coordinator();
    let agents = fleet::start(&coordinator, 3);
    let (mut random, mut total) = (fastrand::Rng::with_seed(4), 0);
    for kill in 0..100 {
        let client = AdminClient::new(connect(&coordinator.credentials("data/admin.yaml")));
        let applying = RUNTIME.spawn(apply_until_killed(client, kill));
        std::thread::sleep(Duration::from_millis(random.u64(20..200)));
        coordinator.restart();
        let acknowledged = RUNTIME.block_on(applying).unwrap();
        let history = coordinator.json("history");
        let authors = history
            .as_array()
            .unwrap()
            .iter()
            .map(|it| (it["revision"].as_u64().unwrap(), it["author"].as_str().unwrap()));
        let authors: BTreeMap<_, _> = authors.collect();
        for (revision, author) in acknowledged.iter().rev().take(90) {
            assert_eq!(authors.get(revision), Some(&author.as_str()), "after kill {kill}");
        }
        assert!(authors.len() <= 101, "history is bounded");
        total += acknowledged.len();
    }
    assert!(total > 101, "only {total} revisions were made");
    coordinator.apply(&fleet::spec("labels: {name: last}")).ok();
    assert!(agents.iter().all(|agent| agent.label("name").unwrap() == "last"));
}

#[test]
fn a_database_that_is_missing_or_incomplete_is_refused_and_a_clean_stop_leaves_it_whole() {
    let mut coordinator = coordinator();
    let _agents = fleet::start(&coordinator, 1);
    coordinator.apply(&fleet::spec("labels: {a: b}")).ok();
    let copy = |from: &Coordinator, files: &[&str]| {
        let copy = Coordinator::stopped("127.0.0.1", &[]);
        fs::create_dir(copy.data()).unwrap();
        for file in files {
            fs::copy(from.data().join(file), copy.data().join(file)).unwrap();
        }
        copy
    };
    let refuses = |copy: &Coordinator, why: &str| {
        let serve = ["serve", "--data-dir", "data", "--listen", "127.0.0.1:0"];
        copy.drover(&serve).exits(1).says(&[why]);
    };
    coordinator.kill();
    let without_log = copy(&coordinator, &["drover.db"]);
    (0..2).for_each(|_| refuses(&without_log, "drover.db-wal"));
    let lost = copy(&coordinator, &["admin.yaml"]);
    refuses(&lost, "missing or empty");
    assert_eq!(
        lost.credentials("data/admin.yaml").ca,
        coordinator.credentials("data/admin.yaml").ca
    );

    coordinator.restart();
    let running = coordinator.process.take().unwrap();
    running.signal(Signal::SIGTERM);
    running.wait().ok();
    assert!(!coordinator.data().join("drover.db-wal").exists());
    let mut whole = copy(&coordinator, &["drover.db"]);
    whole.restart();
    assert_eq!(whole.outcomes(), ["completed"]);

    let cut = copy(&coordinator, &["drover.db"]);
    let file = fs::File::options().write(true).open(cut.data().join("drover.db")).unwrap();
    file.set_len(file.metadata().unwrap().len() - 4096).unwrap();
    refuses(&cut, "cut short");
    for lost in ["config/%", "meta"] {
        let holed = copy(&coordinator, &["drover.db"]);
        let database = rusqlite::Connection::open(holed.data().join("drover.db")).unwrap();
        database.execute("DELETE FROM entries WHERE key LIKE ?1", [lost]).unwrap();
        drop(database);
        refuses(&holed, "it is missing");
    }
}

#[test]
fn the_record_of_events_is_bounded_in_memory_and_in_the_store() {
    let mut coordinator = coordinator();
    let _agents = fleet::start(&coordinator, 200);
    for round in 0..26 {
        coordinator.apply(&fleet::spec(&format!("labels: {{round: r{round}}}"))).ok();
    }
    let events = |it: &Coordinator| it.drover(&["events", "--tail", "99999", "-o", "json"]).json();
    let before = events(&coordinator);
    assert_eq!(before.as_array().unwrap().len(), 10_000);
    assert_eq!(before[9999]["message"], "revision 26 is complete");
    coordinator.restart();
    assert!(events(&coordinator) == before);
}
