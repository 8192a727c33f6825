//! Works out which packages a change of settings comes to, and fetches their new and their old files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use drover_proto::text::{error_chain, some_of};
use drover_spec::host::Package;
use drover_spec::patch::{Guard, Patch, Versions, guard_of};
use drover_spec::{Digest, NodeConfig};
use serde_json::json;
use tokio::sync::Mutex;

use super::old_kernels;
use super::transaction::{self, BROUGHT, Brought, Kernel, LAST_PATCH, PREPARED, Transaction};
use crate::sys::error::HostError;
use crate::sys::packages::find;
use crate::sys::packages::manager::{Installed, Manager, Request, Step};
use crate::sys::packages::{store, updates};
use crate::sys::{boot_trial, json_file};

const NAMES_SHOWN: usize = 20;
/// The node stops without any of these.
const NEVER_REMOVED: [&str; 6] =
    ["containerd", "containerd.io", "cri-o", "crun", "runc", "systemd"];

/// The store of files is for one at a time.
pub static STORE: Mutex<()> = Mutex::const_new(());

pub fn record_of(from: &NodeConfig, to: &NodeConfig) -> PathBuf {
    let of = |it: &NodeConfig| json!([it.patch, Vec::from_iter(it.packages())]);
    Path::new(PREPARED).join(Digest::of(json!([of(from), of(to)]).to_string().as_bytes()).short())
}

/// `sources` has the proxy to go through.
pub async fn prepare(
    from: &NodeConfig,
    to: &NodeConfig,
    sources: &NodeConfig,
) -> Result<Transaction, HostError> {
    let _alone = STORE.lock().await;
    let manager = &*find::manager(sources).await?;
    let installed = manager.installed().await?;
    let last = json_file::read::<Transaction>(LAST_PATCH)?;
    if let Some(last) = last.filter(|it| it.over == Some(to.digest()) && from.patch != to.patch) {
        return Ok(rollback_of(manager, last, &installed));
    }
    let state = Some(Digest::of(json!(installed).to_string().as_bytes()));
    let still_fits = |it: &Transaction| {
        let is_due = |step: &Step| installed.is_after(&step.reversed());
        it.installed == state || (!it.steps.is_empty() && it.steps.iter().all(is_due))
    };
    if let Some(earlier) = json_file::read(record_of(from, to))?.filter(still_fits) {
        return Ok(earlier);
    }
    let change = Change { manager, installed: &installed, from, to };
    // A patch comes right after a look at the repositories, and a second look could lose an old version.
    let first = match change.lacking().next() {
        None => change.work_out().await.ok().filter(|(_, is_whole)| *is_whole),
        Some(_) => None,
    };
    let (mut prepared, _) = match first {
        Some(whole) => whole,
        None => {
            let unread = manager.refresh().await.err();
            let (mut prepared, is_whole) = change.work_out().await?;
            prepared
                .notes
                .extend(unread.map(|it| format!("a repository is not read: {}", error_chain(&it))));
            (prepared, is_whole)
        }
    };
    prepared.installed = state;
    let revision = |it: &NodeConfig| it.patch.as_ref().map(|it| it.revision);
    if revision(to) < revision(from) {
        let note = "NO WAY BACK: its packages stay patched, since it did not go from these settings to that patch";
        prepared.notes.push(note.into());
    }
    if prepared.problems.is_empty() {
        json_file::write(record_of(from, to), &prepared)?;
        transaction::tidy(manager).await?;
    }
    Ok(prepared)
}

fn rollback_of(
    manager: &dyn Manager,
    mut patch: Transaction,
    installed: &Installed,
) -> Transaction {
    patch.steps.retain(|it| installed.is_after(it));
    let (steps, others) = patch.way_back(manager);
    let notes = Vec::from_iter(named("stays as it is, since it cannot go back", &others));
    Transaction {
        steps,
        notes,
        is_way_back: true,
        brought: BTreeSet::new(),
        old_kernels: Vec::new(),
        ..patch
    }
}

fn named(what: &str, steps: &[Step]) -> Option<String> {
    let names = Vec::from_iter(steps.iter().map(|it| &it.name));
    (!names.is_empty()).then(|| format!("{what}: {}", some_of(&names, NAMES_SHOWN)))
}

pub fn is_met(package: &Package, installed: &Installed) -> bool {
    match &package.version {
        Some(version) => installed.has(&package.name, version),
        None => installed.0.contains_key(&package.name),
    }
}

struct Change<'a> {
    manager: &'a dyn Manager,
    installed: &'a Installed,
    from: &'a NodeConfig,
    to: &'a NodeConfig,
}

