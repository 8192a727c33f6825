//! One computer system of a Redfish service.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use drover_spec::machines::Bmc;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::{Method, Request, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::Controller;
use crate::error::Error;
use crate::protocol::Power;

const TIMEOUT: Duration = Duration::from_secs(30);
const SYSTEMS: &str = "/redfish/v1/Systems";

pub struct Redfish {
    agent: Agent,
    origin: String,
    authorization: String,
    /// Its path.
    system: String,
}

impl Redfish {
    pub fn connect(url: &str, bmc: &Bmc, login: &str) -> Result<Redfish, Error> {
        let bad_url = || Error::Refused(format!("{url} is not a URL"));
        let uri: Uri = url.parse().map_err(|_| bad_url())?;
        let (scheme, host) = uri.scheme().zip(uri.authority()).ok_or_else(bad_url)?;
        let roots = match &bmc.ca {
            Some(pem) => RootCerts::new_with_certs(&[Certificate::from_pem(pem.as_bytes())?]),
            None => RootCerts::PlatformVerifier,
        };
        let tls = TlsConfig::builder().root_certs(roots).disable_verification(bmc.skip_verify);
        let tls = tls
            .unversioned_rustls_crypto_provider(Arc::new(drover_proto::channel::crypto_provider()));
        // The login goes to this host, and to no proxy or redirect.
        let config = Agent::config_builder().tls_config(tls.build()).proxy(None).max_redirects(0);
        let mut redfish = Redfish {
            agent: config.timeout_global(Some(TIMEOUT)).http_status_as_error(false).build().into(),
            origin: format!("{scheme}://{host}"),
            authorization: format!("Basic {}", BASE64_STANDARD.encode(login)),
            system: uri.path().trim_end_matches('/').into(),
        };
        if !redfish.system.starts_with(&format!("{SYSTEMS}/")) {
            let (systems, _) = redfish.get(SYSTEMS)?;
            let Some([only]) = systems["Members"].as_array().map(Vec::as_slice) else {
                return Err(Error::Refused(format!(
                    "{url} does not have exactly one system; give `redfish` the URL of one under {SYSTEMS}"
                )));
            };
            redfish.system = only["@odata.id"].as_str().unwrap_or_default().into();
        }
        Ok(redfish)
    }

    /// Returns the body, and its ETag.
    fn call(
        &self,
        method: Method,
        path: &str,
        etag: Option<&str>,
        body: String,
    ) -> Result<(String, Option<String>), Error> {
        if !path.starts_with('/') {
            return Err(Error::Refused(
                "the BMC has answered with a link that leads elsewhere".into(),
            ));
        }
        let mut request = Request::builder().method(&method).uri(format!("{}{path}", self.origin));
        request = request.header("Authorization", &self.authorization);
        request = etag.into_iter().fold(request, |request, etag| request.header("If-Match", etag));
        let mut answer = match body.is_empty() {
            true => self.agent.run(request.body(()).map_err(ureq::Error::from)?)?,
            false => {
                let request = request.header("Content-Type", "application/json").body(body);
                self.agent.run(request.map_err(ureq::Error::from)?)?
            }
        };
        if !answer.status().is_success() {
            let body = answer.body_mut().read_to_string().unwrap_or_default();
            let error = &serde_json::from_str::<Value>(&body).unwrap_or_default()["error"];
            let why =
                error["@Message.ExtendedInfo"][0]["Message"].as_str().or(error["message"].as_str());
            return Err(Error::Refused(format!(
                "the BMC answers {method} {path} with {} {}",
                answer.status(),
                why.unwrap_or_default()
            )));
        }
        let etag = answer.headers().get("ETag").and_then(|it| it.to_str().ok()).map(Into::into);
        Ok((answer.body_mut().read_to_string()?, etag))
    }

    fn get(&self, path: &str) -> Result<(Value, Option<String>), Error> {
        let (body, etag) = self.call(Method::GET, path, None, String::new())?;
        Ok((serde_json::from_str(&body)?, etag))
    }
}

impl Controller for Redfish {
    fn power(&self) -> Result<Option<Power>, Error> {
        Ok(match self.get(&self.system)?.0["PowerState"].as_str() {
            Some("On") => Some(Power::On),
            Some("Off") => Some(Power::Off),
            _ => None,
        })
    }

    fn switch(&self, to: Power) -> Result<(), Error> {
        let (system, _) = self.get(&self.system)?;
        let target = system["Actions"]["#ComputerSystem.Reset"]["target"].as_str();
        let target =
            target.ok_or(Error::Refused("the BMC offers no way to switch this system".into()))?;
        let body = json!({"ResetType": if to == Power::On { "On" } else { "ForceOff" }});
        self.call(Method::POST, target, None, body.to_string()).map(drop)
    }

    fn boot_from_network_once(&self) -> Result<(), Error> {
        let (_, etag) = self.get(&self.system)?;
        let body = json!({"Boot": {"BootSourceOverrideTarget": "Pxe", "BootSourceOverrideEnabled": "Once"}});
        let patch = |etag| self.call(Method::PATCH, &self.system, etag, body.to_string()).map(drop);
        // Some refuse their own weak ETag, and some any.
        let strong = etag.as_deref().map(|it| it.trim_start_matches("W/"));
        patch(etag.as_deref())
            .or_else(|first| patch(strong).or_else(|_| patch(None)).or(Err(first)))
    }
}
