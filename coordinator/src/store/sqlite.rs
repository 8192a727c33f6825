//! The embedded store.
//!
//! While it is open, the newest writes are in a second file. So that a copy of the first alone is known for
//! what it is, that file's own `user_version` says [`NEEDS_LOG`], and only the log says otherwise.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use drover_proto::durable::PRIVATE;
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior};

use super::contract::{Backend, Campaign, Entry, Store, StoreError, Transaction};

const NEEDS_LOG: u32 = 1;
const LONGEST_LOG: u64 = 32 << 20;

/// `None` once it is closed.
#[derive(Clone)]
pub struct Sqlite(Arc<Mutex<Option<Connection>>>);

/// Moves the log into the main file. SQLite's own checkpoints would leave that unmarked.
fn checkpoint(connection: &Connection) -> rusqlite::Result<()> {
    connection.pragma_update(None, "user_version", NEEDS_LOG)?;
    let moved = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    connection.pragma_update(None, "user_version", 0).and(moved)
}

fn log_size(database: &Path) -> Option<u64> {
    Some(database.with_extension("db-wal").metadata().ok()?.len())
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> StoreError {
        StoreError::Backend(error.into())
    }
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Sqlite, StoreError> {
        let existed = path.exists();
        let has_log = log_size(path).is_some();
        let incomplete = |lack| Err(StoreError::Incomplete { path: path.to_owned(), lack });
        // It holds the CA's key. SQLite gives its side files the same mode.
        let created = OpenOptions::new().create(true).append(true).mode(PRIVATE).open(path);
        drop(created.map_err(|error| StoreError::Backend(error.into()))?);
        let connection = Connection::open(path)?;
        let number = |query: &str| connection.query_row(query, [], |row| row.get::<_, u32>(0));
        match number("SELECT count(*) FROM pragma_quick_check WHERE quick_check != 'ok'") {
            Ok(0) => {}
            Err(error)
                if !matches!(
                    error.sqlite_error_code(),
                    Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
                ) =>
            {
                return Err(error.into());
            }
            _ => return incomplete("is damaged or cut short"),
        }
        if existed
            && !has_log
            && (number("PRAGMA user_version")? == NEEDS_LOG
                || number("SELECT count(*) FROM sqlite_schema")? == 0)
        {
            return incomplete("lacks what was in drover.db-wal");
        }
        connection.execute_batch(
            "PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             PRAGMA wal_autocheckpoint = 0;
             CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;",
        )?;
        // A coordinator whose disk is full must still start, for the sake of a backup.
        checkpoint(&connection)
            .unwrap_or_else(|error| log::warn!("cannot write to the database: {error}"));
        Ok(Sqlite(Arc::new(Mutex::new(Some(connection)))))
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let connection = self.0.clone();
        let run = move || {
            work(
                connection
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .as_mut()
                    .ok_or(StoreError::Deposed)?,
            )
        };
        tokio::task::spawn_blocking(run).await.map_err(|error| StoreError::Backend(error.into()))?
    }
}

/// The lock on the data folder is the whole election.
#[async_trait::async_trait]
impl Backend for Sqlite {
    async fn campaign(&self, _: &str) -> Result<Campaign, StoreError> {
        Ok(Campaign::Won(Arc::new(self.clone())))
    }

    async fn peek(&self, prefix: &str) -> Result<Vec<Entry>, StoreError> {
        self.read(prefix).await
    }

    /// SQLite then leaves one whole file.
    async fn close(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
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
            open.commit()?;
            if connection.path().and_then(|it| log_size(it.as_ref())) > Some(LONGEST_LOG) {
                checkpoint(connection).unwrap_or_else(|error| log::warn!("cannot shorten the database's log: {error}"));
            }
            Ok(())
        })
        .await
    }
}
