//! The coordinator's process: it serves the API all the time, and leads whenever the store lets it.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use drover_proto::autoscaler::cloud_provider_server::CloudProviderServer;
use drover_proto::text::error_chain;
use drover_proto::v1::admin_server::AdminServer;
use drover_proto::v1::agent_server::AgentServer;
use drover_proto::v1::enrollment_server::EnrollmentServer;
use drover_proto::v1::leadership_server::LeadershipServer;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, Notify, SetOnce, watch};
use tokio::time::{sleep, timeout};
use tonic::transport::Server;

use crate::api::access::Guard;
use crate::api::{self, Api, Leadership, listener, metrics};
use crate::boot;
use crate::drivers::Drivers;
use crate::error::Error;
use crate::executor::{self, roll};
use crate::kubernetes::{self, Kubernetes};
use crate::state::Fleet;
use crate::state::load::peek;
use crate::state::lock::FleetLock;
use crate::state::persist::{AUTHORITY, SECRETS};
use crate::store::folder::{self, ADMIN_FILE};
use crate::store::{self, Backend, Campaign, EtcdOptions, Store, StoreError};
use crate::term::Coordinator;
use crate::trust::admin_file;
use crate::trust::pki::{Authority, Trust};
use crate::trust::vault::Vault;

const MAX_SPEC_MESSAGE: usize = drover_spec::MAX_SPEC_BYTES + (1 << 20);
/// With these two, one connection can hold only so much of the coordinator's memory.
const MAX_STREAMS: u32 = 8;
const WINDOW: u32 = 256 * 1024;
const CAMPAIGN_INTERVAL: Duration = Duration::from_millis(500);
/// A coordinator from before keys were sealed is on no roll. If one runs, it takes the lead in this time, and shows itself.
const DEFERENCE: Duration = CAMPAIGN_INTERVAL.saturating_mul(3);
const ADMIN_FILE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Options {
    pub data_dir: PathBuf,
    pub listen: String,
    pub advertise: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub etcd: Option<EtcdOptions>,
    pub node_certificate_life: Duration,
    pub boot: boot::BootOptions,
    pub drivers: Option<PathBuf>,
    pub metrics_listen: Option<String>,
}

struct Process {
    backend: Arc<dyn Backend>,
    is_shared: bool,
    folder: PathBuf,
    advertised: String,
    kubernetes: Option<Arc<Kubernetes>>,
    vault: Arc<Vault>,
    node_life: Duration,
    /// Until the store has been read, a throwaway one that nothing is served with.
    authority: watch::Sender<Arc<Authority>>,
    leadership: watch::Sender<Leadership>,
    site: Arc<boot::Site>,
    drivers: Arc<Drivers>,
}

