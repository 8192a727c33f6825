//! Changes to whom the coordinator trusts: users, and the rotation of the CA.
//!
//! A rotation has two stages. `rotate` makes a new CA, which issues from then on, while the
//! coordinator still presents the old one. Each node fetches a new certificate together with both
//! CAs, and proves that it has stored them by connecting with it. `retire` then drops the old CA.

use std::time::Duration;

use drover_proto::credentials::{Holder, Role, USER_LIFE};
use drover_proto::now;
use drover_proto::text::{some_of, timestamp};
use drover_proto::v1::{self};

use crate::error::Error;
use crate::state::batch::Batch;
use crate::state::lock::Writing;
use crate::state::{DROVER, Fleet};
use crate::term::Coordinator;
use crate::trust::pki::{ADMIN, Authority, Ca, RequestedKey, Trust, User};

const MAX_USERS: usize = 1000;
const LONGEST_TTL: Duration = Duration::from_secs(5 * 365 * 24 * 3600);

impl Coordinator {
    pub async fn add_user(
        &self,
        actor: &str,
        request: v1::AddUserRequest,
    ) -> Result<v1::RenewResponse, Error> {
        let name = &request.name;
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-@+".contains(c);
        if !name.starts_with(|c: char| c.is_ascii_alphanumeric())
            || name.len() > 64
            || !name.chars().all(plain)
        {
            return Err(Error::Invalid(
                "a user's name is up to 64 letters, digits and . _ - @ +".into(),
            ));
        }
        let unknown = || {
            Error::Invalid("a user's role is admin, operator, planner, viewer or autoscaler".into())
        };
        let role = Role::named(&request.role).filter(|it| *it != Role::Node).ok_or_else(unknown)?;
        if (role == Role::Operator) == request.pools.is_empty() {
            return Err(Error::Invalid(
                "an operator needs --pool, and no other role has it".into(),
            ));
        }
        // cluster-autoscaler cannot renew its certificate.
        let usual = (role == Role::Autoscaler).then_some(LONGEST_TTL);
        let ttl = request.ttl_millis.map(Duration::from_millis).or(usual);
        if ttl.is_some_and(|it| it.is_zero() || it > LONGEST_TTL) {
            return Err(Error::Invalid("--ttl is more than nothing, and at most 5 years".into()));
        }
        let key = RequestedKey::from_request(&request.signing_request)?;
        let mut fleet = self.fleet.lock().await;
        let mut trust = self.authority().trust.clone();
        if trust.users.get(name).is_some_and(User::is_active)
            || ["drover", "agent"].contains(&name.as_str())
        {
            return Err(Error::Refused(format!(
                "the name {name} is taken; choose another, or revoke that user first"
            )));
        }
        if trust.users.len() >= MAX_USERS {
            return Err(Error::Refused(format!(
                "the coordinator holds its limit of {MAX_USERS} users"
            )));
        }
        let is_for_workers = |pool: &&String| {
            let found = fleet.governing_spec().and_then(|spec| spec.pool(pool));
            found.is_some_and(|it| !it.is_control_plane())
        };
        if let Some(pool) = request.pools.iter().find(|it| !is_for_workers(it)) {
            return Err(Error::Refused(format!("the spec has no worker pool named {pool:?}")));
        }
        trust.grant(name, role, ttl.map(|it| now() + it))?;
        trust.users.entry(name.clone()).and_modify(|it| it.pools.extend(request.pools));
        self.change_trust(
            &mut fleet,
            trust,
            Batch::default(),
            actor,
            &format!("added the {role} {name}"),
        )
        .await?;
        self.user_certificate(name, &key)
    }

    pub async fn renew_user(
        &self,
        holder: &Holder,
        request: &v1::RenewRequest,
    ) -> Result<v1::RenewResponse, Error> {
        let key = RequestedKey::from_request(&request.signing_request)?;
        let mut fleet = self.fleet.lock().await;
        let mut trust = self.authority().trust.clone();
        trust.check(holder).map_err(Error::Denied)?;
        if let Some(user) = trust
            .users
            .get_mut(&holder.name)
            .filter(|user| user.issuer != trust.current.name && !request.in_passing)
        {
            user.issuer.clone_from(&trust.current.name);
            self.change_trust(
                &mut fleet,
                trust,
                Batch::default(),
                &holder.name,
                "moved to the new CA",
            )
            .await?;
        }
        self.user_certificate(&holder.name, &key)
    }

    pub async fn revoke_user(&self, actor: &str, name: &str) -> Result<String, Error> {
        let mut fleet = self.fleet.lock().await;
        let mut trust = self.authority().trust.clone();
        if trust.users.remove(name).is_none() {
            return Err(Error::Refused(format!(
                "there is no user {name:?}; see `drover user list`"
            )));
        }
        let mut message = format!("revoked {name}");
        if name == ADMIN {
            trust.grant(ADMIN, Role::Admin, None)?;
            message += "; every coordinator writes a new admin.yaml, and all older copies have stopped working";
        }
        self.change_trust(&mut fleet, trust, Batch::default(), actor, &message).await?;
        Ok(message)
    }

