//! Recognises each file by its content, and finds the resources in it.

mod manifests;
mod pulumi;
mod state;
pub mod yaml;

use std::collections::BTreeSet;

use drover_spec::Source;
use drover_spec::tree::Node;

use self::yaml::Repeats;
use crate::hcl;
use crate::options::{Format, Options};
use crate::report::Report;
use crate::resource::{Resource, Type};
use crate::view::Spelling;

/// Keys that only RKE has at the top of a file.
const RKE_KEYS: [&str; 6] = [
    "nodes",
    "cluster_name",
    "kubernetes_version",
    "ssh_key_path",
    "private_registries",
    "upgrade_strategy",
];
const KUBESPRAY_VARIABLES: [&str; 6] = [
    "kube_network_plugin",
    "container_manager",
    "kube_version",
    "kube_service_addresses",
    "kube_pods_subnet",
    "kube_proxy_mode",
];
const KUBESPRAY_GROUPS: [&str; 4] = ["kube_control_plane", "kube_node", "kube-master", "kube-node"];
const HCL_BLOCKS: [&str; 8] =
    ["resource", "variable", "locals", "provider", "terraform", "module", "data", "output"];

pub fn resources(sources: &[Source], options: &Options, report: &Report) -> Vec<Resource> {
    let (mut resources, mut module) = (Vec::new(), Vec::new());
    for source in sources {
        if options.format == Some(Format::Terraform) {
            module.push(source);
            continue;
        }
        let parsed = yaml::parse(source);
        let recognised = parsed.as_ref().ok().and_then(|documents| recognise(documents));
        match (options.format.or(recognised), parsed) {
            _ if options.format.is_none() && is_kubesprays(&source.text) => report.refuse(
                None,
                format!(
                    "{} is Kubespray's, whose settings are spread over many files; enroll the nodes, and run `drover import --from-cluster`",
                    source.name
                ),
            ),
            (None, _) if looks_like_hcl(&source.text) => module.push(source),
            (_, Err((place, why))) => report.refuse(place.as_ref(), why),
            (Some(format), Ok(documents)) => {
                resources.extend(read(format, source, &documents, report))
            }
            (None, Ok(documents)) => report.refuse(None, unrecognised(source, &documents)),
        }
    }
    if !module.is_empty() {
        resources.extend(hcl::resources(&module, options.variables, report));
    } else if !options.variables.is_empty() {
        report.refuse(None, "--var and --var-file are for Terraform's own files; remove them");
    }
    resources
}

fn read(format: Format, source: &Source, documents: &[Node], report: &Report) -> Vec<Resource> {
    let values = documents.iter().map(|it| yaml::value(it, source, Repeats::LastWins, report));
    match format {
        Format::Rke => Vec::from_iter(yaml::rke(documents, source, report).map(|body| Resource {
            of: Type::Rke,
            address: source.name.clone(),
            // RKE's own default.
            label: "local".into(),
            body,
            spelling: Spelling::RkeFile,
        })),
        Format::TerraformState => values.flat_map(|it| state::resources(&it, report)).collect(),
        Format::Pulumi => values.flat_map(|it| pulumi::resources(&it, report)).collect(),
        _ => values.flat_map(|it| manifests::resources(it, report)).collect(),
    }
}

fn recognise(documents: &[Node]) -> Option<Format> {
    let first = documents.first()?;
    let has = |key: &str| first.get(key).is_some();
    let versions: BTreeSet<_> =
        documents.iter().filter_map(|it| it.get("apiVersion")?.as_str()).collect();
    if has("lineage") || has("terraform_version") || has("format_version") {
        Some(Format::TerraformState)
    } else if has("version") && (has("deployment") || has("checkpoint")) {
        Some(Format::Pulumi)
    } else if versions.iter().any(|it| it.starts_with(manifests::BMCTL)) {
        Some(Format::Bmctl)
    } else if has("apiVersion") {
        (!versions.contains("drover/v1")).then_some(Format::ApiService)
    } else if RKE_KEYS.into_iter().any(has) || first.get("services").is_some_and(is_rkes) {
        Some(Format::Rke)
    } else {
        (!versions.is_empty()).then_some(Format::ApiService)
    }
}

fn is_rkes(services: &Node) -> bool {
    ["kubelet", "kube-api", "kubeproxy"].iter().any(|it| services.get(it).is_some())
}

/// By its lines, since an inventory may be INI. Its variables have a `cluster_name`, as RKE's file does.
fn is_kubesprays(text: &str) -> bool {
    let has = |key: &str| {
        text.lines().any(|it| it.strip_prefix(key).is_some_and(|it| it.starts_with(':')))
    };
    let is_inventory = text.contains("hosts:");
    let is_group = |line: &str| {
        let line = line.trim();
        let name = line.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
        name.or(line.strip_suffix(':').filter(|_| is_inventory))
            .is_some_and(|it| KUBESPRAY_GROUPS.contains(&it))
    };
    !has("nodes")
        && !has("apiVersion")
        && (KUBESPRAY_VARIABLES.into_iter().any(has) || text.lines().any(is_group))
}

fn looks_like_hcl(text: &str) -> bool {
    text.lines().any(|line| {
        let Some((head, _)) = line.split_once('{') else { return false };
        let word = head.split([' ', '\t', '"']).find(|word| !word.is_empty());
        word.is_some_and(|word| HCL_BLOCKS.contains(&word)) && !head.contains(':')
    })
}

fn unrecognised(source: &Source, documents: &[Node]) -> String {
    let name = &source.name;
    match documents.first() {
        None => format!("{name} is empty, so it has no nodes"),
        Some(first) if first.get("apiVersion").is_some() => format!("{name} is a spec already"),
        Some(_) => format!(
            "{name} is no RKE, bmctl, Terraform, Pulumi or APIService file; if it is one, say which with --from"
        ),
    }
}
