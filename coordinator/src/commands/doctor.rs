//! The checks of `drover doctor` that only the coordinator can make.

use std::collections::BTreeMap;

use drover_engine::Time;
use drover_proto::finding::{SYNC_THE_CLOCK, clock_offset};
use drover_proto::now;
use drover_proto::text::{one_line, some_of, timestamp};
use drover_proto::v1::errand::Task;
use drover_proto::v1::{Finding, Ping};
use drover_spec::Cluster;
use drover_spec::kubernetes::Release;
use futures::StreamExt;

use super::plan::review::MAX_SKEW;
use crate::VERSION;
use crate::kubernetes::permissions::{API_SERVICES, BASIC, PROVISION};
use crate::kubernetes::{Kubernetes, describe};
use crate::state::node::Node;
use crate::state::{Fleet, certificates, due, lifetimes};
use crate::term::Coordinator;
use crate::term::errand::CONCURRENT_LOOKS;

const NAMES_SHOWN: usize = 5;
const ROLES_FOLDER: &str = "/usr/share/drover/kubernetes";

impl Coordinator {
    pub(crate) async fn diagnose(&self) -> Vec<Finding> {
        let fleet = self.fleet.read().await;
        let authority = self.authority();
        let overdue = authority.overdue();
        let mut findings = vec![store(&fleet), connections(&fleet), certificates(&fleet, overdue)];
        findings.extend(authority.trust.retiring.as_ref().map(|_| {
            let fix = "see `drover ca status`, and end it with `drover ca retire`";
            Finding::warning("CA", "a rotation is under way", fix)
        }));
        findings.extend(control_plane_certificates(&fleet));
        findings.extend(lifetimes::endings(&fleet, now()).into_iter().map(
            |it| match it.is_urgent {
                true => Finding::problem("Certificates", it.what, it.fix),
                false => Finding::warning("Certificates", it.what, it.fix),
            },
        ));
        findings.extend(setup(&fleet));
        findings.push(agent_versions(&fleet));
        let connected = names(&fleet, |it| it.is_connected());
        let spec = fleet.governing_spec().cloned();
        drop(fleet);
        findings.push(self.clocks(connected).await);
        match self.kubernetes.get() {
            Some(kubernetes) => findings.extend(self.cluster(kubernetes, spec.as_deref()).await),
            None => findings.push(Finding::warning(
                "Kubernetes",
                "the coordinator has no access, so it cannot drain, keep labels or publish volumes",
                match spec.is_some_and(|it| it.kubernetes.is_some()) {
                    true => "it gets that from a control plane; see `drover status`".into(),
                    false => format!("run {ROLES_FOLDER}/make-kubeconfig, and pass the file to `drover serve --kubeconfig`"),
                },
            )),
        }
        findings
    }

    async fn clocks(&self, connected: Vec<String>) -> Finding {
        let ask = async |name: String| {
            let asked = now();
            let answer = self.errand(&name, Task::TellTime(Ping {})).await.ok();
            (name, answer.map(|it| clock_offset(asked, Time(it.clock), now())))
        };
        let answers = futures::stream::iter(connected).map(ask).buffer_unordered(CONCURRENT_LOOKS);
        let answers: BTreeMap<_, _> = answers.collect().await;
        let off = answers
            .iter()
            .filter_map(|(name, it)| Some(format!("{name} is {}", it.as_ref()?.as_ref()?)));
        let silent = answers.iter().filter(|(_, it)| it.is_none()).map(|(name, _)| name);
        let check = "Node clocks";
        match (Vec::from_iter(off), Vec::from_iter(silent)) {
            (off, _) if !off.is_empty() => {
                Finding::problem(check, some_of(&off, NAMES_SHOWN), SYNC_THE_CLOCK)
            }
            (_, silent) if !silent.is_empty() => Finding::warning(
                check,
                format!("no answer: {}", some_of(&silent, NAMES_SHOWN)),
                "see `journalctl -u drover-agent` there; an older agent cannot tell the time",
            ),
            _ => Finding::ok(check, format!("{} agree with the coordinator's", answers.len())),
        }
    }

    async fn cluster(&self, kubernetes: &Kubernetes, spec: Option<&Cluster>) -> Vec<Finding> {
        let unusable = |why: String| {
            let fix = format!(
                "check that the API server is up and in the coordinator's reach; {ROLES_FOLDER}/make-kubeconfig makes new credentials"
            );
            vec![Finding::problem("Kubernetes", why, fix)]
        };
        let version = match kubernetes.client.apiserver_version().await {
            Ok(info) => one_line(&info.git_version),
            Err(error) => return unusable(describe(&error)),
        };
        let provisions =
            spec.is_some_and(|it| it.pools.iter().any(|pool| pool.provision.is_some()));
        // With a `kubernetes` section, an admin's certificate registers them.
        let registers =
            spec.is_some_and(|it| !it.api_services.is_empty() && it.kubernetes.is_none());
        let mut findings =
            vec![Finding::ok("Kubernetes", format!("the API server runs {version}"))];
        for (roles, _) in [(BASIC, true), (PROVISION, provisions), (API_SERVICES, registers)]
            .iter()
            .filter(|it| it.1)
        {
            let mut lacks = kubernetes.lacks(roles).await;
            if !spec.is_some_and(|it| it.pools.iter().any(|pool| pool.machines.is_some())) {
                lacks.iter_mut().for_each(|it| it.retain(|it| it != "delete nodes"));
            }
            findings.push(match lacks {
                Err(why) => return unusable(why),
                Ok(lacks) if lacks.is_empty() => {
                    Finding::ok("Permissions", format!("the coordinator has all of {}", roles.file))
                }
                Ok(lacks) => Finding::problem(
                    "Permissions",
                    format!("the coordinator may not {}", some_of(&lacks, NAMES_SHOWN)),
                    format!("run `kubectl apply -f {ROLES_FOLDER}/{}`", roles.file),
                ),
            });
        }
        let fleet = self.fleet.read().await;
        findings.extend(Release::parse(&version).map(|it| kubelet_versions(&fleet, it)));
        findings
    }
}

