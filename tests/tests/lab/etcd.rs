use std::time::{Duration, Instant};

use drover_coordinator::store::{self, Campaign, StoreError};
use drover_tests::conformance::{self, entry, lead, put};
use drover_tests::etcd::Etcd;
use drover_tests::fleet::{self, RUNTIME};
use drover_tests::kube::{self, Cordons};
use drover_tests::{Cluster, Coordinator, eventually, lab};
use nix::sys::signal::Signal;
use serde_json::json;

fn serve(host: &str, options: &[String]) -> Coordinator {
    Coordinator::start(host, &options.iter().map(String::as_str).collect::<Vec<_>>())
}

/// Another coordinator on the same etcd.
fn beside(first: &Coordinator, with_key: bool) -> Coordinator {
    let mut other = Coordinator::stopped(first.address.split_once(':').unwrap().0, &[]);
    other.options.clone_from(&first.options);
    std::fs::create_dir(other.data()).unwrap();
    if with_key {
        give_key(first, &other);
    }
    other.restart();
    other
}

fn give_key(from: &Coordinator, to: &Coordinator) {
    std::fs::copy(from.data().join("secrets.key"), to.data().join("secrets.key")).unwrap();
}

fn holds_a_key(etcd: &Etcd) -> bool {
    let entries = RUNTIME.block_on(async { etcd.open("/drover/").await.peek("").await.unwrap() });
    entries.iter().any(|it| String::from_utf8_lossy(&it.value).contains("PRIVATE KEY"))
}

#[test]
fn an_earlier_releases_keys_are_sealed_once_all_can_open_them_and_a_failover_crosses_that() {
    let etcd = Etcd::start(1, false, &[]);
    let fixture = lab::repository("tests/fixtures/cluster-66d3f95");
    let database =
        rusqlite::Connection::open(format!("file:{}/drover.db?immutable=1", fixture.display()))
            .unwrap();
    let mut rows = database.prepare("SELECT key, value FROM entries").unwrap();
    let entries = rows
        .query_map([], |row| Ok(store::Entry { key: row.get(0)?, value: row.get(1)? }))
        .unwrap();
    RUNTIME.block_on(async {
        let earlier = lead(&*etcd.open("/drover/").await).await;
        earlier.commit(put(entries.map(Result::unwrap))).await.unwrap();
        earlier.resign().await;
    });
    let mut first = Coordinator::stopped("127.0.0.1", &[]);
    first.options = etcd.arguments();
    std::fs::create_dir(first.data()).unwrap();
    std::fs::copy(fixture.join("secrets.key"), first.data().join("secrets.key")).unwrap();
    first.restart();
    let second = beside(&first, false);
    first.await_status(&[&format!("{} cannot open the vault", second.address)]);
    drover_tests::stays("it is not shut out", 22, || holds_a_key(&etcd));

    give_key(&first, &second);
    eventually("the keys are sealed", 30, || !holds_a_key(&etcd));
    let mut keyless = Coordinator::stopped("127.0.0.1", &[]);
    let serve = ["serve", "--data-dir", "data", "--listen", "127.0.0.1:0", &etcd.arguments()[0]];
    keyless.process = Some(keyless.spawn(&serve, ""));
    first.kill();
    eventually("the second leads", 30, || second.log().contains(" leading, at revision"));
    second
        .spawn(&["secret", "set", "token"], "a token\n")
        .wait()
        .ok()
        .says(&["has that value already"]);
    drop(second);
    drover_tests::stays("one without the key never leads", 8, || {
        !keyless.log().contains(" leading, at")
    });
    assert!(keyless.log().contains("secrets.key is missing"), "{}", keyless.log());
    drop(keyless.process.take());
}

