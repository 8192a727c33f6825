//! The store: keys and values, prefix reads, and compare-and-swap transactions.

mod sqlite;

pub use sqlite::Sqlite;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub value: Vec<u8>,
}

/// All of it happens, durably, or none of it.
#[derive(Debug, Default)]
pub struct Transaction {
    /// Each key must hold this value, or be absent for `None`.
    pub expect: Vec<(String, Option<Vec<u8>>)>,
    pub put: Vec<Entry>,
    pub delete: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("someone else has written {0} in the store; run one coordinator per store")]
    Conflict(String),
    #[error(
        "the store has format {found}, and this coordinator reads up to {known}; run the newer coordinator"
    )]
    Newer { found: u32, known: u32 },
    #[error("the store's entry {key} is damaged ({cause}); restore the data folder from a backup")]
    Damaged { key: String, cause: String },
    #[error("the database failed; check the disk that holds the data folder")]
    Backend(#[source] Box<dyn std::error::Error + Send + Sync>),
}

#[async_trait::async_trait]
pub trait Store: Send + Sync {
    /// In key order.
    async fn read(&self, prefix: &str) -> Result<Vec<Entry>, StoreError>;
    async fn commit(&self, transaction: Transaction) -> Result<(), StoreError>;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(key: &str, value: &str) -> Entry {
        Entry { key: key.into(), value: value.into() }
    }

    #[tokio::test]
    async fn transactions_are_whole_and_prefixes_are_literal() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("db");
        let store = Sqlite::open(&path).unwrap();
        let put = vec![
            entry("a/2", "two"),
            entry("a/1", "one"),
            entry("a%", "odd"),
            entry("A/1", "upper"),
        ];
        store
            .commit(Transaction { expect: vec![("a/1".into(), None)], put, delete: vec![] })
            .await
            .unwrap();
        assert_eq!(store.read("a%").await.unwrap(), [entry("a%", "odd")]);

        let swap = |expected: &str| Transaction {
            expect: vec![("a/1".into(), Some(expected.into()))],
            put: vec![entry("a/1", "new")],
            delete: vec!["a/2".into()],
        };
        assert!(matches!(store.commit(swap("other")).await, Err(StoreError::Conflict(_))));
        assert_eq!(store.read("a/").await.unwrap(), [entry("a/1", "one"), entry("a/2", "two")]);
        store.commit(swap("one")).await.unwrap();
        drop(store);
        assert_eq!(Sqlite::open(&path).unwrap().read("a/").await.unwrap(), [entry("a/1", "new")]);
    }
}
