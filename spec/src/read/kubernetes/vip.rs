//! The API's virtual address, and the routers that it is announced to.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::keys;
use crate::kubernetes::{Bgp, Peer, Vip};
use crate::read::pools::parse_cidr;
use crate::reader::Reader;
use crate::tree::Node;
use crate::value::{ValueError, invalid, parse_int, parse_ip, parse_timeout};

/// A router drops a dead node's route after this.
const HOLD_SECONDS: u64 = 6;

impl Reader<'_> {
    pub(super) fn vip(&mut self, node: &Node) -> Option<Vip> {
        let (address, record) = self.short_or_long(node, "`vip`", &keys::VIP)?;
        let address = self.parse(address, "`vip`", parse_ip)?;
        let last_byte = match address {
            IpAddr::V4(address) => address.octets()[3],
            IpAddr::V6(address) => address.octets()[15],
        };
        let mut vip = Vip { address, interface: None, router_id: last_byte.max(1), bgp: None };
        let Some(record) = record else { return Some(vip) };
        vip.interface = self.optional(&record, "interface", |it| super::parse_path(it, "._-"));
        let id = self.optional(&record, "routerId", |it| parse_int(it, 1, 255));
        vip.router_id = id.and_then(|it| it.try_into().ok()).unwrap_or(vip.router_id);
        vip.bgp = record.get("bgp").and_then(|it| self.bgp(it, address));
        Some(vip)
    }

    fn bgp(&mut self, node: &Node, announced: IpAddr) -> Option<Bgp> {
        let record = self.record(node, "`bgp`", &keys::BGP)?;
        let asn = self.required(&record, "asn", parse_asn);
        let hold_seconds = self.optional(&record, "holdTime", parse_hold_time);
        let written = self.require(&record, "peers")?;
        self.check_size(written, "`peers`")?;
        let entries = self.list(Some(written), "`peers`");
        if entries.is_empty() {
            return self.fail(written.span, "`peers` is empty", "list at least one router");
        }
        let mut peers = Vec::<Peer>::new();
        for entry in entries {
            let Some(peer) = self.peer(entry) else { continue };
            let address = peer.address;
            if address.is_ipv4() != announced.is_ipv4() {
                let message = format!("the peer {address} is not of the `vip`'s family");
                self.error(entry.span, message, "give its address of that family");
            } else if peers.iter().any(|it| it.address == address) {
                self.error(entry.span, format!("the peer {address} comes twice"), "keep one");
            }
            peers.push(peer);
        }
        peers.sort_by_key(|it| it.address);
        Some(Bgp { asn: asn?, peers, hold_seconds: hold_seconds.unwrap_or(HOLD_SECONDS) })
    }

    fn peer(&mut self, node: &Node) -> Option<Peer> {
        let record = self.record(node, "a peer", &keys::PEER)?;
        let address = self.required(&record, "address", parse_ip);
        let asn = self.required(&record, "asn", parse_asn);
        let password = self.secret(&record, "password");
        let nodes = self.each(&record, "nodes", parse_address_or_range);
        Some(Peer { address: address?, asn: asn?, password, nodes })
    }
}

fn parse_asn(text: &str) -> Result<u32, ValueError> {
    let help = "write one number from 1 to 4294967294, such as 65001";
    let number = text.parse().ok().filter(|it| (1..u32::MAX).contains(it));
    number.ok_or_else(|| invalid(text, "the number of an autonomous system", help))
}

fn parse_hold_time(text: &str) -> Result<u64, ValueError> {
    let seconds = Some(parse_timeout(text)?.as_secs()).filter(|it| (3..=3600).contains(it));
    seconds.ok_or_else(|| invalid(text, "a hold time", "write one from 3s to 1h"))
}

fn parse_address_or_range(text: &str) -> Result<IpNet, ValueError> {
    text.parse::<IpAddr>().map(IpNet::from).or_else(|_| parse_cidr(text))
}
