//! The shared store. Under one prefix, etcd holds:
//!
//! | Key | Holds |
//! | --- | --- |
//! | `leader` | The leader's address, on its lease. Every write is fenced on this key's creation. |
//! | `step` | Names the last write, so that one whose answer was lost can be repeated safely. |
//! | `coordinators/` | Each coordinator's word on whether it can open the vault. |
//! | `data/` | The entries, in [`parts`]. |
//! | `journal/`, `journal-complete` | A transaction too large for one request, while it is carried out. |

mod parts;
mod term;
mod write;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use drover_proto::durable::FileError;
use drover_proto::text::error_chain;
use etcd_client::{Certificate, Client, ConnectOptions, GetOptions, Identity, TlsOptions};
use tokio::time::timeout;

use super::{Backend, Campaign, Entry, EtcdOptions, StoreError};

const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const PAGE: i64 = 256;
const ROLL: &str = "coordinators/";

#[derive(Clone)]
pub struct Etcd {
    /// One each, since a client of several keeps sending calls to a member that is down.
    members: Arc<[Client]>,
    /// Counts up past members that have failed.
    current: Arc<AtomicUsize>,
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
        let connect = connect.with_keep_alive(5 * CALL_TIMEOUT, CALL_TIMEOUT);
        // The slash keeps /drover from covering /drover-test.
        let prefix = format!("{}/", options.prefix.trim_end_matches('/'));
        let mut members = Vec::new();
        for url in &options.urls {
            members.push(Client::connect([url.trim()], Some(connect.clone())).await?);
        }
        Ok(Etcd {
            members: members.into(),
            current: Arc::default(),
            prefix,
            compaction: options.compaction,
        })
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// One try, on the member that last worked. After a failure, the next try goes to another.
    async fn call<T, F>(
        &self,
        patience: Duration,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, etcd_client::Error>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let current = self.current.load(Ordering::Relaxed);
        let member =
            current.checked_rem(self.members.len()).and_then(|index| self.members.get(index));
        let member =
            member.ok_or_else(|| etcd_client::Error::InvalidArgs("no URL was given".into()))?;
        let silent =
            |_| tonic::Status::unavailable(format!("no answer in {}s", patience.as_secs())).into();
        timeout(patience, call(member.clone())).await.map_err(silent).flatten().inspect_err(|_| {
            self.current.fetch_max(current + 1, Ordering::Relaxed);
        })
    }

    /// For calls that are safe to repeat. Every member gets its chance.
    async fn retry<T, F>(&self, call: impl Fn(Client) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        for _ in 0..self.members.len() {
            if let Ok(answer) = self.call(CALL_TIMEOUT, &call).await {
                return Ok(answer);
            }
        }
        Ok(self.call(CALL_TIMEOUT, &call).await?)
    }

    /// Whether no key lies before or after the prefix. A user who may not look is not alone either.
    async fn is_alone(&self) -> bool {
        let start = self.prefix.as_bytes();
        for (from, to) in [(vec![0], start.to_vec()), ([start, &[0xff]].concat(), vec![0])] {
            let (from, options) =
                (&from, &GetOptions::new().with_range(to).with_limit(1).with_keys_only());
            let found = self.retry(|mut client| async move {
                client.get(from.clone(), Some(options.clone())).await
            });
            if !found.await.is_ok_and(|it| it.kvs().is_empty()) {
                return false;
            }
        }
        true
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

#[async_trait::async_trait]
impl Backend for Etcd {
    async fn campaign(&self, own_address: &str) -> Result<Campaign, StoreError> {
        term::campaign(self, own_address).await
    }

    async fn peek(&self, prefix: &str) -> Result<Vec<Entry>, StoreError> {
        parts::join(self.range(parts::DATA, prefix).await?)
    }

    async fn leader(&self) -> Result<Option<String>, StoreError> {
        let key = &self.key(term::LEADER);
        let present =
            self.retry(|mut client| async move { client.get(key.as_str(), None).await }).await?;
        Ok(present.kvs().first().map(|it| String::from_utf8_lossy(it.value()).into_owned()))
    }

    async fn roll(&self) -> Result<Vec<Entry>, StoreError> {
        let entry = |(key, value): (Vec<u8>, _)| Entry {
            key: String::from_utf8_lossy(&key).into_owned(),
            value,
        };
        Ok(self.range(ROLL, "").await?.into_iter().map(entry).collect())
    }

    async fn sign(&self, address: &str, value: Vec<u8>) -> Result<(), StoreError> {
        let (key, value) = (&self.key(&format!("{ROLL}{address}")), &value);
        self.retry(|mut client| async move { client.put(key.as_str(), value.clone(), None).await })
            .await
            .map(drop)
    }
}
