//! `terraform-provider-drover`. Terraform starts it, and calls it on a socket that it names in its first line.

mod cluster;
mod enrollment;
mod nodes;
mod part;
mod pool;
#[cfg(test)]
mod reference;
mod run;
mod schema;
mod secret;
mod service;
mod value;

mod wire {
    tonic::include_proto!("tfplugin6");
    pub mod plugin {
        tonic::include_proto!("plugin");
    }
}

use std::error::Error;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use nix::unistd::{geteuid, getppid};
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status};

use self::wire::plugin::Nothing;
use self::wire::plugin::grpc_controller_server::{GrpcController, GrpcControllerServer};
use self::wire::provider_server::ProviderServer;

struct Ending(Arc<Notify>);

#[tonic::async_trait]
impl GrpcController for Ending {
    async fn shutdown(&self, _: Request<Nothing>) -> Result<Response<Nothing>, Status> {
        self.0.notify_one();
        Ok(Response::new(Nothing {}))
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    if std::env::var_os("TF_PLUGIN_MAGIC_COOKIE").is_none() {
        eprintln!(
            "This is Drover's provider, version {}. Terraform or OpenTofu starts it.",
            env!("CARGO_PKG_VERSION")
        );
        return ExitCode::from(2);
    }
    drover_proto::channel::install_crypto();
    serve()
        .await
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Terraform's certificate has a curve that ring lacks. So the socket's folder, and its peer's user, keep others out.
async fn serve() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::Builder::new()
        .prefix("drover")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()?;
    let socket = folder.path().join("socket");
    let is_own = |it: &UnixStream| it.peer_cred().is_ok_and(|it| it.uid() == geteuid().as_raw());
    let callers = UnixListenerStream::new(UnixListener::bind(&socket)?)
        .filter(|it| it.as_ref().is_ok_and(is_own));
    // Ctrl-C reaches Terraform too, which then asks for a stop and stores what it gets.
    let _ignored = signal(SignalKind::interrupt())?;

    let (mut server, mut certificate) = (Server::builder(), String::new());
    if std::env::var_os("PLUGIN_CLIENT_CERT").is_some() {
        let own = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        certificate = BASE64_STANDARD_NO_PAD.encode(own.cert.der());
        let identity = Identity::from_pem(own.cert.pem(), own.signing_key.serialize_pem());
        server = server.tls_config(ServerTlsConfig::new().identity(identity))?;
    }
    let (ending, parent) = (Arc::new(Notify::new()), getppid());
    let provider = ProviderServer::new(service::Service::default())
        .max_decoding_message_size(drover_proto::MAX_ADMIN_MESSAGE);
    let routes =
        server.add_service(provider).add_service(GrpcControllerServer::new(Ending(ending.clone())));
    println!("1|6|unix|{}|grpc|{certificate}", socket.display());
    let orphaned = async {
        while getppid() == parent {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! {
        served = routes.serve_with_incoming(callers) => served?,
        () = ending.notified() => {}
        () = orphaned => {}
    }
    Ok(())
}
