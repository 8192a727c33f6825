//! Which listed machine is which, and whether it has been installed.

use drover_proto::now;
use drover_spec::{Mac, MountSource, Pool};

use super::Fleet;
use super::batch::Batch;
use crate::boot::decide::{Claim, Machine, hardware_keys};
use crate::boot::image::Image;
use crate::error::Error;

impl Fleet {
    pub fn pool_named(&self, name: &str) -> Result<&Pool, Error> {
        self.governing_spec().and_then(|spec| spec.pool(name)).ok_or_else(|| {
            Error::Refused(format!("the spec has no pool named {name:?}; apply one that has"))
        })
    }

    /// For user data, which others may read. So one that needs a password is left out.
    pub fn open_proxy(&self, pool: &str) -> Option<String> {
        let spec = self
            .supplied_spec()
            .filter(|it| it.pool(pool).is_some())
            .or(self.governing_spec().map(|it| &**it))?;
        let pool = spec.pools.iter().position(|it| it.name == pool)?;
        let config = spec.config(drover_spec::Placement { pool, listed: None });
        config.proxy().filter(|it| it.credentials.is_none()).map(|it| it.url.clone())
    }

    pub fn machine(&self, name: &str) -> Machine {
        self.machines().get(name).cloned().unwrap_or_default()
    }

    /// As far as Drover knows.
    pub fn is_installed(&self, name: &str) -> bool {
        let is_marked =
            |(owner, key): (&str, String)| owner == name && self.machines().contains_key(&key);
        self.nodes.contains_key(name)
            || self.machine(name).installed
            || self.hardware().any(is_marked)
            || self.listed_mac(name).is_some_and(|mac| self.has_installed(&Claim::of(mac)))
    }

    fn listed_mac(&self, name: &str) -> Option<Mac> {
        let listed = self.governing_spec().and_then(|spec| spec.machines().find(|it| it.1 == name));
        listed.map_or(self.machine(name).approved.map(|it| it.0), |it| it.2)
    }

    /// Why a machine that is known only by its serial number may be another than `name`.
    pub fn doubt(&self, name: &str, claim: &Claim) -> Option<String> {
        let listed = self.listed_mac(name);
        let mac = claim.mac.to_string();
        let reported = self.nodes.get(name).map_or(&[][..], |it| &it.record.facts.macs);
        if listed == Some(claim.mac) || reported.contains(&mac) {
            return None;
        }
        let is_another = listed.is_some()
            || !reported.is_empty()
            || self.nodes.values().any(|it| it.record.facts.macs.contains(&mac));
        (is_another || self.observed.lobby.twin(claim, now()).is_some()).then(|| {
            format!("it has the serial of {name}, and may be another machine; if it is {name}, give that node the `mac` {mac} in the spec")
        })
    }

    /// The image as `name` gets it, unless it might erase the wrong disk.
    pub fn image_for(
        &self,
        mut image: Image,
        name: &str,
        machine: &Machine,
    ) -> Result<Image, Error> {
        let listed = self.governing_spec().and_then(|spec| spec.install_disk(name));
        let erased = image.aim_at(name, machine.disk.as_deref().or(listed))?;
        let have = self
            .nodes
            .get(name)
            .map(|it| self.config(it.record.state.have.config))
            .unwrap_or_default();
        let former = self.former().get(name).map_or(&[][..], |it| it.disks.at(u64::MAX));
        let chosen = have.disks.iter().chain(former).filter(|it| !it.retired);
        let mut data =
            chosen.map(|it| (it.name(), &it.mount)).chain(have.mounts.iter().filter_map(|it| {
                match &it.source {
                    MountSource::Device { device, .. } => {
                        Some((device.strip_prefix("/dev/disk/by-id/")?, &it.path))
                    }
                    _ => None,
                }
            }));
        match data.find(|(disk, _)| erased.iter().any(|it| it.contains(disk) || disk.contains(it)))
        {
            Some((disk, mount)) => Err(Error::Refused(format!(
                "the installer would erase {disk}, which holds {mount} of {name}; name its system's disk"
            ))),
            None => Ok(image),
        }
    }

    /// The name and the hardware keys of every machine that is listed or approved.
    fn hardware(&self) -> impl Iterator<Item = (&str, String)> {
        let listed = self.specs().values().flat_map(|spec| spec.machines());
        let approved = (self.machines().iter())
            .filter_map(|(name, it)| Some((name.as_str(), Some(it.approved.as_ref()?.0), None)));
        (listed.map(|(_, name, mac, serial)| (name, mac, serial)).chain(approved))
            .flat_map(|(name, mac, serial)| hardware_keys(mac, serial).map(move |key| (name, key)))
    }

    pub fn mark_installed(&self, keys: impl Iterator<Item = String>, batch: &mut Batch) {
        let new = keys.filter(|key| !self.machines().contains_key(key));
        let installed = Machine { installed: true, ..Machine::default() };
        batch.machines.extend(new.map(|key| (key, Some(installed.clone()))));
    }

    /// For a new spec, which may give a machine that is in use another name.
    pub fn keep_enrolled_hardware(&self, batch: &mut Batch) {
        let enrolled = self.hardware().filter(|(name, _)| self.nodes.contains_key(*name));
        self.mark_installed(enrolled.map(|(_, key)| key), batch);
    }

    /// After a restore, any known machine may have been installed since the backup.
    pub fn keep_all_hardware(&self, batch: &mut Batch) {
        self.mark_installed(self.hardware().map(|(_, key)| key), batch);
        let requested = self
            .machines()
            .iter()
            .filter(|(_, it)| it.reinstall_until.or(it.install_until).is_some());
        batch.machines.extend(requested.map(|(name, machine)| {
            (
                name.clone(),
                Some(Machine { install_until: None, reinstall_until: None, ..machine.clone() }),
            )
        }));
    }

    /// For a node that is removed, or its next boot would reinstall it.
    pub fn keep_installed(&self, name: &str, batch: &mut Batch) {
        let macs = self.nodes.get(name).into_iter().flat_map(|it| &it.record.facts.macs);
        let reported: Vec<_> = macs.flat_map(|it| hardware_keys(it.parse().ok(), None)).collect();
        let own = self.hardware().filter(|(owner, key)| *owner == name || reported.contains(key));
        self.mark_installed(own.map(|(_, key)| key), batch);
    }

    /// Takes back a machine's approval and its token.
    pub fn disown_machine(&self, name: &str, batch: &mut Batch) {
        if self.nodes.contains_key(name) {
            self.keep_installed(name, batch);
        }
        batch.tokens.extend(self.machine(name).token.map(|token| (token, None)));
        batch.machines.extend(self.machines().contains_key(name).then(|| (name.to_owned(), None)));
    }

    pub fn has_installed(&self, claim: &Claim) -> bool {
        let mac = claim.mac.to_string();
        hardware_keys(Some(claim.mac), claim.serial.as_ref())
            .any(|it| self.machines().contains_key(&it))
            || self.nodes.values().any(|node| node.record.facts.macs.contains(&mac))
    }
}