impl Change<'_> {
    fn lacking(&self) -> impl Iterator<Item = &Package> {
        self.to.packages().filter(|it| !is_met(it, self.installed))
    }

    fn patch(&self) -> Option<&Patch> {
        self.to.patch.as_deref().filter(|_| self.from.patch != self.to.patch)
    }

    /// With whether the repositories' lists had all of the patch.
    async fn work_out(&self) -> Result<(Transaction, bool), HostError> {
        let mut found = Transaction { is_patch: self.patch().is_some(), ..Transaction::default() };
        let none = Versions::new();
        let chosen = self.patch().and_then(|it| it.versions.get(&updates::distribution()));
        let chosen = chosen.unwrap_or(&none);
        let (mut request, missing) = self.request_for(chosen).await?;
        if !missing.is_empty() {
            let names = some_of(&missing, NAMES_SHOWN);
            found.notes.push(format!("left out, since it is held here or not to be had: {names}"));
        }
        let entries = || self.lacking().map(|it| (it.name.clone(), it.version.clone()));
        let has_updates = !request.named.is_empty();
        request.named.extend(entries());
        found.steps = self.resolve(request, chosen).await?;
        let for_entries = match self.lacking().next() {
            None => Vec::new(),
            Some(_) if has_updates => {
                self.manager
                    .simulate(&Request { named: entries().collect(), ..Request::default() })
                    .await?
            }
            Some(_) => found.steps.clone(),
        };
        let names = for_entries.into_iter().map(|it| it.name);
        found.brought = names.filter(|it| !self.installed.0.contains_key(it)).collect();
        found.problems = self.problems_of(&found.steps);
        if !found.problems.is_empty() {
            return Ok((found, missing.is_empty()));
        }
        let removals = self.removals(&mut found.notes).await?;
        found.steps.retain(|step| removals.iter().all(|it| it.name != step.name));
        found.steps.extend(removals);
        found.steps.sort_by(|a, b| a.name.cmp(&b.name));
        if found.is_patch && updates::is_reboot_pending() {
            found.effects.reboot_for.insert("an earlier update".into());
        }
        self.fetch(&mut found).await?;
        if found.is_patch && !found.effects.kernels.is_empty() {
            let is_wanted = |name: &str| self.to.packages().any(|it| it.name == name);
            found.old_kernels =
                old_kernels::removable(self.manager, self.installed, is_wanted).await?;
            let note = |it: &Kernel| {
                format!("removes the old kernel {}, which an earlier patch brought", it.release)
            };
            found.notes.extend(found.old_kernels.iter().map(note));
        }
        if !found.effects.reboot_for.is_empty() && found.effects.kernels.is_empty() {
            found.effects.kernels.extend(boot_trial::waiting_kernel().await.map(|it| (it, None)));
        }
        Ok((found, missing.is_empty()))
    }

    /// With the names of the updates that this machine cannot get.
    async fn request_for(&self, chosen: &Versions) -> Result<(Request, Vec<String>), HostError> {
        let is_other = |(name, version): &(&String, &String)| {
            self.installed.0.contains_key(*name)
                && !self.installed.has(name, version)
                && !updates::is_pinned(self.to, name)
        };
        let others = Vec::from_iter(chosen.iter().filter(is_other));
        let (mut request, mut missing) = (Request::default(), Vec::new());
        if others.is_empty() {
            return Ok((request, missing));
        }
        let names = Vec::from_iter(others.iter().map(|it| it.0.as_str()));
        let (upgrades, available) =
            futures::try_join!(self.manager.upgrades(false), self.manager.available(&names))?;
        for (name, version) in others {
            let is_free = upgrades.iter().any(|it| it.name == *name && it.new.is_some());
            match is_free && available.contains(&(name.clone(), version.clone())) {
                true => drop(request.named.insert(name.clone(), Some(version.clone()))),
                false => missing.push(format!("{name} {version}")),
            }
        }
        Ok((request, missing))
    }

    /// A patch lowers no version, and what its packages need comes in the chosen version too.
    async fn resolve(
        &self,
        mut request: Request,
        chosen: &Versions,
    ) -> Result<Vec<Step>, HostError> {
        let pinned = self.lacking().filter(|it| it.version.is_some());
        let mut settled = BTreeSet::from_iter(pinned.map(|it| it.name.clone()));
        let mut workable = None;
        while !request.named.is_empty() {
            let mut steps = match self.manager.simulate(&request).await {
                Ok(steps) => steps,
                // For a node that comes late, the repositories may have moved on.
                Err(error) => return workable.ok_or(error),
            };
            let known = settled.len();
            for step in steps.iter().filter(|it| it.new.is_some()) {
                let version = chosen.get(&step.name);
                if step.is_downgrade && settled.insert(step.name.clone()) {
                    request.named.remove(&step.name);
                } else if version.is_some_and(|it| Some(it) != step.new.as_ref())
                    && settled.insert(step.name.clone())
                {
                    request.named.insert(step.name.clone(), version.cloned());
                }
            }
            let is_wanted = |name: &str| self.to.packages().any(|it| it.name == name);
            steps.iter_mut().for_each(|it| {
                it.is_automatic = !is_wanted(&it.name) && (it.is_automatic || it.old.is_none())
            });
            if settled.len() == known {
                return Ok(steps);
            }
            workable = Some(steps).filter(|all| all.iter().all(|it| !it.is_downgrade));
        }
        Ok(Vec::new())
    }

    fn problems_of(&self, steps: &[Step]) -> Vec<String> {
        let may_go = |name: &String| self.patch().is_some_and(|it| it.removals.contains(name));
        let is_chosen = |name: &str| {
            self.patch().is_some_and(|it| it.versions.values().any(|it| it.contains_key(name)))
        };
        let problem = |Step { name, new, .. }: &Step| match (guard_of(name), new) {
            (Some(Guard::BootLoader), Some(_)) if is_chosen(name.as_str()) => None,
            (Some(guard), _) => {
                Some(format!("it would change the package {name}, and {}", guard.why()))
            }
            (None, None)
                if NEVER_REMOVED.contains(&&**name)
                    || self.to.packages().any(|it| it.name == *name) =>
            {
                Some(format!(
                    "it would remove {name}, which the node needs; hold the package that conflicts with it"
                ))
            }
            (None, None) if self.patch().is_none() => {
                Some(format!("it would remove the package {name}; remove that by hand first"))
            }
            (None, None) if !may_go(name) => Some(format!(
                "it would remove the package {name}; allow that with --allow-removal {name}"
            )),
            (None, Some(new))
                if self.to.packages().any(|it| {
                    it.name == *name && it.version.as_ref().is_some_and(|it| it != new)
                }) =>
            {
                Some(format!(
                    "it would install {name} {new}; write that version in full in `host.packages`"
                ))
            }
            _ => None,
        };
        let is_unmet = |package: &&Package| steps.iter().all(|it| it.name != package.name);
        let unmet = self.lacking().filter(is_unmet).map(|it| {
            format!("no package is called {}; name the one that provides it, and write a version in full", it.name)
        });
        steps.iter().filter_map(problem).chain(unmet).collect()
    }

    /// Of what was installed for the entries that go, whatever nothing else needs.
    async fn removals(&self, notes: &mut Vec<String>) -> Result<Vec<Step>, HostError> {
        let mut brought: Brought = json_file::read(BROUGHT)?.unwrap_or_default();
        let stays = |name: &String| self.to.packages().any(|it| it.name == *name);
        let staying: Brought = brought.extract_if(.., |name, _| stays(name)).collect();
        let entries = BTreeSet::from_iter(brought.keys().cloned());
        let mut all = BTreeSet::from_iter(brought.into_values().flatten());
        all.retain(|name| {
            !stays(name)
                && (entries.contains(name) || staying.values().all(|it| !it.contains(name)))
        });
        for names in [all.clone(), &entries & &all] {
            let with_version =
                |name: &String| Some((name.clone(), self.installed.version(name)?.clone()));
            let request = Request {
                removals: names.iter().filter_map(with_version).collect(),
                ..Request::default()
            };
            if request.removals.is_empty() {
                return Ok(Vec::new());
            }
            let steps = self.manager.simulate(&request).await.unwrap_or_default();
            if !steps.is_empty() && steps.iter().all(|it| names.contains(&it.name)) {
                return Ok(steps);
            }
        }
        let names = some_of(&Vec::from_iter(entries), NAMES_SHOWN);
        notes.push(format!("stays, since it is held or another package needs it: {names}"));
        Ok(Vec::new())
    }

    async fn fetch(&self, found: &mut Transaction) -> Result<(), HostError> {
        let Transaction { steps, effects, notes, .. } = found;
        let versions = |of: fn(&Step) -> &Option<String>| {
            Vec::from_iter(steps.iter().filter_map(|it| Some((&*it.name, of(it).as_deref()?))))
        };
        store::fetch(self.manager, versions(|it| &it.new), false).await?;
        if let Err(error) = store::fetch(self.manager, versions(|it| &it.old), true).await {
            notes.push(format!("the old versions cannot be fetched: {}", error_chain(&error)));
        }
        for (name, version) in versions(|it| &it.new) {
            let (paths, scripts) =
                self.manager.contents(&store::path(self.manager, name, version)).await?;
            effects.add(name, self.installed.0.contains_key(name), &paths, &scripts);
        }
        let (_, others) = found.way_back(self.manager);
        found.notes.extend(named(
            "NO WAY BACK, since the old version is not to be had or is a boot loader",
            &others,
        ));
        Ok(())
    }
}
