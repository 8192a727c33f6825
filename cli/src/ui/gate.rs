//! Who may see the dashboard: a browser that has opened one of its links, and has the cookie from that.
//!
//! The address and the cookie are the same in every run, so that bookmarks last. Other local users can get hold of
//! both, since a cookie goes to every port of a host. So a cookie works only for the user who opened the link.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::{ConnectInfo, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use drover_proto::credentials::{Credentials, Holder};
use drover_spec::Digest;
use serde_json::json;

use super::peer::Peer;
use crate::args::Output;
use crate::failure::{Failure, Outcome};

const COOKIE_SECONDS: u32 = 30 * 24 * 3600;
const HEADERS: [(header::HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
];

pub struct Gate {
    /// With a slash at both ends.
    pub folder: String,
    address: SocketAddr,
    output: Output,
    /// Of the user's private key.
    lasting_secret: Digest,
    /// For a peer whose user is not known.
    secret_of_run: String,
    /// The query of the link that is not spent yet.
    link: Mutex<Option<String>>,
}

fn secret<const BYTES: usize>() -> Outcome<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| Failure::Failed(error.to_string()))?;
    Ok(hex::encode(bytes))
}

/// By digest, so that the time it takes tells nothing.
fn is_same(given: &str, secret: &str) -> bool {
    Digest::of(given.as_bytes()) == Digest::of(secret.as_bytes())
}

/// Any other name could be one that a web page has pointed at loopback. A tunnel may change the port.
fn is_local(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|it| {
        let address = it.host().trim_matches(['[', ']']).parse::<IpAddr>();
        it.host() == "localhost" || address.is_ok_and(|it| it.is_loopback())
    })
}

/// The same for one user of one coordinator, whatever is renewed.
fn place(credentials: &Credentials) -> Digest {
    let grant = Holder::from_pem(&credentials.certificate).map(|it| it.grant).unwrap_or_default();
    Digest::of(format!("drover ui {grant}").as_bytes())
}

/// Below the ports that the kernel gives out by itself, and below Kubernetes' node ports.
pub fn usual_port(credentials: &Credentials) -> u16 {
    let number = u64::from_str_radix(&place(credentials).short(), 16).unwrap_or_default();
    20_000 + (number % 10_000) as u16
}

impl Gate {
    pub fn new(address: SocketAddr, credentials: &Credentials, output: Output) -> Outcome<Gate> {
        Ok(Gate {
            folder: format!("/{}/", place(credentials).short()),
            address,
            output,
            lasting_secret: Digest::of(format!("drover ui {}", credentials.key).as_bytes()),
            secret_of_run: secret::<32>()?,
            link: Mutex::default(),
        })
    }

    fn cookie(&self, peer: Peer) -> String {
        match peer.0 {
            Some(user) => format!(
                "drover={}",
                Digest::of(format!("{user} {}", self.lasting_secret).as_bytes())
            ),
            None => format!("drover={}", self.secret_of_run),
        }
    }

    pub fn print_link(&self) -> Outcome {
        let query = format!("key={}", secret::<16>()?);
        let url = format!("http://{}{}?{query}", self.address, self.folder);
        self.link.lock().unwrap_or_else(PoisonError::into_inner).replace(query);
        self.output.print(&json!({"url": url}), || url.clone())
    }

    fn spend(&self, query: &str) -> bool {
        let mut link = self.link.lock().unwrap_or_else(PoisonError::into_inner);
        link.take_if(|it| is_same(query, it)).is_some()
    }

    /// `None` lets the request through.
    fn answer(&self, peer: Peer, request: &Request) -> Option<Response> {
        let cookie = self.cookie(peer);
        let refuse = |why: &'static str| Some((StatusCode::FORBIDDEN, why).into_response());
        if !request.headers().get(header::HOST).is_some_and(is_local) {
            return refuse("This dashboard answers only to localhost.\n");
        } else if request.uri().query().is_some_and(|it| self.spend(it)) {
            // Whoever took the first link from a pipe may have closed it.
            drop(self.print_link());
            let cookie = format!(
                "{cookie}; Path={}; HttpOnly; SameSite=Lax; Max-Age={COOKIE_SECONDS}",
                self.folder
            );
            return Some(
                ([(header::SET_COOKIE, cookie)], Redirect::to(&self.folder)).into_response(),
            );
        }
        let lines =
            request.headers().get_all(header::COOKIE).iter().filter_map(|it| it.to_str().ok());
        match lines.flat_map(|it| it.split(';')).any(|it| is_same(it.trim(), &cookie)) {
            true => None,
            false => refuse("Open the newest link that `drover ui` has printed.\n"),
        }
    }
}

pub async fn guard(
    State(gate): State<Arc<Gate>>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match gate.answer(peer, &request) {
        Some(answer) => answer,
        None => next.run(request).await,
    };
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
