//! An add-on's objects, and the order in which they are applied. No I/O.

use drover_spec::Digest;
use drover_spec::kubernetes::is_built_in_group;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const HOOK: &str = "helm.sh/hook";
/// On a hook: the change of its chart that it runs for.
pub const RUN: &str = "drover/run";
pub const RESOURCE_POLICY: &str = "helm.sh/resource-policy";
const HOOK_EVENTS: [&str; 4] = ["pre-install", "post-install", "pre-upgrade", "post-upgrade"];

/// As kubectl reads it, where `0644` is octal. An error quotes nothing, since there may be a Secret.
pub fn parse(manifest: &str) -> Result<Vec<Value>, String> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        budget: serde_saphyr::budget! { max_nodes: 2_000_000, max_events: 4_000_000, max_documents: 10_000, max_depth: 200 },
    };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(manifest, options)
        .map_err(|error| {
            format!(
                "its manifest is not valid YAML, at line {}",
                error.location().map_or(1, |it| it.line())
            )
        })?;
    let unlist = |mut document: Value| match document
        .get_mut("items")
        .filter(|it| it.is_array())
        .map(Value::take)
    {
        Some(Value::Array(items)) if document["metadata"]["name"].is_null() => items,
        Some(items) => {
            document["items"] = items;
            vec![document]
        }
        None => vec![document],
    };
    Ok(documents.into_iter().flat_map(unlist).filter(|it| !it.is_null()).collect())
}

fn kind_of(object: &Value) -> &str {
    object["kind"].as_str().unwrap_or_default()
}

pub fn group_of(object: &Value) -> &str {
    object["apiVersion"].as_str().and_then(|it| it.split_once('/')).map_or("", |it| it.0)
}

pub fn namespace_of(object: &Value) -> Option<&str> {
    object["metadata"]["namespace"].as_str().filter(|it| !it.is_empty())
}

/// Whether a CRD must bring the kinds of this group.
pub fn is_custom(group: &str) -> bool {
    group.contains('.') && !is_built_in_group(group)
}

/// Whether an annotation's list has `word`.
fn lists(object: &Value, annotation: &str, word: &str) -> bool {
    let list = object["metadata"]["annotations"][annotation].as_str().unwrap_or_default();
    list.split(',').any(|it| it.trim().eq_ignore_ascii_case(word))
}

pub fn is_kept(object: &Value) -> bool {
    lists(object, RESOURCE_POLICY, "keep")
}

pub fn goes_after_success(hook: &Value) -> bool {
    lists(hook, "helm.sh/hook-delete-policy", "hook-succeeded")
}

