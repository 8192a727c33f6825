//! Every key that is set either reaches the spec or is named: with another value in its place, the import differs.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use crate::*;

/// These say what a thing is and where it belongs, or are about no setting.
const NO_SETTINGS: [&str; 16] = [
    "apiVersion",
    "kind",
    "namespace",
    "clusterName",
    "version",
    "lineage",
    "mode",
    "type",
    "id",
    "urn",
    "cluster",
    "bare_metal_cluster",
    "bareMetalCluster",
    "user",
    "password",
    "ssh_key",
];
/// Two entries with the same value here are one node, one pool or one registry.
const IDENTITIES: [&str; 7] = ["address", "node_ip", "name", "key", "url", "registry", "path"];

#[derive(Clone, Debug)]
struct Input {
    /// A list of documents.
    tree: Value,
    cluster: Option<&'static str>,
}

fn inputs() -> Vec<Input> {
    let balancer = "nodes: [{address: 198.51.100.21}]";
    let bmctl = BMCTL.replace(balancer, &format!("{balancer}\n      labels: {{tier: edge}}\n      taints: [{{key: edge, effect: NoSchedule}}]"));
    let of = |text: &str, cluster| Input {
        tree: serde_saphyr::from_multiple::<Value>(text).unwrap().into(),
        cluster,
    };
    let rke = include_str!("files/every-key.yml");
    vec![of(rke, None), of(&bmctl, None), of(STATE, Some("kiln")), of(STATE, Some("quarry"))]
}

impl Input {
    fn import(&self) -> Option<Outcome> {
        let documents = Vec::from_iter(self.tree.as_array().unwrap().iter().map(Value::to_string));
        attempt(
            &documents.join("\n---\n").replace(SECRET, "x"),
            &Options { cluster: self.cluster, ..Options::default() },
        )
        .ok()
    }

    /// The JSON pointer of each value that is in this cluster's resources.
    fn places(&self) -> Vec<String> {
        let mut all = Vec::new();
        walk(&self.tree, String::new(), &mut all);
        let is_own = |place: &String| match self.cluster {
            None => true,
            Some(name) => {
                place.contains("/attributes")
                    && place.starts_with("/0/resources/0") == (name == "kiln")
            }
        };
        all.retain(is_own);
        all
    }

    fn at(&self, place: &str) -> &Value {
        self.tree.pointer(place).unwrap()
    }

    fn with(&self, place: &str, value: Value) -> Input {
        let mut changed = self.clone();
        *changed.tree.pointer_mut(place).unwrap() = value;
        changed
    }

    /// The keys below `under` that vanish without a word.
    fn lost(&self, under: &str) -> Vec<String> {
        let Some(before) = self.import() else { return Vec::new() };
        let is_lost = |place: &String| {
            let (key, Some(other)) = (key_of(place), another(self.at(place))) else { return false };
            let mut words = before.notes.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
            let is_of_object = place.contains("/metadata/") || place.contains("/stringData/");
            !is_of_object
                && !NO_SETTINGS.contains(&key)
                && !words.any(|it| it == key)
                && self.with(place, other).import().is_some_and(|it| {
                    it.meaning == before.meaning
                        && it.yaml == before.yaml
                        && it.notes == before.notes
                })
        };
        self.places().into_iter().filter(|it| it.starts_with(under)).filter(is_lost).collect()
    }
}

fn walk(value: &Value, place: String, all: &mut Vec<String>) {
    for (at, item) in value.as_array().into_iter().flatten().enumerate() {
        walk(item, format!("{place}/{at}"), all);
    }
    for (key, item) in value.as_object().into_iter().flatten() {
        walk(item, format!("{place}/{}", key.replace('/', "~1")), all);
    }
    all.push(place);
}

fn key_of(place: &str) -> &str {
    place.rsplit('/').find(|it| it.parse::<usize>().is_err()).unwrap_or_default()
}

fn another(value: &Value) -> Option<Value> {
    Some(match value {
        Value::Bool(it) => json!(!it),
        Value::Number(it) => json!(it.as_i64()? + 1),
        Value::String(it) if it.starts_with("198.51.100.") => {
            json!(it.replace("198.51.100.", "203.0.113."))
        }
        Value::String(it) if it.starts_with("v1.") => json!("v1.32.1"),
        Value::String(it) if it == "NoSchedule" => json!("NoExecute"),
        Value::String(it) if !it.is_empty() => json!(format!("{it}1")),
        _ => return None,
    })
}

#[test]
fn no_key_of_a_sample_is_lost() {
    for input in inputs() {
        assert!(input.import().is_some());
        assert_eq!(input.lost(""), [""; 0]);
    }
}

#[test]
fn none_is_lost_where_two_entries_are_the_same_thing() {
    let mut merged = 0;
    for input in inputs() {
        let names = Vec::from_iter(
            input.places().into_iter().filter(|it| IDENTITIES.contains(&key_of(it))),
        );
        for (one, other) in names.iter().flat_map(|one| names.iter().map(move |other| (one, other)))
        {
            if one < other && key_of(one) == key_of(other) {
                let same = input.with(other, input.at(one).clone());
                merged += usize::from(same.import().is_some());
                for place in [one, other] {
                    // The entry's pool, unless that would be the whole document.
                    let above = |levels| place.rsplitn(levels, '/').last().unwrap();
                    let pool = if above(4).matches('/').count() > 1 { above(4) } else { above(2) };
                    assert_eq!(same.lost(pool), [""; 0], "{one} is {other}");
                }
            }
        }
    }
    assert!(merged > 5, "{merged}");
}

proptest! {
    #![proptest_config(Config { cases: 64, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Config::default() })]

    #[test]
    fn none_is_lost_where_an_entry_is_there_twice(input: Index, list: Index, entry: Index, value: Index) {
        let input = input.get(&inputs()).clone();
        let is_list = |it: &String| !it.is_empty() && input.at(it).as_array().is_some_and(|it| !it.is_empty());
        let lists = Vec::from_iter(input.places().into_iter().filter(is_list));
        let list = list.get(&lists);
        let mut entries = input.at(list).as_array().unwrap().clone();
        let (at, twin) = (entry.index(entries.len()), format!("{list}/{}", entries.len()));
        entries.push(entries[at].clone());
        let mut twice = input.with(list, entries.into());
        let values = Vec::from_iter(twice.places().into_iter().filter(|it| it.starts_with(&twin)));
        let place = value.get(&values);
        if let Some(other) = another(twice.at(place)) {
            twice = twice.with(place, other);
        }
        for under in [twin, format!("{list}/{at}")] {
            prop_assert_eq!(twice.lost(&under), [""; 0]);
        }
    }
}
