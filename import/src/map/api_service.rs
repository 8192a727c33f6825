//! An APIService, as a manifest or as a resource.

use drover_spec::text::quote;
use serde_json::{Value as Json, json};

use crate::draft::Draft;
use crate::settings::check;
use crate::view::View;

const AUTOMANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";
const SERVERS_OWN: &str = "status metadata.uid metadata.resource_version metadata.generation \
    metadata.creation_timestamp metadata.managed_fields";

pub fn api_service(resource: &View, draft: &mut Draft) {
    resource.ignore(SERVERS_OWN);
    let name = resource.require("metadata.name").and_then(|it| it.name());
    let Some((name, spec)) = name.zip(resource.require("spec")) else { return };
    if resource.value.at("metadata.labels").is_some_and(|it| it.get(AUTOMANAGED).is_some()) {
        resource.settle();
        return resource.report.note(
            resource.place(),
            format!("left out {}: Kubernetes registers it itself", quote(name)),
        );
    }
    let Some(mut entry) = entry(&spec) else { return };
    entry["name"] = json!(name);
    match check(json!({"apiServices": [entry]})) {
        Err(why) => spec.refuse(why),
        Ok(_) if !draft.taken.insert(format!("APIService {name}")) => {
            spec.refuse(format!("{} comes twice", quote(name)))
        }
        Ok(_) => {
            entry.as_object_mut().and_then(|it| it.remove("name"));
            draft.api_services.push(entry);
        }
    }
    resource.leave(
        "metadata.annotations metadata.labels",
        "an entry has only the fields of `spec`; if one injects a CA, give `caBundle`",
    );
}

fn entry(spec: &View) -> Option<Json> {
    let mut entry = json!({
        "group": spec.require("group")?.name()?,
        "version": spec.require("version")?.name()?,
        "groupPriorityMinimum": spec.require("group_priority_minimum")?.number()?,
        "versionPriority": spec.require("version_priority")?.number()?,
    });
    if let Some(service) = spec.get("service") {
        entry["service"] = json!({"namespace": service.require("namespace")?.name()?, "name": service.require("name")?.name()?});
        service
            .get("port")
            .and_then(|it| it.number())
            .inspect(|it| entry["service"]["port"] = json!(it));
    }
    if spec.get("insecure_skip_tls_verify").and_then(|it| it.switch()) == Some(true) {
        entry["insecureSkipTLSVerify"] = json!(true);
    }
    // Manifests often hold a stand-in, for a controller to replace.
    if let Some((bundle, view)) =
        spec.clone().optional().get("ca_bundle").and_then(|it| Some((it.text()?, it)))
    {
        let mut with_bundle = entry.clone();
        with_bundle["caBundle"] = json!(bundle);
        match check(json!({"apiServices": [with_bundle]})) {
            Ok(_) => entry = with_bundle,
            Err(why) => view.skip(why),
        }
    }
    Some(entry)
}
