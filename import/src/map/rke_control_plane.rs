//! What RKE says about the control plane.

use drover_spec::text::quote;
use serde_json::{Value as Json, json};

use super::common::{self, only_as};
use super::kubelet::flag_name;
use super::{rke_services, section};
use crate::draft::Draft;
use crate::value::{Kind, Value};
use crate::view::View;

const COMPONENTS: [(&str, &str); 5] = [
    ("kube_api", "apiServer"),
    ("kube_controller", "controllerManager"),
    ("scheduler", "scheduler"),
    ("etcd", "etcd"),
    ("kubeproxy", "kubeProxy"),
];
/// Flags that a spec says in another way. RKE also has a key for each.
const RANGES: [(&str, &str); 3] = [
    ("kube_api", "service-cluster-ip-range"),
    ("kube_controller", "service-cluster-ip-range"),
    ("kube_controller", "cluster-cidr"),
];
const WEBHOOK_SECRET: &str = "authentication-webhook";

pub fn services(services: &View, draft: &mut Draft) {
    for (key, component) in COMPONENTS {
        let Some(service) = services.get(key) else { continue };
        let mut flags = rke_services::extra_args(&service);
        flags.retain(|(flag, _)| !RANGES.contains(&(key, &flag_name(flag))));
        section::flags(component, flags, draft);
        if component != "kubeProxy" {
            binds(&service, component, draft);
        } else {
            service.leave("extra_binds", "kube-proxy takes only `args`");
        }
        rke_services::container(&service);
    }
    section::text(services.get("kubelet.cluster_domain"), "dnsDomain", draft);
    let [of_api, of_controller, of_pods] = RANGES.map(|(key, flag)| range(services.get(key), flag));
    if of_api.is_empty() {
        section::list(&of_controller, "serviceCIDRs", draft);
    } else {
        section::list(&of_api, "serviceCIDRs", draft);
        let differs = |it: &&View| of_api.iter().all(|other| other.value.text() != it.value.text());
        of_controller
            .iter()
            .filter(differs)
            .for_each(|it| it.skip("the API server's range is taken"));
    }
    section::list(&of_pods, "podCIDRs", draft);
    services.get("kube_api").inspect(|it| api_server(it, draft));
    if let Some(etcd) = services.get("etcd") {
        snapshots(&etcd, draft);
        etcd.leave("external_urls ca_cert cert key path", "Drover runs an etcd of its own");
        etcd.leave("uid gid", "it is about RKE's own containers");
    }
}

fn range<'a>(service: Option<View<'a>>, flag: &str) -> Vec<View<'a>> {
    let (Some(service), key) = (service, flag.replace('-', "_")) else { return Vec::new() };
    let flags = rke_services::extra_args(&service).into_iter();
    let given = Vec::from_iter(flags.filter(|it| flag_name(it.0) == flag).map(|it| it.1));
    if given.is_empty() {
        return service.list(&key);
    }
    service.leave(&key, "the flag in `extra_args` takes its place");
    given
}

fn binds(service: &View, component: &str, draft: &mut Draft) {
    let Some(view) = service.get("extra_binds") else { return };
    let bind = |text: &str| {
        let parts: Vec<_> = text.split(':').collect();
        let is_read_only =
            parts.get(2).is_some_and(|it| it.split(',').any(|option| option == "ro"));
        parts
            .iter()
            .take(2)
            .chain(is_read_only.then_some(&"ro"))
            .copied()
            .collect::<Vec<_>>()
            .join(":")
    };
    let all: Json = view.items().iter().filter_map(View::text).map(bind).collect();
    section::set(&view, &format!("{component}.binds"), all, draft);
    view.note("these are binds into the component's container; only the option `ro` is kept");
    view.settle();
}

/// A section that counts only with `enabled: true`.
fn enabled<'a>(owner: &View<'a>, key: &str, by_default: bool) -> Option<View<'a>> {
    let view = owner.get(key)?;
    let is_on = view.get("enabled").and_then(|it| it.switch()).unwrap_or(by_default);
    if !is_on {
        view.skip("it is switched off");
    }
    is_on.then_some(view)
}

fn api_server(api: &View, draft: &mut Draft) {
    let flags = draft.more.pointer("/kubernetes/apiServer/args").cloned().unwrap_or_default();
    if flags["service-node-port-range"].is_null() {
        let ports = api.get("service_node_port_range");
        section::flags("apiServer", ports.map(|it| ("service-node-port-range", it)), draft);
    } else {
        api.leave("service_node_port_range", "the flag in `extra_args` takes its place");
    }
    if let Some(view) = api.get("always_pull_images").filter(|it| it.switch() == Some(true)) {
        let given = &flags["enable-admission-plugins"];
        let given = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
        let plugins = given.iter().filter_map(|it| it.as_str()).chain(["AlwaysPullImages"]);
        section::set(
            &view,
            "apiServer.args.enable-admission-plugins",
            json!(plugins.collect::<Vec<_>>().join(",")),
            draft,
        );
    }
    section::text(api.get("pod_security_configuration"), "podSecurity", draft);
    only_as(api, "pod_security_policy", "false", "Kubernetes 1.25 removed it; see `podSecurity`");
    api.leave("admission_configuration", "see `podSecurity` and `eventRateLimit`");
    if let Some(view) = enabled(api, "secrets_encryption_config", false) {
        view.leave("custom_config", "it holds keys, and Drover makes its own");
        section::set(&view, "secretsEncryption", json!(true), draft);
    }
    if let Some(view) = enabled(api, "event_rate_limit", false) {
        let given = view.get("configuration");
        let object = given.as_ref().and_then(whole);
        let keys = object.iter().filter_map(Json::as_object).flat_map(|it| it.keys());
        for key in keys.filter(|it| !["apiVersion", "kind", "limits"].contains(&it.as_str())) {
            given
                .iter()
                .for_each(|it| it.note(format!("left out {}: only `limits` counts", quote(key))));
        }
        let limits = object.map(|it| json!({"limits": it["limits"]}));
        section::set(&view, "eventRateLimit", limits.unwrap_or(json!(true)), draft);
    }
    if let Some(view) = enabled(api, "audit_log", false) {
        let mut audit = json!({});
        for (key, field) in [
            ("path", "path"),
            ("max_age", "maxAge"),
            ("max_backup", "maxBackups"),
            ("max_size", "maxSize"),
        ] {
            view.text_at(&format!("configuration.{key}"))
                .inspect(|it| audit["log"][field] = number_or_text(it));
        }
        view.get("configuration.policy")
            .and_then(|it| whole(&it))
            .into_iter()
            .for_each(|it| audit["policy"] = it);
        only_as(&view, "configuration.format", "json", "the log is always JSON");
        section::set(&view, "audit", if audit == json!({}) { json!(true) } else { audit }, draft);
    }
}

