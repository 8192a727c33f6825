//! `drover ui`: a read-only dashboard on loopback, made from the calls that a viewer may make.
//!
//! [`gate`] decides who may look. This file fetches, and [`fleet`], [`node`] and [`history`] only turn the
//! answers into markup, in which maud escapes every value. `assets/live.js` keeps an open page current.

mod fleet;
mod gate;
mod history;
mod node;
mod page;
mod peer;
mod state;

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use drover_proto::v1;
use maud::Markup;
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tonic::Code;

use self::gate::Gate;
use self::peer::Peer;
use crate::args::Global;
use crate::client::{self, Client};
use crate::failure::{Failure, Outcome, say};

const EVENTS_OF_FLEET: u32 = 12;
const EVENTS_OF_NODE: u32 = 50;
const DISK_PATIENCE: Duration = Duration::from_secs(5);
/// `live.js` sends it once the page has a node's disks.
const HAS_DISKS: &str = "x-drover-has-disks";

struct Dashboard {
    global: Global,
    /// Dropped after a failure, since another coordinator may lead by now.
    client: Mutex<Option<Client>>,
}

type Shared = State<Arc<Dashboard>>;
type Asked<T> = Result<Query<T>, QueryRejection>;

pub async fn run(global: &Global, listen: Option<SocketAddr>) -> Outcome {
    if let Some(listen) = listen.filter(|it| !it.ip().is_loopback()) {
        let help = "use a loopback address, and `ssh -L` to see it from elsewhere";
        return Err(Failure::BadInput(format!("{listen} is open to other machines; {help}")));
    }
    let mut client = client::connect(global).await?;
    client.get_status(v1::Query {}).await?;
    let credentials = client::credentials(global)?;
    let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let addresses = match listen {
        Some(listen) => vec![listen],
        None => vec![loopback(gate::usual_port(&credentials)), loopback(0)],
    };
    let socket = TcpListener::bind(&addresses[..]).await.map_err(|error| {
        let address = addresses[0];
        Failure::Failed(format!(
            "cannot listen on {address}: {error}; choose another with --listen"
        ))
    })?;
    let gate = Arc::new(Gate::new(socket.local_addr()?, &credentials, global.output)?);
    let asset =
        |kind, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    let pages = [
        ("", get(fleet)),
        ("node", get(node)),
        ("history", get(history)),
        ("revision", get(revision)),
        ("style.css", asset("text/css", include_str!("assets/style.css"))),
        ("live.js", asset("text/javascript", include_str!("assets/live.js"))),
    ];
    let routes = pages.into_iter().fold(Router::new(), |all, (name, page)| {
        all.route(&format!("{}{name}", gate.folder), page)
    });
    let dashboard = Dashboard { global: global.clone(), client: Mutex::new(Some(client)) };
    let routes = routes
        .fallback(async || no_such_page())
        .with_state(Arc::new(dashboard))
        .layer(axum::middleware::from_fn_with_state(gate.clone(), gate::guard));
    say(
        "Open this link. It works once, and then the next one is printed. Ctrl-C ends the dashboard.",
    );
    gate.print_link()?;
    axum::serve(socket, routes.into_make_service_with_connect_info::<Peer>()).await?;
    Ok(ExitCode::SUCCESS)
}

impl Dashboard {
    async fn client(&self) -> Outcome<Client> {
        let mut kept = self.client.lock().await;
        match &*kept {
            Some(client) => Ok(client.clone()),
            None => Ok(kept.insert(client::connect(&self.global).await?).clone()),
        }
    }

    async fn show<Work>(&self, work: impl FnOnce(Client) -> Work) -> Response
    where
        Work: Future<Output = Result<Markup, tonic::Status>>,
    {
        let outcome = match self.client().await {
            Ok(client) => work(client).await,
            Err(failure) => Err(tonic::Status::unavailable(failure.to_string())),
        };
        let (code, markup) = match outcome {
            Ok(markup) => (StatusCode::OK, markup),
            Err(error) if matches!(error.code(), Code::NotFound | Code::InvalidArgument) => {
                (StatusCode::NOT_FOUND, page::failure("Not found", error.message()))
            }
            Err(error) => {
                self.client.lock().await.take();
                let why = Failure::from(error).to_string();
                (
                    StatusCode::SERVICE_UNAVAILABLE,
                    page::failure("No answer from the coordinator", &why),
                )
            }
        };
        (code, Html(markup.into_string())).into_response()
    }
}

fn no_such_page() -> Response {
    let page = page::failure(
        "Not found",
        "There is no page at this address. Start from Fleet or History.",
    );
    (StatusCode::NOT_FOUND, Html(page.into_string())).into_response()
}

async fn status(client: &mut Client) -> Result<v1::Status, tonic::Status> {
    Ok(client.get_status(v1::Query {}).await?.into_inner())
}

async fn events(
    client: &mut Client,
    node: &str,
    tail: u32,
) -> Result<Vec<v1::Event>, tonic::Status> {
    Ok(client.list_events(v1::EventsRequest { node: node.into(), tail }).await?.into_inner().events)
}

async fn fleet(State(dashboard): Shared, asked: Asked<fleet::Filter>) -> Response {
    let Ok(Query(filter)) = asked else { return no_such_page() };
    let work = |mut client: Client| async move {
        let status = status(&mut client).await?;
        let nodes = match client
            .select_nodes(v1::NodeSelector { labels: filter.labels.clone() })
            .await
        {
            Err(error) if error.code() == Code::InvalidArgument => Err(error.message().to_owned()),
            answer => Ok(answer?.into_inner().nodes),
        };
        let events = events(&mut client, "", EVENTS_OF_FLEET).await?;
        Ok(fleet::page(&status, nodes, &events, &filter))
    };
    dashboard.show(work).await
}

#[derive(Deserialize)]
struct Which<T> {
    id: T,
}

async fn node(
    State(dashboard): Shared,
    asked: Asked<Which<String>>,
    headers: HeaderMap,
) -> Response {
    let Ok(Query(which)) = asked else { return no_such_page() };
    let work = |mut client: Client| async move {
        let request = v1::NodeRequest { node: which.id };
        let explanation = client.explain(request.clone()).await?.into_inner();
        let events = events(&mut client, &request.node, EVENTS_OF_NODE).await?;
        // The agent reads every disk for this, so it is asked once and not every second.
        let disks = match headers.contains_key(HAS_DISKS) {
            true => Ok(v1::DiskList::default()),
            false => match timeout(DISK_PATIENCE, client.list_disks(request)).await {
                Ok(answer) => answer.map(|it| it.into_inner()).map_err(|it| it.message().into()),
                Err(_) => Err("its agent is busy with them; reload this page later".into()),
            },
        };
        Ok(node::page(&status(&mut client).await?, &explanation, disks, &events))
    };
    dashboard.show(work).await
}

async fn history(State(dashboard): Shared) -> Response {
    let work = |mut client: Client| async move {
        let revisions = client.list_revisions(v1::Query {}).await?.into_inner().revisions;
        Ok(history::list(&status(&mut client).await?, &revisions))
    };
    dashboard.show(work).await
}

async fn revision(State(dashboard): Shared, asked: Asked<Which<u64>>) -> Response {
    let Ok(Query(which)) = asked else { return no_such_page() };
    let work = |mut client: Client| async move {
        let diff = client.diff_revision(v1::RevisionRequest { revision: which.id }).await?;
        Ok(history::diff(&status(&mut client).await?, diff.get_ref()))
    };
    dashboard.show(work).await
}
