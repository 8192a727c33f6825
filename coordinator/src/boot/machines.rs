//! Acts on what [`decide`](super::decide) says.

use std::net::IpAddr;
use std::time::Duration;

use drover_proto::now;
use drover_proto::text::error_chain;
use drover_proto::token::{SECRET_BYTES, Token};
use drover_spec::{Digest, Mac, MountSource, Pool};
use serde_json::json;

use super::decide::{Claim, Identity, Machine, Verdict, hardware_keys, identify, verdict};
use super::image::Image;
use super::lobby::Hold;
use super::{ipxe, user_data};
use crate::fleet::records::TokenRecord;
use crate::fleet::{Batch, DROVER, Fleet};
use crate::{Coordinator, Error, pki};

/// An installer gets the token when it starts, and the system that it installs uses it.
const TOKEN_LIFE: Duration = Duration::from_secs(2 * 3600);

enum Answer {
    Boot { name: String, pool: String, image: Image, replace: bool },
    Disk,
    Wait { hold: Hold, try_disk: bool },
}

impl Fleet {
    pub fn pool_named(&self, name: &str) -> Result<&Pool, Error> {
        self.governing_spec().and_then(|spec| spec.pool(name)).ok_or_else(|| {
            Error::Refused(format!("the spec has no pool named {name:?}; apply one that has"))
        })
    }

    pub(super) fn machine(&self, name: &str) -> Machine {
        self.machines.get(name).cloned().unwrap_or_default()
    }

    /// As far as Drover knows.
    pub(super) fn is_installed(&self, name: &str) -> bool {
        let is_marked =
            |(owner, key): (&str, String)| owner == name && self.machines.contains_key(&key);
        self.nodes.contains_key(name)
            || self.machine(name).installed
            || self.hardware().any(is_marked)
            || self
                .listed_mac(name)
                .is_some_and(|mac| self.has_installed(&Claim { mac, serial: None }))
    }

    fn listed_mac(&self, name: &str) -> Option<Mac> {
        let listed = self.governing_spec().and_then(|spec| spec.machines().find(|it| it.1 == name));
        listed.map_or(self.machine(name).approved.map(|it| it.0), |it| it.2)
    }

    /// Why a machine that is known only by its serial number may be another than `name`.
    fn doubt(&self, name: &str, claim: &Claim) -> Option<String> {
        let (listed, mac) = (self.listed_mac(name), claim.mac.to_string());
        let reported = self.nodes.get(name).map_or(&[][..], |it| &it.record.facts.macs);
        if listed == Some(claim.mac) || reported.contains(&mac) {
            return None;
        }
        let is_another = listed.is_some()
            || !reported.is_empty()
            || self.nodes.values().any(|it| it.record.facts.macs.contains(&mac));
        (is_another || self.lobby.twin(claim, now()).is_some()).then(|| {
            format!("it has the serial of {name}, and may be another machine; if it is {name}, give that node the `mac` {mac} in the spec")
        })
    }

    /// The image as `name` gets it, unless it might erase the wrong disk.
    pub(super) fn image_for(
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
        let former = self.former.get(name).map_or(&[][..], |it| it.disks.at(u64::MAX));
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
        let listed = self.specs.values().flat_map(|spec| spec.machines());
        let approved = (self.machines.iter())
            .filter_map(|(name, it)| Some((name.as_str(), Some(it.approved.as_ref()?.0), None)));
        (listed.map(|(_, name, mac, serial)| (name, mac, serial)).chain(approved))
            .flat_map(|(name, mac, serial)| hardware_keys(mac, serial).map(move |key| (name, key)))
    }

    fn mark_installed(&self, keys: impl Iterator<Item = String>, batch: &mut Batch) {
        let new = keys.filter(|key| !self.machines.contains_key(key));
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
            .machines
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
        batch.machines.extend(self.machines.contains_key(name).then(|| (name.to_owned(), None)));
    }

    pub(super) fn has_installed(&self, claim: &Claim) -> bool {
        let mac = claim.mac.to_string();
        hardware_keys(Some(claim.mac), claim.serial.as_ref())
            .any(|it| self.machines.contains_key(&it))
            || self.nodes.values().any(|node| node.record.facts.macs.contains(&mac))
    }
}

