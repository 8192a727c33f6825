use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use drover_coordinator::store;
use drover_proto::v1::{self, admin_client::AdminClient};
use drover_tests::fleet::{self, RUNTIME};
use drover_tests::{Coordinator, conformance};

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
fn a_damaged_backup_or_a_used_store_is_refused() {
    let coordinator = coordinator();
    coordinator.apply(&fleet::spec("")).ok();
    coordinator.drover(&["backup", "whole"]).ok().says(&["keep it secret"]);
    let path = |name| coordinator.folder.path().join(name);
    let whole = fs::read(path("whole")).unwrap();
    assert_eq!(path("whole").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    let newer =
        String::from_utf8(whole.clone()).unwrap().replacen("backup 1", "backup 2", 1).into_bytes();
    for (bytes, why) in [
        (&whole[..whole.len() - 9], "cut short"),
        (&flipped, "damaged"),
        (b"", "not a file from"),
        (&newer, "newer"),
    ] {
        fs::write(path("bad"), bytes).unwrap();
        coordinator.drover(&["restore", "bad", "--data-dir", "new"]).exits(2).says(&[why]);
        assert!(!path("new").exists());
    }
    coordinator
        .drover(&["restore", "whole", "--data-dir", "data"])
        .exits(1)
        .says(&["another coordinator"]);
    coordinator.drover(&["restore", "whole", "--data-dir", "new"]).ok();
    coordinator
        .drover(&["restore", "whole", "--data-dir", "new"])
        .exits(1)
        .says(&["already holds"]);

    let mut restored = Coordinator::stopped("127.0.0.1", &[]);
    fs::rename(path("new"), restored.data()).unwrap();
    restored.restart();
    assert_eq!(restored.json("history"), coordinator.json("history"));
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
