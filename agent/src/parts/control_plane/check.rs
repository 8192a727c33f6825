//! The check of a candidate's `kubernetes` settings against the cluster that this node is in.

use std::net::IpAddr;

use drover_proto::v1::CheckResult;
use drover_spec::NodeConfig;
use drover_spec::kubernetes::{Component, ControlPlane};

use super::drift::restarts;
use super::vip;
use crate::sys::error::HostError;
use crate::sys::kubeadm::manifest::{self, FOLDER, Manifest, STOPPED, api_server};
use crate::sys::kubeadm::{command, files, kit};
use crate::sys::membership;
use crate::sys::reading::read_yaml;

pub async fn check(candidate: &NodeConfig, result: &mut CheckResult) -> Result<(), HostError> {
    if candidate.kubernetes.is_none() || !membership::has_joined() {
        return Ok(());
    }
    let running = api_server()?;
    let Some(plane) = candidate.control_plane() else { return Ok(()) };
    check_has_ended()?;
    if !manifest::has_components(candidate)? {
        return Err(HostError::Refused(
            "it has joined as a worker; run `drover node remove --reset`, and enroll it again"
                .into(),
        ));
    }
    result.restarts = restarts(candidate)?.into_iter().map(Into::into).collect();
    let Some(running) = running else { return Ok(()) };
    result.problems.extend(fixed_fields(plane, &running).await?);
    let base = running.base();
    let own_files = files::of(candidate);
    for file in own_files.iter().filter(|it| base.flag(it.flag).is_some()) {
        let message = format!("its API server has a --{} of its own", file.flag);
        match file.flag {
            files::ENCRYPTION => result
                .problems
                .push(format!("{message}; keep that, and remove `secretsEncryption`")),
            _ => result.notes.push(format!("{message}, which Drover's replaces")),
        }
    }
    let has_keys = running.flag(files::ENCRYPTION).is_some_and(|it| it.starts_with(files::FOLDER));
    if has_keys && own_files.iter().all(|it| it.flag != files::ENCRYPTION) {
        result.problems.push("it would lose the keys that Secrets may be encrypted with".into());
    }
    if vip::is_installed() && plane.vip.is_none() && plane.endpoint.is_none() {
        result.problems.push(
            "the `vip` would go; keep it, or name the `endpoint` that takes its place".into(),
        );
    }
    result.problems.extend(plane.vip.as_ref().and_then(|it| obstacle_to_vip(it.address, &running)));
    Ok(())
}

fn obstacle_to_vip(address: IpAddr, running: &Manifest) -> Option<String> {
    if running.flag("advertise-address").and_then(|it| it.parse().ok()) == Some(address) {
        return Some(format!(
            "the `vip` {address} is this machine's own address, and cannot move; remove `vip`"
        ));
    }
    let port = running.flag("secure-port").filter(|it| *it != vip::PORT)?;
    Some(format!(
        "a `vip` leads to port {}, and its API server is on {port}; use an `endpoint` instead",
        vip::PORT
    ))
}

/// What was settled when the cluster was made.
async fn fixed_fields(plane: &ControlPlane, running: &Manifest) -> Result<Vec<String>, HostError> {
    let manager = Manifest::read(FOLDER, Component::ControllerManager)?;
    let server = kit::server().await?;
    let kubelet = read_yaml("/var/lib/kubelet/config.yaml")?;
    let fields = [
        ("endpoint", plane.endpoint.clone(), server.strip_prefix("https://")),
        (
            "podCIDRs",
            command::ranges(&plane.pod_cidrs),
            manager.as_ref().and_then(|it| it.flag("cluster-cidr")),
        ),
        (
            "serviceCIDRs",
            command::ranges(&plane.service_cidrs),
            running.flag("service-cluster-ip-range"),
        ),
        ("dnsDomain", plane.dns_domain.clone(), kubelet["clusterDomain"].as_str()),
        (
            "imageRepository",
            plane.image_repository.clone(),
            running.image().rsplit_once('/').map(|it| it.0),
        ),
    ];
    let differing = fields
        .into_iter()
        .filter(|(_, wanted, found)| wanted.is_some() && wanted.as_deref() != *found);
    let problem = |(key, _, found): (&str, _, Option<&str>)| {
        format!(
            "`{key}` cannot change once a cluster exists, and this one has {}",
            found.unwrap_or("none")
        )
    };
    Ok(differing.map(problem).collect())
}

pub fn is_stopped_for_restore() -> bool {
    let is_stopped =
        |it| manifest::path(STOPPED, it).exists() && !manifest::path(FOLDER, it).exists();
    Component::ALL.into_iter().any(is_stopped)
}

/// Only the coordinator can go on with a restore.
pub fn check_has_ended() -> Result<(), HostError> {
    if is_stopped_for_restore() {
        return Err(HostError::Refused(
            "its control plane is stopped for a restore; if `drover operations` lists none, run `drover etcd restore` again".into(),
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vip_needs_the_port_that_its_health_check_asks() {
        let obstacle = |port: u16| {
            let text = format!(
                "{{metadata: {{}}, spec: {{containers: [{{command: [a, --secure-port={port}]}}]}}}}"
            );
            obstacle_to_vip([192, 0, 2, 1].into(), &Manifest::parse(&text).unwrap())
        };
        assert_eq!(obstacle(6443), None);
        assert!(obstacle(443).unwrap().contains("is on 443"));
    }
}
