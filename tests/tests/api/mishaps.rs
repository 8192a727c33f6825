//! What goes wrong inside the programs themselves, or with their clock.

use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;

use drover_tests::{Coordinator, eventually, fleet, run, stays};

#[test]
fn a_panic_in_a_change_is_reported_and_not_repeated_at_once() {
    let coordinator = crate::coordinator();
    let agents = fleet::start(&coordinator, 1);
    agents[0].host.panics.store(true, SeqCst);
    coordinator.apply(&fleet::spec("labels: {a: b}")).exits(1).says(&["rolled back", "panicked"]);
    assert_eq!((agents[0].host.trials.load(SeqCst), agents[0].label("a")), (1, None));
}

#[test]
fn a_clock_that_is_set_neither_cuts_a_soak_short_nor_stalls_it() {
    let listing = run(Command::new("dpkg").args(["--listfiles", "libfaketime"]), "").line();
    let library = listing.lines().find(|file| file.ends_with("/libfaketimeMT.so.1")).unwrap();
    let mut coordinator = Coordinator::stopped("127.0.0.1", &[]);
    let offset = coordinator.folder.path().join("offset");
    let set_clock = |to: &str| drover_proto::durable::write(&offset, to.as_bytes(), 0o600).unwrap();
    set_clock("+0");
    let variables = [
        ("LD_PRELOAD", library),
        ("FAKETIME_TIMESTAMP_FILE", offset.to_str().unwrap()),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ];
    coordinator.environment = variables.map(|(name, value)| (name.into(), value.into())).into();
    coordinator.restart();
    let agents = fleet::start(&coordinator, 2);
    let begin = |value: &str, soak: &str| {
        let spec =
            fleet::spec(&format!("taints: ['a={value}:NoSchedule'], labels: {{a: {value}}}"));
        coordinator
            .spawn_on(&spec.replace("soak: 0s", soak), &["apply", "--yes", "--no-wait"])
            .wait()
            .ok();
        eventually("the canary has it", 30, || agents[0].label("a").as_deref() == Some(value));
    };
    let await_jumps = |count: usize| {
        eventually("the jump is noticed", 60, || {
            coordinator.log().matches("the clock has jumped").count() == count
        });
        eventually("both are back", 60, || {
            coordinator
                .drover(&["nodes", "-o", "json"])
                .stdout
                .matches("\"connected\": true")
                .count()
                == 2
        });
    };

    begin("one", "soak: 10m");
    set_clock("+20m");
    await_jumps(1);
    stays("the soak goes on", 2, || agents[1].label("a").is_none());

    begin("two", "soak: 6s");
    set_clock("+0");
    await_jumps(2);
    eventually("the soak ends", 60, || agents[1].label("a").as_deref() == Some("two"));
}
