//! The coordinator's process: it serves the API all the time, and leads whenever the store lets it.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use drover_proto::durable;
use drover_proto::text::error_chain;
use drover_proto::v1::admin_server::AdminServer;
use drover_proto::v1::agent_server::AgentServer;
use drover_proto::v1::enrollment_server::EnrollmentServer;
use drover_proto::v1::leadership_server::LeadershipServer;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::{Mutex, Notify, SetOnce, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::transport::Server;

use crate::api::access::Guard;
use crate::api::{Api, Leadership};
use crate::fleet::{AUTHORITY, Fleet};
use crate::kubernetes::{self, Kubernetes};
use crate::pki::{Authority, Trust};
use crate::secrets::Vault;
use crate::store::{self, Backend, Campaign, EtcdOptions, Store, StoreError};
use crate::{Coordinator, Error, boot, ephemeral, executor, lifecycle, listener, metrics, trust};

const MAX_SPEC_MESSAGE: usize = drover_spec::MAX_SPEC_BYTES + (1 << 20);
/// With these two, one connection can hold only so much of the coordinator's memory.
const MAX_STREAMS: u32 = 8;
const WINDOW: u32 = 256 * 1024;
const CAMPAIGN_INTERVAL: Duration = Duration::from_millis(500);
const ADMIN_FILE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Options {
    pub data_dir: PathBuf,
    pub listen: String,
    pub advertise: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub etcd: Option<EtcdOptions>,
    pub node_certificate_life: Duration,
    pub boot: boot::BootOptions,
    pub metrics_listen: Option<String>,
}

struct Process {
    backend: Box<dyn Backend>,
    advertised: String,
    kubernetes: Option<Arc<Kubernetes>>,
    vault: Arc<Vault>,
    node_life: Duration,
    /// Until the store has been read, a throwaway one that nothing is served with.
    authority: watch::Sender<Arc<Authority>>,
    leadership: watch::Sender<Leadership>,
    site: Arc<boot::Site>,
}

/// Runs until the process ends. There is no shutdown to wait for: every decision is already stored.
pub async fn serve(options: Options) -> Result<(), Error> {
    let folder = &options.data_dir;
    let _lock =
        durable::lock_private_folder(folder)?.ok_or_else(|| Error::FolderInUse(folder.clone()))?;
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
        backend: store::open(folder, options.etcd.as_ref()).await?,
        advertised: joined_at.clone(),
        vault: Arc::new(Vault::in_folder(folder)),
        node_life: options.node_certificate_life,
        authority: watch::channel(Authority::load(
            Trust::generate()?,
            options.node_certificate_life,
        )?)
        .0,
        leadership: watch::channel(Leadership::Elsewhere(String::new())).0,
        site: Arc::new(boot::Site::new(&options.boot, folder, joined_at)),
    };
    let local = SocketAddr::new(Ipv4Addr::LOCALHOST.into(), address.port()).to_string();
    let server = explicit.as_ref().unwrap_or(&local);
    let (mut authority, admin_file) = (process.authority.subscribe(), folder.join("admin.yaml"));
    let serving = async {
        drop(authority.changed().await);
        trust::write_admin_file(&admin_file, &authority.borrow(), server)?;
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
                    trust::write_admin_file(&admin_file, &authority.borrow(), server)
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
    let booting = boot::serve(options.boot.listen.as_deref(), process.site.clone(), api);
    tokio::select! {
        Err(error) = booting => Err(error),
        Err(error) = measuring => Err(error),
        served = serving => served,
        error = process.campaign_for_ever() => Err(error),
        never = crate::watchdog::ping(process.leadership.subscribe()) => match never {},
    }
}

impl Process {
    async fn serve_api(&self, socket: tokio::net::TcpListener) -> Result<(), Error> {
        let (api, authority) = (Api(self.leadership.subscribe()), self.authority.subscribe());
        let serving = Server::builder()
            .max_concurrent_streams(MAX_STREAMS)
            .initial_connection_window_size(WINDOW)
            .initial_stream_window_size(WINDOW)
            .layer(tower::layer::layer_fn(move |service| Guard(service, authority.clone())))
            .add_routes(boot::agent_routes(self.site.clone()).into())
            .add_service(LeadershipServer::new(api.clone()))
            .add_service(EnrollmentServer::new(api.clone()))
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
        let leader = match self.backend.campaign(&self.advertised).await? {
            Campaign::Lost(leader) => leader,
            Campaign::Won(store) => {
                let outcome = self.lead(store.clone()).await;
                store.resign().await;
                return outcome.map(|()| "no longer leading".into());
            }
        };
        if let Some(stored) = self.backend.peek(AUTHORITY).await? {
            let unreadable = |_| StoreError::Damaged {
                key: AUTHORITY.into(),
                cause: "or is from a newer version".into(),
            };
            self.adopt(serde_json::from_slice(&stored).map_err(unreadable)?)?;
        }
        self.leadership.send_replace(Leadership::Elsewhere(leader.clone()));
        Ok(format!(
            "standing by; the leader is {}",
            if leader.is_empty() { "another coordinator" } else { &leader }
        ))
    }

    fn adopt(&self, trust: Trust) -> Result<(), Error> {
        if self.authority.borrow().trust != trust {
            self.authority.send_replace(Authority::load(trust, self.node_life)?);
        }
        Ok(())
    }

    async fn lead(&self, store: Arc<dyn Store>) -> Result<(), Error> {
        let (fleet, trust) = Fleet::open(store.clone(), self.kubernetes.is_some()).await?;
        log::info!(
            "leading, at revision {} with {} nodes",
            fleet.rollout.revision,
            fleet.nodes.len()
        );
        // With a `kubernetes` section, the coordinator obtains its own.
        if self.kubernetes.is_none() && fleet.section().is_none() {
            log::warn!("{}", kubernetes::WITHOUT_ACCESS);
        }
        let coordinator = Arc::new(Coordinator {
            fleet: Mutex::new(fleet),
            store: store.clone(),
            ended: false.into(),
            authority: self.authority.clone(),
            kubernetes: SetOnce::new_with(self.kubernetes.clone()),
            etcd_turn: Mutex::default(),
            vault: self.vault.clone(),
            wake: Notify::new(),
            ticked: watch::channel(()).0,
            api_outages: watch::channel(()).0,
            new_connections: tokio::sync::Semaphore::new(crate::proof::CONCURRENT_CONNECTIONS),
            enrollment_failures: Mutex::default(),
            site: self.site.clone(),
        });
        self.adopt(trust)?;
        self.leadership.send_replace(Leadership::Here(coordinator.clone()));
        let mut tasks = JoinSet::new();
        tasks.spawn(ephemeral::run(coordinator.clone()));
        tasks.spawn(executor::run(coordinator.clone()));
        tasks.spawn(lifecycle::chores::run(coordinator.clone()));
        tasks.spawn(lifecycle::upkeep::run(coordinator.clone()));
        tasks.spawn(kubernetes::events::run(coordinator.clone()));
        tasks.spawn(kubernetes::probe::sweep(coordinator.clone()));
        tasks.spawn(kubernetes::watch::run(coordinator.clone()));
        tasks.spawn(kubernetes::volumes::watch::run(coordinator.clone()));
        let ended = tokio::select! {
            ended = tasks.join_next() => ended,
            () = store.deposed() => None,
        };
        coordinator.ended.store(true, Ordering::SeqCst);
        self.leadership.send_replace(Leadership::Elsewhere(String::new()));
        tasks.shutdown().await;
        // Ends every stream and task, which sends agents and watchers looking for the next leader.
        coordinator.fleet.lock().await.nodes.clear();
        coordinator.ticked.send_replace(());
        Ok(ended.unwrap_or(Ok(()))?)
    }
}
