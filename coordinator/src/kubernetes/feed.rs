//! Lists one kind of object once, and then follows its changes. After a break it goes on where it was.

use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{AsyncReadExt, FutureExt, StreamExt, TryStreamExt};
use http::header::ACCEPT;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as core;
use kube::Client;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::Request;
use prost::Message;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{code, describe, wire};

/// With 30,000 pods, pages of 250 and of 2,000 both take half as long again.
const PAGE_SIZE: u32 = 500;
/// As long as the API server gives a list.
const PAGE_PATIENCE: Duration = Duration::from_secs(60);
const PAGE_TRIES: u32 = 5;
const ANSWER_PATIENCE: Duration = Duration::from_secs(10);
/// A watch on a dead connection is silent, and silence must not pass for "nothing changed". So the server is asked
/// to end each watch soon.
const WATCH_SECONDS: u32 = 10;
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
/// A watch that is this long without an event has sent all that was missed.
const QUIET: Duration = Duration::from_millis(200);
/// In a longer break, etcd may have been restored and have passed the old version again, which no watch would show.
const LONGEST_BREAK: Duration = Duration::from_secs(60);
/// Past this many changes during one list, the rest wait in the API server.
const MOST_HELD: usize = 50_000;
const FIRST_RETRY: Duration = Duration::from_millis(250);
/// Knocking at a server that does not answer costs it nothing.
const LAST_RETRY_UNANSWERED: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(8);

pub trait Followed: DeserializeOwned + Clone + Send + 'static {
    const PATH: &str;
    /// Protobuf costs the API server a fraction of what JSON does.
    const FROM_PROTOBUF: Option<FromProtobuf<Self>> = None;

    fn version(&self) -> &str;
}

type FromProtobuf<K> = fn(&[u8]) -> Option<Page<K>>;

macro_rules! followed {
    ($($kind:ty: $path:literal,)*) => {$(
        impl Followed for $kind {
            const PATH: &str = $path;

            fn version(&self) -> &str {
                self.metadata.resource_version.as_deref().unwrap_or_default()
            }
        }
    )*};
}

followed! {
    core::Node: "/api/v1/nodes",
    core::PersistentVolume: "/api/v1/persistentvolumes",
    Lease: "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases",
}

impl Followed for wire::Pod {
    const PATH: &str = "/api/v1/pods";
    const FROM_PROTOBUF: Option<FromProtobuf<Self>> = Some(|bytes| {
        let wire::PodList { metadata, items } = wire::Envelope::decode(bytes).ok()?.list;
        Some(Page { metadata, items })
    });

    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}

#[derive(Deserialize)]
pub struct Page<K> {
    metadata: wire::ListMetadata,
    #[serde(deserialize_with = "wire::or_default", bound = "K: Deserialize<'de>")]
    pub items: Vec<K>,
}

pub struct Change<K> {
    pub object: K,
    pub exists: bool,
    /// It has just happened. One from a list, or from a time when nobody watched, may be of any age.
    pub is_fresh: bool,
}

/// What is known can be trusted from `CaughtUp` until the next `Listing` or `Lost`.
pub enum News<K> {
    Listing,
    Listed(Vec<K>),
    /// What the pages have not shown was deleted while nobody watched.
    ListEnded,
    Changed(Vec<Change<K>>),
    CaughtUp,
    Lost(Loss),
}

#[derive(Clone, Debug)]
pub struct Loss {
    pub why: String,
    /// `None` if the server did not answer.
    pub code: Option<u16>,
}

impl Loss {
    fn silence(length: Duration) -> Loss {
        Loss { why: format!("no answer in {}s", length.as_secs()), code: None }
    }

    /// The server no longer has the changes since the version that was asked for.
    fn is_expiry(&self) -> bool {
        self.code == Some(410)
    }

    fn pause(&self, failures: u32) -> Duration {
        let last = if self.code.is_some() { LAST_RETRY } else { LAST_RETRY_UNANSWERED };
        FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures)).min(last)
    }
}

impl From<kube::Error> for Loss {
    fn from(error: kube::Error) -> Loss {
        Loss { why: describe(&error), code: code(&error) }
    }
}

