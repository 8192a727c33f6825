//! Starts the coordinator: the store, the CA, the admin's file, the Kubernetes watch and the API.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use drover_proto::channel::{KEEP_ALIVE, KEEP_ALIVE_TIMEOUT};
use drover_proto::credentials::{Credentials, Role};
use drover_proto::durable::{self, FileError};
use drover_proto::v1::admin_server::AdminServer;
use drover_proto::v1::agent_server::AgentServer;
use drover_proto::v1::enrollment_server::EnrollmentServer;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Notify, watch};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

use crate::api::Api;
use crate::api::access::Guard;
use crate::fleet::Fleet;
use crate::kubernetes::{self, Kubernetes};
use crate::pki::{Authority, Keys};
use crate::store::Sqlite;
use crate::{Coordinator, Error, executor};

const MAX_SPEC_MESSAGE: usize = drover_spec::MAX_SPEC_BYTES + (1 << 20);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Options {
    pub data_dir: PathBuf,
    pub listen: String,
    pub kubeconfig: Option<PathBuf>,
    pub node_certificate_life: Duration,
}

/// Runs until the process ends. There is no shutdown to wait for: every decision is already stored.
pub async fn serve(options: Options) -> Result<(), Error> {
    let folder = &options.data_dir;
    let _lock =
        durable::lock_private_folder(folder)?.ok_or_else(|| Error::FolderInUse(folder.clone()))?;
    let kubernetes = Kubernetes::connect(options.kubeconfig.as_deref()).await?;
    let store = Sqlite::open(&folder.join("drover.db"))?;
    let (fleet, keys) = Fleet::open(Box::new(store), kubernetes.is_some()).await?;
    let authority = Authority::load(&keys, options.node_certificate_life)?;

    let cannot_listen = |source| Error::Listen { address: options.listen.clone(), source };
    let listener = TcpListener::bind(&options.listen).await.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    let admin_file = folder.join("admin.yaml");
    write_admin_file(&admin_file, &authority, address)?;
    let server = authority.server()?;
    let tls = ServerTlsConfig::new()
        .identity(Identity::from_pem(server.certificate, server.key))
        .client_ca_root(Certificate::from_pem(&authority.certificate))
        // For enrollment. The guard refuses every other call that comes without a certificate.
        .client_auth_optional(true)
        .timeout(HANDSHAKE_TIMEOUT);

    if kubernetes.is_none() {
        log::warn!("{}", kubernetes::WITHOUT_ACCESS);
    }
    let coordinator = Arc::new(Coordinator {
        fleet: Mutex::new(fleet),
        authority,
        kubernetes,
        wake: Notify::new(),
        ticked: watch::channel(()).0,
        enrollment_failures: Mutex::default(),
    });
    let api = Api(coordinator.clone());
    let serving = Server::builder()
        .tls_config(tls)?
        .http2_keepalive_interval(Some(KEEP_ALIVE))
        .http2_keepalive_timeout(Some(KEEP_ALIVE_TIMEOUT))
        .layer(tower::layer::layer_fn(Guard))
        .add_service(EnrollmentServer::new(api.clone()))
        .add_service(AgentServer::new(api.clone()))
        .add_service(AdminServer::new(api).max_decoding_message_size(MAX_SPEC_MESSAGE))
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
    log::info!("listening on {address}; the admin's credentials are in {}", admin_file.display());
    if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
        log::warn!("cannot tell systemd that the coordinator is ready: {error}");
    }
    tokio::select! {
        served = serving => Ok(served?),
        ended = tokio::spawn(executor::run(coordinator.clone())) => Ok(ended?),
        ended = tokio::spawn(kubernetes::watch::run(coordinator)) => Ok(ended?),
    }
}

/// Keeps the key that is there, and follows the listening address.
fn write_admin_file(
    path: &Path,
    authority: &Authority,
    mut address: SocketAddr,
) -> Result<(), Error> {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let present =
        durable::read(path)?.and_then(|text| serde_saphyr::from_str::<Credentials>(&text).ok());
    let Keys { certificate, key } =
        match present.filter(|present| present.ca == authority.certificate) {
            Some(Credentials { certificate, key, .. }) => Keys { certificate, key },
            None => authority.user("admin", Role::Admin)?,
        };
    let credentials = Credentials {
        server: address.to_string(),
        ca: authority.certificate.clone(),
        certificate,
        key,
    };
    let text = serde_saphyr::to_string(&credentials)
        .map_err(|error| FileError::on("write", path)(std::io::Error::other(error)))?;
    durable::write(path, text.as_bytes(), durable::PRIVATE)?;
    Ok(())
}