#[test]
fn a_new_etcd_gets_no_key_and_others_history_in_it_is_kept() {
    let etcd = Etcd::start(1, false, &[]);
    let mut raw = RUNTIME.block_on(etcd_client::Client::connect(&etcd.urls, None)).unwrap();
    let revision = RUNTIME
        .block_on(raw.put("/registry/a", "theirs", None))
        .unwrap()
        .header()
        .unwrap()
        .revision();
    let coordinator =
        serve("127.0.0.1", &[etcd.arguments(), vec!["--etcd-compaction=1s".into()]].concat());
    coordinator.apply(&fleet::spec("")).ok();
    assert!(!holds_a_key(&etcd));
    drover_tests::stays("their history is there", 4, || {
        RUNTIME
            .block_on(
                raw.get(
                    "/registry/a",
                    Some(etcd_client::GetOptions::new().with_revision(revision)),
                ),
            )
            .is_ok()
    });
}

#[test]
fn etcd_conforms_over_tls_with_a_member_down() {
    let mut etcd = Etcd::start(3, true, &[]);
    etcd.kill_member(0);
    eventually("it has a leader again", 30, || {
        RUNTIME.block_on(async { etcd.open("/").await.peek("").await.is_ok() })
    });
    RUNTIME.block_on(async {
        lead(&*etcd.open("/drover-neighbour").await)
            .await
            .commit(put([entry("a/1", "theirs")]))
            .await
            .unwrap();
        conformance::run(async || etcd.open("/drover").await).await;
        let anonymous = store::EtcdOptions { identity: None, ..etcd.options("/drover") };
        assert!(
            store::open("".as_ref(), Some(&anonymous)).await.unwrap().peek("a/10").await.is_err()
        );
    });
}

#[test]
fn a_deposed_leader_cannot_write_and_a_large_write_is_whole_or_absent() {
    let etcd = Etcd::start(1, false, &[]);
    RUNTIME.block_on(async {
        let (backend, mut raw) = (etcd.open("/drover").await, etcd_client::Client::connect(&etcd.urls, None).await.unwrap());
        let mut cut_short = 0;
        for round in 0..12 {
            let old = lead(&*backend).await;
            assert!(matches!(backend.campaign("there:2").await.unwrap(), Campaign::Lost(leader) if leader == "here:1"));
            let large = put((0..3000).map(|number| entry(&format!("n/{number:04}"), format!("round {round}"))));
            let writer = old.clone();
            let writing = tokio::spawn(async move { writer.commit(large).await });
            // Half of the rounds are cut before the commit point, and half just after it.
            let mark = if round % 2 == 0 { "/drover/journal/0000000000" } else { "/drover/journal-complete" };
            while raw.get(mark, None).await.unwrap().count() == 0 && !writing.is_finished() {}
            // As when its lease runs out, except that it has had no way of noticing.
            raw.delete("/drover/leader", None).await.unwrap();
            let acknowledged = writing.await.unwrap().is_ok();
            cut_short += u32::from(!acknowledged);

            let new = lead(&*backend).await;
            assert!(matches!(old.commit(put([entry("n/0000", "stale")])).await, Err(StoreError::Deposed)));
            assert!(!old.is_leading());
            let found = new.read("n/").await.unwrap();
            let of_this_round = found.iter().filter(|it| it.value == format!("round {round}").as_bytes()).count();
            let committed = acknowledged || round % 2 == 1;
            assert!(of_this_round == 3000 || (of_this_round == 0 && !committed), "{of_this_round} of 3000 in round {round}");
            new.resign().await;
        }
        assert!(cut_short > 3, "the writes were too quick to be cut");
    });
}

