//! Each patch's kernel stays beside the others until `/boot` is full. So Drover removes those that its own
//! patches have brought, once a later one of them runs. Any other kernel is someone else's.

use drover_proto::durable;

use super::transaction::{Kernel, LAST_PATCH, Transaction};
use crate::sys::error::HostError;
use crate::sys::packages::manager::{Installed, Manager, Request, Step};
use crate::sys::packages::store;
use crate::sys::{boot_trial, json_file};

/// In the order in which they came.
const BROUGHT: &str = "/etc/drover/kernels.json";

/// Debian's packages have the release in their names, and Red Hat's share a version.
fn brought_by(patch: &Transaction) -> Vec<Kernel> {
    let new =
        || patch.steps.iter().filter(|it| it.old.is_none() && !patch.brought.contains(&it.name));
    let kernel = |(release, package): (&String, &Option<String>)| {
        let own = new().find(|it| Some(&it.name) == package.as_ref())?;
        let belongs = |it: &&Step| {
            it.name == own.name
                || it.name.contains(release)
                || (it.name.starts_with("kernel") && it.new == own.new)
        };
        let packages =
            new().filter(belongs).filter_map(|it| Some((it.name.clone(), it.new.clone()?)));
        Some(Kernel { release: release.clone(), packages: packages.collect() })
    };
    patch.effects.kernels.iter().filter_map(kernel).collect()
}

pub fn note(patch: &Transaction) -> Result<(), HostError> {
    let new = brought_by(patch);
    if !new.is_empty() {
        let mut all: Vec<Kernel> = json_file::read(BROUGHT)?.unwrap_or_default();
        all.retain(|it| new.iter().all(|new| new.release != it.release));
        json_file::write(BROUGHT, &[all, new].concat())?;
    }
    Ok(())
}

fn before<'a>(running: &str, all: &'a [Kernel]) -> &'a [Kernel] {
    &all[..all.iter().position(|it| it.release == running).unwrap_or(0)]
}

impl Kernel {
    fn removals(&self, installed: &Installed) -> Vec<(String, String)> {
        let version = |(name, version): &(String, String)| match name.contains(&self.release) {
            // It may have been updated in place since.
            true => Some((name.clone(), installed.version(name)?.clone())),
            false => installed.has(name, version).then(|| (name.clone(), version.clone())),
        };
        self.packages.iter().filter_map(version).collect()
    }
}

/// Those that can go without any other package, and that nobody holds.
pub async fn removable(
    manager: &dyn Manager,
    installed: &Installed,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<Kernel>, HostError> {
    let all: Vec<Kernel> = json_file::read(BROUGHT)?.unwrap_or_default();
    let mut found = Vec::new();
    for kernel in before(&boot_trial::running(), &all) {
        let request = Request { removals: kernel.removals(installed), ..Request::default() };
        if request.removals.is_empty() || request.removals.iter().any(|it| is_wanted(&it.0)) {
            continue;
        }
        let steps = manager.simulate(&request).await.unwrap_or_default();
        let is_meant = |step: &Step| request.removals.iter().any(|it| it.0 == step.name);
        found.extend((!steps.is_empty() && steps.iter().all(is_meant)).then(|| kernel.clone()));
    }
    Ok(found)
}

pub async fn remove(manager: &dyn Manager, kernel: &Kernel) -> Result<(), HostError> {
    // A person may have booted it since the plan.
    if kernel.release == boot_trial::running() {
        return Ok(());
    }
    // A rollback of the last patch would boot it.
    if json_file::read::<Transaction>(LAST_PATCH)?
        .is_some_and(|it| it.kernel_before.as_ref() == Some(&kernel.release))
    {
        durable::remove(LAST_PATCH.as_ref())?;
    }
    let step = |(name, version)| Step { name, old: Some(version), ..Step::default() };
    let steps = kernel.removals(&manager.installed().await?).into_iter().map(step);
    store::carry_out(manager, &Vec::from_iter(steps)).await?;
    let mut all: Vec<Kernel> = json_file::read(BROUGHT)?.unwrap_or_default();
    all.retain(|it| it != kernel);
    Ok(json_file::write(BROUGHT, &all)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernel(release: &str, steps: &[(&str, Option<&str>, &str)]) -> Vec<Kernel> {
        let mut patch = Transaction::default();
        patch.effects.kernels.insert(release.into(), Some(steps[0].0.into()));
        patch.steps.extend(steps.iter().map(|&(name, old, new)| Step {
            name: name.into(),
            old: old.map(Into::into),
            new: Some(new.into()),
            ..Step::default()
        }));
        brought_by(&patch)
    }

    #[test]
    fn only_a_kernels_own_packages_go_and_only_once_a_later_one_runs() {
        let ubuntu = kernel(
            "6.8.0-5-generic",
            &[
                ("linux-image-6.8.0-5-generic", None, "6.8.0-5.5"),
                ("linux-modules-6.8.0-5-generic", None, "6.8.0-5.5"),
                ("linux-image-generic", Some("6.8.0-4.4"), "6.8.0-5.5"),
                ("libnew", None, "6.8.0-5.5"),
            ],
        );
        let red_hat = kernel(
            "5.14.0-7.el9.x86_64",
            &[
                ("kernel-core", None, "5.14.0-7.el9"),
                ("kernel-modules", None, "5.14.0-7.el9"),
                ("kernel-tools", Some("5.14.0-6.el9"), "5.14.0-7.el9"),
            ],
        );
        let all = [ubuntu, red_hat].concat();
        let names = |it: &Kernel| Vec::from_iter(it.packages.iter().map(|it| &*it.0)).join(" ");
        assert_eq!(names(&all[0]), "linux-image-6.8.0-5-generic linux-modules-6.8.0-5-generic");
        assert_eq!(names(&all[1]), "kernel-core kernel-modules");
        assert_eq!(before("5.14.0-7.el9.x86_64", &all), &all[..1]);
        assert!(before("6.8.0-5-generic", &all).is_empty() && before("by-hand", &all).is_empty());
        assert!(kernel("6.1", &[("linux-image-6.1", Some("1"), "2")]).is_empty());
    }
}