impl Coordinator {
    fn answer(&self, fleet: &Fleet, claim: &Claim) -> Answer {
        let spec = fleet.governing_spec().map(|spec| &**spec);
        let wait = |why| Answer::Wait { hold: Hold::Because(why), try_disk: true };
        let (name, pool) = match identify(spec, &fleet.machines, claim) {
            Identity::Known { name, pool } => (name, pool),
            Identity::Unknown => return Answer::Wait { hold: Hold::Unapproved, try_disk: true },
            Identity::Both(first, second) => {
                return wait(format!("it matches both {first} and {second}; correct the spec"));
            }
        };
        let image = Image::of(&self.site.images, pool);
        let diskless = image.as_ref().is_ok_and(|image| image.diskless);
        let mut machine = fleet.machine(name);
        machine.installed |= fleet.has_installed(claim);
        match (verdict(&machine, fleet.nodes.contains_key(name), diskless, now()), image) {
            (Verdict::Disk, _) => Answer::Disk,
            (Verdict::StillEnrolled, _) => Answer::Wait {
                hold: Hold::Because(format!(
                    "{name} is still enrolled; if it has rebooted, run `drover node reinstall {name}`"
                )),
                try_disk: false,
            },
            (Verdict::Unrequested, _) => {
                wait(format!("it is {name}; to install it, run `drover node approve {name}`"))
            }
            (Verdict::Boot { .. }, _) if let Some(doubt) = fleet.doubt(name, claim) => wait(doubt),
            (Verdict::Boot { replace }, image) => match image
                .and_then(|it| fleet.image_for(it, name, &machine))
            {
                Ok(image) => {
                    Answer::Boot { name: name.to_owned(), pool: pool.to_owned(), image, replace }
                }
                Err(error) => wait(error_chain(&error)),
            },
        }
    }

    /// `host` is where the machine reached the boot service.
    pub(super) async fn boot_script(
        &self,
        claim: Claim,
        peer: IpAddr,
        host: &str,
    ) -> Result<String, Error> {
        let agents = self.site.agents.current().await;
        let mut fleet = self.fleet.lock().await;
        let (hold, try_disk) = match (self.answer(&fleet, &claim), agents) {
            (Answer::Wait { hold, try_disk }, _) => (hold, try_disk),
            (Answer::Disk, _) => {
                fleet.lobby.leave(claim.mac);
                return Ok(ipxe::disk());
            }
            (Answer::Boot { .. }, Err(error)) => (Hold::Because(error_chain(&error)), true),
            (Answer::Boot { name, image, .. }, Ok(_)) => {
                let secret = hex::encode(pki::random::<SECRET_BYTES>()?);
                if fleet.lobby.issue(&name, &secret, claim.clone(), now()) {
                    fleet.lobby.leave(claim.mac);
                    return Ok(ipxe::boot(host, &image, &secret));
                }
                (Hold::Because(format!("{name} has only just booted")), false)
            }
        };
        fleet.lobby.wait(claim, peer, hold, now());
        Ok(ipxe::wait(try_disk))
    }

    /// JSON, which is YAML in which no name can be taken for a number or a boolean.
    pub(super) async fn seed_meta_data(&self, secret: &str) -> Option<String> {
        let (name, _) = self.fleet.lock().await.lobby.holder(secret, now())?;
        Some(json!({"instance-id": format!("drover-{name}"), "local-hostname": name}).to_string())
    }

    /// Works once for each seed, whose URL every user of the machine can read in `/proc/cmdline`.
    pub(super) async fn seed_user_data(
        &self,
        secret: &str,
        peer: IpAddr,
    ) -> Result<Option<String>, Error> {
        let agents = self.site.agents.current().await?;
        let mut fleet = self.fleet.lock().await;
        let Some((holder, claim)) = fleet.lobby.holder(secret, now()) else { return Ok(None) };
        // The spec may have changed since the script was sent, or the node may have enrolled.
        let (name, pool, image, replace) = match self.answer(&fleet, &claim) {
            Answer::Boot { name, pool, image, replace } if name == holder => {
                (name, pool, image, replace)
            }
            _ => return Ok(None),
        };
        let secret = hex::encode(pki::random::<SECRET_BYTES>()?);
        let (digest, before) = (Digest::of(secret.as_bytes()), fleet.machine(&name));
        let token = Token { ca: self.authority().presented, secret };
        let (node, expires) = (Some(name.clone()), now() + TOKEN_LIFE);
        let mut batch = Batch::default();
        batch.tokens.extend(before.token.map(|old| (old, None)));
        let record = TokenRecord {
            pool: Some(pool),
            node,
            replace,
            expires,
            uses_left: 1,
            is_for_seed: true,
            ..TokenRecord::default()
        };
        batch.tokens.push((digest, Some(record)));
        let installed = before.installed || !image.diskless;
        let (ran_diskless, issued) = (image.diskless, Some(digest));
        let machine = Machine {
            installed,
            ran_diskless,
            install_until: None,
            reinstall_until: None,
            token: issued,
            ..before
        };
        if !image.diskless {
            // Not the serial number that it claims: some makers give every board the same.
            fleet.mark_installed(hardware_keys(Some(claim.mac), None), &mut batch);
            fleet.keep_installed(&name, &mut batch);
        }
        batch.machines.push((name.clone(), Some(machine)));
        let message =
            format!("booted the image {} and took its token ({} at {peer})", image.name, claim.mac);
        batch.note(DROVER, &name, &message);
        fleet.commit(batch).await?;
        fleet.lobby.spend(&name);
        let config =
            user_data::cloud_config(&self.site.server, &token.reveal(), Some(&name), agents);
        let config = match image.autoinstall {
            Some(autoinstall) => user_data::within_autoinstall(autoinstall, config),
            None => config.into(),
        };
        Ok(Some(format!("{}{config:#}\n", user_data::HEADER)))
    }
}
