//! Starts and moves operations, and stores whatever follows from a step in the same batch.

use std::path::Path;

use drover_engine::operation::{Operation, Outcome, State, Work};
use drover_engine::planner::Management;
use drover_proto::now;

use super::Fleet;
use super::batch::Batch;
use super::records::NodeRecord;

const ENDED_ONES_KEPT: usize = 100;

impl Fleet {
    /// Returns its number.
    pub fn start_operation(&self, batch: &mut Batch, author: &str, work: Work) -> u64 {
        let in_batch = batch.newest_operation;
        let id = in_batch.max(self.operations.all().next_back().map(|it| it.id)).unwrap_or(0) + 1;
        let operation = Operation::start(id, author, work, self.rollout().revision, now());
        batch.newest_operation = Some(id);
        batch.operations.push((id, Some(operation)));
        id
    }

    /// Stores its new state, and in the same batch whatever follows from that.
    pub fn update_operation(&self, batch: &mut Batch, operation: Operation) {
        let outcome =
            if let State::Ended(outcome) = &operation.state { Some(outcome) } else { None };
        let record = || self.cluster_record().clone();
        match (&operation.work, outcome) {
            (Work::Join(join), None) if join.is_founding() => {
                batch.lifecycle.get_or_insert_with(record).founder = Some(join.node.clone());
            }
            // An earlier machine of that name may have had another address.
            (Work::Join(join), Some(Outcome::Done(_))) => self.forget_address(batch, &join.node),
            (Work::Reset(reset), Some(Outcome::Done(_))) => {
                self.forget_address(batch, &reset.node);
                self.disown_machine(&reset.node, batch);
                self.remove(&reset.node, batch);
            }
            (Work::Restore(restore), Some(_)) if restore.has_stopped => {
                batch.lifecycle.get_or_insert_with(record).forget_what_a_restore_undoes();
            }
            (Work::Rebuild(rebuild), Some(_)) if rebuild.has_revived() => {
                let record = batch.lifecycle.get_or_insert_with(record);
                record.forget_what_a_restore_undoes();
                record.etcd_nodes.iter_mut().for_each(|it| *it = Default::default());
            }
            (Work::Snapshot(snapshot), Some(Outcome::Done(_))) if snapshot.schedule.is_some() => {
                batch.lifecycle.get_or_insert_with(record).last_snapshot = Some(now());
            }
            (Work::Release(release), Some(Outcome::Failed(_) | Outcome::CalledOff(_))) => {
                self.edit_record(batch, &release.node, |record| {
                    if record.management == Management::Released {
                        record.management = release.before;
                    }
                });
            }
            (Work::Wipe(wipe), Some(Outcome::Done(_))) => {
                self.edit_record(batch, &wipe.node, |record| record.disks.forget(&wipe.disk));
            }
            (Work::Recycle(volume), Some(Outcome::Done(_))) => {
                let is_of_it =
                    |key: &String| Path::new(key).starts_with(&volume.key) || *key == volume.path;
                self.edit_record(batch, &volume.node, |record| {
                    record.claims.retain(|key, _| !is_of_it(key))
                });
            }
            (Work::Reboot(reboot), Some(Outcome::CalledOff(why))) => {
                for name in &reboot.nodes {
                    self.edit_record(batch, name, |it| _ = it.state.call_off_reboot(why, now()));
                }
            }
            (work, Some(outcome)) => {
                self.end_work_on_machine(batch, &operation.author, work, outcome)
            }
            _ => {}
        }
        batch.operations.push((operation.id, Some(operation)));
    }

    fn forget_address(&self, batch: &mut Batch, node: &str) {
        let record = self.cluster_record();
        let known = record.etcd_nodes.as_ref();
        if known.is_some_and(|it| it.urls.contains_key(node) || it.given.contains_key(node)) {
            let record = batch.lifecycle.get_or_insert_with(|| record.clone());
            record.etcd_nodes.iter_mut().for_each(|it| it.forget(node));
        }
    }

    /// Builds on what the batch holds for the node already. A node that is gone is left so.
    pub fn edit_record(&self, batch: &mut Batch, name: &str, edit: impl FnOnce(&mut NodeRecord)) {
        if let Some((_, record)) = batch.nodes.iter_mut().find(|(it, _)| it == name) {
            if let Some(record) = record {
                edit(record);
            }
        } else if let Some(node) = self.nodes.get(name) {
            let mut record = node.record.clone();
            edit(&mut record);
            batch.nodes.extend((record != node.record).then(|| (name.to_owned(), Some(record))));
        }
    }

    /// For every batch. What was asked of one machine must never reach the next one with its name.
    pub(super) fn tidy_operations(&self, batch: &mut Batch) {
        let is_gone = |name: &String, record: &Option<NodeRecord>| {
            let known = self.nodes.get(name).map(|it| it.record.key);
            known.is_some() && known != record.as_ref().map(|it| it.key)
        };
        for (name, _) in batch.nodes.iter().filter(|(name, record)| is_gone(name, record)) {
            for operation in self.operations.open().filter(|it| it.work.node() == Some(name)) {
                if batch.operations.iter().all(|(id, _)| *id != operation.id) {
                    let why = Outcome::CalledOff(format!("{name} was removed or replaced"));
                    batch.operations.push((operation.id, Some(operation.ended(why, now()))));
                }
            }
        }
        if !batch.operations.is_empty() {
            let mut ended: Vec<_> = self.operations.all().filter(|it| !it.is_open()).collect();
            ended.sort_by_key(|it| it.since);
            // The newest number stays, so that none is used twice.
            let newest = self.operations.all().next_back().map(|it| it.id);
            let old = ended.iter().rev().skip(ENDED_ONES_KEPT).filter(|it| Some(it.id) != newest);
            batch.operations.extend(old.map(|it| (it.id, None)));
        }
    }
}
