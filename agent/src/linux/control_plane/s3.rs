//! Snapshots in a bucket, through curl, which signs the requests.

use std::path::Path;

use drover_proto::durable::{self, FileError, PRIVATE};
use drover_proto::v1::Snapshot;
use drover_spec::kubernetes::Bucket;
use drover_spec::{Digest, NodeConfig};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::linux::program::private_file;
use crate::linux::settings::secrets;
use crate::linux::tools::Tools;
use crate::linux::{HostError, program};

const CLUSTER_CA: &str = "/etc/kubernetes/pki/ca.crt";
const ENDINGS: &str = "/etc/kubernetes/drover/snapshot-endings";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub struct S3 {
    bucket: Bucket,
    tools: Tools,
    /// A config file of curl's, since anyone can read a command line.
    login: NamedTempFile,
    ca: Option<NamedTempFile>,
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

/// The text of each `<tag>` in S3's XML.
fn elements<'a>(xml: &'a str, tag: &str) -> Vec<&'a str> {
    let (start, end) = (format!("<{tag}>"), format!("</{tag}>"));
    xml.split(&start).skip(1).filter_map(|rest| Some(rest.split_once(&end)?.0)).collect()
}

impl S3 {
    pub fn of(config: &NodeConfig) -> Result<Option<S3>, HostError> {
        let Some(bucket) = config.control_plane().and_then(|it| it.s3.clone()) else {
            return Ok(None);
        };
        let login =
            String::from_utf8_lossy(&secrets::read(config, &bucket.credentials)?).trim().to_owned();
        if !login.contains(':') || login.contains(char::is_control) {
            let name = &bucket.credentials;
            return Err(HostError::Refused(format!(
                "the secret {name} must be ACCESS_KEY:SECRET_KEY"
            )));
        }
        let login = private_file(&format!(
            "user = \"{}\"\n",
            login.replace('\\', "\\\\").replace('"', "\\\"")
        ))?;
        let ca = bucket.ca.as_deref().map(private_file).transpose()?;
        Ok(Some(S3 { bucket, tools: Tools::of(config)?, login, ca, endings: endings()? }))
    }

    fn key(&self, name: &str) -> String {
        format!("/{}/{name}{}", self.bucket.folder, self.endings.last().map_or("", |it| it))
    }

    /// `rest` comes after the bucket in the URL. `sum` is the body's SHA-256, which the server checks.
    async fn request(
        &self,
        rest: &str,
        sum: Option<&str>,
        options: &[&str],
    ) -> Result<String, HostError> {
        let Bucket { endpoint, bucket, region, .. } = &self.bucket;
        let sum = sum.map_or_else(|| Digest::of(b"").to_string(), Into::into);
        let mut curl: Command = self.tools.command("curl");
        curl.args(["--silent", "--show-error", "--globoff", "--connect-timeout", "20"]);
        curl.args(["--speed-limit", "1", "--speed-time", "60", "--write-out", "\\n%{http_code}"]);
        curl.args([
            "--aws-sigv4",
            &format!("aws:amz:{region}:s3"),
            "--header",
            &format!("x-amz-content-sha256: {sum}"),
        ]);
        curl.arg("--config").arg(self.login.path());
        self.ca.iter().for_each(|ca| _ = curl.arg("--cacert").arg(ca.path()));
        let ran = program::long_output(
            curl.args(options).args(["--url", &format!("{endpoint}/{bucket}{rest}")]),
        )
        .await?;
        let said = String::from_utf8_lossy(&ran.stdout);
        let why = match said.rsplit_once('\n').filter(|_| ran.status.success()) {
            Some((body, status)) if status.starts_with('2') => return Ok(body.into()),
            Some((body, status)) => {
                format!("it answers {status} {}", elements(body, "Code").concat())
            }
            None => String::from_utf8_lossy(&ran.stderr).lines().next().unwrap_or_default().into(),
        };
        let why = self.tools.without_login(why);
        Err(HostError::Refused(format!("the bucket {bucket} at {endpoint}: {}", why.trim())))
    }

    pub async fn put(&self, name: &str, file: &Path, sum: &str) -> Result<(), HostError> {
        self.request(&self.key(name), Some(sum), &["--upload-file", &file.to_string_lossy()])
            .await
            .map(drop)
    }

    /// With no `object`, the server says what is wrong with that name.
    pub async fn get(
        &self,
        name: &str,
        object: Option<&Object>,
        file: &Path,
    ) -> Result<(), HostError> {
        let key = object.map_or_else(|| self.key(name), |it| it.key.clone());
        self.request(&key, None, &["--output", &file.to_string_lossy()]).await.map(drop)
    }

    pub async fn delete(&self, object: &Object) -> Result<(), HostError> {
        self.request(&object.key, None, &["--request", "DELETE"]).await.map(drop)
    }

    pub async fn list(&self) -> Result<Vec<Object>, HostError> {
        let (prefix, mut found, mut after) =
            (format!("{}/", self.bucket.folder), Vec::new(), String::new());
        loop {
            // An older curl signs the query as it is given, so it is sorted and encoded here.
            let marker = if after.is_empty() {
                String::new()
            } else {
                format!("marker={}&", utf8_percent_encode(&after, RESERVED))
            };
            let query = format!("?{marker}prefix={}", utf8_percent_encode(&prefix, RESERVED));
            let (page, before) = (self.request(&query, None, &[]).await?, after.clone());
            for object in elements(&page, "Contents") {
                let part = |tag| elements(object, tag).concat();
                after = part("Key");
                let name = after
                    .strip_prefix(&prefix)
                    .and_then(|it| {
                        it.strip_suffix(".db")
                            .or(self.endings.iter().find_map(|end| it.strip_suffix(end)))
                    })
                    .filter(|it| !it.contains('/'));
                let (size_bytes, time) = (part("Size").parse().unwrap_or(0), part("LastModified"));
                found.extend(name.map(|name| Object {
                    snapshot: Snapshot {
                        name: name.into(),
                        size_bytes,
                        time,
                        places: vec!["s3".into()],
                    },
                    key: format!("/{after}"),
                }));
            }
            if elements(&page, "IsTruncated") != ["true"] || after == before {
                return Ok(found);
            }
        }
    }
}