fn number_or_text(text: &str) -> Json {
    text.parse::<u32>().map_or(json!(text), Into::into)
}

/// A Kubernetes object, which the provider has as JSON in a string.
fn whole(view: &View) -> Option<Json> {
    fn convert(value: &Value) -> Option<Json> {
        match &value.kind {
            Kind::Null => Some(Json::Null),
            Kind::Text(text) => Some(json!(**text)),
            Kind::List(items) => items.iter().map(convert).collect(),
            Kind::Map(fields) => {
                fields.iter().map(|it| Some((&*it.key, convert(&it.value)?))).collect()
            }
            Kind::Unknown(_) => None,
        }
    }
    let object =
        view.value.text().map_or_else(|| convert(view.value), |it| serde_json::from_str(it).ok());
    view.settle();
    object.filter(Json::is_object).or_else(|| view.fail("it cannot be read as a whole"))
}

fn snapshots(etcd: &View, draft: &mut Draft) {
    let hours = |view: Option<View>| {
        let view = view?;
        let hours = view.name()?.trim_end_matches('h').trim_end_matches(".0").parse::<u64>();
        hours.ok().filter(|it| *it > 0).or_else(|| view.fail("it must be whole hours"))
    };
    let mut schedule = json!({});
    let view = if etcd.get("backup_config").is_some() {
        etcd.leave("snapshot creation retention", "`backup_config` takes its place");
        let Some(config) = enabled(etcd, "backup_config", true) else { return };
        hours(config.get("interval_hours"))
            .inspect(|it| schedule["interval"] = json!(format!("{it}h")));
        config
            .get("retention")
            .and_then(|it| it.number())
            .inspect(|it| schedule["keep"] = json!(it));
        config
            .get("s3_backup_config")
            .and_then(|it| bucket(&it))
            .into_iter()
            .for_each(|it| schedule["s3"] = it);
        config.leave("timeout safe_timestamp", "it is about RKE's own snapshot container");
        config
    } else {
        let is_on = etcd.get("snapshot").and_then(|it| it.switch());
        let [every, kept] = ["creation", "retention"].map(|key| etcd.get(key));
        let Some(view) = every.clone().or(kept.clone()).or(etcd.get("snapshot")) else { return };
        if is_on == Some(false) {
            return etcd.leave("creation retention", "`snapshot` is switched off");
        }
        let (every, kept) = (hours(every).unwrap_or(12), hours(kept).unwrap_or(72));
        schedule = json!({"interval": format!("{every}h"), "keep": kept.div_ceil(every)});
        view
    };
    section::set(
        &view,
        "etcd.snapshots",
        if schedule == json!({}) { json!(true) } else { schedule },
        draft,
    );
}

fn bucket(config: &View) -> Option<Json> {
    let Some(name) = config.text_at("bucket_name") else {
        return config.fail("its `bucket_name` is not known");
    };
    let mut bucket = json!({"bucket": name, "credentials": "s3-login", "key": "snapshots"});
    config.note(
        "uploads are encrypted; give a file from `age-keygen` to `drover secret set snapshots`",
    );
    if let Some((url, _)) = config.get("endpoint").and_then(|it| common::url(&it)) {
        bucket["endpoint"] =
            json!(if url.contains("://") { url } else { format!("https://{url}") });
    }
    for key in ["folder", "region"] {
        config.text_at(key).inspect(|it| bucket[key] = json!(it));
    }
    config.get("custom_ca").and_then(|it| it.raw_text()).inspect(|it| bucket["ca"] = json!(it));
    config.leave("access_key secret_key", "a spec holds no secret");
    config.note(
        "give `ACCESS_KEY:SECRET_KEY` to `drover secret set s3-login`, or on EC2 put `instanceRole: true` in place of `credentials`",
    );
    Some(bucket)
}

pub fn authentication(view: &View, draft: &mut Draft) {
    section::list(&view.list("sans"), "certSANs", draft);
    if let Some(file) = view.get("webhook.config_file") {
        file.skip(format!("it may hold secrets; give it to `drover secret set {WEBHOOK_SECRET}`"));
        let mut webhook = json!({"secret": WEBHOOK_SECRET});
        view.text_at("webhook.cache_timeout").inspect(|it| webhook["cacheTTL"] = json!(it));
        section::set(&file, "authenticationWebhook", webhook, draft);
    }
    view.leave("strategy options", "client certificates always work");
}