#[test]
fn history_in_etcd_is_compacted_and_a_full_etcd_damages_nothing() {
    // etcd learns its size when it flushes, and a quick burst would otherwise get past the quota.
    let etcd = Etcd::start(1, false, &["--quota-backend-bytes=4000000", "--backend-batch-limit=1"]);
    let mut coordinator =
        serve("127.0.0.1", &[etcd.arguments(), vec!["--etcd-compaction=1s".into()]].concat());
    coordinator.apply(&fleet::spec("")).ok();
    let mut raw = RUNTIME.block_on(etcd_client::Client::connect(&etcd.urls, None)).unwrap();
    eventually("old values are gone", 20, || {
        let old = RUNTIME.block_on(
            raw.get("/drover/step", Some(etcd_client::GetOptions::new().with_revision(2))),
        );
        old.is_err_and(|error| error.to_string().contains("compacted"))
    });

    let huge = format!(
        "{}{}",
        fleet::spec("labels: {a: b}"),
        format!("# {}\n", "x".repeat(1000)).repeat(5000)
    );
    coordinator.apply(&huge).exits(1).says(&["database space exceeded"]);
    assert_eq!(coordinator.outcomes(), ["completed"]);
    coordinator.drover(&["backup", "rescued"]).ok();
    coordinator.kill();
    std::fs::remove_dir_all(coordinator.data()).unwrap();
    coordinator.drover(&["restore", "rescued", "--data-dir", "data"]).ok();
    coordinator.options.clear();
    coordinator.restart();
    assert_eq!(coordinator.outcomes(), ["completed"]);
}

#[test]
fn the_write_that_fills_etcd_is_stored_only_if_it_is_acknowledged() {
    for _ in 0..6 {
        // So a flush often falls between the two looks that etcd takes at its size for one write.
        let flags = ["--quota-backend-bytes=2000000", "--backend-batch-interval=2ms"];
        let etcd = Etcd::start(1, false, &flags);
        RUNTIME.block_on(async {
            let store = lead(&*etcd.open("/drover").await).await;
            let write = |number: usize| put([entry(&format!("n/{number}"), "x".repeat(400_000))]);
            let mut acknowledged = 0;
            while store.commit(write(acknowledged)).await.is_ok() {
                acknowledged += 1;
            }
            assert_eq!(store.read("n/").await.unwrap().len(), acknowledged);
        });
    }
}

#[test]
fn a_backup_moves_a_fleet_from_sqlite_to_etcd_and_back() {
    let etcd = Etcd::start(1, true, &[]);
    let mut coordinator = serve("127.0.0.1", &[]);
    let agents = fleet::start(&coordinator, 150);
    for (round, store) in [etcd.arguments(), Vec::new()].into_iter().enumerate() {
        coordinator.apply(&fleet::spec(&format!("labels: {{round: r{round}}}"))).ok();
        let history = coordinator.json("history");
        coordinator.drover(&["backup", "moving"]).ok();
        coordinator.kill();
        std::fs::remove_dir_all(coordinator.data()).unwrap();
        let restore = ["restore", "moving", "--data-dir", "data"]
            .into_iter()
            .chain(store.iter().map(String::as_str));
        coordinator.drover(&restore.collect::<Vec<_>>()).ok();
        coordinator.options = store;
        coordinator.restart();
        eventually("all are back", 60, || coordinator.json("status")["connected"] == 150);
        assert_eq!(coordinator.json("history"), history);
        assert!(agents.iter().all(|agent| agent.label("round") == Some(format!("r{round}"))));
    }
}