fn names(fleet: &Fleet, is_one: impl Fn(&Node) -> bool) -> Vec<String> {
    fleet.nodes().iter().filter(|(_, node)| is_one(node)).map(|(name, _)| name.clone()).collect()
}

/// The first few nodes of which it is true, if there are any.
fn culprits(fleet: &Fleet, is_one: impl Fn(&Node) -> bool) -> Option<String> {
    Some(names(fleet, is_one)).filter(|it| !it.is_empty()).map(|it| some_of(&it, NAMES_SHOWN))
}

fn store(fleet: &Fleet) -> Finding {
    match (fleet.trouble(), &fleet.pass().secrets_fault) {
        (Some(why), _) => {
            Finding::problem("Store", why, "make room on the coordinator's disk, or mend its etcd")
        }
        (_, Some(why)) => {
            Finding::problem("Store", why, "put secrets.key back into the data folder")
        }
        _ => Finding::ok(
            "Store",
            format!(
                "the coordinator's database works, and is at revision {}",
                fleet.rollout().revision
            ),
        ),
    }
}

fn connections(fleet: &Fleet) -> Finding {
    match culprits(fleet, |it| !it.is_connected() && !it.goal().maintenance) {
        Some(names) => {
            let fix = "run `drover-agent status` there, or `drover node remove` one that is gone";
            Finding::problem("Agents", format!("offline: {names}"), fix)
        }
        None if fleet.nodes().is_empty() => {
            let fix = "run `drover token create`, and `drover-agent join` on a node";
            Finding::warning("Agents", "none has enrolled", fix)
        }
        None => {
            Finding::ok("Agents", format!("{} enrolled, and none is missing", fleet.nodes().len()))
        }
    }
}

fn certificates(fleet: &Fleet, overdue: Time) -> Finding {
    let check = "Node certificates";
    let before = |time| culprits(fleet, |it| it.record().certificate_expires < time);
    match (before(now()), before(overdue)) {
        (Some(names), _) => Finding::problem(
            check,
            format!("expired: {names}"),
            "run `drover-agent join` there, with a new token",
        ),
        (_, Some(names)) => {
            let fix = "an agent renews its own once it is connected and can write to its disk";
            Finding::warning(check, format!("not renewed in time: {names}"), fix)
        }
        _ => Finding::ok(check, "none is overdue"),
    }
}

fn control_plane_certificates(fleet: &Fleet) -> Option<Finding> {
    let check = "Control plane";
    let expiry = certificates::first_expiry(fleet)?;
    let detail = format!("its first certificate ends on {}", timestamp(expiry));
    let fix = certificates::renewal_advice(fleet, expiry);
    Some(match fleet.section() {
        _ if !certificates::is_near(expiry) => Finding::ok(check, detail),
        Some(_) if expiry > now() => Finding::warning(check, detail, fix),
        _ => Finding::problem(check, detail, fix),
    })
}

fn setup(fleet: &Fleet) -> Option<Finding> {
    let failure = Some(due::status(fleet)?.failure).filter(|it| !it.is_empty())?;
    Some(Finding::problem(
        "Cluster",
        failure,
        "mend that or change the spec; it is tried again by itself",
    ))
}

fn agent_versions(fleet: &Fleet) -> Finding {
    let check = "Agent versions";
    let own = Release::parse(VERSION);
    let of = |node: &Node| Release::parse(&node.record().facts.agent_version);
    match (culprits(fleet, |it| of(it) > own), culprits(fleet, |it| of(it) < own)) {
        (Some(names), _) => Finding::problem(
            check,
            format!("newer than the coordinator: {names}"),
            "upgrade the coordinator",
        ),
        (_, Some(names)) => {
            let fix = "upgrade drover-agent there; that restarts no kubelet";
            Finding::warning(check, format!("older than {VERSION}: {names}"), fix)
        }
        _ => Finding::ok(check, format!("all run {VERSION}")),
    }
}

fn kubelet_versions(fleet: &Fleet, api: Release) -> Finding {
    let supported = api.minor.saturating_sub(MAX_SKEW)..=api.minor;
    let is_outside = |node: &Node| {
        Release::parse(&node.record().facts.kubelet_version)
            .is_some_and(|it| !supported.contains(&it.minor))
    };
    let check = "Kubelet versions";
    let range = format!("1.{} to 1.{}", supported.start(), api.minor);
    match culprits(fleet, is_outside) {
        Some(names) => Finding::problem(
            check,
            format!("not supported by this API server: {names}"),
            format!("give them a kubelet of {range}"),
        ),
        None => Finding::ok(check, format!("all are within {range}")),
    }
}
