//! Puts a driver's request together from the store and the vault, and keeps what the driver stores.

use drover_drivers::protocol::{Action, Power, Request};
use drover_spec::machines::{METAL, Machines};
use serde_json::Value;

use super::Coordinator;
use crate::drivers::Ending;
use crate::error::Error;
use crate::state::Fleet;
use crate::state::batch::Batch;
use crate::state::estate::state_of;
use crate::trust::pki;

impl Coordinator {
    fn secret_text(&self, fleet: &Fleet, name: Option<&String>) -> Result<String, Error> {
        let value = name.map(|it| self.vault.open_newest(fleet.secrets(), it)).transpose()?;
        String::from_utf8(value.unwrap_or_default()).map_err(|_| {
            Error::Refused(format!(
                "the secret {} is not UTF-8 text; set it again",
                name.map_or("", |it| it)
            ))
        })
    }

    fn request_for(fleet: &Fleet, pool: &str) -> Request {
        Request {
            cluster: fleet.cluster_name().unwrap_or_default().into(),
            owner: fleet.meta().coordinator.clone(),
            pool: pool.into(),
            ..Request::default()
        }
    }

    /// For `list` and `check`.
    pub async fn ask_driver_of_pool(
        &self,
        pool: &str,
        machines: &Machines,
        action: Action,
    ) -> Result<Ending, Error> {
        let fleet = self.fleet.read().await;
        let request = Request {
            options: machines.recipe.options.clone(),
            credentials: self.secret_text(&fleet, machines.credentials.as_ref())?,
            ..Coordinator::request_for(&fleet, pool)
        };
        drop(fleet);
        // No machine's name has an underscore. Plans may be made side by side.
        let tag =
            if action == Action::Check { hex::encode(pki::random::<8>()?) } else { pool.into() };
        let subject = format!("{}_{tag}", action.name());
        self.drivers
            .call((&machines.recipe.driver, action), &subject, request, async |_| Ok(()))
            .await
    }

    /// A server's own `power` comes before the driver that made it.
    pub async fn ask_driver_of(
        &self,
        name: &str,
        action: Action,
        (user_data, power): (String, Option<Power>),
    ) -> Result<Ending, Error> {
        let fleet = self.fleet.read().await;
        let made = fleet.made().get(name);
        let specs = fleet.governing_spec().into_iter().chain(fleet.specs().values());
        let bmc = specs.filter_map(|it| it.bmc(name)).next().cloned();
        let bmc = bmc.filter(|_| {
            action == Action::Power || made.is_some_and(|it| it.recipe.takes_servers())
        });
        let (driver, credentials) = match (&bmc, made) {
            (Some(bmc), _) => (METAL.to_owned(), Some(&bmc.credentials)),
            (None, Some(made)) => (made.recipe.driver.clone(), made.credentials.as_ref()),
            (None, None) => return Ok(Ending::Unsupported),
        };
        let key = &state_of(name);
        let state =
            self.secret_text(&fleet, Some(key).filter(|it| fleet.secrets().contains_key(*it)))?;
        let request = Request {
            name: name.into(),
            options: made.map(|it| it.recipe.options.clone()).unwrap_or_default(),
            credentials: self.secret_text(&fleet, credentials)?,
            state: serde_json::from_str(&state).unwrap_or_default(),
            user_data,
            power,
            bmc,
            ..Coordinator::request_for(&fleet, made.map_or("", |it| &it.pool))
        };
        drop(fleet);
        if !self.is_leading() {
            return Err(Error::NotLeading);
        }
        let store = |state: Value| async move {
            let mut fleet = self.fleet.lock().await;
            let mut batch = Batch::default();
            let record = self.vault.next_version(&fleet, key, state.to_string().into_bytes())?;
            batch
                .secrets
                .extend(fleet.made().contains_key(name).then(|| (key.clone(), Some(record))));
            Ok(fleet.commit(batch).await?)
        };
        self.drivers.call((&driver, action), name, request, store).await
    }
}
