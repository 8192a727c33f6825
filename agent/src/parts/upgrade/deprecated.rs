//! The deprecated APIs that clients still ask this node's API server for.

use std::collections::BTreeSet;

use drover_proto::text::{error_chain, some_of};
use drover_spec::kubernetes::Release;

use crate::sys::error::HostError;
use crate::sys::kubeadm::api::Api;
use crate::sys::kubeadm::manifest::{ADMIN, Manifest};

const METRIC: &str = "apiserver_requested_deprecated_apis{";

/// Notes for the plan. The server counts from its own start, so a client may have gone since.
pub async fn requested(server: &Manifest, next: Release) -> Vec<String> {
    match metrics(server).await {
        Ok(metrics) => notes(&metrics, next),
        Err(error) => {
            vec![format!(
                "it is not known which deprecated APIs are in use: {}",
                error_chain(&error)
            )]
        }
    }
}

async fn metrics(server: &Manifest) -> Result<String, HostError> {
    let client = Api::of(ADMIN)?.client;
    let health = server.health_url().unwrap_or_default();
    let url = format!("{}/metrics", health.rsplit_once('/').map_or("", |it| it.0));
    Ok(client.get(url).send().await?.error_for_status()?.text().await?)
}

fn notes(metrics: &str, next: Release) -> Vec<String> {
    let mut removed = BTreeSet::new();
    let mut staying = BTreeSet::new();
    for labels in metrics.lines().filter_map(|line| line.strip_prefix(METRIC)) {
        let label = |name: &str| {
            let mut all = labels.split([',', '}']).filter_map(|it| it.split_once('='));
            all.find(|it| it.0 == name).map_or("", |it| it.1.trim_matches('"'))
        };
        let version = format!("{}/{}", label("group"), label("version"));
        let api = format!("{} in {}", label("resource"), version.trim_start_matches('/'));
        match Release::parse(&format!("{}.0", label("removed_release"))) {
            Some(gone) if gone <= next => removed.insert(api),
            _ => staying.insert(api),
        };
    }
    let groups = [
        (format!("APIs that {} NO LONGER SERVES", next.series()), removed),
        ("deprecated APIs".to_owned(), staying),
    ];
    let note = |(what, apis): (String, BTreeSet<String>)| {
        let list = some_of(&Vec::from_iter(&apis), 10);
        (!apis.is_empty()).then(|| format!("{what} are being requested: {list}"))
    };
    groups.into_iter().filter_map(note).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_next_version_drops_is_named_apart() {
        let line = |group: &str, removed: &str, resource: &str| {
            format!(
                "{METRIC}group=\"{group}\",removed_release=\"{removed}\",resource=\"{resource}\",subresource=\"\",version=\"v1\"}} 1\n"
            )
        };
        let metrics =
            line("a.io", "1.32", "old") + &line("", "", "odd") + &line("a.io", "1.33", "late");
        assert_eq!(
            notes(&metrics, Release::parse("1.32.4").unwrap()),
            [
                "APIs that 1.32 NO LONGER SERVES are being requested: old in a.io/v1",
                "deprecated APIs are being requested: late in a.io/v1, odd in v1"
            ]
        );
    }
}
