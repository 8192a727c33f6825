//! Snapshots in a bucket.

mod listing;
mod login;
mod upload;

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use drover_proto::text::error_chain;
use drover_spec::NodeConfig;
use drover_spec::kubernetes::Bucket;
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, RequestBuilder, Response};
use rusty_s3::actions::list_objects_v2::ListObjectsV2;
use rusty_s3::{Credentials, S3Action, UrlStyle};

pub use self::listing::{KIT, Object, SNAPSHOT};
use crate::sys::error::HostError;
use crate::sys::kubeadm::cluster_ids;
use crate::sys::tools::Tools;
use crate::sys::{http, own_ca};

/// A request must begin within this time of its signature.
const SIGNATURE_LIFE: Duration = Duration::from_secs(900);

pub struct S3 {
    settings: Bucket,
    bucket: rusty_s3::Bucket,
    login: Credentials,
    tools: Tools,
    /// This cluster's, the present one last.
    ids: Vec<String>,
}

impl S3 {
    pub async fn of(config: &NodeConfig) -> Result<Option<S3>, HostError> {
        let Some(settings) = config.control_plane().and_then(|it| it.s3.clone()) else {
            return Ok(None);
        };
        let Bucket { endpoint, bucket, region, .. } = &settings;
        let bucket = endpoint.parse().ok().and_then(|url| {
            rusty_s3::Bucket::new(url, UrlStyle::Path, bucket.clone(), region.clone()).ok()
        });
        Ok(Some(S3 {
            bucket: bucket.ok_or_else(|| {
                HostError::Refused(format!("{endpoint} is not the URL of an S3 server"))
            })?,
            login: login::of(config, &settings).await?,
            tools: Tools::of(config)?,
            ids: cluster_ids::all()?,
            settings,
        }))
    }

    /// `ending` is [`SNAPSHOT`] or [`KIT`].
    pub fn key(&self, name: &str, ending: &str) -> String {
        let id = self.ids.last().map(|it| format!(".{it}")).unwrap_or_default();
        format!("{}/{name}{id}{ending}", self.settings.folder)
    }

    fn client(&self, adjust: fn(ClientBuilder) -> ClientBuilder) -> Result<Client, HostError> {
        match &self.settings.ca {
            Some(pem) => Ok(adjust(self.tools.http()?)
                .tls_backend_preconfigured(own_ca::trusting(
                    pem,
                    self.bucket.base_url().host_str().unwrap_or_default(),
                )?)
                .build()?),
            None => self.tools.client(adjust),
        }
    }

    fn reader(&self) -> Result<Client, HostError> {
        self.client(|it| it.redirect(Policy::none()).read_timeout(http::STALL))
    }

    fn failure(&self, why: impl Display) -> HostError {
        let Bucket { endpoint, bucket, .. } = &self.settings;
        HostError::Refused(
            self.tools.without_login(format!("the bucket {bucket} at {endpoint}: {why}")),
        )
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, HostError> {
        let answer = request
            .send()
            .await
            .map_err(|error| self.failure(error_chain(&error.without_url())))?;
        let status = answer.status();
        if status.is_success() {
            return Ok(answer);
        }
        let body = answer.text().await.unwrap_or_default();
        let code = element(&body, "Code").unwrap_or_default();
        Err(self.failure(format!("it answers {} {code}", status.as_u16()).trim_end()))
    }

    pub async fn get(&self, key: &str, file: &Path) -> Result<(), HostError> {
        let url = self.bucket.get_object(Some(&self.login), key).sign(SIGNATURE_LIFE);
        http::save_body(self.send(self.reader()?.get(url)).await?, file).await
    }

    pub async fn delete(&self, key: &str) -> Result<(), HostError> {
        let url = self.bucket.delete_object(Some(&self.login), key).sign(SIGNATURE_LIFE);
        self.send(self.reader()?.delete(url)).await.map(drop)
    }

    pub async fn list(&self) -> Result<Vec<Object>, HostError> {
        let mut found = Vec::new();
        let mut token: Option<String> = None;
        loop {
            let mut request = self.bucket.list_objects_v2(Some(&self.login));
            request.with_prefix(format!("{}/", self.settings.folder));
            if let Some(token) = token.clone() {
                request.with_continuation_token(token);
            }
            let text =
                self.send(self.reader()?.get(request.sign(SIGNATURE_LIFE))).await?.text().await?;
            let page = ListObjectsV2::parse_response(&listing::in_aws_namespace(&text))
                .map_err(|error| self.failure(format!("its listing cannot be read ({error})")))?;
            found.extend(page.contents);
            if page.next_continuation_token.is_none() || page.next_continuation_token == token {
                return Ok(listing::snapshots(&found, &self.settings.folder, &self.ids));
            }
            token = page.next_continuation_token;
        }
    }
}

/// The text of the first one, whatever the answer's namespace.
fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}