pub async fn list<K: Followed>(client: &Client, params: &ListParams) -> kube::Result<Page<K>> {
    let ask = async |formats: &'static str| {
        let mut request = Request::new(K::PATH).list(params).map_err(kube::Error::BuildRequest)?;
        request.headers_mut().insert(ACCEPT, http::HeaderValue::from_static(formats));
        let mut body = Vec::new();
        let mut answer = std::pin::pin!(client.request_stream(request).await?);
        answer.read_to_end(&mut body).await.map_err(kube::Error::ReadEvents)?;
        Ok::<_, kube::Error>(body)
    };
    let from_json = |body: &[u8]| serde_json::from_slice(body).map_err(kube::Error::SerdeError);
    if let Some(from_protobuf) = K::FROM_PROTOBUF {
        match ask("application/vnd.kubernetes.protobuf, application/json").await {
            // A refusal is in protobuf too, which the client cannot read.
            Err(kube::Error::FromUtf8(_)) => {}
            Err(error) => return Err(error),
            // A proxy may speak only JSON.
            Ok(body) if !body.starts_with(wire::MAGIC) => return from_json(&body),
            // Any user can store an annotation that is not UTF-8, which the server mends only in JSON.
            Ok(body) => {
                if let Some(page) = from_protobuf(&body[wire::MAGIC.len()..]) {
                    return Ok(page);
                }
            }
        }
    }
    from_json(&ask("application/json").await?)
}

enum Step<K> {
    Opened,
    Change(Change<K>),
    Bookmark(String),
}

type Watch<K> = BoxStream<'static, Result<Step<K>, Loss>>;

async fn open<K: Followed>(client: &Client, version: &str) -> kube::Result<Watch<K>> {
    let params = WatchParams::default().timeout(WATCH_SECONDS);
    let request = Request::new(K::PATH).watch(&params, version);
    let events = client.request_events::<K>(request.map_err(kube::Error::BuildRequest)?).await?;
    let steps = events.map(|event| match event? {
        WatchEvent::Added(object) | WatchEvent::Modified(object) => {
            Ok(Step::Change(Change { object, exists: true, is_fresh: false }))
        }
        WatchEvent::Deleted(object) => {
            Ok(Step::Change(Change { object, exists: false, is_fresh: false }))
        }
        WatchEvent::Bookmark(mark) => Ok(Step::Bookmark(mark.metadata.resource_version)),
        WatchEvent::Error(status) => Err(kube::Error::Api(status).into()),
    });
    Ok(steps.boxed())
}

impl<K: Followed> Step<K> {
    fn version(&self) -> Option<&str> {
        match self {
            Step::Opened => None,
            Step::Change(change) => Some(change.object.version()),
            Step::Bookmark(version) => Some(version),
        }
    }
}

/// One short watch after another. It ends only after an error.
fn watch<K: Followed>(client: Client, version: String) -> Watch<K> {
    let start = (client, version, None::<Watch<K>>, Instant::now());
    let steps = stream::try_unfold(start, async |(client, mut version, current, mut earliest)| {
        if let Some(mut current) = current {
            let next = timeout(LONGEST_SILENCE, current.try_next()).await;
            if let Some(step) = next.map_err(|_| Loss::silence(LONGEST_SILENCE))?? {
                version = step.version().map_or(version, Into::into);
                return Ok(Some((step, (client, version, Some(current), earliest))));
            }
        }
        // A proxy may end each one at once.
        sleep_until(earliest).await;
        earliest = Instant::now() + FIRST_RETRY;
        let opened = timeout(ANSWER_PATIENCE, open(&client, &version)).await;
        let opened = opened.map_err(|_| Loss::silence(ANSWER_PATIENCE))??;
        Ok(Some((Step::Opened, (client, version, Some(opened), earliest))))
    });
    steps.fuse().boxed()
}

/// Versions are opaque in name, and numbers in every API server.
fn has_reached(version: &str, target: &str) -> bool {
    version == target
        || version.parse::<u64>().is_ok_and(|it| target.parse().is_ok_and(|target| it >= target))
}

struct Feed<K> {
    client: Client,
    news: mpsc::Sender<News<K>>,
    /// Of the last change that was passed on. `None` until a list is complete.
    version: Option<String>,
    last_heard: Instant,
    /// Later changes are fresh. `None` while it is catching up.
    fresh_after: Option<String>,
}

/// Runs `listen` on the news of one kind, for ever.
pub async fn follow<K: Followed, F: Future<Output = ()>>(
    client: Client,
    listen: impl FnOnce(mpsc::Receiver<News<K>>) -> F,
) {
    let (news, receiver) = mpsc::channel(1);
    let mut feed =
        Feed { client, news, version: None, last_heard: Instant::now(), fresh_after: None };
    let run = async {
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let Err(loss) = feed.run().await;
            if began.elapsed() > LONGEST_SILENCE {
                failures = 0;
            }
            if loss.is_expiry() {
                feed.version = None;
                feed.tell(News::Listing).await;
            } else {
                feed.tell(News::Lost(loss.clone())).await;
            }
            sleep(loss.pause(failures)).await;
            // A server that has been away gets its first refusals for free.
            failures = if loss.code.is_some() { failures + 1 } else { 1 };
        }
    };
    tokio::join!(run, listen(receiver));
}