/// Runs until it is told to stop. No work has to be waited for then: every decision is already stored.
pub async fn serve(options: Options) -> Result<(), Error> {
    let folder = &options.data_dir;
    let _lock = folder::lock(folder)?;
    if options.etcd.is_none() && !folder.join(store::DATABASE).exists() {
        folder::refuse_new_store(folder)?;
    }
    // Every node holds a connection, and the usual soft limit is 1,024.
    if let Err(error) = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most))
    {
        log::warn!("cannot raise the limit on open files: {error}");
    }
    let (socket, address) = listener::open(&options.listen).await?;
    let specific = Some(address)
        .filter(|address| !address.ip().is_unspecified())
        .map(|address| address.to_string());
    let explicit = options.advertise.clone().or(specific);
    let by_hostname =
        || Some(format!("{}:{}", nix::unistd::gethostname().ok()?.to_str()?, address.port()));
    let joined_at = explicit.clone().or_else(by_hostname).unwrap_or_default();
    let process = Process {
        kubernetes: Kubernetes::connect(options.kubeconfig.as_deref()).await?.map(Arc::new),
        backend: store::open(folder, options.etcd.as_ref()).await?.into(),
        is_shared: options.etcd.is_some(),
        folder: folder.clone(),
        advertised: joined_at.clone(),
        vault: Arc::new(Vault::in_folder(folder)),
        node_life: options.node_certificate_life,
        authority: watch::channel(Authority::load(
            Trust::generate()?,
            options.node_certificate_life,
        )?)
        .0,
        leadership: watch::channel(Leadership::Elsewhere(String::new())).0,
        drivers: Arc::new(Drivers::new(options.drivers.as_deref(), folder)),
        site: Arc::new(boot::Site::new(&options.boot, folder, joined_at)),
    };
    let local = SocketAddr::new(Ipv4Addr::LOCALHOST.into(), address.port()).to_string();
    let server = explicit.as_ref().unwrap_or(&local);
    let mut authority = process.authority.subscribe();
    let admin_file = folder.join(ADMIN_FILE);
    let serving = async {
        drop(authority.changed().await);
        admin_file::write_admin_file(&admin_file, &authority.borrow(), server)?;
        log::info!(
            "listening on {address}; the admin's credentials are in {}",
            admin_file.display()
        );
        if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
            log::warn!("cannot tell systemd that the coordinator is ready: {error}");
        }
        // Writing it again when it is missing is how an admin who lost their credentials gets back in.
        let keep_admin_file = async {
            loop {
                drop(timeout(ADMIN_FILE_INTERVAL, authority.changed()).await);
                if let Err(error) =
                    admin_file::write_admin_file(&admin_file, &authority.borrow(), server)
                {
                    log::warn!("{}", error_chain(&error));
                }
            }
        };
        tokio::select! {
            served = process.serve_api(socket) => served,
            never = keep_admin_file => never,
        }
    };
    let api = Api(process.leadership.subscribe());
    let measuring = metrics::serve(options.metrics_listen.as_deref(), api.clone());
    let booting = api::boot::serve(options.boot.listen.as_deref(), process.site.clone(), api);
    let outcome = tokio::select! {
        () = signalled(SignalKind::terminate()) => Ok(()),
        () = signalled(SignalKind::interrupt()) => Ok(()),
        Err(error) = booting => Err(error),
        Err(error) = measuring => Err(error),
        served = serving => served,
        error = process.campaign_for_ever() => Err(error),
        never = crate::api::watchdog::ping(process.leadership.subscribe()) => match never {},
    };
    process.backend.close().await;
    outcome
}

/// If it cannot be caught, the signal ends the process as a kill would.
async fn signalled(kind: SignalKind) {
    match signal(kind) {
        Ok(mut signals) => drop(signals.recv().await),
        Err(_) => std::future::pending().await,
    }
}

impl Process {
    async fn serve_api(&self, socket: tokio::net::TcpListener) -> Result<(), Error> {
        let api = Api(self.leadership.subscribe());
        let authority = self.authority.subscribe();
        let recorder = api.clone();
        let guard =
            move |inner| Guard { inner, authority: authority.clone(), api: recorder.clone() };
        let serving = Server::builder()
            .max_concurrent_streams(MAX_STREAMS)
            .initial_connection_window_size(WINDOW)
            .initial_stream_window_size(WINDOW)
            .layer(tower::layer::layer_fn(guard))
            .add_routes(api::boot::agent_routes(self.site.clone()).into())
            .add_service(LeadershipServer::new(api.clone()))
            .add_service(EnrollmentServer::new(api.clone()))
            .add_service(CloudProviderServer::new(api.clone()))
            .add_service(AgentServer::new(api.clone()))
            .add_service(AdminServer::new(api).max_decoding_message_size(MAX_SPEC_MESSAGE))
            .serve_with_incoming(listener::accept(socket, self.authority.subscribe()));
        Ok(tokio::spawn(serving).await??)
    }

    /// Returns only an error that waiting cannot mend.
    async fn campaign_for_ever(&self) -> Error {
        let mut said = String::new();
        loop {
            let news = match self.campaign().await {
                Ok(news) => news,
                Err(error @ Error::Store(StoreError::Etcd(_) | StoreError::Deposed)) => {
                    self.leadership.send_replace(Leadership::Elsewhere(String::new()));
                    format!("standing by: {}", error_chain(&error))
                }
                Err(error) => return error,
            };
            if said != news {
                log::warn!("{news}");
                said = news;
            }
            sleep(CAMPAIGN_INTERVAL).await;
        }
    }

    async fn campaign(&self) -> Result<String, Error> {
        if self.is_shared
            && let Some(why) = self.stand_by().await?
        {
            return Ok(format!("standing by; {why}"));
        }
        let Campaign::Won(store) = self.backend.campaign(&self.advertised).await? else {
            return Ok("standing by; another coordinator was first".into());
        };
        let outcome = self.lead(store.clone()).await;
        store.resign().await;
        outcome.map(|()| "no longer leading".into())
    }

