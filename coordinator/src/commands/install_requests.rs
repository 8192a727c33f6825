//! An admin's requests, which are the only way for a machine to get an installer.

use std::time::Duration;

use drover_proto::text::{some_of, timestamp};
use drover_proto::{now, v1};
use drover_spec::names::check_node_name;
use drover_spec::{Mac, NodeIdentity, check_install_disk};

use crate::boot::decide::{Claim, Identity, Machine, identify};
use crate::boot::image::Image;
use crate::error::Error;
use crate::state::Fleet;
use crate::state::batch::Batch;
use crate::term::Coordinator;

/// A request that was forgotten must not wipe the machine at a reboot months later.
const WINDOW: Duration = Duration::from_secs(3600);

fn invalid(error: impl ToString) -> Error {
    Error::Invalid(error.to_string())
}

impl Fleet {
    /// The name and the pool of every machine that is listed or approved.
    fn known_machines(&self) -> impl Iterator<Item = (&str, &str)> {
        let listed = self.governing_spec().into_iter().flat_map(|spec| spec.machines());
        let approved = self
            .machines()
            .iter()
            .filter_map(|(name, it)| Some((&**name, &*it.approved.as_ref()?.1)));
        listed.map(|(pool, name, ..)| (name, &*pool.name)).chain(approved)
    }

    fn name_of(&self, mac: Mac) -> Option<&str> {
        match identify(self.governing_spec().map(|it| &**it), self.machines(), &Claim::of(mac)) {
            Identity::Known { name, .. } => Some(name),
            Identity::Unknown | Identity::Both(..) => None,
        }
    }

    /// Each with its pool.
    fn requested(&self, request: &v1::InstallRequest) -> Result<Vec<(&str, &str)>, Error> {
        if request.nodes.is_empty() {
            let pool = &self.pool_named(&request.pool)?.name;
            let mut all: Vec<_> = self.known_machines().filter(|it| it.1 == pool).collect();
            all.retain(|(name, _)| request.again || !self.is_installed(name));
            let kind = if request.again { "" } else { " that is not installed yet" };
            let none = || {
                Error::Refused(format!(
                    "pool {pool} has no machine with a `mac` or a `serial`{kind}"
                ))
            };
            return Some(all).filter(|it| !it.is_empty()).ok_or_else(none);
        }
        let find = |given: &String| {
            let name = given.parse().ok().and_then(|mac| self.name_of(mac)).unwrap_or(given);
            match self.known_machines().find(|it| it.0 == name) {
                Some(_) if !request.again && self.is_installed(name) => {
                    Err(Error::Refused(format!(
                        "{name} may be installed already; to erase it, run `drover node reinstall {name}`"
                    )))
                }
                Some(found) => Ok(found),
                None => Err(Error::Refused(format!(
                    "no machine is known as {name:?}; give that node a `mac` or a `serial` in the spec, or approve its MAC address with --pool"
                ))),
            }
        };
        request.nodes.iter().map(find).collect()
    }
}

impl Coordinator {
    /// An image that is missing may still come, and the machine then waits for it.
    fn check_install(
        &self,
        fleet: &Fleet,
        (name, pool): (&str, &str),
        machine: &Machine,
    ) -> Result<(), Error> {
        fleet.spare_coordinator(name)?;
        let lacking = fleet.keys_at_stake(name);
        if !lacking.is_empty() {
            return Err(Error::Refused(format!(
                "only {name} has the key to its disk {}; let its agent connect, so that the vault gets it. If that key is lost already, `drover node remove {name}` first",
                some_of(&lacking, 3)
            )));
        }
        let image = Image::for_any_cpu(&self.site.images, pool).ok();
        image.map_or(Ok(()), |image| fleet.image_for(image, name, machine).map(drop))
    }

