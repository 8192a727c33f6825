//! What a person on call does to one node, with no edit of the spec: hold, drain, resume and logs.

use std::time::Duration;

use drover_engine::estate::Life;
use drover_engine::planner::Hold;
use drover_proto::text::{one_line, timestamp};
use drover_proto::v1::errand::Task;
use drover_proto::{check_hold, now, v1};

use super::operations::require_drainable;
use crate::error::Error;
use crate::state::batch::Batch;
use crate::state::records::DrainOrder;
use crate::term::Coordinator;
use crate::trust::caller::Caller;

const MAX_JOURNAL_LINES: u32 = 10_000;

impl Coordinator {
    pub async fn hold_node(
        &self,
        caller: &Caller,
        request: v1::HoldRequest,
    ) -> Result<String, Error> {
        let name = &request.node;
        let length = check_hold(Duration::from_millis(request.millis));
        let until = now() + length.map_err(|it| Error::Invalid(it.to_string()))?;
        let mut fleet = self.fleet.lock().await;
        let node = fleet.node_for(caller, name)?;
        let mut message = format!("held {name} until {}", timestamp(until));
        let mut batch = Batch::default();
        batch.note(&caller.name, name, &format!("is held until {}", timestamp(until)));
        if !node.is_connected() {
            message +=
                "; its agent is offline and goes on repairing, so run `drover-agent hold` there";
        } else if node.record().state.order().is_some() {
            message += "; the change that is under way there still runs to its end";
        }
        let hold = Hold { until, author: caller.name.clone() };
        fleet.edit_record(&mut batch, name, |it| it.state.hold = Some(hold));
        fleet.commit(batch).await?;
        // Before the answer, so that an edit right after the command is safe.
        if let Some(node) = fleet.node_mut(name) {
            node.tell_agent();
        }
        Ok(message)
    }

    pub async fn drain_node(
        &self,
        caller: &Caller,
        request: v1::DrainRequest,
    ) -> Result<String, Error> {
        let name = &request.node;
        let reason = one_line(request.reason.trim());
        if reason.is_empty() {
            return Err(Error::Invalid(
                "say why with --reason, for whoever finds it drained".into(),
            ));
        }
        let mut fleet = self.fleet.lock().await;
        fleet.node_for(caller, name)?;
        require_drainable(&fleet, name, "so it is left as it is")?;
        let mut batch = Batch::default();
        batch.note(&caller.name, name, &format!("is to be drained: {reason}"));
        let order = DrainOrder { author: caller.name.clone(), reason, time: now() };
        fleet.edit_record(&mut batch, name, |it| it.drain = Some(order.into()));
        fleet.commit(batch).await?;
        Ok(format!("draining {name}; it stays out until `drover node resume {name}`"))
    }

    pub async fn resume_node(&self, caller: &Caller, name: &str) -> Result<String, Error> {
        let mut fleet = self.fleet.lock().await;
        if let Some(made) = fleet
            .made()
            .get(name)
            .filter(|it| it.life == Life::SetAside && caller.pools().is_none())
        {
            let mut batch = Batch::default();
            batch.made.push((name.into(), Some(made.with(Life::Spare))));
            batch.note(&caller.name, name, "is a spare again");
            fleet.commit(batch).await?;
            return Ok(format!("{name} is a spare again, and its pool may install it"));
        }
        let node = fleet.node_for(caller, name)?;
        let is_listed = fleet
            .specs()
            .get(&fleet.rollout().revision)
            .is_some_and(|spec| spec.maintenance.covers(&node.record().identity(name)));
        let remains = if node.seen().own_hold.is_some() {
            Some("it is held on the machine itself; run `drover-agent resume` there")
        } else {
            is_listed.then_some("the spec lists it for maintenance; take it off that list")
        };
        let mut batch = Batch::default();
        fleet.edit_record(&mut batch, name, |it| {
            (it.drain, it.state.hold, it.treated) = (None, None, None)
        });
        if batch.nodes.is_empty() {
            return match remains {
                Some(why) => Err(Error::Refused(format!("{name} is not resumed: {why}"))),
                None => Ok(format!("{name} is neither held nor drained")),
            };
        }
        batch.note(&caller.name, name, "is resumed");
        fleet.commit(batch).await?;
        Ok(format!("resumed {name}{}", remains.map(|it| format!(", but {it}")).unwrap_or_default()))
    }

    pub async fn read_journal(
        &self,
        caller: &Caller,
        request: v1::JournalRequest,
    ) -> Result<v1::Journal, Error> {
        let query = request.query.unwrap_or_default();
        let is_plain = |it: char| it.is_ascii_alphanumeric() || ":_.@-\\".contains(it);
        if !(1..=255).contains(&query.unit.len()) || !query.unit.chars().all(is_plain) {
            return Err(Error::Invalid("name one unit, such as kubelet or containerd".into()));
        } else if !(1..=MAX_JOURNAL_LINES).contains(&query.lines) {
            return Err(Error::Invalid(format!("--tail is 1 to {MAX_JOURNAL_LINES}")));
        }
        self.fleet.read().await.node_for(caller, &request.node)?;
        let answer = self.errand(&request.node, Task::ReadJournal(query)).await?;
        Ok(v1::Journal { lines: answer.journal.iter().map(|it| one_line(it)).collect() })
    }
}
