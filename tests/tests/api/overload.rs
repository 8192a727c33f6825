use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use drover_proto::v1::agent_client::AgentClient;
use drover_proto::v1::{self, from_agent};
use drover_tests::fleet::{self, RUNTIME};
use futures::stream::{self, StreamExt};

use crate::{connect, coordinator, enroll, hello, report};

#[test]
fn agents_that_flood_or_never_read_hold_up_nobody() {
    let coordinator = coordinator();
    let agents = fleet::start(&coordinator, 5);
    let taken = Arc::new(AtomicU64::new(0));
    let floods = [
        from_agent::Message::Notice("x".repeat(64 << 10)),
        from_agent::Message::Report(v1::Report { trouble: "x".repeat(64 << 10), ..report("boot") }),
    ];
    let (began, resident) = (Instant::now(), coordinator.memory("VmRSS"));
    // Each sends a gigabyte as fast as it is let, and reads nothing.
    let _sessions: Vec<_> = (floods.into_iter().zip(["flood1", "flood2"]))
        .map(|(message, name)| {
            let taken = taken.clone();
            let flood = stream::repeat(v1::FromAgent { message: Some(message) }).take(16 << 10);
            let flood = stream::iter([hello(name)])
                .chain(flood.inspect(move |_| _ = taken.fetch_add(1, Ordering::SeqCst)));
            let mut client = AgentClient::new(connect(&enroll(&coordinator, name)));
            RUNTIME.block_on(client.session(flood)).unwrap()
        })
        .collect();

    for round in 0..5 {
        coordinator.apply(&fleet::spec(&format!("labels: {{round: r{round}}}"))).ok();
        assert!(agents.iter().all(|agent| agent.label("round") == Some(format!("r{round}"))));
        std::thread::sleep(Duration::from_secs(1));
    }
    // The coordinator takes only their allowance off the wire, so there is nothing for it to hold.
    let seconds = 20 + began.elapsed().as_secs() + 2;
    let taken = taken.load(Ordering::SeqCst);
    assert!((40..51 * seconds + 200).contains(&taken), "{taken} messages were taken");
    let grown = coordinator.memory("VmHWM") - resident;
    assert!(grown < 64.0, "the coordinator grew by {grown:.0} MiB");
    let notices = coordinator.drover(&["events", "--node", "flood1"]).line().lines().count() as u64;
    assert!((10..=seconds + 2).contains(&notices), "{notices} notices were stored");
}

#[test]
fn reconnects_back_off_and_spread_out() {
    let mut coordinator = coordinator();
    let _agents = fleet::start(&coordinator, 30);
    coordinator.kill();
    let listener = TcpListener::bind(&coordinator.address).unwrap();
    let began = Instant::now();
    let arrivals: Vec<_> = listener
        .incoming()
        .map(|_| began.elapsed().as_millis())
        .take_while(|&at| at < 8000)
        .collect();
    let between = |from, to| arrivals.iter().filter(|at| (from..to).contains(*at)).count();
    // Without backing off, each would have come some forty times.
    assert!(between(4000, 8000) < between(0, 4000) && arrivals.len() < 30 * 10, "{arrivals:?}");
    let mut tenths: Vec<_> = arrivals.iter().map(|at| at / 100).collect();
    tenths.dedup();
    assert!(tenths.len() > 20, "they come in waves: {arrivals:?}");
}
