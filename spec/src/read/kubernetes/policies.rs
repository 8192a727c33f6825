//! What the API server audits, admits and authenticates.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::keys;
use crate::kubernetes::{Audit, ControlPlane, Webhook};
use crate::mount::clean_path;
use crate::reader::{Reader, Record};
use crate::tree::{Kind, Node};
use crate::value::{parse_bool, parse_choice, parse_duration};

const AUDIT_LOG: &str = "/var/log/kubernetes/audit/audit.log";

impl Reader<'_> {
    pub(super) fn policies(&mut self, section: &Record, plane: &mut ControlPlane) {
        plane.audit = self.feature(section, "audit", &keys::AUDIT).map(|it| self.audit(it));
        plane.event_rate_limit = match self.feature(section, "eventRateLimit", &keys::EVENT_RATE) {
            None => Vec::new(),
            Some(details) => match self.list(details.and_then(|it| it.get("limits")), "`limits`") {
                [] => vec![json!({"type": "Server", "qps": 5000, "burst": 20000})],
                limits => limits.iter().filter_map(|it| self.limit(it)).collect(),
            },
        };
        plane.pod_security = section.get("podSecurity").and_then(|it| self.pod_security(it));
        plane.authentication_webhook = section.get("authenticationWebhook").and_then(|node| {
            let record = self.record(node, "`authenticationWebhook`", &keys::WEBHOOK)?;
            let cache_seconds =
                self.optional(&record, "cacheTTL", parse_duration).map(|it| it.as_secs());
            self.require(&record, "secret")?;
            Some(Webhook { secret: self.secret(&record, "secret")?, cache_seconds })
        });
    }

    fn audit(&mut self, details: Option<Record>) -> Audit {
        let mut policy =
            json!({"omitStages": ["RequestReceived"], "rules": [{"level": "Metadata"}]});
        if let Some(node) = details.as_ref().and_then(|it| it.get("policy")) {
            match node.get("rules").and_then(Node::as_list) {
                Some([_, ..]) => policy = policy_json("", node),
                _ => self.error(
                    node.span,
                    "the audit `policy` has no `rules`",
                    "write it as a Policy of audit.k8s.io/v1",
                ),
            }
        }
        (policy["apiVersion"], policy["kind"]) = (json!("audit.k8s.io/v1"), json!("Policy"));
        policy.sort_all_objects();
        let mut audit =
            Audit { policy, path: AUDIT_LOG.into(), max_age: 30, max_backups: 10, max_size: 100 };
        let log = details.and_then(|it| it.get("log"));
        if let Some(log) = log.and_then(|it| self.record(it, "`log`", &keys::AUDIT_LOG)) {
            let path = |text: &str| match text {
                "-" => Ok(text.into()),
                _ => match clean_path(text).map_err(|error| error.to_string())? {
                    // Its folder is bound into the container, where it must hide nothing.
                    path if path.matches('/').count() < 3 => Err(
                        "it needs a folder of its own; write one such as /var/log/audit/api.log"
                            .into(),
                    ),
                    path => Ok::<_, String>(path),
                },
            };
            audit.path = self.optional(&log, "path", path).unwrap_or(audit.path);
            audit.max_age = self.count(&log, "maxAge", 0).unwrap_or(audit.max_age);
            audit.max_backups = self.count(&log, "maxBackups", 0).unwrap_or(audit.max_backups);
            audit.max_size = self.count(&log, "maxSize", 1).unwrap_or(audit.max_size);
        }
        audit
    }

    fn limit(&mut self, node: &Node) -> Option<Value> {
        let record = self.record(node, "a limit", &keys::LIMIT)?;
        let kind = self.required(&record, "type", |it| parse_choice(it, keys::LIMITS));
        let [qps, burst] =
            ["qps", "burst"].map(|key| self.require(&record, key).and(self.count(&record, key, 1)));
        let mut limit = json!({"type": kind?, "qps": qps?, "burst": burst?});
        self.count(&record, "cacheSize", 1).inspect(|size| limit["cacheSize"] = json!(size));
        limit.sort_all_objects();
        Some(limit)
    }

    fn pod_security(&mut self, node: &Node) -> Option<Value> {
        let (enforce, record) = self.short_or_long(node, "`podSecurity`", &keys::POD_SECURITY)?;
        let enforce = self.parse(enforce, "`enforce`", |it| parse_choice(it, keys::LEVELS))?;
        // The control plane and most CNIs could not run otherwise.
        let mut settings = json!({"defaults": {"enforce": enforce}, "exemptions": {"namespaces": ["kube-system"]}});
        if let Some(record) = record {
            for key in ["audit", "warn"] {
                let level = self.optional(&record, key, |it| parse_choice(it, keys::LEVELS));
                level.inspect(|it| settings["defaults"][key] = json!(it));
            }
            let keys = &keys::EXEMPTIONS;
            let exemptions =
                record.get("exemptions").and_then(|it| self.record(it, "`exemptions`", keys));
            for (record, key) in
                exemptions.iter().flat_map(|record| keys.names().map(move |key| (record, key)))
            {
                let mut names: BTreeSet<String> = self.each(record, key, |it| Ok(it.into()));
                names.extend((key == "namespaces").then(|| "kube-system".into()));
                settings["exemptions"][key] = json!(names);
            }
        }
        settings.sort_all_objects();
        Some(settings)
    }
}

/// In an audit policy, every value but one is text.
fn policy_json(key: &str, node: &Node) -> Value {
    match &node.kind {
        Kind::Null => Value::Null,
        Kind::Scalar { text, .. } if key == "omitManagedFields" => {
            parse_bool(text).map_or(json!(**text), Value::from)
        }
        Kind::Scalar { text, .. } => json!(**text),
        Kind::List(items) => items.iter().map(|it| policy_json(key, it)).collect(),
        Kind::Map(pairs) => {
            pairs.iter().map(|it| (&*it.key, policy_json(&it.key, &it.value))).collect()
        }
    }
}
