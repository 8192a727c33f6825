//! Snapshots in a bucket.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use drover_proto::durable::{self, FileError, PRIVATE};
use drover_proto::text::error_chain;
use drover_proto::v1::Snapshot;
use drover_spec::kubernetes::Bucket;
use drover_spec::{Digest, NodeConfig};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, RequestBuilder, Response};
use rusty_s3::actions::list_objects_v2::{ListObjectsContent, ListObjectsV2};
use rusty_s3::{Credentials, S3Action, UrlStyle};
use tokio::io::AsyncSeekExt;

use crate::sys::error::HostError;
use crate::sys::tools::Tools;
use crate::sys::{http, own_ca, secrets};

const CLUSTER_CA: &str = "/etc/kubernetes/pki/ca.crt";
const ENDINGS: &str = "/etc/kubernetes/drover/snapshot-endings";
/// A request must begin within this time of its signature.
const SIGNATURE_LIFE: Duration = Duration::from_secs(900);
/// The last bytes may still be in the kernel's buffers, and the server checks the whole before it answers.
const UPLOAD_STALL: Duration = Duration::from_secs(150);
const LISTING: &str = "<ListBucketResult";
const AWS_LISTING: &str = r#"<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">"#;

pub struct S3 {
    settings: Bucket,
    bucket: rusty_s3::Bucket,
    login: Credentials,
    tools: Tools,
    /// What this cluster's objects end in, the newest last. Another cluster of the same name may have the same folder.
    endings: Vec<String>,
}

pub struct Object {
    pub snapshot: Snapshot,
    key: String,
}

impl Object {
    /// An earlier release uploaded it, in the clear and with no word of which cluster it is from.
    pub fn is_plain(&self) -> bool {
        self.key.ends_with(".db")
    }
}

/// By the cluster's CA. Those from before a change of that are remembered.
fn endings() -> Result<Vec<String>, FileError> {
    let authority =
        std::fs::read(CLUSTER_CA).map_err(FileError::on("read", CLUSTER_CA.as_ref()))?;
    let present = format!(".{}.db.age", Digest::of(&authority).short());
    let stored = durable::read(Path::new(ENDINGS))?.unwrap_or_default();
    let all: Vec<_> =
        stored.lines().filter(|it| *it != present).chain([&*present]).map(String::from).collect();
    durable::write(Path::new(ENDINGS), all.join("\n").as_bytes(), PRIVATE)?;
    Ok(all)
}

