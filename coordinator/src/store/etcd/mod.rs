//! The shared store. Under one prefix, etcd holds:
//!
//! | Key | Holds |
//! | --- | --- |
//! | `leader` | The leader's address, on its lease. Every write is fenced on this key's creation. |
//! | `step` | Names the last write, so that one whose answer was lost can be repeated safely. |
//! | `data/` | The entries, in [`parts`]. |
//! | `journal/`, `journal-complete` | A transaction too large for one request, while it is carried out. |

mod parts;
mod term;
mod write;

use std::path::PathBuf;
use std::time::Duration;

use drover_proto::durable::FileError;
use drover_proto::text::error_chain;
use etcd_client::{Certificate, Client, ConnectOptions, GetOptions, Identity, TlsOptions};
use tokio::time::timeout;

use super::{Backend, Campaign, StoreError};

const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// Calls go to any member, so one that is down fails only some of them.
const TRIES: usize = 8;
const PAGE: i64 = 256;

pub struct EtcdOptions {
    pub urls: Vec<String>,
    pub prefix: String,
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// How much history to keep. Zero leaves compaction to someone else.
    pub compaction: Duration,
}

#[derive(Clone)]
pub struct Etcd {
    client: Client,
    prefix: String,
    compaction: Duration,
}

impl From<etcd_client::Error> for StoreError {
    fn from(error: etcd_client::Error) -> StoreError {
        StoreError::Etcd(match &error {
            etcd_client::Error::GRpcStatus(status) => {
                error_chain(status).replace(&status.to_string(), status.message())
            }
            other => error_chain(other),
        })
    }
}

impl Etcd {
    pub async fn connect(options: &EtcdOptions) -> Result<Etcd, StoreError> {
        let read = |path: &PathBuf| {
            std::fs::read(path)
                .map_err(|it| StoreError::Etcd(error_chain(&FileError::on("read", path)(it))))
        };
        // Without require_leader, a member that is cut off would leave calls hanging.
        let mut connect =
            ConnectOptions::new().with_connect_timeout(CALL_TIMEOUT).with_require_leader(true);
        let secure = options.urls.iter().filter(|url| url.trim().starts_with("https://")).count();
        if secure > 0 || options.ca.is_some() || options.identity.is_some() {
            if options.urls.iter().any(|url| url.trim().starts_with("http://")) {
                return Err(StoreError::Etcd(
                    "with TLS, every --etcd URL must start with https://".into(),
                ));
            }
            let mut tls = match &options.ca {
                Some(ca) => TlsOptions::new().ca_certificate(Certificate::from_pem(read(ca)?)),
                None => TlsOptions::new().with_native_roots(),
            };
            if let Some((certificate, key)) = &options.identity {
                tls = tls.identity(Identity::from_pem(read(certificate)?, read(key)?));
            }
            connect = connect.with_tls(tls);
        }
        let urls: Vec<_> = options.urls.iter().map(|url| url.trim()).collect();
        let connect = connect.with_keep_alive(5 * CALL_TIMEOUT, CALL_TIMEOUT);
        // The slash keeps /drover from covering /drover-test.
        let prefix = format!("{}/", options.prefix.trim_end_matches('/'));
        Ok(Etcd {
            client: Client::connect(urls, Some(connect)).await?,
            prefix,
            compaction: options.compaction,
        })
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// For calls that are safe to repeat.
    async fn retry<T, F>(&self, call: impl Fn(Client) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let mut tries = 1;
        loop {
            match in_time(call(self.client.clone())).await {
                Err(_) if tries < TRIES => tries += 1,
                outcome => return outcome,
            }
        }
    }

    /// Every key that starts with `folder` and `prefix`, without `folder`, as of one moment.
    async fn range(
        &self,
        folder: &str,
        prefix: &str,
    ) -> Result<Vec<(Vec<u8>, Vec<u8>)>, StoreError> {
        let folder = self.key(folder);
        let mut from = format!("{folder}{prefix}").into_bytes();
        // No UTF-8 text holds this byte.
        let end = [&from[..], &[0xff]].concat();
        let (mut found, mut revision) = (Vec::new(), 0);
        loop {
            let options =
                GetOptions::new().with_range(end.clone()).with_limit(PAGE).with_revision(revision);
            let get = |client: Client| {
                let (from, options) = (from.clone(), options.clone());
                async move {
                    client
                        .kv_client()
                        .max_decoding_message_size(usize::MAX)
                        .get(from, Some(options))
                        .await
                }
            };
            let mut page = self.retry(get).await?;
            if revision == 0 {
                revision = page.header().map_or(0, |header| header.revision());
            }
            for (key, value) in
                page.take_kvs().into_iter().map(etcd_client::KeyValue::into_key_value)
            {
                from = [&key[..], &[0]].concat();
                found.push((key.get(folder.len()..).unwrap_or_default().to_vec(), value));
            }
            if !page.more() {
                return Ok(found);
            }
        }
    }
}

async fn in_time<T>(
    call: impl Future<Output = Result<T, etcd_client::Error>>,
) -> Result<T, StoreError> {
    let silent = |_| StoreError::Etcd(format!("no answer in {}s", CALL_TIMEOUT.as_secs()));
    Ok(timeout(CALL_TIMEOUT, call).await.map_err(silent)??)
}

#[async_trait::async_trait]
impl Backend for Etcd {
    async fn campaign(&self, own_address: &str) -> Result<Campaign, StoreError> {
        term::campaign(self, own_address).await
    }

    async fn peek(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let entries = parts::join(self.range(parts::DATA, key).await?)?;
        Ok(entries.into_iter().find(|entry| entry.key == key).map(|entry| entry.value))
    }
}
