//! Looks at how far an object that was applied has come.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{Api, DynamicObject, ListParams, WatchEvent, WatchParams};
use kube::core::Selector;
use kube::{Client, ResourceExt};

use super::manifest::RUN;
use super::objects::{ObjectName, Target};
use super::readiness::{self, Kind, Readiness};
use super::{code, describe};

/// The events that are asked for have happened, and come at once.
const REPLAY_SECONDS: u32 = 5;

/// A node that has just joined, or still lacks its network, is not Ready and starts pods all the same.
const TIME_FOR_A_POD: Duration = Duration::from_secs(30);

pub struct Awaited {
    pub target: Target,
    /// The version of the API's data in which it was last there.
    seen: String,
    /// The nodes that hold it up, and since when.
    held_up: Option<(Vec<String>, Instant)>,
}

impl Awaited {
    pub fn new(target: Target, seen: String) -> Awaited {
        Awaited { target, seen, held_up: None }
    }

    /// A DaemonSet is not waited for on the nodes that are `down`.
    pub async fn look(&mut self, client: &Client, down: &BTreeSet<String>) -> Readiness {
        let outcome = match self.target.awaited_kind() {
            None => Ok(Readiness::Ready),
            Some(kind) if kind.runs_once() => self.look_at_run(kind).await,
            Some(kind) => self.look_at_lasting(client, kind, down).await,
        };
        let earlier = self.held_up.take();
        match outcome.unwrap_or_else(|error| Readiness::Lacks(describe(&error))) {
            Readiness::HeldUpBy(nodes) => {
                let since = earlier.filter(|it| it.0 == nodes).map_or_else(Instant::now, |it| it.1);
                self.held_up = Some((nodes.clone(), since));
                match since.elapsed() > TIME_FOR_A_POD {
                    true => Readiness::HeldUpBy(nodes),
                    false => Readiness::Lacks(format!("its pod on {}", nodes.join(", "))),
                }
            }
            verdict => verdict,
        }
    }

    async fn look_at_lasting(
        &self,
        client: &Client,
        kind: Kind,
        down: &BTreeSet<String>,
    ) -> kube::Result<Readiness> {
        let name = &self.target.name;
        let object = self.target.api.get(&name.name).await?;
        let generation = object.metadata.generation.unwrap_or(0);
        let verdict = readiness::judge(kind, generation, &object.data);
        if verdict == Readiness::Ready
            || kind != Kind::DaemonSet
            || down.is_empty()
            || object.data["status"]["observedGeneration"] != generation
        {
            return Ok(verdict);
        }
        let revisions: Api<ControllerRevision> = Api::namespaced(client.clone(), namespace(name));
        let revisions = owned(&revisions, &object).await?;
        let newest = revisions.iter().max_by_key(|it| it.revision);
        let hash = newest.and_then(|it| it.labels().get("controller-revision-hash"));
        let pods = pods_of(client, name, &object).await?;
        let beside =
            hash.and_then(|it| readiness::beside_down_nodes(&object.data, it, &pods, down));
        Ok(beside.unwrap_or(verdict))
    }

    /// A Job may delete itself as it ends, whether it has succeeded or not.
    async fn look_at_run(&mut self, kind: Kind) -> kube::Result<Readiness> {
        let api = &self.target.api;
        let by_name = format!("metadata.name={}", self.target.name.name);
        let listed = api.list(&ListParams::default().fields(&by_name)).await?;
        if let Some(object) = listed.items.first() {
            self.seen = listed.metadata.resource_version.unwrap_or_default();
            return Ok(readiness::judge(kind, 0, &object.data));
        }
        let unseen = Readiness::Failed("it was deleted, and its end is not known".into());
        let options = WatchParams::default().fields(&by_name).timeout(REPLAY_SECONDS);
        let mut events = match api.watch(&options, &self.seen).await {
            Err(error) if code(&error) == Some(410) => return Ok(unseen),
            events => events?.boxed(),
        };
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Deleted(last) => {
                    return Ok(match readiness::judge(kind, 0, &last.data) {
                        Readiness::Lacks(_) => Readiness::Failed("it was deleted first".into()),
                        ended => ended,
                    });
                }
                WatchEvent::Error(status) if status.code == 410 => return Ok(unseen),
                _ => {}
            }
        }
        Ok(Readiness::Lacks("it is gone, and the API has not said how it ended".into()))
    }
}

impl Target {
    pub fn is_hook(&self) -> bool {
        self.object["metadata"]["annotations"][RUN].is_string()
    }

    pub fn awaited_kind(&self) -> Option<Kind> {
        Kind::of(&self.name.group, &self.name.kind, self.is_hook())
    }
}

fn namespace(name: &ObjectName) -> &str {
    name.namespace.as_deref().unwrap_or_default()
}

/// Those of a workload, or the Pod itself.
pub(super) async fn pods_of(
    client: &Client,
    name: &ObjectName,
    object: &DynamicObject,
) -> kube::Result<Vec<Pod>> {
    let pods: Api<Pod> = Api::namespaced(client.clone(), namespace(name));
    match name.kind.as_str() {
        "Pod" => Ok(Vec::from_iter(pods.get_opt(&name.name).await?)),
        _ => owned(&pods, object).await,
    }
}

async fn owned<K>(api: &Api<K>, owner: &DynamicObject) -> kube::Result<Vec<K>>
where
    K: kube::Resource + Clone + serde::de::DeserializeOwned + std::fmt::Debug,
{
    let selector = serde_json::from_value::<LabelSelector>(owner.data["spec"]["selector"].clone());
    let selector = selector.ok().and_then(|it| Selector::try_from(it).ok()).unwrap_or_default();
    let mut all = api.list(&ListParams::default().labels_from(&selector)).await?.items;
    let uid = owner.uid().unwrap_or_default();
    all.retain(|it| it.owner_references().iter().any(|owner| owner.uid == uid));
    Ok(all)
}
