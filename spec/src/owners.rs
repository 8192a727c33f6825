//! Who owns each pool, and how one owner's part is put together with the parts of the others.
//!
//! The others' pools are added to the files, each as a [kept](Source::is_kept) one.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Source;
use crate::written::{Written, as_text, mentions};

/// Of a cluster that has only got pools so far. Its first real spec names it.
pub const UNNAMED: &str = "unnamed";

/// A pool that has none belongs to whoever runs `drover apply`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Owner {
    /// Holds the id of a Terraform resource.
    Claim(String),
    /// It stays as it is until someone names it.
    Released,
}

pub type Owners = BTreeMap<String, Owner>;

/// What one owner brings.
pub struct Part<'a> {
    /// `None` for `drover apply`.
    pub owner: Option<Owner>,
    /// Whole specs, so also those of a single pool have a header.
    pub files: &'a [Source],
    /// Only their pools count, and the spec's other keys stay.
    pub is_only_pools: bool,
    /// From any other owner.
    pub takes_over: bool,
}

#[derive(Debug)]
pub struct Joined {
    pub sources: Vec<Source>,
    pub owners: Owners,
    /// The pools that the part itself has.
    pub own: Vec<String>,
    pub warnings: Vec<String>,
}

/// `base` are the files in force.
pub fn join(base: &[Source], before: &Owners, part: &Part<'_>) -> Result<Joined, String> {
    let (old, new) = (Written::of(base), Written::of(part.files));
    let (mut owners, mut warnings, mut kept) = (Owners::new(), Vec::new(), Vec::new());
    for (name, pool) in &new.pools {
        if let Some(theirs) = old.pool(name).filter(|_| !part.takes_over) {
            check_claim(name, before.get(name), as_text(theirs) == as_text(pool), part)?;
        }
        owners.extend(part.owner.clone().map(|it| (name.clone(), it)));
    }
    let were_kept = Written::of(base.iter().filter(|it| it.is_kept()));
    let taken: BTreeSet<_> =
        new.pools.iter().flat_map(|it| listed(&it.1)).filter_map(node_id).collect();
    for (name, pool) in old.pools.iter().filter(|it| new.pool(&it.0).is_none()) {
        let owner = match before.get(name) {
            own if own != part.owner.as_ref() => own.cloned(),
            _ if part.is_only_pools => Some(Owner::Released),
            // A rollback may bring it back.
            _ => {
                owners.extend(part.owner.clone().map(|it| (name.clone(), it)));
                continue;
            }
        };
        let mut pool = pool.clone();
        let is_released = owner == Some(Owner::Released);
        let nodes = listed(&pool).len();
        if is_released && let Some(Value::Array(own)) = pool.get_mut("nodes") {
            own.retain(|it| node_id(it).is_none_or(|it| !taken.contains(&it)));
        }
        if is_released && !part.is_only_pools {
            warnings.push(format!(
                "pool {name} stays as Terraform has left it; to change or drop it, first apply a spec that names it"
            ));
        }
        if !part.is_only_pools || were_kept.pool(name).is_some() || listed(&pool).len() != nodes {
            kept.push((name, pool));
        }
        owners.extend(owner.map(|it| (name.clone(), it)));
    }
    let mut sources = part.files.to_vec();
    if part.is_only_pools {
        sources = base.iter().filter(|it| !it.is_kept()).cloned().collect();
        let header = json!({"apiVersion": "drover/v1", "kind": "Cluster", "name": UNNAMED});
        sources.extend(
            base.is_empty().then(|| Source { name: "the header".into(), text: header.to_string() }),
        );
        kept.extend(new.pools.iter().map(|(name, pool)| (name, pool.clone())));
        // Their order is the rollout's.
        kept.sort_by_key(|(name, _)| {
            old.pools.iter().position(|it| it.0 == **name).unwrap_or(usize::MAX)
        });
    }
    let attached = attachments(&old, &new, &kept, part)?;
    sources.extend(
        kept.iter()
            .map(|(name, pool)| Source::kept(&format!("pool {name}"), &json!({"pools": [pool]}))),
    );
    sources.extend(
        (!attached.is_empty()).then(|| Source::kept("files", &json!({"attachments": attached}))),
    );
    Ok(Joined { sources, owners, own: new.pools.into_iter().map(|it| it.0).collect(), warnings })
}

/// The same pool again is a retry, or a resource that has got another address.
fn check_claim(
    name: &str,
    owner: Option<&Owner>,
    is_same: bool,
    part: &Part<'_>,
) -> Result<(), String> {
    match (owner, &part.owner) {
        (owner, own) if owner == own.as_ref() => Ok(()),
        (Some(Owner::Released), _) => Ok(()),
        (Some(_), None) => Err(format!(
            "Terraform owns pool {name}; take it out of this spec, which keeps it, or pass --overwrite to take it over"
        )),
        _ if is_same => Ok(()),
        (None, _) if !part.is_only_pools => Ok(()),
        (None, _) => Err(format!("pool {name} exists already, with other settings; import it")),
        (Some(_), _) => Err(format!(
            "another Terraform resource owns pool {name}; destroy that one, which changes no node, or use a `moved` block"
        )),
    }
}

/// Those of the kept pools. A path has one text in the whole spec.
fn attachments<'a>(
    old: &'a Written,
    new: &'a Written,
    kept: &[(&String, Value)],
    part: &Part<'_>,
) -> Result<BTreeMap<&'a str, &'a str>, String> {
    for (path, text) in &new.attachments {
        let mut others = old.pools.iter().filter(|it| new.pool(&it.0).is_none());
        let stays = |name: &String| part.is_only_pools || kept.iter().any(|it| it.0 == name);
        let is_changed = old.attachments.get(path).is_some_and(|it| it != text);
        if let Some((name, _)) =
            others.find(|it| is_changed && stays(&it.0) && mentions(&it.1, path))
        {
            return Err(format!(
                "pool {name} has another owner, and another text for {path}; give this file a path of its own"
            ));
        }
    }
    let all = old.attachments.iter().chain(&new.attachments);
    Ok(all
        .filter(|it| kept.iter().any(|pool| mentions(&pool.1, it.0)))
        .map(|(path, text)| (&**path, &**text))
        .collect())
}

fn listed(pool: &Value) -> &[Value] {
    pool["nodes"].as_array().map_or(&[], Vec::as_slice)
}

fn node_id(entry: &Value) -> Option<String> {
    as_text(entry.get("name").or(entry.get("address")).unwrap_or(entry)).as_str().map(Into::into)
}
