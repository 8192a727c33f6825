//! What a node says of itself.

use drover_proto::text::one_line;
use drover_proto::v1;

const MAX_LISTED: usize = 256;

/// Facts are a node's own claims, and end up in terminals.
pub fn tidy(mut facts: v1::Facts) -> v1::Facts {
    facts.addresses.truncate(MAX_LISTED);
    facts.macs.truncate(MAX_LISTED);
    facts.disks.truncate(MAX_LISTED);
    let v1::Facts {
        hostname,
        machine_id,
        os,
        kernel,
        architecture,
        kubelet_version,
        agent_version,
        addresses,
        macs,
        disks,
        ..
    } = &mut facts;
    let of_disks = disks.iter_mut().flat_map(|disk| {
        [&mut disk.name, &mut disk.model, &mut disk.serial, &mut disk.wwid, &mut disk.unique]
    });
    let texts = [hostname, machine_id, os, kernel, architecture, kubelet_version, agent_version];
    for text in texts.into_iter().chain(addresses).chain(macs).chain(of_disks) {
        *text = one_line(text).chars().take(MAX_LISTED).collect();
    }
    facts
}
