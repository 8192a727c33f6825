//! `kubeconfig`, `etcd` and `certs`.

use std::io;

use drover_proto::credentials::{new_key, signing_request};
use drover_proto::v1::operation_request::Work;
use drover_proto::{kubeconfig, v1};
use drover_spec::quantity::format_size;

use crate::args::{Certs, Etcd, Global, Kubeconfig};
use crate::failure::{Outcome, say};
use crate::output::table;
use crate::{client, follow, operations};

pub async fn kubeconfig(global: &Global, options: Kubeconfig) -> Outcome {
    let (mut client, key) = (client::connect(global).await?, new_key()?.serialize_pem());
    let life_seconds = options.ttl.as_secs().try_into().unwrap_or(u32::MAX);
    let grant =
        v1::Grant { signing_request: signing_request(&key)?, life_seconds, user: String::new() };
    let access = client.grant_kubernetes(grant).await?.into_inner();
    let cluster = client.get_status(v1::Query {}).await?.into_inner().cluster;
    let config = kubeconfig::with_certificate(&cluster, &access, &key);
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    let yaml = serde_saphyr::to_string_with_options(&config, options).map_err(io::Error::other)?;
    global.output.print(&config, || yaml)
}

pub async fn etcd(command: Etcd, global: &Global) -> Outcome {
    let mut client = client::connect(global).await?;
    match command {
        Etcd::Snapshot { name } => {
            operations::run(global, client, Work::Snapshot(name.unwrap_or_default())).await
        }
        Etcd::List => {
            let list = client.list_snapshots(v1::Query {}).await?.into_inner();
            list.warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
            let row = |it: &v1::Snapshot| {
                [it.name.clone(), it.time.clone(), format_size(it.size_bytes), it.places.join(", ")]
            };
            global.output.print(&list.snapshots, || match list.snapshots.len() {
                0 => "There is no snapshot. Take one with `drover etcd snapshot`.".into(),
                _ => table(&["NAME", "TAKEN", "SIZE", "ON"], list.snapshots.iter().map(row)),
            })
        }
        Etcd::Verify { name } => {
            operations::run(global, client, Work::Verify(name.unwrap_or_default())).await
        }
        Etcd::Rebuild { name, consent } => {
            consent.ask_about(global, &format!("Rebuild the cluster from {name}? The lost control planes must stay off, and every later change is undone.")).await?;
            operations::run(global, client, Work::Rebuild(name)).await
        }
        Etcd::Restore { name, consent } => {
            consent.ask_about(global, &format!("Take the cluster back to {name}? The API stops meanwhile, and every later change is undone.")).await?;
            operations::run(global, client, Work::Restore(name)).await
        }
    }
}

pub async fn certs(command: Certs, global: &Global) -> Outcome {
    let mut client = client::connect(global).await?;
    let (rolling, question) = match &command {
        Certs::Renew(it) => {
            (it, "Renew the certificates? Each control plane's components restart in turn.")
        }
        Certs::RotateCa(it) => (
            it,
            "Replace the CA? Each control plane's components restart twice in turn, and so does each kubelet.",
        ),
        Certs::RetireCa { rolling, .. } => (
            rolling,
            "Retire the old CA? Whatever it has signed stops working, and the components and kubelets restart in turn.",
        ),
    };
    rolling.consent.ask_about(global, question).await?;
    let started = match command {
        Certs::Renew(_) => client.renew_certificates(v1::Query {}).await,
        Certs::RotateCa(_) => client.rotate_cluster_ca(v1::Query {}).await,
        Certs::RetireCa { force, .. } => client.retire_cluster_ca(v1::Retirement { force }).await,
    };
    let started = started?.into_inner();
    if rolling.no_wait {
        let revision = started.revision;
        return global.output.print(&started, || {
            format!("Revision {revision} has started. Follow it with `drover rollout wait`.")
        });
    }
    let start = follow::Start {
        after: Some(started.last_event),
        revision: Some(started.revision),
        ..Default::default()
    };
    follow::rollout(global, client, start).await
}