impl S3 {
    pub fn of(config: &NodeConfig) -> Result<Option<S3>, HostError> {
        let Some(settings) = config.control_plane().and_then(|it| it.s3.clone()) else {
            return Ok(None);
        };
        let Bucket { endpoint, bucket, region, credentials, .. } = &settings;
        let secret =
            String::from_utf8_lossy(&secrets::read(config, credentials)?).trim().to_owned();
        let Some((key, secret)) =
            secret.split_once(':').filter(|_| !secret.contains(char::is_control))
        else {
            return Err(HostError::Refused(format!(
                "the secret {credentials} must be ACCESS_KEY:SECRET_KEY"
            )));
        };
        let bucket = endpoint.parse().ok().and_then(|url| {
            rusty_s3::Bucket::new(url, UrlStyle::Path, bucket.clone(), region.clone()).ok()
        });
        Ok(Some(S3 {
            bucket: bucket.ok_or_else(|| {
                HostError::Refused(format!("{endpoint} is not the URL of an S3 server"))
            })?,
            login: Credentials::new(key, secret),
            tools: Tools::of(config)?,
            endings: endings()?,
            settings,
        }))
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}{}", self.settings.folder, self.endings.last().map_or("", |it| it))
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
        let code = body
            .split_once("<Code>")
            .and_then(|(_, rest)| rest.split_once('<'))
            .map_or("", |(code, _)| code);
        Err(self.failure(format!("it answers {} {code}", status.as_u16()).trim_end()))
    }

    /// The server checks the body against `md5`.
    pub async fn put(&self, name: &str, path: &Path, md5: &str) -> Result<(), HostError> {
        let file = tokio::fs::File::open(path).await.map_err(FileError::on("read", path))?;
        let size = file.metadata().await.map_err(FileError::on("read", path))?.len();
        let key = self.key(name);
        let mut upload = self.bucket.put_object(Some(&self.login), &key);
        upload.headers_mut().insert("content-md5", md5.to_owned());
        let same_file = file.try_clone().await.map_err(FileError::on("read", path))?;
        let client = self.client(|it| it.redirect(Policy::none()))?;
        let request = client
            .put(upload.sign(SIGNATURE_LIFE))
            .header("content-md5", md5)
            .header("content-length", size);
        tokio::select! {
            sent = self.send(request.body(file)) => sent.map(drop),
            () = stops_being_read(same_file, UPLOAD_STALL) => Err(self.failure("the upload has stalled")),
        }
    }

    /// With no `object`, the server says what is wrong with that name.
    pub async fn get(
        &self,
        name: &str,
        object: Option<&Object>,
        file: &Path,
    ) -> Result<(), HostError> {
        let key = object.map_or_else(|| self.key(name), |it| it.key.clone());
        let url = self.bucket.get_object(Some(&self.login), &key).sign(SIGNATURE_LIFE);
        http::save_body(self.send(self.reader()?.get(url)).await?, file).await
    }

    pub async fn delete(&self, object: &Object) -> Result<(), HostError> {
        let url = self.bucket.delete_object(Some(&self.login), &object.key).sign(SIGNATURE_LIFE);
        self.send(self.reader()?.delete(url)).await.map(drop)
    }

    pub async fn list(&self) -> Result<Vec<Object>, HostError> {
        let mut found = Vec::new();
        let mut token: Option<String> = None;
        loop {
            let mut listing = self.bucket.list_objects_v2(Some(&self.login));
            listing.with_prefix(format!("{}/", self.settings.folder));
            if let Some(token) = token.clone() {
                listing.with_continuation_token(token);
            }
            let text =
                self.send(self.reader()?.get(listing.sign(SIGNATURE_LIFE))).await?.text().await?;
            let page = ListObjectsV2::parse_response(&in_aws_namespace(&text))
                .map_err(|error| self.failure(format!("its listing cannot be read ({error})")))?;
            found.extend(page.contents.into_iter().filter_map(|it| self.as_snapshot(it)));
            if page.next_continuation_token.is_none() || page.next_continuation_token == token {
                return Ok(found);
            }
            token = page.next_continuation_token;
        }
    }

    /// `None` for an object that is not one of this cluster's snapshots.
    fn as_snapshot(&self, listed: ListObjectsContent) -> Option<Object> {
        let file = listed.key.strip_prefix(&self.settings.folder)?.strip_prefix('/')?;
        let name =
            file.strip_suffix(".db").or(self.endings.iter().find_map(|end| file.strip_suffix(end)));
        let snapshot = Snapshot {
            name: name.filter(|it| !it.contains('/'))?.into(),
            size_bytes: listed.size.unwrap_or(0),
            time: listed.last_modified.unwrap_or_default(),
            places: vec!["s3".into()],
        };
        Some(Object { snapshot, key: listed.key })
    }
}

/// No answer comes until the whole body is sent, so only the place in the file shows progress.
async fn stops_being_read(mut file: tokio::fs::File, limit: Duration) {
    let mut before = None;
    loop {
        let place = file.stream_position().await.ok();
        if place == before {
            return;
        }
        before = place;
        tokio::time::sleep(limit).await;
    }
}

/// The library reads only AWS's namespace. Google has its own, and some servers give none.
fn in_aws_namespace(listing: &str) -> String {
    match listing.split_once(LISTING).and_then(|(_, rest)| rest.split_once('>')) {
        Some((_, body)) => format!("{AWS_LISTING}{body}"),
        None => listing.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_is_read_in_any_namespace() {
        for namespace in ["", " xmlns='http://doc.s3.amazonaws.com/2006-03-01'"] {
            let listing = format!(
                "<?xml version='1.0'?><ListBucketResult{namespace}><Name>b</Name>\
                 <Contents><Key>a.db</Key><Generation>1</Generation><Size>3</Size></Contents></ListBucketResult>"
            );
            let page = ListObjectsV2::parse_response(&in_aws_namespace(&listing)).unwrap();
            assert_eq!(page.contents[0].key, "a.db");
        }
    }
}
