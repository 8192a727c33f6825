//! Fits values of any size into etcd's requests of 1.5 MiB.
//!
//! An entry's own key holds the number of further parts and the first part. Part N is at the key, a
//! zero byte and N. Parts left over from a longer value are ignored, and go when the key does.

use serde::{Deserialize, Serialize};

use crate::store::contract::{Entry, StoreError, Transaction};

pub const DATA: &str = "data/";
pub const PART: usize = 512 * 1024;
/// etcd allows 128 operations by default, and the fence needs a few.
const MAX_OPERATIONS: usize = 120;
const MAX_REQUEST: usize = 1024 * 1024;

/// Keys are relative to the store's prefix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Write {
    Put(String, #[serde(with = "hex::serde")] Vec<u8>),
    /// From the first key up to, and without, the second.
    Delete(String, String),
}

/// What an entry's own key holds.
pub fn head(value: &[u8]) -> Vec<u8> {
    let further = u32::try_from(value.len().saturating_sub(1) / PART).unwrap_or(u32::MAX);
    [&further.to_be_bytes()[..], &value[..value.len().min(PART)]].concat()
}

/// No key appears twice, which etcd would refuse.
pub fn split(transaction: Transaction) -> Vec<Write> {
    let puts = transaction.put.into_iter().map(|entry| (entry.key, Some(entry.value)));
    let last: std::collections::BTreeMap<_, _> =
        puts.chain(transaction.delete.into_iter().map(|key| (key, None))).collect();
    let mut operations = Vec::new();
    for (key, value) in last {
        let key = format!("{DATA}{key}");
        let Some(value) = value else {
            operations.push(Write::Delete(key.clone(), format!("{key}\u{1}")));
            continue;
        };
        operations.push(Write::Put(key.clone(), head(&value)));
        let further = value.chunks(PART).enumerate().skip(1);
        operations.extend(
            further.map(|(index, part)| Write::Put(format!("{key}\0{index:010}"), part.to_vec())),
        );
    }
    operations
}

/// Groups operations, in order, so that each group fits one request.
pub fn requests(operations: Vec<Write>) -> Vec<Vec<Write>> {
    let mut requests = vec![Vec::new()];
    let mut bytes = 0;
    for operation in operations {
        let size = match &operation {
            Write::Put(key, value) => key.len() + value.len(),
            Write::Delete(from, to) => from.len() + to.len(),
        };
        bytes += size;
        match requests.last_mut().filter(|last| last.len() < MAX_OPERATIONS && bytes <= MAX_REQUEST)
        {
            Some(last) => last.push(operation),
            None => {
                bytes = size;
                requests.push(vec![operation]);
            }
        }
    }
    requests
}

pub fn join(pairs: Vec<(Vec<u8>, Vec<u8>)>) -> Result<Vec<Entry>, StoreError> {
    let mut entries = Vec::<Entry>::new();
    let mut missing = 0;
    let damaged = |key: &str| StoreError::Damaged {
        key: key.to_owned(),
        cause: "a part of it is missing".into(),
    };
    for (key, value) in pairs {
        let key = String::from_utf8_lossy(&key);
        match (key.split_once('\0'), entries.last_mut()) {
            (Some((owner, _)), Some(entry)) if entry.key == owner && missing > 0 => {
                entry.value.extend(value);
                missing -= 1;
            }
            (Some(_), _) => {}
            (None, Some(entry)) if missing > 0 => return Err(damaged(&entry.key)),
            (None, _) => {
                let (count, first) = value.split_first_chunk().ok_or_else(|| damaged(&key))?;
                missing = u32::from_be_bytes(*count);
                entries.push(Entry { key: key.into_owned(), value: first.to_vec() });
            }
        }
    }
    match entries.last() {
        Some(entry) if missing > 0 => Err(damaged(&entry.key)),
        _ => Ok(entries),
    }
}
