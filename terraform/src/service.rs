//! Terraform's calls, each sent on to its resource.

use drover_client::failure::{Failure, Outcome};
use tonic::{Request, Response, Status};

use crate::part::Part;
use crate::run::{self, Run, Said};
use crate::schema::{Field, Schema, Use};
use crate::value::Values;
use crate::wire::provider_server::Provider;
use crate::wire::{self, Nothing};
use crate::{cluster, enrollment, nodes, pool, secret};

pub const RESOURCES: &[&Schema] =
    &[&cluster::SCHEMA, &pool::SCHEMA, &secret::SCHEMA, &enrollment::STORED_CLOUD_INIT];
pub const DATA_SOURCES: &[&Schema] = &[&nodes::SCHEMA];
pub const EPHEMERAL_RESOURCES: &[&Schema] = &[&enrollment::TOKEN, &enrollment::CLOUD_INIT];

type Reply<T> = Result<Response<T>, Status>;

#[derive(Default)]
pub struct Service(Run);

enum Resource {
    Part(&'static Part),
    Secret,
    CloudInit,
}

impl Resource {
    fn named(name: &str) -> Outcome<Resource> {
        Ok(match name {
            _ if name == cluster::SCHEMA.name => Resource::Part(&cluster::PART),
            _ if name == pool::SCHEMA.name => Resource::Part(&pool::PART),
            _ if name == secret::SCHEMA.name => Resource::Secret,
            _ if name == enrollment::STORED_CLOUD_INIT.name => Resource::CloudInit,
            _ => return Err(Failure::BadInput(format!("there is no resource {name}"))),
        })
    }

    /// The attributes that cannot be changed in place.
    fn fixed(&self) -> Vec<&'static str> {
        let is_given = |it: &&Field| matches!(it.2, Use::Required | Use::Optional);
        match self {
            Resource::Part(_) => Vec::new(),
            Resource::Secret => vec!["name"],
            Resource::CloudInit => enrollment::STORED_CLOUD_INIT
                .fields
                .iter()
                .filter(is_given)
                .map(|it| it.0)
                .collect(),
        }
    }
}

fn values(encoded: Option<&wire::Encoded>) -> Outcome<Values> {
    Ok(Values::decode(encoded)?.unwrap_or_default())
}

/// The value, or else a remark that says why there is none.
fn told<T>(said: &mut Said, summary: &str, outcome: Outcome<T>) -> Option<T> {
    outcome.inspect_err(|it| said.fail(summary, it)).ok()
}

impl Service {
    async fn plan(&self, change: &wire::Change, said: &mut Said) -> Outcome<wire::Planned> {
        let (resource, prior) =
            (Resource::named(&change.type_name)?, Values::decode(change.prior.as_ref())?);
        let (run, prior) = (&self.0, prior.as_ref());
        let Some(next) = Values::decode(change.next.as_ref())? else {
            return Ok(wire::Planned { state: Values::encode(None), ..Default::default() });
        };
        let changed = resource
            .fixed()
            .into_iter()
            .filter(|name| prior.is_some_and(|it| it.known(name) != next.known(name)));
        let requires_replace = changed
            .map(|it| wire::Path { steps: vec![wire::path::Step { attribute: it.into() }] })
            .collect();
        let planned = match resource {
            Resource::Part(part) => part.plan(run, prior, next, said).await?,
            Resource::Secret => secret::plan(run, prior, next).await?,
            Resource::CloudInit => enrollment::plan(prior, next)?,
        };
        Ok(wire::Planned {
            state: Values::encode(Some(&planned)),
            requires_replace,
            remarks: Vec::new(),
        })
    }

    async fn apply(&self, change: &wire::Change, said: &mut Said) -> Outcome<Option<Values>> {
        let (run, prior) = (&self.0, Values::decode(change.prior.as_ref())?);
        match (Resource::named(&change.type_name)?, Values::decode(change.next.as_ref())?) {
            (Resource::Part(part), Some(next)) => Ok(part.apply(run, prior, next, said).await),
            (Resource::Part(part), None) => {
                part.destroy(run, &prior.unwrap_or_default()).await.map(|()| None)
            }
            (Resource::Secret, Some(next)) => {
                secret::apply(run, prior.is_none(), next, &values(change.config.as_ref())?)
                    .await
                    .map(Some)
            }
            (Resource::Secret, None) => {
                secret::destroy(run, &prior.unwrap_or_default(), said).await.map(|()| None)
            }
            (Resource::CloudInit, Some(next)) => enrollment::store(run, next).await.map(Some),
            (Resource::CloudInit, None) => Ok(None),
        }
    }

    async fn read(&self, subject: &wire::Subject) -> Outcome<Option<Values>> {
        let state = values(subject.value.as_ref())?;
        match Resource::named(&subject.type_name)? {
            Resource::Part(part) => part.read(&self.0, state).await,
            Resource::Secret => secret::read(&self.0, state).await,
            Resource::CloudInit => self.0.open(&state).await.map(|_| Some(state)),
        }
    }

    async fn import(&self, wire::Import { type_name, id }: &wire::Import) -> Outcome<Values> {
        let (_, spec) = self.0.open(&Values::default()).await?;
        match Resource::named(type_name)? {
            Resource::Part(part) if part.is_only_pools => pool::import(id, &spec),
            Resource::Part(_) => cluster::import(id, &spec),
            Resource::Secret => Ok(secret::import(id)),
            Resource::CloudInit => {
                Err(Failure::BadInput("no call gives a token back; make a new one".into()))
            }
        }
    }
}

