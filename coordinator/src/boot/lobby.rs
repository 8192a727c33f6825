//! The machines that wait, and the seeds of those that are booting. Anyone can add to these, so
//! they are bounded and never stored.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use drover_engine::Time;
use drover_proto::text::timestamp;
use drover_proto::v1;
use drover_spec::{Digest, Mac};

use super::decide::Claim;

const MAX_WAITING: usize = 256;
const MAX_PER_ADDRESS: usize = 8;
/// A machine that waits asks every ten seconds.
const FORGET_AFTER: Duration = Duration::from_secs(600);
/// Long enough to load an installer's ISO over a slow link.
const SEED_LIFE: Duration = Duration::from_secs(30 * 60);
/// Each seed that is used costs a write to the store.
const SEED_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Lobby {
    waiting: BTreeMap<Mac, Waiter>,
    /// By node, so there is at most one for each machine that an admin has named.
    seeds: HashMap<String, Seed>,
}

struct Waiter {
    claim: Claim,
    address: IpAddr,
    hold: Hold,
    since: Time,
    seen: Time,
}

pub enum Hold {
    Unapproved,
    Because(String),
}

struct Seed {
    secret: Digest,
    claim: Claim,
    issued: Time,
    used: bool,
}

impl Lobby {
    /// A flood from one address pushes out only its own entries.
    pub fn wait(&mut self, claim: Claim, address: IpAddr, hold: Hold, now: Time) {
        self.waiting.retain(|_, it| now.since(it.seen) < FORGET_AFTER);
        let since = self.waiting.remove(&claim.mac).map_or(now, |it| it.since);
        let crowded =
            self.waiting.values().filter(|it| it.address == address).count() >= MAX_PER_ADDRESS;
        if crowded || self.waiting.len() >= MAX_WAITING {
            let rivals = self.waiting.values().filter(|it| !crowded || it.address == address);
            if let Some(oldest) = rivals.min_by_key(|it| it.seen).map(|it| it.claim.mac) {
                self.waiting.remove(&oldest);
            }
        }
        self.waiting.insert(claim.mac, Waiter { claim, address, hold, since, seen: now });
    }

    /// Another machine that waits with the same serial number.
    pub fn twin(&self, claim: &Claim, now: Time) -> Option<Mac> {
        let is_twin = |it: &&Waiter| {
            it.claim.serial == claim.serial
                && it.claim.mac != claim.mac
                && now.since(it.seen) < FORGET_AFTER
        };
        self.waiting.values().find(is_twin).map(|it| it.claim.mac)
    }

    pub fn leave(&mut self, mac: Mac) {
        self.waiting.remove(&mac);
    }

    pub fn views(&self, now: Time) -> impl Iterator<Item = v1::Node> {
        let present = self.waiting.values().filter(move |it| now.since(it.seen) < FORGET_AFTER);
        present.map(|Waiter { claim: Claim { mac, serial, .. }, address, hold, since, .. }| {
            let serial = serial.as_ref().map(|it| format!(", serial {it}")).unwrap_or_default();
            let (phase, why) = match hold {
                Hold::Unapproved => {
                    ("unapproved", format!("run `drover node approve {mac} --pool POOL`"))
                }
                Hold::Because(why) => ("booting", why.clone()),
            };
            v1::Node {
                name: mac.to_string(),
                phase: phase.into(),
                message: format!("waits at {address} since {}{serial}; {why}", timestamp(*since)),
                ..v1::Node::default()
            }
        })
    }

    /// Replaces the node's seed. False if its last one is too fresh for that.
    pub fn issue(&mut self, node: &str, secret: &str, claim: Claim, now: Time) -> bool {
        self.seeds.retain(|_, seed| now.since(seed.issued) < SEED_LIFE);
        if self.seeds.get(node).is_some_and(|it| it.used && now.since(it.issued) < SEED_PAUSE) {
            return false;
        }
        let secret = Digest::of(secret.as_bytes());
        self.seeds.insert(node.to_owned(), Seed { secret, claim, issued: now, used: false });
        true
    }

    pub fn withdraw(&mut self, node: &str) {
        self.seeds.remove(node);
    }

    /// Whom a seed is for, unless it has been used or has expired.
    pub fn holder(&self, secret: &str, now: Time) -> Option<(String, Claim)> {
        let secret = Digest::of(secret.as_bytes());
        let (node, seed) = self.seeds.iter().find(|(_, seed)| seed.secret == secret)?;
        (!seed.used && now.since(seed.issued) < SEED_LIFE)
            .then(|| (node.clone(), seed.claim.clone()))
    }

    pub fn spend(&mut self, node: &str) {
        self.seeds.entry(node.to_owned()).and_modify(|seed| seed.used = true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(number: u16) -> Claim {
        let [high, low] = number.to_be_bytes();
        Claim::of(format!("02:00:00:00:{high:02x}:{low:02x}").parse().unwrap())
    }

    #[test]
    fn a_flood_is_bounded_and_one_address_cannot_push_out_another() {
        let mut lobby = Lobby::default();
        lobby.wait(claim(0), [192, 0, 2, 1].into(), Hold::Unapproved, Time(0));
        for number in 1..1000 {
            lobby.wait(claim(number), [192, 0, 2, 2].into(), Hold::Unapproved, Time(1));
        }
        assert_eq!(lobby.views(Time(1)).count(), 1 + MAX_PER_ADDRESS);
        assert!(lobby.waiting.contains_key(&claim(0).mac));
        for number in 1..1000 {
            lobby.wait(claim(number), [number; 8].into(), Hold::Unapproved, Time(2));
        }
        assert_eq!(lobby.views(Time(2)).count(), MAX_WAITING);
        assert_eq!(lobby.views(Time(2) + FORGET_AFTER).count(), 0);
    }

    #[test]
    fn a_seed_expires() {
        let mut lobby = Lobby::default();
        lobby.issue("n1", "secret", claim(0), Time(0));
        assert!(lobby.holder("secret", Time(1)).is_some());
        assert!(lobby.holder("secret", Time(0) + SEED_LIFE).is_none());
    }
}
