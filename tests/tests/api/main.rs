//! The real coordinator on loopback, with the real agent code on fake hosts. These need no root.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod access;
mod backups;
mod boot;
mod certificates;
mod dashboard;
mod durability;
mod ephemeral;
mod formats;
mod habits;
mod limits;
mod metrics;
mod mishaps;
mod misuse;
mod on_call;
mod operations;
mod overload;
mod roles;

use drover_proto::channel::{Patience, dial};
use drover_proto::credentials::Credentials;
use drover_proto::v1::{self, from_agent};
use drover_spec::NodeConfig;
use drover_tests::Coordinator;
use drover_tests::fleet::{Agent, RUNTIME};
use tonic::transport::Channel;

fn coordinator() -> Coordinator {
    Coordinator::start("127.0.0.1", &[])
}

fn connect(credentials: &Credentials) -> Channel {
    RUNTIME.block_on(dial(credentials, Patience::COMMAND)).unwrap()
}

/// Enrolls a node and returns its credentials, with no agent running.
fn enroll(coordinator: &Coordinator, name: &str) -> Credentials {
    let agent = Agent::new(name);
    RUNTIME.block_on(agent.join(&coordinator.address, &coordinator.token(&[]))).unwrap();
    agent.store.identity().unwrap().credentials
}

fn report(boot: &str) -> v1::Report {
    let (progress, kubelet) =
        (v1::report::Progress::Kept.into(), v1::report::Kubelet::Running.into());
    v1::Report { progress, kubelet, boot: boot.into(), ..Default::default() }
}

fn hello(name: &str) -> v1::FromAgent {
    let hello = v1::Hello {
        node: name.into(),
        facts: Some(v1::Facts { hostname: name.into(), ..Default::default() }),
        report: Some(report("boot")),
        confirmed_config: NodeConfig::default().to_json(),
        ..Default::default()
    };
    v1::FromAgent { message: Some(from_agent::Message::Hello(hello)) }
}
