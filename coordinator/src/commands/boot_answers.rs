//! Acts on what [`decide`](crate::boot::decide) says.

use std::net::IpAddr;
use std::time::Duration;

use drover_proto::now;
use drover_proto::text::error_chain;
use drover_proto::token::{SECRET_BYTES, Token};
use drover_spec::Digest;
use serde_json::json;

use crate::boot::decide::{Claim, Identity, Machine, Verdict, hardware_keys, identify, verdict};
use crate::boot::image::Image;
use crate::boot::lobby::Hold;
use crate::boot::{ipxe, user_data};
use crate::error::Error;
use crate::state::batch::Batch;
use crate::state::records::TokenRecord;
use crate::state::{DROVER, Fleet};
use crate::term::Coordinator;
use crate::trust::pki;

/// An installer gets the token when it starts, and the system that it installs uses it.
const TOKEN_LIFE: Duration = Duration::from_secs(2 * 3600);

enum Answer {
    Boot { name: String, pool: String, image: Image, replace: bool },
    Disk,
    Wait { hold: Hold, try_disk: bool },
}

impl Coordinator {
    fn answer(&self, fleet: &Fleet, claim: &Claim) -> Answer {
        let spec = fleet.governing_spec().map(|spec| &**spec);
        let wait = |why| Answer::Wait { hold: Hold::Because(why), try_disk: true };
        let (name, pool) = match identify(spec, fleet.machines(), claim) {
            Identity::Known { name, pool } => (name, pool),
            Identity::Unknown => return Answer::Wait { hold: Hold::Unapproved, try_disk: true },
            Identity::Both(first, second) => {
                return wait(format!("it matches both {first} and {second}; correct the spec"));
            }
        };
        let image = Image::of(&self.site.images, pool, claim.cpu);
        let diskless = image.as_ref().is_ok_and(|image| image.diskless);
        let mut machine = fleet.machine(name);
        machine.installed |= fleet.has_installed(claim);
        match (verdict(&machine, fleet.nodes().contains_key(name), diskless, now()), image) {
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
    pub async fn boot_script(
        &self,
        claim: Claim,
        peer: IpAddr,
        host: &str,
    ) -> Result<String, Error> {
        let agents = self.site.agents.for_machine(claim.cpu.machine()).await;
        let mut fleet = self.fleet.lock().await;
        let (hold, try_disk) = match (self.answer(&fleet, &claim), agents) {
            (Answer::Wait { hold, try_disk }, _) => (hold, try_disk),
            (Answer::Disk, _) => {
                fleet.lobby_mut().leave(claim.mac);
                return Ok(ipxe::disk());
            }
            (Answer::Boot { .. }, Err(error)) => (Hold::Because(error_chain(&error)), true),
            (Answer::Boot { name, image, .. }, Ok(_)) => {
                let secret = hex::encode(pki::random::<SECRET_BYTES>()?);
                if fleet.lobby_mut().issue(&name, &secret, claim.clone(), now()) {
                    fleet.lobby_mut().leave(claim.mac);
                    return Ok(ipxe::boot(host, &image, &secret));
                }
                (Hold::Because(format!("{name} has only just booted")), false)
            }
        };
        fleet.lobby_mut().wait(claim, peer, hold, now());
        Ok(ipxe::wait(try_disk))
    }

    /// JSON, which is YAML in which no name can be taken for a number or a boolean.
    pub async fn seed_meta_data(&self, secret: &str) -> Option<String> {
        let (name, _) = self.fleet.read().await.lobby().holder(secret, now())?;
        Some(json!({"instance-id": format!("drover-{name}"), "local-hostname": name}).to_string())
    }

    /// Works once for each seed, whose URL every user of the machine can read in `/proc/cmdline`.
    pub async fn seed_user_data(
        &self,
        secret: &str,
        peer: IpAddr,
    ) -> Result<Option<String>, Error> {
        let agents = self.site.agents.current().await?;
        let mut fleet = self.fleet.lock().await;
        let Some((holder, claim)) = fleet.lobby().holder(secret, now()) else {
            return Ok(None);
        };
        // The spec may have changed since the script was sent, or the node may have enrolled.
        let (name, pool, image, replace) = match self.answer(&fleet, &claim) {
            Answer::Boot { name, pool, image, replace } if name == holder => {
                (name, pool, image, replace)
            }
            _ => return Ok(None),
        };
        let secret = hex::encode(pki::random::<SECRET_BYTES>()?);
        let digest = Digest::of(secret.as_bytes());
        let (before, proxy) = (fleet.machine(&name), fleet.open_proxy(&pool));
        let token = Token { ca: self.authority().presented, secret };
        let node = Some(name.clone());
        let expires = now() + TOKEN_LIFE;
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
        let ran_diskless = image.diskless;
        let issued = Some(digest);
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
        fleet.lobby_mut().spend(&name);
        let config =
            user_data::cloud_config(&self.site.server, &token.reveal(), Some(&name), agents, proxy);
        let config = match image.autoinstall {
            Some(autoinstall) => user_data::within_autoinstall(autoinstall, config),
            None => config.into(),
        };
        Ok(Some(format!("{}{config:#}\n", user_data::HEADER)))
    }
}
