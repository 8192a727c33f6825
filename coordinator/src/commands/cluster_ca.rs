//! `certs rotate-ca` and `certs retire-ca`.

use drover_proto::succession::{is_by_old_ca, is_by_old_key};
use drover_proto::text::{one_line, some_of, timestamp};
use drover_proto::v1::cluster_errand::Task;
use drover_proto::{now, v1};
use drover_spec::kubernetes::authority::{Authority, CLUSTER_CA, Stage, TOKEN_KEY};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{Api, ListParams, ResourceExt};
use kube::{Client, Resource};
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::kubernetes::describe;
use crate::state::Fleet;
use crate::state::records::Rotation;
use crate::term::Coordinator;
use crate::term::errand::CONCURRENT_LOOKS;

const MOST_NAMES: usize = 10;
const PAGE: u32 = 500;

impl Coordinator {
    /// While one is under way, it goes on from the stage that was given up.
    pub async fn rotate_cluster_ca(&self, actor: &str) -> Result<v1::ApplyResponse, Error> {
        let fleet = self.fleet.read().await;
        fleet.require_section()?;
        if let Some(why) = obstacle_to_rotation(&fleet) {
            return Err(Error::Refused(why));
        }
        let open = fleet.cluster_record().authority().filter(|it| it.is_open()).cloned();
        if fleet.authority().is_some_and(|it| it.stage == Stage::Reissue) {
            return Err(Error::Refused(
                "the last rotation has not ended; run `drover certs retire-ca`".into(),
            ));
        }
        drop(fleet);
        let authority = match open {
            Some(open) if open.stage > Stage::Trust || self.spread_keys(&open).await.is_ok() => {
                open
            }
            _ => {
                let (node, made) = self.ask_any("", Task::MakeAuthority(v1::Ping {})).await?;
                let new = serde_json::from_str(&made.authority);
                let new = new
                    .map_err(|_| Error::Refused(format!("{node} made no CA; upgrade its agent")))?;
                self.spread_keys(&new).await?;
                new
            }
        };
        self.start_stage(actor, authority).await
    }

    pub async fn retire_cluster_ca(
        &self,
        actor: &str,
        force: bool,
    ) -> Result<v1::ApplyResponse, Error> {
        let fleet = self.fleet.read().await;
        fleet.require_section()?;
        let rotation = fleet.cluster_record().rotation.clone();
        let rotation = rotation
            .filter(|it| it.authority.is_open() || fleet.authority() != Some(&it.authority));
        let rotation = rotation.ok_or(Error::Refused(
            "no old CA is trusted; `drover certs rotate-ca` makes a new one".into(),
        ))?;
        if rotation.authority.is_open() && rotation.published != Some(Stage::Reissue) {
            return Err(Error::Refused(
                "the new CA is not in use everywhere yet; see `drover status`".into(),
            ));
        }
        let (members, behind) = members(&fleet, &rotation.authority);
        let strangers = strangers(&fleet, &members);
        drop(fleet);
        let mut certain = Vec::from_iter(named(
            "these nodes have not had the last stage; bring them back, or remove them",
            &behind,
        ));
        if behind.is_empty() {
            certain.extend(named(
                "these certificates are by the old CA",
                &self.old_certificates(members).await,
            ));
        }
        certain.extend(self.obstacle_in_own_kubeconfig(&rotation.authority));
        let mut likely = Vec::from_iter(named(
            "Drover does not manage these Nodes, so give them the new CA yourself",
            &strangers,
        ));
        likely.extend(self.users_of_the_old(&rotation).await?);
        if certain.is_empty() && (force || likely.is_empty()) {
            return self.start_stage(actor, rotation.authority.at(Stage::Retired)).await;
        }
        let advice = if certain.is_empty() { "; `--force` cuts them off" } else { "" };
        Err(Error::Refused(format!(
            "the old CA is still needed{advice}:\n  {}",
            [certain, likely].concat().join("\n  ")
        )))
    }

    async fn old_certificates(&self, members: Vec<String>) -> Vec<String> {
        let ask = |node: String| async move {
            match self.ask(&node, Task::ListOldCertificates(v1::Ping {})).await {
                Ok(answer) => answer
                    .old_certificates
                    .iter()
                    .map(|it| format!("{node}: {}", one_line(it)))
                    .collect(),
                Err(error) => vec![format!("perhaps those of {error}")],
            }
        };
        futures::stream::iter(members).map(ask).buffered(CONCURRENT_LOOKS).concat().await
    }

    /// The coordinator's own credentials are replaced with the rest, but not those that it was given.
    fn obstacle_in_own_kubeconfig(&self, authority: &Authority) -> Option<String> {
        let given = &self.kubernetes.get().filter(|_| self.own_token.get().is_none())?.identity;
        let pair = authority.of(CLUSTER_CA);
        let trusts = |pem| {
            drover_proto::credentials::der_of(pem)
                .is_ok_and(|der| given.roots.contains(&der.to_vec()))
        };
        let is_old = (trusts(&pair.old) && !trusts(&pair.new))
            || is_by_old_ca(&given.certificate, &pair)
            || given
                .token_header
                .as_ref()
                .is_some_and(|it| is_by_old_key(it.as_bytes(), &authority.of(TOKEN_KEY)));
        is_old.then(|| {
            "the coordinator's Kubernetes credentials are from the old CA; start it with new ones, or without --kubeconfig".into()
        })
    }

