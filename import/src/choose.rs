//! Which cluster each resource belongs to, and which cluster is imported.

use std::collections::{BTreeMap, HashMap};

use drover_spec::names::check_cluster_name;
use drover_spec::text::quote;

use crate::placeholder;
use crate::report::Report;
use crate::resource::{Resource, Type};
use crate::value::{Kind, Unknown, Value};

const UNNAMED: &str = "imported";

struct Candidate<'a> {
    name: String,
    address: String,
    namespace: Option<&'a str>,
    resources: Vec<&'a Resource>,
}

enum Role {
    /// With the keys that may hold its name.
    Cluster(&'static [&'static str]),
    /// With the type of its cluster, and the keys that may name that.
    Member(Type, &'static [&'static str]),
    /// It goes with whichever cluster is chosen.
    Shared,
}

fn role(of: Type) -> Role {
    match of {
        Type::Rke => Role::Cluster(&["cluster_name", "clusterName"]),
        Type::GkeCluster | Type::UpcloudCluster | Type::Mk8s => Role::Cluster(&["name"]),
        Type::BmctlCluster => Role::Cluster(&["metadata.name"]),
        Type::GkePool => {
            Role::Member(Type::GkeCluster, &["bare_metal_cluster", "bareMetalCluster"])
        }
        Type::UpcloudGroup => Role::Member(Type::UpcloudCluster, &["cluster"]),
        Type::BmctlPool => Role::Member(Type::BmctlCluster, &["spec.clusterName"]),
        Type::BmctlKeys | Type::ApiService => Role::Shared,
    }
}

fn first<'a>(resource: &'a Resource, keys: &[&str]) -> Option<&'a Value> {
    keys.iter().find_map(|key| resource.body.at(key)).filter(|it| it.is_set())
}

/// Equal for two values that name the same cluster, known or not. Google's may be a whole path.
fn handle(value: &Value) -> Option<String> {
    match &value.kind {
        Kind::Text(text) => text.rsplit('/').next().map(str::to_owned),
        Kind::Unknown(unknown) => Some(match &**unknown {
            Unknown::Partial { text, .. } => text.rsplit('/').next()?.to_owned(),
            other => format!("${{{}}}", other.reference()),
        }),
        _ => None,
    }
}

fn is_name(text: &str) -> bool {
    check_cluster_name(text).is_ok() && !placeholder::is_bare(text)
}

fn clusters(resources: &[Resource]) -> Vec<Candidate<'_>> {
    let (mut clusters, mut known) = (Vec::new(), BTreeMap::<_, Vec<usize>>::new());
    for resource in resources {
        let Role::Cluster(keys) = role(resource.of) else { continue };
        let name = first(resource, keys).and_then(handle);
        let id = first(resource, &["id"]).and_then(handle);
        for key in [name.clone(), id, Some(format!("${{{}.id}}", resource.address))] {
            known.entry((resource.of, key)).or_default().push(clusters.len());
        }
        clusters.push(Candidate {
            name: name.filter(|it| is_name(it)).unwrap_or_else(|| resource.label.clone()),
            address: resource.address.clone(),
            namespace: resource.body.text_at("metadata.namespace"),
            resources: vec![resource],
        });
    }
    for resource in resources {
        let Role::Member(of, keys) = role(resource.of) else { continue };
        let owner = first(resource, keys).and_then(handle);
        let namespace = resource.body.text_at("metadata.namespace");
        let is_near = |it: &Candidate| it.namespace.zip(namespace).is_none_or(|(a, b)| a == b);
        let candidates = known.entry((of, owner.clone())).or_default();
        let found = match owner {
            None if clusters.len() == 1 => Some(0),
            _ => candidates.iter().copied().find(|at| clusters.get(*at).is_some_and(is_near)),
        };
        match found.and_then(|at| clusters.get_mut(at)) {
            Some(cluster) => cluster.resources.push(resource),
            None => {
                candidates.push(clusters.len());
                let owner = owner.unwrap_or_default();
                let name = owner.trim_start_matches("${").trim_end_matches('}').to_owned();
                let address = namespace.map_or(name.clone(), |it| format!("{it}/{name}"));
                clusters.push(Candidate { name, address, namespace, resources: vec![resource] });
            }
        }
    }
    clusters
}

/// Each by its name, or by its address where that is not enough.
fn listing(clusters: &[Candidate]) -> String {
    let mut uses = HashMap::<&str, usize>::new();
    clusters.iter().for_each(|it| *uses.entry(&it.name).or_default() += 1);
    let shown = |it: &Candidate| quote(if uses[&*it.name] > 1 { &it.address } else { &it.name });
    clusters.iter().map(shown).collect::<Vec<_>>().join(", ")
}

/// The name of the cluster, and its resources in the order in which they are mapped.
pub fn cluster<'a>(
    resources: &'a [Resource],
    wanted: Option<&str>,
    report: &Report,
) -> (String, Vec<&'a Resource>) {
    let all = clusters(resources);
    let is_wanted =
        |it: &&Candidate| wanted.is_none_or(|name| it.name == name || it.address == name);
    let fitting: Vec<_> = all.iter().filter(is_wanted).collect();
    match (fitting.len(), wanted) {
        (0, Some(name)) => {
            let has = if all.is_empty() { "none".into() } else { listing(&all) };
            report.refuse(None, format!("there is no cluster {}; it has {has}", quote(name)));
        }
        (0 | 1, _) => {}
        _ => {
            let names = listing(&all);
            report.refuse(
                None,
                format!("there are several clusters: {names}; choose one with --cluster"),
            );
        }
    }
    for other in all.iter().filter(|it| !is_wanted(it)) {
        report
            .note(None, format!("left out the cluster {}: it was not chosen", quote(&other.name)));
    }
    let mut chosen: Vec<_> = fitting.iter().flat_map(|it| it.resources.iter().copied()).collect();
    chosen.extend(resources.iter().filter(|it| matches!(role(it.of), Role::Shared)));
    chosen.sort_by_key(|it| (it.of, &it.address));
    let is_uuid =
        |name: &str| name.len() == 36 && name.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let name = fitting.first().map(|it| it.name.as_str()).filter(|it| is_name(it) && !is_uuid(it));
    if name.is_none() && !fitting.is_empty() {
        report.note(
            None,
            format!("the cluster's `name` is unknown or unfit, so the spec has `{UNNAMED}`"),
        );
    }
    (name.unwrap_or(UNNAMED).to_owned(), chosen)
}
