//! The `args`, `env` and `binds` of the control plane's components, and kube-proxy's `args`.

use std::collections::BTreeMap;

use crate::keys;
use crate::kubelet::flags::{flag_name, split_flag};
use crate::kubernetes::{Bind, Component, Kubernetes, Tuning, proxy};
use crate::mount::clean_path;
use crate::reader::{Reader, Record};
use crate::text::{quote, suggest};
use crate::tree::{Node, Span};
use crate::value::{ValueError, invalid};

/// What to do instead, for a flag that no rollout could change safely.
fn refusal(component: Component, flag: &str) -> Option<&'static str> {
    Some(match (component, flag) {
        (_, "service-cluster-ip-range") => "use `serviceCIDRs`",
        (_, "cluster-cidr") => "use `podCIDRs`",
        (Component::Etcd, "name" | "data-dir" | "wal-dir" | "force-new-cluster") => {
            "etcd would lose its data"
        }
        (Component::Etcd, _) if flag.starts_with("initial-") && !flag.contains("election") => {
            "kubeadm sets it for each member"
        }
        (Component::ApiServer, "etcd-servers" | "etcd-prefix") => "the cluster would come up empty",
        (_, "advertise-address" | "advertise-client-urls" | "secure-port" | "kubeconfig") => {
            "kubeadm sets it for each node"
        }
        (_, "help" | "version") => "it would print and exit",
        _ => return None,
    })
}

impl Reader<'_> {
    pub(super) fn component(
        &mut self,
        section: &Record,
        key: &'static str,
        component: Component,
    ) -> Tuning {
        let keys = if component == Component::Etcd { &keys::ETCD } else { &keys::COMPONENT };
        let node = section.get(key).filter(|it| self.check_size(it, key).is_some());
        let Some(record) = node.and_then(|it| self.record(it, key, keys)) else {
            return Tuning::default();
        };
        let mut tuning =
            Tuning { binds: self.each(&record, "binds", parse_bind), ..Tuning::default() };
        for (flag, value, span) in self.flags(record.get("args")) {
            match refusal(component, &flag) {
                Some(help) => self.error(span, format!("`--{flag}` is refused"), help),
                None => tuning.args.entry(flag).or_default().push(value),
            }
        }
        tuning.env = record.get("env").map(|it| self.environment(it)).unwrap_or_default();
        tuning
    }

    /// A map of flags, or a list of `--flag=value`.
    fn flags(&mut self, node: Option<&Node>) -> Vec<(String, String, Span)> {
        let mut flags = Vec::new();
        if let Some(pairs) = node.and_then(Node::as_map) {
            for pair in pairs {
                for value in self.list(Some(&pair.value), "a flag") {
                    let text = self.text(value, &quote(&pair.key)).map(str::to_owned);
                    flags.extend(text.map(|it| (flag_name(&pair.key), it, pair.key_span)));
                }
            }
        } else {
            for word in self.list(node, "`args`") {
                let split = self.text(word, "an entry of `args`").map(split_flag);
                flags.extend(
                    split.map(|(name, value)| (name, value.unwrap_or("true").into(), word.span)),
                );
            }
        }
        flags.retain(|(name, _, span)| self.valid_flag_name(name.clone(), *span).is_some());
        flags
    }

    fn environment(&mut self, node: &Node) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        for pair in
            self.map(node, "`env`").unwrap_or_default().iter().filter(|it| !it.value.is_null())
        {
            let name = &*pair.key;
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                let message = format!("{} is not the name of a variable", quote(name));
                self.error(pair.key_span, message, "use letters, digits and `_`");
            }
            variables
                .extend(self.text(&pair.value, &quote(name)).map(|it| (name.into(), it.into())));
        }
        variables
    }

    /// A flag that one of the section's own keys sets too would silently win or lose.
    pub(super) fn check_overlap(&mut self, record: &Record, section: &Kubernetes) {
        let plane = &section.control_plane;
        for (flag, key, is_on) in [
            ("audit-policy-file", "audit", plane.audit.is_some()),
            ("audit-log-path", "audit", plane.audit.is_some()),
            ("encryption-provider-config", "secretsEncryption", section.encryption_key.is_some()),
            ("admission-control-config-file", "eventRateLimit", !plane.event_rate_limit.is_empty()),
            ("admission-control-config-file", "podSecurity", plane.pod_security.is_some()),
            (
                "authentication-token-webhook-config-file",
                "authenticationWebhook",
                plane.authentication_webhook.is_some(),
            ),
        ] {
            if let Some(node) =
                record.get(key).filter(|_| is_on && plane.api_server.args.contains_key(flag))
            {
                self.error(
                    node.span,
                    format!("`{key}` sets `--{flag}`, and so does `apiServer`"),
                    "keep one",
                );
            }
        }
    }

    pub(super) fn kube_proxy(&mut self, record: &Record, section: &mut Kubernetes) {
        let details = self.feature(record, "kubeProxy", &keys::KUBE_PROXY);
        section.control_plane.without_kube_proxy =
            details.is_none() && record.get("kubeProxy").is_some();
        let mut written = BTreeMap::<_, (Vec<_>, _)>::new();
        for (flag, value, span) in self.flags(details.flatten().and_then(|it| it.get("args"))) {
            written.entry(flag).or_insert((Vec::new(), span)).0.push(value);
        }
        for (flag, (values, span)) in written {
            let Some((_, field, parse)) = proxy::FLAGS.iter().find(|it| it.0 == flag) else {
                let known: Vec<_> = proxy::FLAGS.iter().map(|it| it.0).collect();
                self.error(
                    span,
                    format!("Drover cannot set kube-proxy's `--{flag}`"),
                    suggest(&flag, &known),
                );
                continue;
            };
            let value = self.check(span, &format!("`--{flag}`"), parse(&values.join(",")));
            section.kube_proxy.extend(value.map(|it| ((*field).into(), it)));
        }
    }
}

fn parse_bind(text: &str) -> Result<Bind, ValueError> {
    let wrong =
        || invalid(text, "a bind", "write /host/path:/container/path, and :ro if it is only read");
    let (host, container, read_only) = match text.split(':').collect::<Vec<_>>()[..] {
        [path] => (path, path, false),
        [path, "ro"] => (path, path, true),
        [host, container] | [host, container, "rw"] => (host, container, false),
        [host, container, "ro"] => (host, container, true),
        _ => return Err(wrong()),
    };
    let path = |text| clean_path(text).map_err(|_| wrong());
    Ok(Bind { host: path(host)?, container: path(container)?, read_only })
}