    async fn users_of_the_old(&self, rotation: &Rotation) -> Result<Vec<String>, Error> {
        let client = self.as_admin().await?.0.client;
        let keys = rotation.authority.of(TOKEN_KEY);
        let has_old_token = |secret: &Secret| {
            secret
                .data
                .iter()
                .filter_map(|it| it.get("token"))
                .any(|it| is_by_old_key(&it.0, &keys))
        };
        let tokens =
            find(&client, "type=kubernetes.io/service-account-token", has_old_token).await?;
        let switched = rotation.switched.unwrap_or_default().0;
        let pods =
            find(&client, "status.phase=Running", |pod| may_know_only_the_old(pod, switched))
                .await?;
        let grants = rotation.grants_end.filter(|it| *it > now());
        let found = [
            named(
                "these Secrets hold tokens by the old key; make them anew, and hand them out",
                &tokens,
            ),
            named("these pods may have read only the old CA; restart them", &pods),
            grants.map(|it| {
                format!(
                    "what `drover kubeconfig` gave out under the old CA lasts until {}",
                    timestamp(it)
                )
            }),
        ];
        Ok(found.into_iter().flatten().collect())
    }
}

fn named(what: &str, names: &[String]) -> Option<String> {
    (!names.is_empty()).then(|| format!("{what}: {}", some_of(names, MOST_NAMES)))
}

fn obstacle_to_rotation(fleet: &Fleet) -> Option<String> {
    let is_managed = |name: &str| fleet.control_planes().any(|(it, _)| it == name);
    let outdated =
        fleet.nodes().iter().find(|(_, it)| it.is_connected() && !it.has_current_agent());
    let offline = fleet.control_planes().find(|(_, it)| !it.is_connected());
    (fleet.rollout().is_open().then(|| "a rollout is under way; see `drover status`".into()))
        .or_else(|| fleet.outage())
        .or_else(|| fleet.unmanaged_obstacle("the new CA", is_managed))
        .or(offline.map(|(name, _)| format!("{name} is offline; bring it back, or remove it")))
        .or(outdated
            .map(|(name, _)| format!("the agent on {name} is too old for this; upgrade it")))
}

/// The nodes that have `kubernetes` settings, and those of them that lack the new CA's certificates.
fn members(fleet: &Fleet, authority: &Authority) -> (Vec<String>, Vec<String>) {
    let (mut all, mut behind) = (Vec::new(), Vec::new());
    for (name, node) in fleet.nodes().iter().filter(|(_, it)| !it.seen().is_dormant()) {
        let config = fleet.config(node.record().state.have.config);
        if config.kubernetes.is_some() {
            all.push(name.clone());
            let has_it = config
                .authority()
                .is_some_and(|it| it.id() == authority.id() && it.stage >= Stage::Reissue);
            behind.extend((!has_it).then(|| name.clone()));
        }
    }
    (all, behind)
}

/// `members` are in order.
fn strangers(fleet: &Fleet, members: &[String]) -> Vec<String> {
    let nodes = fleet.cluster().into_iter().flat_map(|it| it.nodes.keys());
    nodes.filter(|it| members.binary_search(it).is_err()).cloned().collect()
}

/// Most clients read their token again and again, and their CA only once.
fn may_know_only_the_old(pod: &Pod, switched: i64) -> bool {
    let volumes = pod.spec.iter().flat_map(|it| it.volumes.iter().flatten());
    // As kube-vip has. kubeadm's own pods start anew with each stage.
    let has_the_nodes_files = pod.labels().get("tier").is_none_or(|it| it != "control-plane")
        && volumes
            .clone()
            .filter_map(|it| it.host_path.as_ref())
            .any(|it| it.path.starts_with("/etc/kubernetes"));
    let mut sources = volumes.filter_map(|it| it.projected.as_ref()?.sources.as_ref()).flatten();
    let statuses =
        pod.status.iter().flat_map(|it| [&it.container_statuses, &it.init_container_statuses]);
    let mut starts = statuses
        .flatten()
        .flatten()
        .filter_map(|it| it.state.as_ref()?.running.as_ref()?.started_at.as_ref());
    pod.metadata.deletion_timestamp.is_none()
        && (sources.any(|it| it.service_account_token.is_some()) || has_the_nodes_files)
        && starts.any(|it| it.0.as_millisecond() < switched)
}

/// By namespace and name.
async fn find<K>(
    client: &Client,
    fields: &str,
    is_it: impl Fn(&K) -> bool,
) -> Result<Vec<String>, Error>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
{
    let mut page = ListParams::default().fields(fields).limit(PAGE);
    let mut found = Vec::new();
    loop {
        let listed = Api::<K>::all(client.clone()).list(&page).await;
        let listed = listed.map_err(|it| Error::Refused(describe(&it)))?;
        let name = |it: &K| format!("{}/{}", it.namespace().unwrap_or_default(), it.name_any());
        found.extend(listed.iter().filter(|it| is_it(it)).map(name));
        match listed.metadata.continue_.filter(|it| !it.is_empty()) {
            Some(token) => page = page.continue_token(&token),
            None => return Ok(found),
        }
    }
}
