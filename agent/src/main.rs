mod args;

use std::error::Error;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use drover_agent::connection::Connection;
use drover_agent::daemon::Daemon;
use drover_agent::host::Host;
use drover_agent::join::{self, Joined};
use drover_agent::linux::guarded::Guarded;
use drover_agent::linux::{self, HostError, Linux};
use drover_agent::state::{self, StateFolder};
use drover_agent::{hold, status};
use drover_engine::message::Kubelet;
use drover_proto::channel::{self, DialError};
use drover_proto::durable::FileError;
use drover_proto::text::{error_chain, one_line, timestamp};
use drover_proto::token::BadToken;
use drover_proto::tunnel::{BadProxy, Proxy};
use drover_proto::{BadHold, check_hold};
use drover_spec::NodeConfig;
use drover_spec::names::{NameError, check_node_name};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::args::{Command, Join, Output};

type Outcome = Result<(), Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    linux::keep_one_heap();
    let command = Command::parse();
    channel::install_crypto();
    drover_proto::logging::init();
    let store = StateFolder::new(Path::new(state::FOLDER));
    let outcome = match command {
        _ if !nix::unistd::geteuid().is_root() => {
            Err("drover-agent manages the machine; run it as root".into())
        }
        Command::Join(options) => enroll(&store, options).await,
        Command::InstallService => install_service().await,
        Command::EndTrial => end_trial(store).await,
        Command::Hold { length } => set_hold(&store, Some(length)).await,
        Command::Resume => set_hold(&store, None).await,
        Command::Run => run(store).await,
        Command::Status { output } => show(&store, output).await,
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {}", one_line(&error_chain(&*error)));
    let bad_address =
        matches!(error.downcast_ref(), Some(join::JoinError::Dial(DialError::Address(_))));
    ExitCode::from(
        if bad_address
            || error.is::<BadProxy>()
            || error.is::<BadHold>()
            || error.is::<BadToken>()
            || error.is::<NameError>()
        {
            2
        } else {
            1
        },
    )
}

/// An agent without state starts from the host's record. Taking an unreadable one for empty would
/// undo every setting.
async fn connect(store: &StateFolder) -> Result<Linux, HostError> {
    if matches!(store.trial(), Ok(None)) {
        linux::read_installed()?;
    }
    Linux::connect().await
}

async fn enroll(store: &StateFolder, options: Join) -> Outcome {
    let token = match &options.token_file {
        Some(path) => {
            drover_spec::Source::from_bytes(
                String::new(),
                &std::fs::read(path).map_err(FileError::on("read", path))?,
            )
            .map_err(|_| BadToken)?
            .text
        }
        None => options.token.unwrap_or_default(),
    }
    .parse()?;
    // Not by clap, whose error would quote the password.
    let proxy = options.proxy.as_deref().map(str::parse::<Proxy>).transpose()?;
    let host = connect(store).await?;
    let facts = host.facts().await;
    let enrolled_as = store.identity().ok().filter(|identity| identity.hostname == facts.hostname);
    let node = match options.name.or(enrolled_as.map(|identity| identity.node)) {
        Some(name) => name,
        None => host.node_name().await?,
    };
    check_node_name(&node)?;
    let has_kubelet = host.kubelet(&NodeConfig::default()).await?.state != Kubelet::Dormant;
    let request = join::Request {
        usual_proxy: Proxy::of_environment(&options.server),
        server: options.server,
        proxy,
        token,
        node: node.clone(),
        facts,
        has_kubelet,
        installed: host.installed(),
        wait: options.wait,
    };
    match join::join(store, request).await? {
        Joined::Enrolled => writeln!(io::stdout(), "Enrolled as {node}.")?,
        Joined::Already { node } => {
            writeln!(io::stdout(), "Already enrolled as {node}; the token was not used.")?
        }
    }
    if !host.start_own_service().await? {
        eprintln!(
            "drover-agent.service is not installed; run `drover-agent install-service`, or start \
             `drover-agent run` yourself."
        );
    }
    Ok(())
}

async fn install_service() -> Outcome {
    let host = Linux::connect().await?;
    if !host.install_own_service().await? {
        return Err(
            "drover-agent.service is installed already, from elsewhere; remove that first".into()
        );
    }
    if !host.start_own_service().await? {
        return Err("drover-agent.service is masked; run `systemctl unmask drover-agent`".into());
    }
    Ok(writeln!(io::stdout(), "Installed drover-agent.service. It runs on an enrolled machine.")?)
}

async fn end_trial(store: StateFolder) -> Outcome {
    if store.trial()?.is_none_or(|it| it.ledger.is_settled()) {
        return Ok(());
    }
    let identity = store.identity()?;
    let _lock = store.lock()?;
    let host = Arc::new(Guarded::new(Arc::new(connect(&store).await?)));
    let (daemon, _link) = Daemon::start(host, store, &identity).await?;
    daemon
        .end_trial()
        .await
        .map_or(Ok(()), |why| Err(format!("{why}; a reboot takes the change back").into()))
}

async fn set_hold(store: &StateFolder, length: Option<Duration>) -> Outcome {
    store.identity()?;
    let until = length.map(check_hold).transpose()?.map(|it| drover_proto::now() + it);
    hold::set(store, until).await?;
    let trial = store.trial()?;
    let mut text = match until {
        Some(until) => format!("Held until {}; `drover-agent resume` ends it.", timestamp(until)),
        None if trial.as_ref().is_some_and(|it| it.leaves_drift_alone()) => {
            "The coordinator still holds this node; see `drover node resume`.".into()
        }
        None => "Repairs and changes go on.".into(),
    };
    if until.is_some() && trial.is_some_and(|it| !it.ledger.is_settled()) {
        text +=
            " A change is on trial, and is still kept or taken back; see `drover-agent status`.";
    }
    Ok(writeln!(io::stdout(), "{text}")?)
}

async fn run(store: StateFolder) -> Outcome {
    let identity = store.identity()?;
    let _lock = store.lock()?;
    let linux = Arc::new(connect(&store).await?);
    let host = Arc::new(Guarded::new(linux.clone()));
    let mut terminated = signal(SignalKind::terminate())?;
    if let Err(error) = store.note_start(host.boot()) {
        log::warn!("{}", error_chain(&error));
    }
    let (daemon, link) = Daemon::start(host.clone(), store.clone(), &identity).await?;
    let (fault, faults) = watch::channel(Some("connecting".to_owned()));
    tokio::spawn(status::publish(faults, link.snapshots.clone()));
    tokio::spawn(hold::follow(store.clone(), daemon.hold()));
    let connection = Connection { host, store: store.clone(), identity, link, fault };
    sd_notify::notify(&[NotifyState::Ready])?;
    // A watchdog ping that is lost ends in a restart, which is the right outcome.
    let alive = || drop(sd_notify::notify(&[NotifyState::Watchdog]));
    tokio::select! {
        () = daemon.run(alive) => Ok(()),
        () = connection.run() => Ok(()),
        () = linux.disconnected() => {
            // D-Bus may stop before the agent as the machine goes down.
            store.note_stop().await;
            Err("lost the connection to systemd".into())
        }
        _ = terminated.recv() => {
            store.note_stop().await;
            // Every step is safe to repeat, and one that hangs must not hold up the stop.
            std::process::exit(0)
        }
    }
}

async fn show(store: &StateFolder, output: Output) -> Outcome {
    let status = status::read(&connect(store).await?, store).await?;
    let written = match output {
        Output::Text => write!(io::stdout(), "{status}"),
        Output::Json => writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&status)?),
    };
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => Ok(other?),
    }
}
