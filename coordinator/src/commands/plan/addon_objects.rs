//! Which objects of the add-ons a plan changes. It names fields and shows no value, since any may be a secret.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use drover_proto::text::one_line;
use drover_proto::v1;
use drover_spec::Cluster;
use drover_spec::kubernetes::{Addon, Manifest};
use futures::future::join_all;
use serde_json::Value;

use crate::error::Error;
use crate::executor::objects::source::text_of;
use crate::kubernetes::manifest;
use crate::kubernetes::objects::ObjectName;
use crate::kubernetes::removal::NEVER_REMOVED;
use crate::state::Fleet;

const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(15);

/// The add-ons of the last completed revision, and of the plan.
pub struct Comparison {
    old: Option<Arc<Cluster>>,
    new: Arc<Cluster>,
    /// The kinds that Drover has found to have no namespace.
    cluster_wide: HashSet<String>,
}

/// Each with the name of its add-on.
type Objects = BTreeMap<ObjectName, (String, Value)>;

fn addons(spec: Option<&Cluster>) -> &[Addon] {
    spec.and_then(|it| it.kubernetes.as_ref()).map_or(&[], |it| &it.addons)
}

pub fn has_same_objects(one: &Addon, other: &Addon) -> bool {
    one.name == other.name
        && one.manifest == other.manifest
        && one.for_upgrade() == other.for_upgrade()
        && one.namespace == other.namespace
}

impl Comparison {
    /// `None` without the section, since add-ons then stay as they are.
    pub fn of(fleet: &Fleet, new: &Arc<Cluster>) -> Option<Comparison> {
        new.kubernetes.as_ref()?;
        let known = fleet.cluster_record().objects.iter().filter(|it| it.namespace.is_none());
        Some(Comparison {
            old: fleet.specs().get(&fleet.rollout().last_completed()).cloned(),
            new: new.clone(),
            cluster_wide: known.map(|it| it.kind.clone()).collect(),
        })
    }

    /// A planner must not be able to have the coordinator call a URL.
    pub async fn describe(self, may_download: bool, plan: &mut v1::Plan) -> Result<(), Error> {
        let old = addons(self.old.as_deref());
        let new = addons(Some(&self.new));
        let differing = |of: &[Addon], beside: &[Addon]| -> Vec<Addon> {
            let is_same = |it: &Addon| beside.iter().any(|other| has_same_objects(it, other));
            let as_applied = |addon: &Addon| {
                let is_upgraded = beside.iter().any(|it| it.name == addon.name);
                match addon.for_upgrade().filter(|_| is_upgraded) {
                    Some(text) => Addon { manifest: Manifest::Text(text.into()), ..addon.clone() },
                    None => addon.clone(),
                }
            };
            of.iter().filter(|it| !is_same(it)).map(as_applied).collect()
        };
        let (old, new) = (differing(old, new), differing(new, old));
        let mut unknown = BTreeMap::new();
        let mut before = self.objects(old, may_download, &mut unknown).await?;
        let mut after = self.objects(new, may_download, &mut unknown).await?;
        for side in [&mut before, &mut after] {
            side.retain(|_, (addon, _)| !unknown.contains_key(addon));
        }
        plan.addons = changes(&before, &after);
        plan.warnings.extend(unknown.iter().map(|(addon, why)| {
            format!("the objects of the add-on {addon} are not shown, since {why}")
        }));
        Ok(())
    }

    /// `unknown` gets the add-ons that cannot be read, each with the reason.
    async fn objects(
        &self,
        addons: Vec<Addon>,
        may_download: bool,
        unknown: &mut BTreeMap<String, String>,
    ) -> Result<Objects, Error> {
        let text = async |addon: &Addon| match addon.manifest {
            Manifest::Download { .. } if !may_download => {
                Err("a planner's plan downloads nothing".to_owned())
            }
            _ => text_of(&addon.manifest, DOWNLOAD_TIMEOUT).await.map_err(|it| it.to_string()),
        };
        let texts = join_all(addons.iter().map(text)).await;
        let parse = move || Vec::from_iter(texts.into_iter().map(|it| manifest::parse(&it?)));
        let mut all = Objects::new();
        for (addon, parsed) in addons.iter().zip(tokio::task::spawn_blocking(parse).await?) {
            let mut objects = parsed.unwrap_or_else(|why| {
                unknown.insert(addon.name.clone(), why);
                Vec::new()
            });
            objects.retain(|it| addon.chart.is_none() || manifest::is_ever_applied(it));
            for object in objects {
                all.insert(self.name_of(&object, addon), (addon.name.clone(), object));
            }
        }
        Ok(all)
    }

    fn name_of(&self, object: &Value, addon: &Addon) -> ObjectName {
        let text = |it: &Value| it.as_str().unwrap_or_default().to_owned();
        let kind = text(&object["kind"]);
        let namespace = manifest::namespace_of(object).unwrap_or(addon.namespace());
        ObjectName {
            group: manifest::group_of(object).into(),
            namespace: (!self.cluster_wide.contains(&kind)).then(|| namespace.into()),
            name: text(&object["metadata"]["name"]),
            kind,
        }
    }
}

fn changes(before: &Objects, after: &Objects) -> Vec<v1::AddonPlan> {
    let mut plans = BTreeMap::new();
    let gone = before.iter().filter(|(name, _)| !after.contains_key(name));
    for (name, (addon, object)) in after.iter().chain(gone) {
        let old = before.get(name).map(|(_, it)| it);
        if old == Some(object) && after.contains_key(name) {
            continue;
        }
        let new_plan = || v1::AddonPlan { name: addon.clone(), ..Default::default() };
        let plan = plans.entry(addon).or_insert_with(new_plan);
        // Before a kind has been applied, it is not known whether it takes the add-on's namespace.
        let namespace = name.namespace.clone().filter(|_| manifest::namespace_of(object).is_some());
        let shown = one_line(&ObjectName { namespace, ..name.clone() }.to_string());
        match old {
            None => plan.added.push(shown),
            Some(old) if after.contains_key(name) => {
                let mut fields = Vec::new();
                differing_fields("", old, object, &mut fields);
                plan.changed.push(v1::ChangedObject { object: shown, fields });
            }
            Some(_) if NEVER_REMOVED.contains(&&*name.kind) || manifest::is_kept(object) => {
                plan.left.push(shown);
            }
            Some(_) => plan.removed.push(shown),
        }
    }
    plans.into_values().collect()
}

fn differing_fields(path: &str, old: &Value, new: &Value, found: &mut Vec<String>) {
    match (old, new) {
        _ if old == new => {}
        (Value::Object(one), Value::Object(other)) => {
            for key in one.keys().chain(other.keys()).collect::<BTreeSet<_>>() {
                differing_fields(&format!("{path}.{key}"), &old[key], &new[key], found);
            }
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            for (index, (old, new)) in one.iter().zip(other).enumerate() {
                differing_fields(&format!("{path}[{index}]"), old, new, found);
            }
        }
        _ => found.push(one_line(path.trim_start_matches('.'))),
    }
}
