//! Kubelet settings that a spec may not make, because no rollout could make them safe.

use serde_json::Value;

use crate::kubelet::field_of_flag;
use crate::reader::Reader;
use crate::tree::Span;

/// Why, and what to do instead.
type Refusal = (&'static str, &'static str);

const INSTALLER: &str = "set it when the node is installed";

impl Reader<'_> {
    pub(super) fn allow_flag(&mut self, flag: &str, value: &Value, span: Span) -> Option<()> {
        let refusal = refused_flag(flag).or_else(|| refused_field(field_of_flag(flag)?, value));
        self.allow(refusal, &format!("--{flag}"), span)
    }

    pub(super) fn allow_field(&mut self, field: &str, value: &Value, span: Span) -> Option<()> {
        self.allow(refused_field(field, value), field, span)
    }

    fn allow(&mut self, refusal: Option<Refusal>, name: &str, span: Span) -> Option<()> {
        refusal.map_or(Some(()), |(why, help)| {
            self.fail(span, format!("`{name}` is refused: {why}"), help)
        })
    }
}

fn refused_flag(flag: &str) -> Option<Refusal> {
    Some(match flag {
        "hostname-override" => ("the node's name must match its certificate", INSTALLER),
        "kubeconfig" | "bootstrap-kubeconfig" | "cert-dir" => {
            ("it holds the node's identity", INSTALLER)
        }
        "config" | "config-dir" => {
            ("Drover layers its own file over the node's", "put the fields under `kubelet.config`")
        }
        "root-dir" => ("pod volumes and plugin sockets would stay at the old place", INSTALLER),
        "lock-file" | "exit-on-lock-contention" => {
            ("Drover uses it to check settings before a restart", "remove it")
        }
        "version" | "help" | "h" => ("the kubelet would print and exit", "remove it"),
        "node-labels" => ("it acts only when a node first registers", "use `labels`"),
        _ => return None,
    })
}

fn refused_field(field: &str, value: &Value) -> Option<Refusal> {
    Some(match field {
        "containerRuntimeEndpoint" => {
            ("running containers would stay with the old runtime", INSTALLER)
        }
        "registerWithTaints" => ("it acts only when a node first registers", "use `taints`"),
        "healthzPort" if value == 0 => (
            "0 turns off the endpoint that shows whether a change worked",
            "use a port such as 10248",
        ),
        "runOnce" if value == true => {
            ("the kubelet would start its static pods and exit", "remove it")
        }
        // The Lease is renewed every quarter of this, and the control plane may wait only 40 s.
        "nodeLeaseDurationSeconds" if value.as_i64() > Some(160) => {
            ("the Node would turn Unknown between renewals", "use 160 or less")
        }
        _ => return None,
    })
}
