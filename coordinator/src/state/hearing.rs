//! Takes in what an agent says on its stream.

use std::time::Duration;

use drover_engine::message::Report;
use drover_proto::now;
use drover_proto::v1::{self, from_agent::Message};

use super::batch::Batch;
use super::facts::tidy;
use super::records::NodeRecord;
use super::session::Session;
use super::{Fleet, allowance};

/// What is left to do after a message.
pub struct Heard {
    pub to_store: Option<Batch>,
    /// The planner should look.
    pub is_news: bool,
    /// Before the next message is read.
    pub pause: Duration,
}

impl Fleet {
    /// Ends the node's earlier stream. `report` is the one in `hello`.
    pub fn begin_session(&mut self, session: Session, report: Report, hello: v1::Hello) {
        let name = hello.node;
        let Some(node) = self.nodes.get_mut(&name) else { return };
        node.disconnect();
        node.session = Some(session);
        node.has_connected = true;
        node.seen.followed_a_crash = hello.followed_a_crash;
        node.set_report(report);
        node.storage.hardware = None;
        if node.take_remarks(hello.report.unwrap_or_default()) || node.storage.keys_due {
            self.refresh(&name);
        }
    }

    /// No `message` is the end of the stream. Returns `None` if that session is over.
    pub fn hear(&mut self, name: &str, id: u64, message: Option<v1::FromAgent>) -> Option<Heard> {
        let node = self.nodes.get_mut(name)?;
        let session = node.session.as_mut().filter(|session| session.id() == id)?;
        let mut to_store = None::<Batch>;
        let mut needs_refresh = false;
        let mut is_news = true;
        match message.map(|message| message.message) {
            None => node.disconnect(),
            Some(Some(Message::Report(wire))) => match Report::try_from(&wire) {
                Ok(report) => {
                    node.set_report(report);
                    needs_refresh = node.take_remarks(wire);
                }
                Err(_) => node.disconnect(),
            },
            Some(Some(Message::Checked(result))) => {
                let is_awaited = session.answer(result, &mut self.observed.last_check);
                is_news = node.seen.assessment.take().is_some() || is_awaited;
            }
            Some(Some(Message::ErrandDone(result))) => session.end_errand(result),
            Some(Some(Message::Pong(_))) => session.end_ping(),
            Some(Some(Message::Notice(text))) => {
                to_store.insert(Batch::default()).warn("agent", name, &text);
            }
            Some(Some(Message::Facts(facts))) => {
                node.storage.hardware = None;
                let record = NodeRecord { facts: tidy(facts), ..node.record.clone() };
                to_store.insert(Batch::default()).nodes.push((name.to_owned(), Some(record)));
            }
            Some(Some(Message::Hello(_)) | None) => {}
        }
        node.session.as_ref()?;
        let cost = if to_store.is_some() { allowance::WRITE } else { allowance::MESSAGE };
        let pause = node.allowance.spend(cost, now());
        if needs_refresh {
            self.refresh(name);
        }
        Some(Heard { to_store, is_news, pause })
    }
}
