//! The certificates that kubeadm does not renew: the kubelets', and the cluster's CAs.

use std::collections::BTreeMap;

use drover_engine::Time;
use drover_proto::text::{some_of, timestamp};
use drover_proto::v1::lifetime::Kind;
use drover_spec::kubernetes::authority::Stage;

use super::Fleet;

pub struct Ending {
    pub what: String,
    pub fix: &'static str,
    /// Something has stopped working.
    pub is_urgent: bool,
}

/// One for each kind that is near its end on some node.
pub fn endings(fleet: &Fleet, now: Time) -> Vec<Ending> {
    let mut by_kind = BTreeMap::<_, (i64, Vec<_>)>::new();
    for (name, node) in fleet.nodes.iter().filter(|(_, node)| node.session.is_some()) {
        for lifetime in node.lifetimes.iter().filter(|it| it.is_near_its_end(now)) {
            let (first, names) = by_kind.entry(lifetime.kind()).or_insert((i64::MAX, Vec::new()));
            *first = lifetime.ends.min(*first);
            names.push(name);
        }
    }
    let ending = |(kind, (ends, names)): (Kind, (i64, Vec<&String>))| {
        let (subject, fix) = words(kind)?;
        let has_ended = ends <= now.0;
        let verb = if has_ended { "ended" } else { "ends" };
        let date = timestamp(Time(ends));
        Some(Ending {
            what: format!("{subject} on {} {verb} on {date}", some_of(&names, 5)),
            fix,
            // Nothing that trusts no self-signed certificate minds its date.
            is_urgent: has_ended && kind != Kind::KubeletSelfSigned,
        })
    };
    let awaits_retirement =
        fleet.authority().filter(|it| it.stage == Stage::Reissue).map(|_| Ending {
            what: "the cluster still trusts its old CA".into(),
            fix: "end the rotation with `drover certs retire-ca`",
            is_urgent: false,
        });
    by_kind.into_iter().filter_map(ending).chain(awaits_retirement).collect()
}

fn words(kind: Kind) -> Option<(&'static str, &'static str)> {
    Some(match kind {
        Kind::Unspecified => return None,
        Kind::Authority => (
            "a CA of the cluster",
            "nothing works after that, so run `drover certs rotate-ca` before",
        ),
        Kind::KubeletClient => (
            "the kubelet's client certificate",
            "set `rotateCertificates`, and point its kubeconfig at kubelet-client-current.pem",
        ),
        Kind::KubeletRequested => {
            ("the kubelet's serving certificate", "approve its request; see `kubectl get csr`")
        }
        Kind::KubeletGiven => ("the kubelet's serving certificate", "replace its `tlsCertFile`"),
        Kind::KubeletSelfSigned => (
            "the kubelet's self-signed certificate",
            "delete kubelet.crt and kubelet.key in /var/lib/kubelet/pki, and restart the kubelet",
        ),
    })
}