    pub async fn request_install(
        &self,
        actor: &str,
        request: v1::InstallRequest,
    ) -> Result<v1::InstallResponse, Error> {
        request.disk.as_deref().map_or(Ok(()), check_install_disk).map_err(invalid)?;
        let mut fleet = self.fleet.lock().await;
        let until = now() + WINDOW;
        let mut batch = Batch::default();
        for (name, pool) in fleet.requested(&request)? {
            let mut machine = Machine { disk: request.disk.clone(), ..fleet.machine(name) };
            *(if request.again {
                &mut machine.reinstall_until
            } else {
                &mut machine.install_until
            }) = Some(until);
            self.check_install(&fleet, (name, pool), &machine)?;
            batch.note(
                actor,
                name,
                &format!(
                    "gets the installer if it boots from the network before {}",
                    timestamp(until)
                ),
            );
            batch.machines.push((name.to_owned(), Some(machine)));
        }
        let nodes: Vec<_> = batch.machines.iter().map(|it| it.0.clone()).collect();
        let message = format!(
            "the installer goes to {} at a network boot before {}",
            some_of(&nodes, 10),
            timestamp(until)
        );
        if !request.dry_run {
            fleet.commit(batch).await?;
            nodes.iter().for_each(|name| fleet.lobby_mut().withdraw(name));
        }
        Ok(v1::InstallResponse { nodes, message })
    }

    pub async fn approve_node(
        &self,
        actor: &str,
        request: v1::ApproveRequest,
    ) -> Result<String, Error> {
        let mac = request.mac.parse::<Mac>().map_err(invalid)?;
        request.disk.as_deref().map_or(Ok(()), check_install_disk).map_err(invalid)?;
        let mut fleet = self.fleet.lock().await;
        let pool = fleet.pool_named(&request.pool)?.name.clone();
        if let Some(known) = fleet.name_of(mac) {
            if request.name.as_ref().is_some_and(|it| it != known)
                || !fleet.known_machines().any(|it| it == (known, &pool))
            {
                return Err(Error::Refused(format!(
                    "{mac} is known already, as {known}; run `drover node approve {known}`"
                )));
            }
            let again = v1::InstallRequest {
                nodes: vec![known.into()],
                disk: request.disk,
                ..Default::default()
            };
            drop(fleet);
            return Ok(self.request_install(actor, again).await?.message);
        }
        let name =
            request.name.unwrap_or_else(|| format!("node-{}", mac.to_string().replace(':', "")));
        check_node_name(&name).map_err(invalid)?;
        if fleet.nodes().contains_key(&name) || fleet.known_machines().any(|it| it.0 == name) {
            return Err(Error::Refused(format!(
                "the name {name} is another machine's; choose another with --name, or if it is the same machine, give it this `mac` in the spec"
            )));
        }
        let identity = NodeIdentity { name: &name, addresses: &[], token_pool: None };
        let listing =
            fleet.governing_spec().map(|spec| spec.pools_listing(&identity)).unwrap_or_default();
        if let Some(other) = listing.iter().find(|other| other.name != pool) {
            let other = &other.name;
            return Err(Error::Refused(format!("pool {other} lists {name}; use --pool {other}")));
        }
        let until = now() + WINDOW;
        let machine = Machine {
            approved: Some((mac, pool.clone())),
            install_until: Some(until),
            disk: request.disk,
            ..Machine::default()
        };
        let next = if fleet.has_installed(&Claim::of(mac)) {
            format!(
                "it was installed before, and keeps its disk until `drover node reinstall {name}`"
            )
        } else {
            self.check_install(&fleet, (&name, &pool), &machine)?;
            format!(
                "it gets that pool's image if it boots from the network before {}",
                timestamp(until)
            )
        };
        let message = format!("approved {mac} as {name} in pool {pool}; {next}");
        let mut batch = Batch::default();
        batch.note(actor, "", &message);
        batch.machines.push((name, Some(machine)));
        fleet.commit(batch).await?;
        fleet.lobby_mut().leave(mac);
        Ok(message)
    }
}
