//! Who may see the dashboard: a browser that has opened one of its links, and has the cookie from that.
//!
//! A cookie goes to every port of a host, and other users can listen on loopback. So the pages and the
//! cookie share a folder whose name cannot be guessed.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use drover_spec::Digest;
use serde_json::json;

use crate::args::Output;
use crate::failure::{Failure, Outcome};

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
    cookie: String,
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

impl Gate {
    pub fn new(address: SocketAddr, output: Output) -> Outcome<Gate> {
        let (folder, cookie) =
            (format!("/{}/", secret::<8>()?), format!("drover={}", secret::<32>()?));
        Ok(Gate { folder, address, output, cookie, link: Mutex::default() })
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
    fn answer(&self, request: &Request) -> Option<Response> {
        let refuse = |why: &'static str| Some((StatusCode::FORBIDDEN, why).into_response());
        if !request.headers().get(header::HOST).is_some_and(is_local) {
            return refuse("This dashboard answers only to localhost.\n");
        } else if request.uri().query().is_some_and(|it| self.spend(it)) {
            // Whoever took the first link from a pipe may have closed it.
            drop(self.print_link());
            let cookie = format!("{}; Path={}; HttpOnly; SameSite=Lax", self.cookie, self.folder);
            return Some(
                ([(header::SET_COOKIE, cookie)], Redirect::to(&self.folder)).into_response(),
            );
        }
        let lines =
            request.headers().get_all(header::COOKIE).iter().filter_map(|it| it.to_str().ok());
        match lines.flat_map(|it| it.split(';')).any(|it| is_same(it.trim(), &self.cookie)) {
            true => None,
            false => refuse("Open the newest link that `drover ui` has printed.\n"),
        }
    }
}

pub async fn guard(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let mut response = match gate.answer(&request) {
        Some(answer) => answer,
        None => next.run(request).await,
    };
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