/// A chart's hooks for a delete, a rollback or a test are never applied.
pub fn is_ever_applied(of_chart: &Value) -> bool {
    of_chart["metadata"]["annotations"][HOOK].is_null()
        || HOOK_EVENTS.iter().any(|event| lists(of_chart, HOOK, event))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Occasion {
    Install,
    Upgrade,
}

/// Each field follows the one before it.
#[derive(Debug, Default)]
pub struct Order {
    /// Namespaces and CRDs.
    pub definitions: Vec<Value>,
    pub hooks_before: Vec<Value>,
    pub main: Vec<Value>,
    pub hooks_after: Vec<Value>,
    /// Hooks for another occasion. They are neither applied nor removed.
    pub dormant: Vec<Value>,
}

/// `chart` is the digest of a manifest that Helm has rendered. In any other, hooks are plain objects, as
/// for kubectl. With no `occasion`, no hook runs.
pub fn order(objects: Vec<Value>, occasion: Option<Occasion>, chart: Option<Digest>) -> Order {
    let events = match occasion {
        Some(Occasion::Install) => ["pre-install", "post-install"].as_slice(),
        Some(Occasion::Upgrade) => &["pre-upgrade", "post-upgrade"],
        None => &[],
    };
    let mut order = Order::default();
    for object in objects.into_iter().filter(|it| chart.is_none() || is_ever_applied(it)) {
        if matches!(kind_of(&object), "Namespace" | "CustomResourceDefinition") {
            order.definitions.push(object);
        } else if let Some(chart) = chart
            && object["metadata"]["annotations"][HOOK].is_string()
        {
            if !events.iter().any(|event| lists(&object, HOOK, event)) {
                order.dormant.push(object.clone());
            }
            let phases = events.iter().zip([&mut order.hooks_before, &mut order.hooks_after]);
            for (event, hooks) in phases.filter(|(event, _)| lists(&object, HOOK, event)) {
                let mut hook = object.clone();
                hook["metadata"]["annotations"][RUN] = json!(format!("{event} {}", chart.short()));
                hooks.push(hook);
            }
        } else {
            order.main.push(object);
        }
    }
    order.main.sort_by_key(rank);
    for hooks in [&mut order.hooks_before, &mut order.hooks_after] {
        hooks.sort_by_cached_key(hook_rank);
    }
    order
}

pub fn is_admission_rule(object: &Value) -> bool {
    group_of(object) == "admissionregistration.k8s.io"
}

/// A webhook could refuse its own server's objects, and must see the custom ones.
fn rank(object: &Value) -> (bool, bool) {
    (is_custom(group_of(object)), is_admission_rule(object))
}

/// By weight. Within one, what runs comes last, since it is waited for and may need the rest.
fn hook_rank(hook: &Value) -> (i64, bool, String) {
    let weight = hook["metadata"]["annotations"]["helm.sh/hook-weight"].as_str();
    let name = hook["metadata"]["name"].as_str().unwrap_or_default();
    let runs = matches!(kind_of(hook), "Job" | "Pod");
    (weight.and_then(|it| it.parse().ok()).unwrap_or(0), runs, name.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_is_read_as_kubectl_reads_it() {
        let manifest =
            "# first\n---\nmode: 0644\nflag: yes\n---\nkind: List\nitems: [{a: '0644'}]\n---\n";
        assert_eq!(
            parse(manifest).unwrap(),
            [json!({"mode": 420, "flag": true}), json!({"a": "0644"})]
        );
        assert!(!parse("a: [hush").unwrap_err().contains("hush"));
    }

    fn object(version: &str, kind: &str, name: &str, hook: &str) -> Value {
        let (events, weight) = hook.split_once(' ').unwrap_or((hook, "0"));
        let annotations =
            (!hook.is_empty()).then(|| json!({HOOK: events, "helm.sh/hook-weight": weight}));
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "annotations": annotations}})
    }

    fn names(objects: &[Value]) -> String {
        Vec::from_iter(objects.iter().map(|it| it["metadata"]["name"].as_str().unwrap())).join(" ")
    }

    #[test]
    fn what_an_object_needs_comes_before_it() {
        let all = vec![
            object("gateway.networking.k8s.io/v1", "Gateway", "gateway", ""),
            object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "hook", ""),
            object("networking.k8s.io/v1", "IngressClass", "class", ""),
            object("batch/v1", "Job", "job", "pre-delete"),
            object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "crd", ""),
        ];
        let order = order(all, Some(Occasion::Install), None);
        assert_eq!(names(&order.definitions), "crd");
        assert_eq!(names(&order.main), "class job hook gateway");
    }

    #[test]
    fn a_charts_hooks_run_on_their_occasion_only() {
        let all = vec![
            object("batch/v1", "Job", "late", "pre-install 10"),
            object("batch/v1", "Job", "a", "pre-install,pre-upgrade"),
            object("v1", "ServiceAccount", "b", "pre-install,post-upgrade"),
            object("batch/v1", "Job", "early", "pre-install -5"),
            object("batch/v1", "Job", "erase", "pre-delete"),
            object("v1", "Service", "web", ""),
        ];
        let on = |occasion| {
            let it = order(all.clone(), occasion, Some(Digest::of(b"")));
            [it.hooks_before, it.main, it.hooks_after, it.dormant].map(|it| names(&it))
        };
        assert_eq!(on(Some(Occasion::Install)), ["early b a late", "web", "", ""]);
        assert_eq!(on(Some(Occasion::Upgrade)), ["a", "web", "b", "late early"]);
        assert_eq!(on(None), ["", "web", "", "late a b early"]);
    }
}
