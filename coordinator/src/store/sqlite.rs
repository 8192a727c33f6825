//! The embedded store.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use drover_proto::durable::PRIVATE;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

use super::{Backend, Campaign, Entry, Store, StoreError, Transaction};

#[derive(Clone)]
pub struct Sqlite(Arc<Mutex<Connection>>);

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> StoreError {
        StoreError::Backend(error.into())
    }
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Sqlite, StoreError> {
        // It holds the CA's key. SQLite gives its side files the same mode.
        let created = OpenOptions::new().create(true).append(true).mode(PRIVATE).open(path);
        drop(created.map_err(|error| StoreError::Backend(error.into()))?);
        let connection = Connection::open(path)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;",
        )?;
        Ok(Sqlite(Arc::new(Mutex::new(connection))))
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let connection = self.0.clone();
        let run = move || work(&mut connection.lock().unwrap_or_else(PoisonError::into_inner));
        tokio::task::spawn_blocking(run).await.map_err(|error| StoreError::Backend(error.into()))?
    }
}

/// The lock on the data folder is the whole election.
#[async_trait::async_trait]
impl Backend for Sqlite {
    async fn campaign(&self, _: &str) -> Result<Campaign, StoreError> {
        Ok(Campaign::Won(Arc::new(self.clone())))
    }

    async fn peek(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self
            .read(key)
            .await?
            .into_iter()
            .find(|entry| entry.key == key)
            .map(|entry| entry.value))
    }
}

#[async_trait::async_trait]
impl Store for Sqlite {
    fn is_leading(&self) -> bool {
        true
    }

    async fn deposed(&self) {
        std::future::pending().await
    }

    async fn resign(&self) {}

    async fn read(&self, prefix: &str) -> Result<Vec<Entry>, StoreError> {
        let range = (prefix.to_owned(), format!("{prefix}{}", char::MAX));
        self.with(|connection| {
            let mut query = connection.prepare(
                "SELECT key, value FROM entries WHERE key >= ?1 AND key < ?2 ORDER BY key",
            )?;
            let rows =
                query.query_map(range, |row| Ok(Entry { key: row.get(0)?, value: row.get(1)? }))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn commit(&self, transaction: Transaction) -> Result<(), StoreError> {
        self.with(|connection| {
            let open = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for (key, expected) in transaction.expect {
                let mut query = open.prepare_cached("SELECT value FROM entries WHERE key = ?1")?;
                if query.query_row([&key], |row| row.get::<_, Vec<u8>>(0)).optional()? != expected {
                    return Err(StoreError::Conflict(key));
                }
            }
            for Entry { key, value } in transaction.put {
                let upsert = "INSERT INTO entries VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2";
                open.prepare_cached(upsert)?.execute((key, value))?;
            }
            for key in transaction.delete {
                open.prepare_cached("DELETE FROM entries WHERE key = ?1")?.execute([key])?;
            }
            Ok(open.commit()?)
        })
        .await
    }
}
