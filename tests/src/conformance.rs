//! What every store must do.

use std::sync::Arc;

use drover_coordinator::store::{Backend, Campaign, Entry, Store, StoreError, Transaction};

pub fn entry(key: &str, value: impl Into<Vec<u8>>) -> Entry {
    Entry { key: key.into(), value: value.into() }
}

pub fn put(entries: impl IntoIterator<Item = Entry>) -> Transaction {
    Transaction { put: entries.into_iter().collect(), ..Transaction::default() }
}

pub async fn lead(backend: &dyn Backend) -> Arc<dyn Store> {
    match backend.campaign("here:1").await.unwrap() {
        Campaign::Won(store) => store,
        Campaign::Lost(leader) => panic!("{leader} leads"),
    }
}

/// `open` gives a new connection to the same store, which starts out empty.
pub async fn run(open: impl AsyncFn() -> Box<dyn Backend>) {
    let backend = open().await;
    let store = lead(&*backend).await;
    assert!(store.is_leading());
    assert_eq!(store.read("").await.unwrap(), []);

    let odd = [
        entry("A/1", "upper"),
        entry("a%", "percent"),
        entry("a/1", "one"),
        entry("a/10", ""),
        entry("a/é", [0, 255]),
    ];
    store
        .commit(Transaction {
            expect: vec![("a/1".into(), None)],
            ..put(odd.iter().rev().cloned())
        })
        .await
        .unwrap();
    assert_eq!(store.read("").await.unwrap(), odd, "keys come in order, and values are bytes");
    assert_eq!(store.read("a%").await.unwrap(), odd[1..2], "a prefix is literal");
    assert_eq!(backend.peek("a/1").await.unwrap()[0], entry("a/1", "one"));
    assert_eq!(backend.peek("a/none").await.unwrap(), []);

    // Each runs once small, and once past what etcd takes in one request.
    let mut random = fastrand::Rng::with_seed(7);
    let huge = entry(
        "big/huge",
        std::iter::repeat_with(|| random.u8(..)).take(3 << 20).collect::<Vec<_>>(),
    );
    let bulk: Vec<_> =
        (0..700).map(|number| entry(&format!("big/{number:04}"), "x")).chain([huge]).collect();
    for (extra, old, new) in [(&[][..], "one", "two"), (&bulk[..], "two", "three")] {
        let swap = |expected: Option<&str>| Transaction {
            expect: vec![("a/1".into(), expected.map(Into::into))],
            put: [&[entry("a/1", "overwritten"), entry("a/1", new), entry("brief", "")], extra]
                .concat(),
            delete: vec!["brief".into(), "absent".into()],
        };
        let before = store.read("").await.unwrap();
        for wrong in [None, Some("other")] {
            assert!(matches!(store.commit(swap(wrong)).await, Err(StoreError::Conflict(_))));
            assert!(
                store.read("").await.unwrap() == before,
                "a refused transaction changes nothing"
            );
        }
        store.commit(swap(Some(old))).await.unwrap();
        assert_eq!(store.read("a/1").await.unwrap(), [entry("a/1", new), entry("a/10", "")]);
        assert!(store.read("b").await.unwrap() == extra);
    }

    store.commit(put([entry("big/huge", "shrunk")])).await.unwrap();
    assert_eq!(store.read("big/h").await.unwrap(), [entry("big/huge", "shrunk")]);
    let delete = bulk.into_iter().map(|entry| entry.key).chain(["a/1".into()]).collect();
    store.commit(Transaction { delete, ..Transaction::default() }).await.unwrap();
    store.resign().await;
    drop((store, backend));
    let left = lead(&*open().await).await.read("").await.unwrap();
    assert_eq!(
        left,
        [&odd[..2], &odd[3..]].concat(),
        "the next leader finds exactly what was committed"
    );
}
