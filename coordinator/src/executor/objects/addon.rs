//! Applies one add-on, and waits for it.

use std::collections::BTreeSet;
use std::time::Duration;

use drover_spec::Digest;
use drover_spec::kubernetes::Addon;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::api::{Api, ListParams, PostParams};
use serde_json::Value;

use super::run::{Owner, Patience, Run};
use super::source::text_of;
use crate::error::Error;
use crate::kubernetes::describe;
use crate::kubernetes::ledger::{Entry, Ledger, Stage};
use crate::kubernetes::manifest::{self, Occasion};
use crate::kubernetes::objects::{Fault, ObjectName, Target};
use crate::kubernetes::progress::Awaited;
use crate::kubernetes::removal::{NEVER_REMOVED, Outdated};

const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(120);
/// Each API server learns of a new webhook by a watch, and until then lets objects pass unseen.
const RULES_TAKE_EFFECT: Duration = Duration::from_secs(1);

struct Attempt<'a, 'r> {
    run: &'a mut Run<'r>,
    addon: &'a Addon,
    /// This very manifest has been ready before.
    is_unchanged: bool,
    patience: Patience<'a>,
    /// Applied, and not yet seen to be ready.
    awaited: Vec<Awaited>,
    /// The hooks that ask to be deleted once they have run.
    spent: BTreeSet<ObjectName>,
    /// The objects that are no hooks. One may have a hook's name.
    lasting: BTreeSet<ObjectName>,
}

pub async fn apply(run: &mut Run<'_>, addon: &Addon, ledger: &mut Ledger) -> Result<(), Error> {
    let text = text_of(&addon.manifest, DOWNLOAD_TIMEOUT).await?;
    let for_upgrade = addon.for_upgrade().unwrap_or(&text);
    let digest = Digest::of([&*text, for_upgrade].concat().as_bytes());
    let entry = match ledger.entry(addon) {
        Some(last) => last.followed_by(digest),
        None => {
            let occasion = first_occasion(run, addon, &text).await?;
            Entry { manifest: digest, occasion, stage: Stage::Begun }
        }
    };
    let text = if entry.occasion == Occasion::Upgrade { for_upgrade } else { &text };
    let objects = manifest::parse(text).map_err(Error::Invalid)?;
    let hooks_for = (entry.stage == Stage::Begun).then_some(entry.occasion);
    let order = manifest::order(objects, hooks_for, addon.chart.as_ref().map(|_| digest));
    ledger.set(addon, entry).await?;
    let mut attempt = Attempt {
        run,
        addon,
        is_unchanged: entry.stage == Stage::Ready,
        patience: Patience::new(&addon.name, addon.timeout),
        awaited: Vec::new(),
        spent: BTreeSet::new(),
        lasting: BTreeSet::new(),
    };
    attempt.finish(order.definitions).await?;
    attempt.ensure_namespace().await?;
    for hook in order.hooks_before {
        attempt.finish(vec![hook]).await?;
    }
    attempt.put_all(order.main).await?;
    // As with Helm, these do not wait for the rest, which may need them to become ready.
    let main = std::mem::take(&mut attempt.awaited);
    for hook in order.hooks_after {
        attempt.finish(vec![hook]).await?;
    }
    if entry.stage == Stage::Begun {
        ledger.set(addon, Entry { stage: Stage::Written, ..entry }).await?;
    }
    attempt.remove_spent_hooks().await?;
    attempt.run.await_ready(main, &mut attempt.patience).await?;
    attempt.keep(order.dormant).await?;
    ledger.set(addon, Entry { stage: Stage::Ready, ..entry }).await
}

/// The hooks that set a release up must not run on one that Helm or someone else has set up already.
async fn first_occasion(run: &mut Run<'_>, addon: &Addon, text: &str) -> Result<Occasion, Error> {
    if addon.chart.is_none() {
        return Ok(Occasion::Install);
    }
    let secrets = Api::<Secret>::namespaced(run.client.clone(), addon.namespace());
    let labels = format!("owner=helm,name={},status in (deployed,superseded)", addon.name);
    let releases = secrets.list_metadata(&ListParams::default().labels(&labels)).await;
    let mut is_there = !releases.map_err(|it| Error::Refused(describe(&it)))?.items.is_empty();
    let objects = manifest::parse(text).map_err(Error::Invalid)?;
    for workload in objects.into_iter().filter(|it| manifest::group_of(it) == "apps") {
        is_there |= run.applier.locate(workload, addon.namespace()).await?.exists().await?;
    }
    Ok(if is_there { Occasion::Upgrade } else { Occasion::Install })
}

