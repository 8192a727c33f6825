//! The connection to etcd, and reads from it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use drover_proto::durable::FileError;
use drover_proto::text::error_chain;
use etcd_client::{Certificate, Client, ConnectOptions, GetOptions, Identity, TlsOptions};
use tokio::time::timeout;

use crate::store::contract::{EtcdOptions, StoreError};

pub const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const PAGE: i64 = 256;

#[derive(Clone)]
pub struct Etcd {
    /// One each, since a client of several keeps sending calls to a member that is down.
    pub members: Arc<[Client]>,
    /// Counts up past members that have failed.
    pub current: Arc<AtomicUsize>,
    pub prefix: String,
    pub compaction: Duration,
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

    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// One try, on the member that last worked. After a failure, the next try goes to another.
    pub async fn call<T, F>(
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
    pub async fn retry<T, F>(&self, call: impl Fn(Client) -> F) -> Result<T, StoreError>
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
    pub async fn is_alone(&self) -> bool {
        let start = self.prefix.as_bytes();
        for (from, to) in [(vec![0], start.to_vec()), ([start, &[0xff]].concat(), vec![0])] {
            let from = &from;
            let options = &GetOptions::new().with_range(to).with_limit(1).with_keys_only();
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
    pub async fn range(
        &self,
        folder: &str,
        prefix: &str,
    ) -> Result<Vec<(Vec<u8>, Vec<u8>)>, StoreError> {
        let folder = self.key(folder);
        let mut from = format!("{folder}{prefix}").into_bytes();
        // No UTF-8 text holds this byte.
        let end = [&from[..], &[0xff]].concat();
        let mut found = Vec::new();
        let mut revision = 0;
        loop {
            let options =
                GetOptions::new().with_range(end.clone()).with_limit(PAGE).with_revision(revision);
            let get = |client: Client| {
                let from = from.clone();
                let options = options.clone();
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
