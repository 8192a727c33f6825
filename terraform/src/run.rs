//! One run of Terraform: the coordinator that it means, and what its resources must know of each other.

use std::collections::BTreeSet;
use std::time::Duration;

use drover_client::connection::{self, Client, Target};
use drover_client::failure::{Failure, Outcome};
use drover_proto::v1;
use tokio::sync::{Mutex, watch};

use crate::schema::Type::Text;
use crate::schema::Use::{Computed, Optional};
use crate::schema::{Field, Schema};
use crate::value::Values;
use crate::wire::Remark;

#[rustfmt::skip]
pub const SCHEMA: Schema = Schema {
    name: "drover",
    about: "With none of these, it finds its coordinator as the `drover` command does: by $DROVER_CONFIG, or else by the context in use.",
    fields: &[
        Field("config", Text, Optional, "The path of a file with the coordinator's address and your credentials."),
        Field("context", Text, Optional, "In place of that, the name of a context."),
        Field("server", Text, Optional, "Reach the coordinator here instead of where the config says."),
    ],
};

pub const CLUSTER_ID: Field =
    Field("cluster_id", Text, Computed, "The cluster that it belongs to. Any other is refused.");

#[derive(Default)]
pub struct Run {
    /// `None` while the provider's settings are not known.
    target: Mutex<Option<Target>>,
    /// One resource at a time starts a rollout, or each would supersede the last.
    pub turn: Mutex<()>,
    pub seen: Mutex<Seen>,
    pub is_stopped: watch::Sender<bool>,
}

#[derive(Default)]
pub struct Seen {
    /// Those of the resources in this state.
    pub claims: BTreeSet<String>,
    /// These are planned, and not applied yet.
    pub parts: Vec<v1::Proposal>,
    pub pools: BTreeSet<String>,
    pub secrets: BTreeSet<String>,
    /// These have been applied.
    pub set_secrets: BTreeSet<String>,
}

/// What Terraform is to tell its user.
#[derive(Default)]
pub struct Said(pub Vec<Remark>);

impl Said {
    pub fn warn(&mut self, summary: &str, detail: impl Into<String>) {
        self.0.push(Remark { severity: 2, summary: summary.into(), detail: detail.into() });
    }

    pub fn fail(&mut self, summary: &str, failure: &Failure) {
        self.0.push(Remark { severity: 1, summary: summary.into(), detail: failure.to_string() });
    }
}

impl Run {
    pub async fn configure(&self, config: &Values) -> Outcome<()> {
        let mut settings = Vec::new();
        for Field(name, ..) in SCHEMA.fields {
            let Some(value) = config.known(name) else { return Ok(()) };
            if value == "" {
                return Err(Failure::BadInput(format!(
                    "`{name}` is empty; give it a value, or leave it out"
                )));
            }
            settings.push(value.as_str().map(str::to_owned));
        }
        let [config, context, server] = settings.try_into().unwrap_or_default();
        if config.is_some() && context.is_some() {
            return Err(Failure::BadInput(
                "`config` and `context` each name a cluster; keep one".into(),
            ));
        }
        let config = config.map(Into::into).or(std::env::var_os("DROVER_CONFIG").map(Into::into));
        *self.target.lock().await = Some(Target { config, context, server });
        Ok(())
    }

    pub async fn is_configured(&self) -> bool {
        self.target.lock().await.is_some()
    }

    pub async fn connect(&self) -> Outcome<Client> {
        let unknown = || {
            Failure::Failed("the provider's settings are not known yet; first apply what they depend on, with -target".into())
        };
        let target = self.target.lock().await.clone().ok_or_else(unknown)?;
        connection::connect(&target).await
    }

    /// Refuses another cluster than the one that `state` belongs to.
    pub async fn open(&self, state: &Values) -> Outcome<(Client, v1::Spec)> {
        let mut client = self.connect().await?;
        let spec = client.get_spec(v1::Query {}).await?.into_inner();
        let own = state.text(CLUSTER_ID.0);
        if !own.is_empty() && own != spec.cluster_id {
            return Err(Failure::Failed(format!(
                "this resource belongs to the cluster {own}, and the provider has reached the cluster {}; \
                 correct the provider's settings, or remove the resource from the state",
                spec.cluster_id
            )));
        }
        Ok((client, spec))
    }

    /// Until Ctrl-C, or for that long.
    pub async fn within<T>(
        &self,
        patience: Duration,
        work: impl Future<Output = Outcome<T>>,
    ) -> Outcome<T> {
        let mut is_stopped = self.is_stopped.subscribe();
        let ending = tokio::select! {
            outcome = work => return outcome,
            _ = is_stopped.wait_for(|it| *it) => "it was interrupted".into(),
            () = tokio::time::sleep(patience) => format!("it has not ended in {}", humantime::format_duration(patience)),
        };
        Err(Failure::Failed(format!(
            "{ending}. A rollout that has begun goes on; see `drover status`, or apply again to follow it"
        )))
    }
}

pub fn duration(name: &str, text: &str, usual: Duration) -> Outcome<Duration> {
    match text {
        "" => Ok(usual),
        text => humantime::parse_duration(text).map_err(|_| {
            Failure::BadInput(format!("`{name}` is no duration; write one such as 45m"))
        }),
    }
}