impl Attempt<'_, '_> {
    async fn finish(&mut self, objects: Vec<Value>) -> Result<(), Error> {
        self.put_all(objects).await?;
        self.run.await_ready(std::mem::take(&mut self.awaited), &mut self.patience).await
    }

    /// One that cannot be applied yet does not hold up the others, which may bring what it needs.
    async fn put_all(&mut self, mut objects: Vec<Value>) -> Result<(), Error> {
        let mut follows_rule = false;
        loop {
            let mut first_reason = None;
            for object in std::mem::take(&mut objects) {
                self.run.stop_if_outdated().await?;
                let is_rule = manifest::is_admission_rule(&object);
                if std::mem::replace(&mut follows_rule, is_rule) && !is_rule {
                    tokio::time::sleep(RULES_TAKE_EFFECT).await;
                }
                match self.put(object.clone()).await? {
                    Ok(()) => {}
                    Err(Fault::NotYet(why)) => {
                        first_reason.get_or_insert(why);
                        objects.push(object);
                    }
                    Err(fault) => return Err(fault.into()),
                }
            }
            let Some(reason) = first_reason else { return Ok(()) };
            // The API remembers only for a short time how a Job that deleted itself has ended.
            self.run.look(&mut self.awaited).await?;
            self.run.wait(&mut self.patience, "the cluster", &reason).await?;
        }
    }

    /// The outer error is the store's.
    async fn put(&mut self, object: Value) -> Result<Result<(), Fault>, Error> {
        let is_spent_at_the_end = manifest::goes_after_success(&object);
        let target = match self.run.applier.locate(object, self.addon.namespace()).await {
            Ok(target) => target,
            Err(fault) => return Ok(Err(fault)),
        };
        self.run.remember(&target.name, Owner::Addon).await?;
        if !target.is_hook() {
            self.lasting.insert(target.name.clone());
        } else if is_spent_at_the_end {
            self.spent.insert(target.name.clone());
        }
        Ok(self.write(target).await)
    }

    async fn write(&mut self, target: Target) -> Result<(), Fault> {
        let runs_once = target.awaited_kind().is_some_and(|it| it.runs_once());
        if runs_once && target.is_hook() {
            self.run.applier.make_way_for(&target, Outdated::IfOfAnotherRun).await?;
        } else if runs_once && self.is_unchanged && !target.exists().await? {
            return Ok(());
        }
        if self.addon.chart.is_some() && !self.is_unchanged {
            target.take_over_from_helm().await?;
        }
        let version = match target.apply().await {
            Err(Fault::Invalid(_)) if target.name.is_job() => {
                self.run.applier.make_way_for(&target, Outdated::Changed).await?;
                target.apply().await?
            }
            outcome => outcome?,
        };
        self.awaited.push(Awaited::new(target, version));
        Ok(())
    }

    /// It is not among the add-on's objects, so that none of its fields becomes Drover's.
    async fn ensure_namespace(&self) -> Result<(), Error> {
        let Some(name) = &self.addon.namespace else { return Ok(()) };
        let api = Api::<Namespace>::all(self.run.client.clone());
        let refused = |it| Error::Refused(format!("Namespace {name}: {}", describe(&it)));
        if api.get_opt(name).await.map_err(refused)?.is_none() {
            let mut namespace = Namespace::default();
            namespace.metadata.name = Some(name.clone());
            api.create(&PostParams::default(), &namespace).await.map_err(refused)?;
        }
        Ok(())
    }

    async fn keep(&mut self, dormant: Vec<Value>) -> Result<(), Error> {
        for hook in dormant {
            let target = self.run.applier.locate(hook, self.addon.namespace()).await?;
            self.run.wanted.insert(target.name);
        }
        Ok(())
    }

    /// Not before the ledger says that they have run, or another try would run them again.
    async fn remove_spent_hooks(&self) -> Result<(), Error> {
        let spent = self.spent.difference(&self.lasting);
        for name in spent.filter(|it| !NEVER_REMOVED.contains(&&*it.kind)) {
            self.run.applier.delete_if_made(name).await.map_err(Error::Refused)?;
        }
        Ok(())
    }
}
