//! The certificates that Drover watches and does not renew: the kubelets', and the cluster's CAs.

use std::collections::BTreeMap;

use drover_engine::Time;
use drover_proto::text::{some_of, timestamp};
use drover_proto::v1::Lifetime;
use drover_proto::v1::lifetime::Kind;

use super::Fleet;

/// A kubelet asks for a new certificate before the last tenth of the old one's life.
const LAST_PART: i64 = 12;

pub struct Ending {
    pub what: String,
    pub fix: &'static str,
    /// Something has stopped working.
    pub is_urgent: bool,
}

fn is_near_its_end(lifetime: &Lifetime, now: Time) -> bool {
    lifetime.ends.saturating_sub(now.0) < lifetime.ends.saturating_sub(lifetime.begins) / LAST_PART
}

/// One for each kind that is near its end on some node.
pub fn endings(fleet: &Fleet, now: Time) -> Vec<Ending> {
    let mut by_kind = BTreeMap::<_, (i64, Vec<_>)>::new();
    for (name, node) in fleet.nodes.iter().filter(|(_, node)| node.session.is_some()) {
        for lifetime in node.lifetimes.iter().filter(|it| is_near_its_end(it, now)) {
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
    by_kind.into_iter().filter_map(ending).collect()
}

fn words(kind: Kind) -> Option<(&'static str, &'static str)> {
    Some(match kind {
        Kind::Unspecified => return None,
        Kind::Authority => {
            ("a CA of the cluster", "nothing works after that, so replace it before, by hand")
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_that_the_kubelet_is_about_to_rotate_is_no_news() {
        let lifetime = Lifetime { kind: 0, begins: 1000, ends: 2000 };
        let verdicts = [1000, 1900, 1950, 2500].map(|now| is_near_its_end(&lifetime, Time(now)));
        assert_eq!(verdicts, [false, false, true, true]);
    }
}