    pub async fn allow_user(&self, actor: &str, name: &str) -> Result<String, Error> {
        let mut fleet = self.fleet.lock().await;
        let mut trust = self.authority().trust.clone();
        let user = trust.users.get_mut(name).filter(|it| it.suspended);
        let unknown =
            || Error::Refused(format!("no user {name:?} is suspended; see `drover user list`"));
        user.ok_or_else(unknown)?.suspended = false;
        let message = format!("let {name} back in");
        self.change_trust(&mut fleet, trust, Batch::default(), actor, &message).await?;
        Ok(message)
    }

    /// Done once, by the first coordinator that gives users short certificates.
    pub(crate) async fn limit_long_certificates(&self) -> Result<(), Error> {
        let mut fleet = self.fleet.lock().await;
        let mut trust = self.authority().trust.clone();
        if trust.long_lived_until.is_some() {
            return Ok(());
        }
        let until = timestamp(*trust.long_lived_until.insert(now() + USER_LIFE));
        let message = format!(
            "users' certificates now renew on use; one that has not been renewed ends on {until}"
        );
        self.change_trust(&mut fleet, trust, Batch::default(), DROVER, &message).await
    }

    pub fn users(&self) -> Vec<v1::User> {
        (self.authority().trust.users.iter())
            .map(|(name, user)| v1::User {
                name: name.clone(),
                role: user.role.to_string(),
                added: timestamp(user.added),
                expires: user.expires.map(timestamp).unwrap_or_default(),
                suspended: user.suspended,
                pools: user.pools.iter().cloned().collect(),
            })
            .collect()
    }

    pub async fn rotate_ca(&self, caller: &Holder, force: bool) -> Result<String, Error> {
        let mut fleet = self.fleet.lock().await;
        let batch = self.retirement(&fleet, caller, force)?;
        let old = self.authority().trust.clone();
        let trust = Trust { current: Ca::generate()?, retiring: Some(old.current), ..old };
        self.change_trust(&mut fleet, trust, batch, &caller.name, "began a rotation of the CA")
            .await?;
        Ok("Made a new CA. Nodes move to it by themselves; users, and every copy of admin.yaml, with `drover user renew`. \
            Follow that with `drover ca status`, and finish with `drover ca retire`."
            .into())
    }

    pub async fn retire_ca(&self, caller: &Holder, force: bool) -> Result<String, Error> {
        let mut fleet = self.fleet.lock().await;
        let mut trust = self.authority().trust.clone();
        trust.retiring.take().ok_or_else(|| {
            Error::Refused("there is no old CA; start with `drover ca rotate`".into())
        })?;
        let batch = self.retirement(&fleet, caller, force)?;
        self.change_trust(&mut fleet, trust, batch, &caller.name, "retired the old CA").await?;
        Ok("Retired the old CA, with the tokens that pinned it. Take a new backup.".into())
    }

    pub fn ca_status(&self, fleet: &Fleet) -> v1::CaStatus {
        let authority = self.authority();
        let is_old = |issuer: &String| {
            authority.trust.retiring.as_ref().is_some_and(|old| old.name == *issuer)
        };
        // Each coordinator rewrites its own admin.yaml.
        let users = authority
            .trust
            .users
            .iter()
            .filter(|(name, user)| *name != ADMIN && user.is_active() && is_old(&user.issuer));
        let digest = |index: usize| {
            authority.digests.get(index).map(ToString::to_string).unwrap_or_default()
        };
        v1::CaStatus {
            current: digest(0),
            retiring: digest(1),
            nodes: fleet
                .nodes()
                .iter()
                .filter(|(_, node)| is_old(&node.record().issuer))
                .map(|(name, _)| name.clone())
                .collect(),
            users: users.map(|(name, _)| name.clone()).collect(),
        }
    }

    /// What goes with the CA that is being retired, if there is one and it may go.
    fn retirement(&self, fleet: &Fleet, caller: &Holder, force: bool) -> Result<Batch, Error> {
        let status = self.ca_status(fleet);
        let mut batch = Batch::default();
        let mut dependents = [status.nodes, status.users].concat();
        let caller_is_old = caller.issuer != self.authority().trust.current.name;
        dependents.extend(caller_is_old.then(|| "the config that you are using".to_owned()));
        if !dependents.is_empty() && !force {
            return Err(Error::Refused(format!(
                "the old CA is still needed by {}; wait for those nodes to connect and those users to run \
                 `drover user renew`, or lock them out with --force",
                some_of(&dependents, 10)
            )));
        }
        batch.tokens.extend(
            fleet
                .tokens()
                .keys()
                .filter(|_| !status.retiring.is_empty())
                .map(|token| (*token, None)),
        );
        Ok(batch)
    }

    async fn change_trust(
        &self,
        fleet: &mut Writing<'_>,
        trust: Trust,
        mut batch: Batch,
        actor: &str,
        what: &str,
    ) -> Result<(), Error> {
        let authority = Authority::load(trust.clone(), self.authority().node_life)?;
        batch.trust = Some(if fleet.seals_trust() { self.vault.seal_trust(trust)? } else { trust });
        batch.note(actor, "", what);
        fleet.commit(batch).await?;
        self.authority.send_replace(authority);
        Ok(())
    }

    fn user_certificate(&self, name: &str, key: &RequestedKey) -> Result<v1::RenewResponse, Error> {
        let authority = self.authority();
        Ok(v1::RenewResponse {
            certificate: authority.user(name, key)?,
            ca: authority.bundle.clone(),
        })
    }
}
