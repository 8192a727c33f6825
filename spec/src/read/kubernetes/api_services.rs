//! `apiServices`, checked by the rules of Kubernetes' aggregator.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::keys;
use crate::kubernetes::{ApiService, is_built_in_group};
use crate::names::{check_namespace, check_object_name};
use crate::reader::{Reader, Record};
use crate::tree::Node;
use crate::value::{invalid, parse_bool, parse_int};

impl Reader<'_> {
    pub(in crate::read) fn api_services(&mut self, written: &[&Node]) -> Vec<ApiService> {
        let (mut seen, mut all) = (HashMap::new(), Vec::new());
        for node in written {
            let Some(service) = self.api_service(node) else { continue };
            if let Some(first) = seen.insert(service.name.clone(), node.span) {
                self.duplicate(format!("APIService `{}`", service.name), node.span, first);
            }
            all.push(service);
        }
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    fn api_service(&mut self, node: &Node) -> Option<ApiService> {
        let record = self.record(node, "an APIService", &keys::API_SERVICE)?;
        let group = self
            .require(&record, "group")
            .and_then(|it| self.checked(it, "`group`", check_object_name));
        let version = self.required(&record, "version", |text| {
            let fits =
                text.starts_with(|c: char| c.is_ascii_lowercase()) && check_namespace(text).is_ok();
            if fits {
                Ok(text.to_owned())
            } else {
                Err(invalid(text, "a version", "write one such as v1beta1"))
            }
        });
        let of_group =
            self.required(&record, "groupPriorityMinimum", |it| parse_int(it, 1, 20_000));
        let of_version = self.required(&record, "versionPriority", |it| parse_int(it, 1, 1_000));
        let mut spec = self.destination(node, &record)?;
        let (group, version) = (group?, version?);
        // The cluster stops if one of these is sent elsewhere.
        if is_built_in_group(&group) {
            return self.fail(
                node.span,
                format!("the group `{group}` is Kubernetes' own"),
                "remove this entry",
            );
        }
        let name = format!("{version}.{group}");
        if let Some(written) = record.get("name").filter(|it| it.as_str() != Some(&name)) {
            return self.fail(
                written.span,
                format!("its `name` must be `{name}`"),
                "remove `name`",
            );
        }
        (spec["group"], spec["version"]) = (json!(group), json!(version));
        (spec["groupPriorityMinimum"], spec["versionPriority"]) =
            (json!(of_group?), json!(of_version?));
        spec.sort_all_objects();
        Some(ApiService { name, spec })
    }

    fn destination(&mut self, node: &Node, record: &Record) -> Option<Value> {
        let mut spec = json!({});
        if self.optional(record, "insecureSkipTLSVerify", parse_bool) == Some(true) {
            spec["insecureSkipTLSVerify"] = json!(true);
        }
        if let Some(bundle) = record.get("caBundle") {
            if spec != json!({}) {
                return self.fail(
                    bundle.span,
                    "`caBundle` and `insecureSkipTLSVerify` exclude each other",
                    "keep one",
                );
            }
            spec["caBundle"] = json!(self.bundle(bundle)?);
        }
        let Some(service) = record.get("service") else {
            let help =
                "add `service`, or remove the TLS settings if the API server serves it itself";
            return if spec == json!({}) {
                Some(spec)
            } else {
                self.fail(node.span, "this APIService has no `service`", help)
            };
        };
        let service = self.record(service, "`service`", &keys::SERVICE)?;
        let [namespace, name] = ["namespace", "name"].map(|key| {
            self.require(&service, key)
                .and_then(|it| self.checked(it, &format!("`{key}`"), check_namespace))
        });
        let port = self.optional(&service, "port", |it| parse_int(it, 1, 65535)).unwrap_or(443);
        spec["service"] = json!({"namespace": namespace?, "name": name?, "port": port});
        Some(spec)
    }

    /// In base64, as in a manifest; PEM is taken too.
    fn bundle(&mut self, node: &Node) -> Option<String> {
        let text = self.lines(node, "`caBundle`")?;
        let pem =
            STANDARD.decode(text.split_whitespace().collect::<String>()).unwrap_or(text.into());
        let shown = String::from_utf8_lossy(&pem);
        if !shown.contains("-----BEGIN CERTIFICATE-----") || shown.contains("PRIVATE KEY") {
            return self.fail_unquoted(
                node.span,
                "`caBundle` is not a certificate",
                "give the CA's PEM, plain or in base64",
            );
        }
        Some(STANDARD.encode(pem))
    }
}
