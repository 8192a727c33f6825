//! The boot service: plain HTTP, since that is all that iPXE can be relied on to speak.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Path, RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use drover_proto::text::error_chain;

use super::{Api, listener};
use crate::boot::agents::AGENT_PATH;
use crate::boot::decide::{Claim, Cpu};
use crate::boot::{Site, download, image, ipxe, is_address, user_data};
use crate::error::Error;

type Reply<T> = Result<T, StatusCode>;

/// Also served on the API's port, so that cloud-init needs no other.
pub fn agent_routes(site: Arc<Site>) -> Router {
    Router::new().route(&format!("{AGENT_PATH}{{digest}}"), get(agent)).with_state(site)
}

/// Returns only if it cannot start.
pub async fn serve(address: Option<&str>, site: Arc<Site>, api: Api) -> Result<Infallible, Error> {
    let Some(address) = address else { return std::future::pending().await };
    user_data::check_server(&site.server)?;
    let (socket, bound) = listener::open(address).await?;
    let images = site.images.display();
    log::info!("network boot starts at http://{bound}/boot.ipxe, with the images in {images}");
    let routes = Router::new()
        .route("/images/{image}/{file}", get(image_file))
        .with_state(site.clone())
        .route("/boot.ipxe", get(async || ipxe::entry()))
        .route("/ipxe", get(script))
        // A HEAD would spend the seed and deliver nothing.
        .route("/seed/{secret}/{file}", get(seed).head(async || StatusCode::METHOD_NOT_ALLOWED))
        .with_state(api)
        .merge(agent_routes(site));
    Ok(listener::serve_http(socket, routes).await)
}

async fn agent(State(site): State<Arc<Site>>, Path(digest): Path<String>) -> Reply<Response> {
    download::send(&site.agents.path(digest.parse().map_err(|_| StatusCode::NOT_FOUND)?).await)
}

async fn image_file(
    State(site): State<Arc<Site>>,
    Path((image, file)): Path<(String, String)>,
) -> Reply<Response> {
    download::send(&image::public_file(&site.images, &image, &file).ok_or(StatusCode::NOT_FOUND)?)
}

async fn script(
    State(api): State<Api>,
    Extension(peer): Extension<IpAddr>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Reply<String> {
    // iPXE leaves a plus sign as it is, and means it.
    let query = query.unwrap_or_default().replace('+', "%2B");
    let value = |key: &str| {
        form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == key).map(|(_, it)| it)
    };
    let mac = value("mac").and_then(|it| it.parse().ok()).ok_or(StatusCode::BAD_REQUEST)?;
    // Firmware leaves all sorts of things here, which must not keep a machine from booting.
    let serial = value("serial").and_then(|it| it.parse().ok());
    let cpu = if value("arch").is_some_and(|it| it == "arm64") { Cpu::Arm64 } else { Cpu::X86 };
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let host = host.filter(|host| is_address(host)).ok_or(StatusCode::BAD_REQUEST)?;
    let coordinator = api.leader().map_err(status)?;
    coordinator.boot_script(Claim { mac, serial, cpu }, peer, host).await.map_err(status)
}

async fn seed(
    State(api): State<Api>,
    Extension(peer): Extension<IpAddr>,
    Path((secret, file)): Path<(String, String)>,
) -> Reply<String> {
    let coordinator = api.leader().map_err(status)?;
    let text = match &*file {
        "meta-data" => coordinator.seed_meta_data(&secret).await,
        "user-data" => {
            // Its commit must run to the end even if the machine hangs up.
            let task = tokio::spawn(async move { coordinator.seed_user_data(&secret, peer).await });
            task.await.map_err(Error::from).and_then(|it| it).map_err(status)?
        }
        // cloud-init would ask ten more times after a 404.
        "vendor-data" | "network-config" => Some(String::new()),
        _ => None,
    };
    text.ok_or(StatusCode::NOT_FOUND)
}

/// The caller is anonymous, so the cause goes only to the log.
fn status(error: Error) -> StatusCode {
    if !matches!(error, Error::NotLeading | Error::Refused(_)) {
        log::warn!("cannot answer a booting machine: {}", error_chain(&error));
    }
    StatusCode::SERVICE_UNAVAILABLE
}