#[test]
fn a_rollout_survives_a_killed_leader_a_frozen_one_and_a_lost_quorum() {
    const NODES: [&str; 5] = ["n1", "n2", "n3", "n4", "n5"];
    let mut cluster = Cluster::with(&[]);
    cluster.kill();
    cluster.nodes = NODES.into();
    let mut etcd = Etcd::start(3, false, &[]);
    let options =
        [etcd.arguments(), vec![format!("--kubeconfig={}", Cluster::kubeconfig().display())]]
            .concat();
    let first = serve("10.77.0.1", &options);
    let [second, third] = [(); 2].map(|()| beside(&first, true));
    let mut all = [first, second, third];
    let servers = all.each_ref().map(|it| it.address.clone()).join(",");
    // This one is a standby, and sends the command on to the leader.
    let token = all[2].token(&["--uses", "5"]);
    NODES.iter().for_each(|node| {
        drop(lab::on(node, &format!("drover-agent join --server {servers} --token {token}")))
    });
    all[1].await_status(&["5 connected"]);
    let terms = |all: &[Coordinator; 3]| {
        all.each_ref().map(|it| it.log().matches(" leading, at revision").count())
    };
    let next_leader = |all: &[Coordinator; 3], before: [usize; 3], since: Instant| {
        eventually("another term has begun", 60, || terms(all) != before);
        assert!(since.elapsed() < Duration::from_secs(10), "no leader for {:?}", since.elapsed());
        (0..3).find(|&index| terms(all)[index] != before[index]).unwrap()
    };

    // Each drain waits for its own budget, which holds the rollout open for the next fault.
    for node in ["n2", "n3", "n4"] {
        kube::workload("Deployment", node, Some(1), kube::only_on(&[node]));
        kube::disruption_budget(node, 1);
    }
    let let_go = |node| drop(kube::kubectl(&["delete", "pdb", node]).ok());
    let await_drain =
        |node| eventually(&format!("{node} is being drained"), 120, || kube::is_cordoned(node));
    let cordons = Cordons::watch();
    let apply = all[0].spawn_on(
        &cluster.spec(crate::DRAINING, "maxUnavailable: 1"),
        &["apply", "--yes", "--server", &servers],
    );

    await_drain("n2");
    let (before, since) = (terms(&all), Instant::now());
    all[0].kill();
    let leader = next_leader(&all, before, since);
    all[0].restart();
    // Agents find a new leader one by one, and a rollout passes over a node that is not back yet.
    all[leader].await_status(&["5 connected"]);
    let_go("n2");

    await_drain("n3");
    let (before, since) = (terms(&all), Instant::now());
    all[leader].process.as_ref().unwrap().signal(Signal::SIGSTOP);
    all[next_leader(&all, before, since)].await_status(&["5 connected"]);
    let_go("n3");
    // It wakes believing that n3 should be cordoned and n4 should not.
    await_drain("n4");
    all[leader].process.as_ref().unwrap().signal(Signal::SIGCONT);
    eventually("it has stood down", 30, || all[leader].log().contains("no longer leading"));

    let before = terms(&all);
    let stood_down = |all: &[Coordinator; 3]| {
        all.iter().map(|it| it.log().matches("no longer leading").count()).sum::<usize>()
    };
    [0, 1].into_iter().for_each(|member| etcd.kill_member(member));
    eventually("nobody leads", 30, || stood_down(&all) == 2);
    let_go("n4");
    drover_tests::stays("nothing moves without a quorum", 3, || {
        kube::is_cordoned("n4") && terms(&all) == before
    });
    [0, 1].into_iter().for_each(|member| etcd.start_member(member));
    eventually("etcd is back", 60, || {
        RUNTIME.block_on(async { etcd.open("/").await.peek("").await.is_ok() })
    });
    next_leader(&all, before, Instant::now());

    apply.wait().ok().says(&["Revision 1 is complete"]);
    assert_eq!(cordons.history(), NODES);
    assert!(
        NODES
            .iter()
            .all(|node| kube::configz(node)["topologyManagerPolicy"] == json!("best-effort")
                && !kube::is_cordoned(node))
    );
    assert!(all.iter().all(|it| it.outcomes() == ["completed"]));
}

#[test]
fn a_data_folder_that_kubeadm_would_empty_is_refused_and_not_made() {
    let script = r#"mount -t tmpfs none /var/lib; mkdir /var/lib/etcd; ln -s etcd /var/lib/link
        for folder in /var/lib/etcd/drover /var/lib/link/drover; do
          timeout 20 "$0" serve --listen 127.0.0.1:0 --data-dir $folder; echo "status $?"
        done; ls -A /var/lib/etcd"#;
    let mut private = std::process::Command::new("unshare");
    private.args(["--mount", "sh", "-c", script]).arg(drover_tests::binary("drover"));
    let ran = drover_tests::run(&mut private, "").says(&["`kubeadm reset` empties"]);
    assert_eq!(ran.stdout, "status 2\nstatus 2\n");
}