impl<K: Followed> Feed<K> {
    async fn tell(&self, news: News<K>) {
        drop(self.news.send(news).await);
    }

    async fn page(&self, params: &ListParams, patience: Duration) -> Result<Page<K>, Loss> {
        let page = timeout(patience, list(&self.client, params)).await;
        Ok(page.map_err(|_| Loss::silence(patience))??)
    }

    async fn run(&mut self) -> Result<std::convert::Infallible, Loss> {
        // One object, to learn that the server answers and which version it has now.
        let probe = self.page(&ListParams::default().limit(1), ANSWER_PATIENCE).await?;
        let current = probe.metadata.resource_version;
        let is_recent = self.last_heard.elapsed() < LONGEST_BREAK;
        self.version.take_if(|known| !is_recent || !has_reached(&current, known));
        self.fresh_after = None;
        let (mut watch, last_held) = match self.version.clone() {
            Some(version) => (watch(self.client.clone(), version), None),
            None => self.list().await?,
        };
        let current = last_held.unwrap_or(current);
        // The first step opens it.
        self.pass_on(watch.next().await, &mut watch).await?;
        while !self.version.as_ref().is_some_and(|it| has_reached(it, &current)) {
            let Ok(next) = timeout(QUIET, watch.next()).await else { break };
            self.pass_on(next, &mut watch).await?;
        }
        self.fresh_after = Some(current);
        self.tell(News::CaughtUp).await;
        loop {
            self.pass_on(watch.next().await, &mut watch).await?;
        }
    }

    /// Takes along the steps that have arrived already, so that they share one turn at the fleet's lock.
    async fn pass_on(
        &mut self,
        first: Option<Result<Step<K>, Loss>>,
        watch: &mut Watch<K>,
    ) -> Result<(), Loss> {
        let first = first.unwrap_or(Err(Loss { why: "the watch ended".into(), code: None }));
        let arrived = std::iter::from_fn(|| watch.next().now_or_never()?).take(PAGE_SIZE as usize);
        let mut changes = Vec::new();
        let outcome = std::iter::once(first).chain(arrived).try_for_each(|step| {
            let step = step?;
            self.last_heard = Instant::now();
            if let Some(version) = step.version() {
                self.version = Some(version.into());
            }
            if let Step::Change(mut change) = step {
                let is_later = |it: &String| !has_reached(it, change.object.version());
                change.is_fresh = self.fresh_after.as_ref().is_some_and(is_later);
                changes.push(change);
            }
            Ok(())
        });
        if !changes.is_empty() {
            self.tell(News::Changed(changes)).await;
        }
        outcome
    }

    /// The server keeps changes for little over a minute, and a list can take longer. So the watch begins with the
    /// first page, and the one that is returned begins with what it has held since, up to the version beside it.
    async fn list(&mut self) -> Result<(Watch<K>, Option<String>), Loss> {
        self.tell(News::Listing).await;
        let first = self.page(&ListParams::default().limit(PAGE_SIZE), PAGE_PATIENCE).await?;
        let version = first.metadata.resource_version.clone();
        let mut changes = watch(self.client.clone(), version.clone());
        let mut held = Vec::new();
        let hold = async {
            while held.len() < MOST_HELD
                && let Some(step) = changes.next().await
            {
                held.push(step);
            }
            std::future::pending().await
        };
        tokio::select! {
            ended = self.read_pages(first) => ended?,
            () = hold => {}
        }
        self.tell(News::ListEnded).await;
        self.version = Some(version);
        self.last_heard = Instant::now();
        let last_held = held.iter().flatten().rev().find_map(Step::version).map(Into::into);
        Ok((stream::iter(held).chain(changes).boxed(), last_held))
    }

    async fn read_pages(&self, mut page: Page<K>) -> Result<(), Loss> {
        loop {
            self.tell(News::Listed(page.items)).await;
            if page.metadata.next_page.is_empty() {
                return Ok(());
            }
            let params =
                ListParams::default().limit(PAGE_SIZE).continue_token(&page.metadata.next_page);
            let mut failures = 0;
            page = loop {
                match self.page(&params, PAGE_PATIENCE).await {
                    Ok(page) => break page,
                    Err(loss) if loss.is_expiry() || failures == PAGE_TRIES => return Err(loss),
                    Err(loss) => {
                        self.tell(News::Lost(loss.clone())).await;
                        sleep(loss.pause(failures)).await;
                        failures += 1;
                    }
                }
            };
        }
    }
}

#[cfg(test)]
mod tests;
