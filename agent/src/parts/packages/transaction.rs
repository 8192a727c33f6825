//! One change of packages, with all of its files at hand, and the records that are kept of such changes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use drover_proto::durable;
use drover_proto::text::error_chain;
use drover_spec::Digest;
use drover_spec::patch::{Guard, guard_of};
use serde::{Deserialize, Serialize};

use crate::sys::error::HostError;
use crate::sys::json_file;
use crate::sys::packages::effects::Effects;
use crate::sys::packages::manager::{Installed, Manager, Step};
use crate::sys::packages::store;

pub const PREPARED: &str = "/var/lib/drover-agent/packages/prepared";
/// From before the first package changes until the trial has ended.
pub const ON_TRIAL: &str = "/var/lib/drover-agent/packages/on-trial.json";
/// For a rollback of it.
pub const LAST_PATCH: &str = "/var/lib/drover-agent/packages/last-patch.json";
/// The steps that could not be taken back.
pub const LEFT_OVER: &str = "/var/lib/drover-agent/packages/left-over.json";
pub const BROUGHT: &str = "/etc/drover/packages.json";
/// Plans for specs that were never applied must not pile up.
const MOST_PREPARED: usize = 4;

/// By an entry of `host.packages`, the packages that were installed for it.
pub type Brought = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    pub release: String,
    /// With their versions. Its modules and headers are among them.
    pub packages: Vec<(String, String)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Transaction {
    pub steps: Vec<Step>,
    pub effects: Effects,
    /// It is a patch, or takes one back.
    pub is_patch: bool,
    pub is_way_back: bool,
    /// The packages that the machine had when it was prepared.
    pub installed: Option<Digest>,
    /// The settings that it was applied over.
    pub over: Option<Digest>,
    /// The release of the kernel that ran then.
    pub kernel_before: Option<String>,
    /// What it installs for the entries of `host.packages`.
    pub brought: BTreeSet<String>,
    /// They go before the steps, and do not come back with a revert.
    pub old_kernels: Vec<Kernel>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub problems: Vec<String>,
}

impl Transaction {
    pub fn restarts_runtime(&self) -> bool {
        (self.is_patch && !self.steps.is_empty())
            || self.effects.touches_runtime
            || !self.effects.reboot_for.is_empty()
    }

    /// The steps that can be taken back, as they are then, and the others.
    pub fn way_back(&self, manager: &dyn Manager) -> (Vec<Step>, Vec<Step>) {
        // A newer shim may have revoked the older boot loader.
        let can_go_back = |step: &&Step| {
            guard_of(&step.name) != Some(Guard::BootLoader)
                && step.old.as_ref().is_none_or(|it| store::path(manager, &step.name, it).exists())
        };
        let (back, others): (Vec<_>, Vec<_>) = self.steps.iter().partition(can_go_back);
        (back.into_iter().map(Step::reversed).collect(), others.into_iter().cloned().collect())
    }

    /// Those of its kernels that the machine still has, each with whether it has installed that one itself.
    pub fn kernels_left(&self, installed: &Installed) -> Vec<(&String, bool)> {
        let is_undone = |name: &String| {
            self.steps.iter().any(|it| it.name == *name && installed.is_after(&it.reversed()))
        };
        let left = self.effects.kernels.iter().filter(|it| !it.1.as_ref().is_some_and(is_undone));
        left.map(|(release, package)| (release, package.is_some())).collect()
    }

    /// As far as it can. Returns the steps that stay done.
    pub async fn take_back(&self, manager: &dyn Manager) -> Result<Vec<Step>, HostError> {
        let (back, mut others) = self.way_back(manager);
        // A package that is there only in part and cannot go back is better off whole.
        let installed = manager.installed().await?;
        others.retain(|it| installed.is_within(it));
        as_far_as_possible(manager, &[back, others].concat()).await;
        let installed = manager.installed().await?;
        Ok(self.steps.iter().filter(|it| !installed.is_after(&it.reversed())).cloned().collect())
    }
}

/// One step that fails must not hold up the others. Those from one source go together, and have the same versions.
pub async fn as_far_as_possible(manager: &dyn Manager, steps: &[Step]) {
    let Err(error) = store::carry_out(manager, steps).await else { return };
    log::warn!("the packages go back in groups, since not all can: {}", error_chain(&error));
    let mut groups = BTreeMap::<_, Vec<Step>>::new();
    // Removals come last, when nothing needs those packages any more.
    for step in steps {
        let versions = step.new.as_ref().map(|new| (new, &step.old));
        groups.entry((versions.is_none(), versions)).or_default().push(step.clone());
    }
    loop {
        let before = groups.len();
        for (key, group) in std::mem::take(&mut groups) {
            if store::carry_out(manager, &group).await.is_err() {
                groups.insert(key, group);
            }
        }
        if groups.is_empty() || groups.len() == before {
            return;
        }
    }
}

/// Drops the older of the prepared ones, and every file that no record needs.
pub async fn tidy(manager: &dyn Manager) -> Result<(), HostError> {
    let mut prepared = Vec::from_iter(durable::children(Path::new(PREPARED)));
    prepared.sort_by_key(|it| std::cmp::Reverse(it.metadata().and_then(|it| it.modified()).ok()));
    prepared.truncate(MOST_PREPARED);
    durable::keep_only(PREPARED, &prepared)?;
    let mut steps = Vec::new();
    for record in prepared.into_iter().chain([ON_TRIAL, LAST_PATCH].map(PathBuf::from)) {
        steps.extend(json_file::read::<Transaction>(record)?.unwrap_or_default().steps);
    }
    Ok(store::keep_only(manager, &steps, &manager.installed().await?)?)
}
