//! The store: keys and values, prefix reads, and compare-and-swap transactions, for one writer at a time.

#[cfg(feature = "etcd")]
mod etcd;
mod sqlite;

pub mod folder;

mod contract;

use std::path::Path;

pub use self::contract::{Backend, Campaign, Entry, EtcdOptions, Store, StoreError, Transaction};

pub const DATABASE: &str = "drover.db";

/// etcd if there are options for it, else SQLite in `folder`, which the caller has locked.
pub async fn open(
    folder: &Path,
    etcd: Option<&EtcdOptions>,
) -> Result<Box<dyn Backend>, StoreError> {
    Ok(match etcd {
        #[cfg(feature = "etcd")]
        Some(options) => Box::new(etcd::Etcd::connect(options).await?),
        #[cfg(not(feature = "etcd"))]
        Some(_) => {
            let advice = "this drover was built without it; use a package, or install protoc and \
                          add `--features etcd` to `cargo install`";
            return Err(StoreError::Etcd(advice.into()));
        }
        None => Box::new(sqlite::Sqlite::open(&folder.join(DATABASE))?),
    })
}
