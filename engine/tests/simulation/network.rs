//! One stream for each agent. It is ordered and a loss breaks it, which each end notices in its own
//! time. Orders may also come twice, or late from a stream that is gone.

use drover_engine::Time;
use drover_engine::message::{Order, Report};
use drover_spec::Digest;

use crate::scenario::Flaw;
use crate::sim::{Event, Sim};

/// The longest that the coordinator takes a dead stream for a live one.
pub const KEEPALIVE: i64 = 10_000;

#[derive(Clone, Default)]
pub struct Link {
    pub cut_until: Time,
    stream: Option<u64>,
    dialing: bool,
    reported: Option<Report>,
    /// When the last message arrives; none overtakes it.
    busy_until: Time,
}

impl Link {
    pub fn is_up(&self) -> bool {
        self.stream.is_some()
    }
}

#[derive(Clone, Debug)]
pub enum Message {
    Hello(Report, Digest),
    Report(Report),
    Checked(Digest),
    Check(Digest),
    Order(Order),
}

#[derive(Debug)]
pub enum NetworkEvent {
    Dial,
    Arrive(u64, Message),
    LateOrder(Order),
    NoticeBreak(u64),
}

impl Sim {
    pub fn on_network(&mut self, node: usize, event: NetworkEvent) {
        match event {
            NetworkEvent::Dial => self.dial(node),
            NetworkEvent::Arrive(stream, _) if self.links[node].stream != Some(stream) => {}
            NetworkEvent::Arrive(stream, message) => match message {
                Message::Hello(report, confirmed) => self.on_hello(node, stream, report, confirmed),
                Message::Report(report) => self.on_report(node, report),
                Message::Checked(config) => self.on_checked(node, config),
                Message::Check(config) => self.send(node, stream, Message::Checked(config)),
                Message::Order(order) => self.turn_agent(node, Some(order)),
            },
            NetworkEvent::LateOrder(order) => {
                self.count("late order");
                self.turn_agent(node, Some(order));
            }
            NetworkEvent::NoticeBreak(stream) => self.on_disconnect(node, stream),
        }
    }

    pub fn send(&mut self, node: usize, stream: u64, message: Message) {
        if self.links[node].stream != Some(stream) {
            return;
        }
        if let Message::Order(order) = &message
            && self.stormy
            && self.one_in(8)
        {
            self.after(0..=30_000, Event::Network(node, NetworkEvent::LateOrder(order.clone())));
        }
        if self.stormy && self.one_in(60) {
            self.record(Some(node), "lost message");
            return self.break_stream(node);
        }
        let slow = self.stormy && self.one_in(20);
        let moment = self.moment_in(if slow { 0..=2_000 } else { 1..=30 });
        let moment = moment.max(self.links[node].busy_until);
        self.links[node].busy_until = moment;
        self.at(moment, Event::Network(node, NetworkEvent::Arrive(stream, message)));
    }

    pub fn send_report(&mut self, node: usize) {
        let (link, report) = (&mut self.links[node], self.hosts[node].report());
        if let Some(stream) = link.stream.filter(|_| link.reported.as_ref() != Some(&report)) {
            link.reported = Some(report.clone());
            self.send(node, stream, Message::Report(report));
        }
    }

    pub fn break_stream(&mut self, node: usize) {
        if let Some(stream) = self.links[node].stream.take() {
            let silence = if self.rng.bool() { 0..=50 } else { 0..=KEEPALIVE };
            self.after(silence, Event::Network(node, NetworkEvent::NoticeBreak(stream)));
            self.dial_soon(node);
        }
    }

    pub fn dial_soon(&mut self, node: usize) {
        if !std::mem::replace(&mut self.links[node].dialing, true) {
            self.after(100..=6_000, Event::Network(node, NetworkEvent::Dial));
        }
    }

    fn dial(&mut self, node: usize) {
        self.links[node].dialing = false;
        if !self.hosts[node].agent_runs {
            return;
        }
        let cut_off = self.hosts[node].candidate.is_some_and(|it| it.flaw == Some(Flaw::CutsOff));
        if self.coordinator.is_none() || cut_off || self.now < self.links[node].cut_until {
            return self.dial_soon(node);
        }
        let (stream, host) = (self.new_id(), &self.hosts[node]);
        let (link, report) = (&mut self.links[node], host.report());
        (link.stream, link.reported, link.busy_until) =
            (Some(stream), Some(report.clone()), self.now);
        self.send(node, stream, Message::Hello(report, host.ledger.confirmed.config));
    }
}