#[tonic::async_trait]
impl Provider for Service {
    async fn get_provider_schema(&self, _: Request<Nothing>) -> Reply<wire::Schemas> {
        let by_name =
            |all: &[&Schema]| all.iter().map(|it| (it.name.into(), it.for_terraform())).collect();
        Ok(Response::new(wire::Schemas {
            provider: Some(run::SCHEMA.for_terraform()),
            resources: by_name(RESOURCES),
            data_sources: by_name(DATA_SOURCES),
            ephemeral_resources: by_name(EPHEMERAL_RESOURCES),
        }))
    }

    async fn validate_resource_config(
        &self,
        request: Request<wire::Subject>,
    ) -> Reply<wire::Remarks> {
        let (subject, mut said) = (request.into_inner(), Said::default());
        if let Ok(Resource::Part(part)) = Resource::named(&subject.type_name) {
            told(
                &mut said,
                "Invalid arguments",
                values(subject.value.as_ref()).and_then(|it| (part.write)(&it)),
            );
        }
        Ok(Response::new(wire::Remarks { remarks: said.0 }))
    }

    async fn configure_provider(&self, request: Request<wire::Subject>) -> Reply<wire::Remarks> {
        let mut said = Said::default();
        let configure =
            async { self.0.configure(&values(request.get_ref().value.as_ref())?).await };
        told(&mut said, "Invalid settings for Drover's provider", configure.await);
        Ok(Response::new(wire::Remarks { remarks: said.0 }))
    }

    async fn upgrade_resource_state(&self, request: Request<wire::Stored>) -> Reply<wire::State> {
        let json = request.into_inner().raw.unwrap_or_default().json;
        Ok(Response::new(wire::State {
            state: Some(wire::Encoded { json, msgpack: Vec::new() }),
            remarks: Vec::new(),
        }))
    }

    async fn read_resource(&self, request: Request<wire::Subject>) -> Reply<wire::State> {
        let (subject, mut said) = (request.into_inner(), Said::default());
        let state = told(&mut said, "Drover cannot be read", self.read(&subject).await);
        Ok(Response::new(wire::State {
            state: state.map_or(subject.value, |it| Values::encode(it.as_ref())),
            remarks: said.0,
        }))
    }

    async fn plan_resource_change(&self, request: Request<wire::Change>) -> Reply<wire::Planned> {
        let mut said = Said::default();
        let planned = self.plan(request.get_ref(), &mut said).await;
        let planned = told(&mut said, "This cannot be applied", planned).unwrap_or_default();
        Ok(Response::new(wire::Planned { remarks: said.0, ..planned }))
    }

    async fn apply_resource_change(&self, request: Request<wire::Change>) -> Reply<wire::Applied> {
        let (change, mut said) = (request.into_inner(), Said::default());
        let applied = self.apply(&change, &mut said).await;
        let state = told(&mut said, "Drover has not been changed", applied)
            .map_or(change.prior, |it| Values::encode(it.as_ref()));
        Ok(Response::new(wire::Applied { state, remarks: said.0 }))
    }

    async fn import_resource_state(&self, request: Request<wire::Import>) -> Reply<wire::Imported> {
        let (import, mut said) = (request.into_inner(), Said::default());
        let state = told(&mut said, "This cannot be imported", self.import(&import).await);
        let resource = state.map(|it| wire::Subject {
            type_name: import.type_name,
            value: Values::encode(Some(&it)),
        });
        Ok(Response::new(wire::Imported { resources: Vec::from_iter(resource), remarks: said.0 }))
    }

    async fn read_data_source(&self, request: Request<wire::Subject>) -> Reply<wire::State> {
        let mut said = Said::default();
        let read = async { nodes::read(&self.0, values(request.get_ref().value.as_ref())?).await };
        let state = told(&mut said, "Drover cannot be read", read.await);
        Ok(Response::new(wire::State { state: Values::encode(state.as_ref()), remarks: said.0 }))
    }

    async fn open_ephemeral_resource(
        &self,
        request: Request<wire::Subject>,
    ) -> Reply<wire::Opened> {
        let (subject, mut said) = (request.into_inner(), Said::default());
        let open = async {
            let config = values(subject.value.as_ref())?;
            match subject.type_name == enrollment::TOKEN.name {
                true => enrollment::token(&self.0, config).await,
                false => enrollment::cloud_init(&self.0, config).await,
            }
        };
        let result = told(&mut said, "Drover has made no token", open.await);
        Ok(Response::new(wire::Opened { result: Values::encode(result.as_ref()), remarks: said.0 }))
    }

    async fn stop_provider(&self, _: Request<Nothing>) -> Reply<Nothing> {
        self.0.is_stopped.send_replace(true);
        Ok(Response::new(Nothing {}))
    }

    async fn close_ephemeral_resource(&self, _: Request<Nothing>) -> Reply<Nothing> {
        Ok(Response::new(Nothing {}))
    }

    async fn validate_provider_config(&self, _: Request<Nothing>) -> Reply<Nothing> {
        Ok(Response::new(Nothing {}))
    }

    async fn validate_data_resource_config(&self, _: Request<Nothing>) -> Reply<Nothing> {
        Ok(Response::new(Nothing {}))
    }

    async fn validate_ephemeral_resource_config(&self, _: Request<Nothing>) -> Reply<Nothing> {
        Ok(Response::new(Nothing {}))
    }
}
