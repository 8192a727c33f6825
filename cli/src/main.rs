//! `drover`: every command, including `serve`.

mod access;
mod args;
mod backup;
mod change;
mod client;
mod consent;
mod context;
mod coordinator;
mod doctor;
mod enrollment;
mod follow;
mod git;
mod help;
mod import;
mod lifecycle;
mod machines;
mod node;
mod operations;
mod output;
mod secret;
mod show;
mod spec_files;
mod storage;
mod ui;
mod version;
pub mod watcher;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::FromArgMatches;
use drover_client::{failure, plan_text};
use drover_proto::v1;
use drover_proto::v1::steer_request::Action;

use self::args::{Cli, Command, Global};
use self::failure::{Failure, Outcome};
use self::output::print_done;

#[tokio::main]
async fn main() -> ExitCode {
    // Only the coordinator calls this, so it is in no help.
    if let [_, word, driver, action] = &Vec::from_iter(std::env::args_os())[..]
        && word == "driver"
    {
        return drover_drivers::run(&driver.to_string_lossy(), &action.to_string_lossy());
    }
    let Cli { command, global } =
        Cli::from_arg_matches(&help::command().get_matches()).unwrap_or_else(|error| error.exit());
    drover_proto::channel::install_crypto();
    run(command, &global).await.unwrap_or_else(Failure::report)
}

async fn run(command: Command, global: &Global) -> Outcome {
    if global.output == args::Output::Markdown && !matches!(command, Command::Plan { .. }) {
        return Err(Failure::BadInput("only `plan` has `-o markdown`".into()));
    }
    if global.output == args::Output::Wide && !matches!(command, Command::Nodes { .. }) {
        return Err(Failure::BadInput("only `nodes` has `-o wide`".into()));
    }
    match command {
        Command::Validate(spec) => spec_files::validate(&spec.file, global.output),
        Command::Render(spec) => {
            let rendered = spec_files::load(&spec.file)?.cluster.render();
            let yaml =
                (global.output == args::Output::Text).then(|| serde_saphyr::to_string(&rendered));
            let yaml = yaml.transpose().map_err(io::Error::other)?;
            global.output.print(&rendered, || yaml.unwrap_or_default())
        }
        Command::Import(options) => import::run(options, global).await,
        Command::Plan { spec, exit_code, retry, reach, all } => {
            change::plan(global, change::proposal(&spec.file, retry, reach)?, exit_code, all).await
        }
        Command::Apply { spec, options, reach } => {
            change::apply(global, change::proposal(&spec.file, options.retry, reach)?, &options)
                .await
        }
        Command::Patch(it) => {
            let query =
                v1::UpdateQuery { only_security: it.security, with_boot_loader: it.boot_loader };
            let patch = v1::PatchRequest {
                query: Some(query),
                removals: it.allow_removal,
                chosen: String::new(),
            };
            let (pools, now, retry) = (it.pool, it.now, it.options.retry);
            let proposal =
                v1::Proposal { patch: Some(patch), pools, now, retry, ..Default::default() };
            match it.dry_run {
                true => change::plan(global, proposal, false, true).await,
                false => change::apply(global, proposal, &it.options).await,
            }
        }
        Command::Rollback { revision, options, now } => {
            let proposal = v1::Proposal {
                rollback: true,
                revision: revision.unwrap_or(0),
                retry: options.retry,
                now,
                ..Default::default()
            };
            change::apply(global, proposal, &options).await
        }
        Command::Rename { name, consent } => {
            consent
                .ask_about(
                    global,
                    &format!("Rename it to {name}? Specs with its present name are then refused."),
                )
                .await?;
            let done =
                client::connect(global).await?.rename_cluster(v1::RenameRequest { name }).await?;
            print_done(global, done.into_inner())
        }
        Command::Rollout(command) => rollout(command, global).await,
        Command::Operations { all } => operations::list(global, all).await,
        Command::Operation(command) => operations::steer(command, global).await,
        Command::Nodes { selector } => show::nodes(global, selector).await,
        Command::Schema => args::Output::Json.print(&drover_spec::json_schema(), String::new),
        Command::Ui { listen } => ui::run(global, listen).await,
        Command::Doctor => doctor::run(global).await,
        Command::Context(command) => context::run(command, global),
        Command::Status => show::status(global).await,
        Command::Explain { node } => show::explain(global, node).await,
        Command::History { revision: None } => show::history(global).await,
        Command::History { revision: Some(number) } => show::revision(global, number).await,
        Command::Events { follow, node, tail } => show::events(global, follow, node, tail).await,
        Command::Node(command) => node::run(command, global).await,
        Command::Machines => machines::list(global).await,
        Command::Pool(command) => machines::scale(command, global).await,
        Command::Disks { node } => storage::disks(global, node).await,
        Command::Disk(command) => storage::disk(command, global).await,
        Command::Volumes { node } => storage::volumes(global, node).await,
        Command::Volume(args::Volume::Recycle { volume, consent }) => {
            storage::recycle(global, volume, &consent).await
        }
        Command::CloudInit(options) => enrollment::cloud_init(global, options).await,
        Command::Token(args::Token::List) => enrollment::list_tokens(global).await,
        Command::Token(args::Token::Revoke { id }) => enrollment::revoke_token(global, id).await,
        Command::Token(args::Token::Create { pool, node, ttl, uses, replace, limits }) => {
            let (pool, node) = (pool.unwrap_or_default(), node.unwrap_or_default());
            let request = v1::CreateTokenRequest {
                pool,
                node,
                ttl_millis: ttl.as_millis().try_into().unwrap_or(u64::MAX),
                uses,
                replace,
                limits: Some(limits.into()),
            };
            let created = client::connect(global).await?.create_token(request).await?.into_inner();
            global.output.print(&created, || created.token.clone())
        }
        Command::Secret(command) => secret::run(command, global).await,
        Command::Kubeconfig(options) => lifecycle::kubeconfig(global, options).await,
        Command::Etcd(command) => lifecycle::etcd(command, global).await,
        Command::Certs(command) => lifecycle::certs(command, global).await,
        Command::User(command) => access::user(command, global).await,
        Command::Ca(command) => access::ca(command, global).await,
        Command::Backup { file, recipient } => backup::backup(global, &file, &recipient).await,
        Command::Restore { file, identity, store } => {
            backup::restore(global, &file, identity.as_deref(), store).await
        }
        Command::Serve(options) => coordinator::serve(options).await,
        Command::Completion { shell } => {
            // The generator panics if it cannot write, as when a pipe is closed.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut help::command(), "drover", &mut script);
            io::stdout().write_all(&script)?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Version => version::run(global).await,
    }
}

async fn rollout(command: args::Rollout, global: &Global) -> Outcome {
    let mut client = client::connect(global).await?;
    let (action, node) = match command {
        args::Rollout::Pause => (Action::Pause, String::new()),
        args::Rollout::Resume => (Action::Resume, String::new()),
        args::Rollout::Abort => (Action::Abort, String::new()),
        args::Rollout::Skip { node } => (Action::Skip, node),
        args::Rollout::Wait { timeout } => {
            let following = follow::everything(global, client);
            let Some(timeout) = timeout else { return following.await };
            let too_long = |_| {
                Failure::Failed(
                    "the rollout has not ended in time, and goes on; see `drover status`".into(),
                )
            };
            return tokio::time::timeout(timeout, following).await.map_err(too_long)?;
        }
    };
    print_done(
        global,
        client.steer(v1::SteerRequest { action: action.into(), node }).await?.into_inner(),
    )
}
