//! From text to a [`Cluster`]. This file puts the documents together; each neighbour reads one part.

mod args;
mod fields;
mod gates;
mod kubernetes;
mod machines;
mod mounts;
mod pools;
mod provision;
mod refused;
mod resolved;
mod rollout;
mod settings;
mod storage;
mod supply;
mod windows;

use self::settings::Sections;
use crate::matcher::Index;
use crate::reader::attachments::Attachments;
use crate::reader::{Reader, Record, SPEC, Standing};
use crate::text::quote;
use crate::tree::{self, Node, Usage};
use crate::{Cluster, MAX_SPEC_BYTES, Problem, RolloutPolicy, Source, keys, names, problem};

const HEADER_HELP: &str =
    "a spec starts with `apiVersion: drover/v1`, `kind: Cluster` and a `name`";

#[derive(Clone, Debug)]
pub struct Loaded {
    pub cluster: Cluster,
    pub warnings: Vec<Problem>,
}

/// Reads a spec from its files, in the order given. On failure, the warnings come along with the errors.
pub fn load(sources: &[Source]) -> Result<Loaded, Vec<Problem>> {
    read(sources, Standing::Proposed)
}

/// Reads a spec that an earlier release may have accepted. What only later rules refuse stays in it, as it
/// was meant then, and is listed in [`Cluster::faults`].
pub fn load_stored(sources: &[Source]) -> Result<Cluster, Vec<Problem>> {
    read(sources, Standing::Stored).map(|loaded| loaded.cluster)
}

fn read(sources: &[Source], standing: Standing) -> Result<Loaded, Vec<Problem>> {
    if sources.iter().map(|source| source.text.len()).sum::<usize>() > MAX_SPEC_BYTES {
        return Err(vec![problem::too_large()]);
    }
    let mut reader = Reader::new(sources, standing);
    let mut documents = Vec::new();
    let mut usage = Usage::default();
    let mut complete = true;
    for (file, source) in sources.iter().enumerate() {
        match tree::parse_file(source, file, &mut usage) {
            Ok(parsed) => {
                documents.extend(parsed.documents);
                parsed.problems.into_iter().for_each(|problem| reader.adopt(file, problem));
            }
            Err(problem) => {
                complete = false;
                reader.adopt(file, problem);
            }
        }
        if usage.is_exceeded() {
            return Err(reader.finish());
        }
    }
    if documents.is_empty() && !reader.has_errors() {
        let empty = Problem::error("the spec is empty").with_help(HEADER_HELP);
        return Err(vec![if let [only] = sources { empty.in_file(&only.name) } else { empty }]);
    }
    let cluster = reader.cluster(&documents, complete, sources);
    if reader.has_errors() {
        Err(reader.finish())
    } else {
        Ok(Loaded { cluster, warnings: reader.finish() })
    }
}

impl Reader<'_> {
    /// Unless the documents are `complete`, whatever is missing may be in a file that could not be parsed.
    fn cluster(&mut self, documents: &[Node], complete: bool, sources: &[Source]) -> Cluster {
        let parts: Vec<Record> =
            documents.iter().filter_map(|document| self.document(document)).collect();
        if let (true, Some(first)) = (complete && parts.len() == documents.len(), documents.first())
        {
            for key in ["apiVersion", "kind", "name"] {
                if !parts.iter().any(|part| part.get(key).is_some() || part.is_excused(key)) {
                    self.error(first.span, format!("the spec has no `{key}`"), HEADER_HELP);
                }
            }
        }
        let name = self.cluster_name(&parts);
        let (kept, parts): (Vec<_>, Vec<_>) =
            parts.into_iter().partition(|it| sources.get(it.file()).is_some_and(Source::is_kept));
        let attachments = self.once(&parts, "attachments");
        let of_kept = kept.iter().filter_map(|it| it.get("attachments"));
        self.attachments = Attachments::of(attachments.into_iter().chain(of_kept));
        let defaults = self
            .once(&parts, "defaults")
            .and_then(|node| self.record(node, "`defaults`", &keys::DEFAULTS));
        let defaults =
            defaults.map(|record| self.layer(&record, &mut Sections::new())).unwrap_or_default();
        let rollout = self.once(&parts, "rollout");
        let rollout = self.rollout(rollout, &RolloutPolicy::default());
        let maintenance = self
            .once(&parts, "maintenance")
            .and_then(|node| self.maintenance(node))
            .unwrap_or_default();

        let section = self.once(&parts, "kubernetes");
        let kubernetes = section.and_then(|node| self.kubernetes(node, &name, attachments));
        let [mut pools, services] = ["pools", "apiServices"].map(|key| -> Vec<&Node> {
            parts.iter().flat_map(|part| self.list(part.get(key), &format!("`{key}`"))).collect()
        });
        for pool in kept.iter().filter_map(|it| it.get("pools")?.as_list()).flatten() {
            let name = pool.get("name").and_then(Node::as_str);
            match pools.iter_mut().find(|it| it.get("name").and_then(Node::as_str) == name) {
                Some(earlier) => *earlier = pool,
                None => pools.push(pool),
            }
        }
        let api_services = self.api_services(&services);
        let notify = self.once(&parts, "notify").and_then(|node| self.notify(node));
        let mut pools = self.pools(&pools, &rollout, &defaults, section.is_some());
        if complete {
            self.check_resolved(&defaults, &pools);
        }
        pools.sort_by_key(|pool| !pool.is_control_plane());
        let files = sources.iter().map(|source| source.name.clone()).collect();
        Cluster {
            name,
            index: Index::of(&pools),
            pools,
            maintenance,
            kubernetes,
            api_services,
            notify,
            defaults,
            files,
            secrets: Default::default(),
            faults: self.faults(),
            unread_sources: std::mem::take(&mut self.attachments.unread),
            patches: Default::default(),
        }
    }

    /// A document of another kind gets one error, rather than one for each of its keys.
    fn document<'n>(&mut self, document: &'n Node) -> Option<Record<'n>> {
        for (key, expected) in [("apiVersion", "drover/v1"), ("kind", "Cluster")] {
            let Some(node) = document.get(key) else { continue };
            let found = self.text(node, key)?;
            if found != expected {
                let help = format!(
                    "write `{key}: {expected}`; `drover import` converts other tools' files"
                );
                self.error(node.span, format!("unknown {key} {}", quote(found)), help);
                document.get("pools")?;
            }
        }
        self.record(document, SPEC, &keys::TOP)
    }

    fn cluster_name(&mut self, parts: &[Record]) -> String {
        let mut first: Option<(String, &Node)> = None;
        for node in parts.iter().filter_map(|part| part.get("name")) {
            let Some(name) = self.checked(node, "`name`", names::check_cluster_name) else {
                continue;
            };
            let (expected, at) = first.get_or_insert((name.clone(), node));
            if name != *expected {
                let message = format!(
                    "this file is for cluster `{name}`, but {} is for `{expected}`",
                    self.location(at.span)
                );
                self.error(node.span, message, "keep each cluster in a folder of its own");
            }
        }
        first.map(|(name, _)| name).unwrap_or_default()
    }

    /// A top-level key that only one document may have.
    fn once<'n>(&mut self, parts: &[Record<'n>], key: &str) -> Option<&'n Node> {
        let mut pairs =
            parts.iter().filter_map(|part| part.pair(key)).filter(|pair| !pair.value.is_null());
        let first = pairs.next()?;
        pairs.for_each(|again| {
            self.duplicate(format!("key `{key}`"), again.key_span, first.key_span)
        });
        Some(&first.value)
    }
}