    /// Does a standby's work, and says why this coordinator is one. `None` if it may campaign.
    async fn stand_by(&self) -> Result<Option<String>, Error> {
        let backend = &*self.backend;
        let leader = self.backend.leader().await?;
        self.leadership.send_replace(Leadership::Elsewhere(leader.clone().unwrap_or_default()));
        let Some((_, stored)) = peek::<Trust>(backend, AUTHORITY).await?.next() else {
            return Ok(None);
        };
        // With etcd's quota full, one must still lead.
        drop(
            roll::sign(backend, &self.advertised, self.vault.fingerprint(), leader.as_deref())
                .await,
        );
        let is_sealed = stored.is_sealed();
        let trust = match self.vault.open_trust(stored) {
            Ok(trust) => trust,
            Err(error) => return Ok(Some(error_chain(&error))),
        };
        if let Some(leader) = leader {
            self.adopt(trust)?;
            return Ok(Some(format!(
                "the leader is {}",
                if leader.is_empty() { "another coordinator" } else { &leader }
            )));
        }
        if !is_sealed {
            let secrets = peek(backend, SECRETS).await?.collect();
            if let Err(error) = self.vault.check(&secrets) {
                return Ok(Some(error_chain(&error)));
            }
            sleep(DEFERENCE).await;
        }
        Ok(None)
    }

    /// As it is stored.
    fn first_trust(&self) -> Result<Trust, Error> {
        folder::refuse_new_store(&self.folder)?;
        let trust = Trust::generate()?;
        if self.is_shared {
            self.vault.create_if_missing().and_then(|()| self.vault.seal_trust(trust))
        } else {
            Ok(trust)
        }
    }

    fn adopt(&self, trust: Trust) -> Result<(), Error> {
        if self.authority.borrow().trust != trust {
            self.authority.send_replace(Authority::load(trust, self.node_life)?);
        }
        Ok(())
    }

    async fn lead(&self, store: Arc<dyn Store>) -> Result<(), Error> {
        let (mut fleet, trust) =
            Fleet::open(store.clone(), self.kubernetes.is_some(), || self.first_trust()).await?;
        fleet.set_shared(self.is_shared);
        let trust = match self.vault.open_trust(trust) {
            // It was sealed a moment ago. The next campaign says so.
            Err(Error::Refused(_)) => return Ok(()),
            opened => opened?,
        };
        log::info!(
            "leading, at revision {} with {} nodes",
            fleet.rollout().revision,
            fleet.nodes().len()
        );
        // With a `kubernetes` section, the coordinator obtains its own.
        if self.kubernetes.is_none() && fleet.section().is_none() {
            log::warn!("{}", kubernetes::WITHOUT_ACCESS);
        }
        let wake = Arc::new(Notify::new());
        let coordinator = Arc::new(Coordinator {
            fleet: FleetLock::new(fleet, wake.clone()),
            store: store.clone(),
            ended: false.into(),
            authority: self.authority.clone(),
            kubernetes: SetOnce::new_with(self.kubernetes.clone()),
            own_token: SetOnce::new(),
            credentials_are_stale: Notify::new(),
            vault: self.vault.clone(),
            wake,
            ticked: watch::channel(()).0,
            refusals: Mutex::default(),
            new_connections: tokio::sync::Semaphore::new(
                crate::executor::proof::CONCURRENT_CONNECTIONS,
            ),
            enrollment_failures: Mutex::default(),
            site: self.site.clone(),
            drivers: self.drivers.clone(),
        });
        self.adopt(trust)?;
        self.leadership.send_replace(Leadership::Here(coordinator.clone()));
        if let Err(error) = coordinator.limit_long_certificates().await {
            log::warn!("{}", error_chain(&error));
        }
        let roll = self.is_shared.then(|| (self.backend.clone(), self.advertised.clone()));
        let mut tasks = executor::start(&coordinator, roll);
        let ended = tokio::select! {
            ended = tasks.join_next() => ended,
            () = store.deposed() => None,
        };
        coordinator.ended.store(true, Ordering::SeqCst);
        self.leadership.send_replace(Leadership::Elsewhere(String::new()));
        tasks.shutdown().await;
        // This sends agents and watchers looking for the next leader.
        coordinator.fleet.end_term().await;
        coordinator.ticked.send_replace(());
        Ok(ended.unwrap_or(Ok(()))?)
    }
}
