//! The shared store. Under one prefix, etcd holds:
//!
//! | Key | Holds |
//! | --- | --- |
//! | `leader` | The leader's address, on its lease. Every write is fenced on this key's creation. |
//! | `step` | Names the last write, so that one whose answer was lost can be repeated safely. |
//! | `coordinators/` | Each coordinator's word on whether it can open the vault. |
//! | `data/` | The entries, in [`parts`]. |
//! | `journal/`, `journal-complete` | A transaction too large for one request, while it is carried out. |

pub mod client;
mod parts;
mod term;
mod write;

pub use self::client::Etcd;
use super::contract::{Backend, Campaign, Entry, StoreError};

const ROLL: &str = "coordinators/";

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
        let key = &self.key(&format!("{ROLL}{address}"));
        let value = &value;
        self.retry(|mut client| async move { client.put(key.as_str(), value.clone(), None).await })
            .await
            .map(drop)
    }
}
