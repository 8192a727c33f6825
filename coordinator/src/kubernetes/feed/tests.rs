//! Against a scripted server and a clock that jumps.

use std::sync::{Arc, Mutex};

use axum::body::Body;
use serde_json::{Value, json};

use super::*;

enum Answer {
    /// Its version, its pods' names, and the token of the next page.
    Page(u64, &'static str, &'static str),
    SlowPage(u64, &'static str),
    Bytes(&'static [u8]),
    Refusal(u16),
    RefusalInProtobuf,
    /// A second's silence, and then this event.
    Late(Value),
    /// These events, and then silence.
    Events(Vec<Value>),
    /// These events, and then a reset.
    Break(Vec<Value>),
}

fn pod(name: &str, version: u64) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": version.to_string()}})
}

fn change(name: &str, version: u64) -> Value {
    json!({"type": "MODIFIED", "object": pod(name, version)})
}

fn status(code: u16) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "message": code.to_string()})
}

async fn respond(answer: Option<Answer>) -> http::Response<Body> {
    let page = |version: u64, names: &str, next: &str| {
        let items: Vec<_> = names.split_whitespace().map(|it| pod(it, 1)).collect();
        let metadata = json!({"resourceVersion": version.to_string(), "continue": next});
        Body::from(json!({"metadata": metadata, "items": items}).to_string())
    };
    let lines = |events: Vec<Value>| stream::iter(events).map(|it| Ok(format!("{it}\n")));
    let reset = async {
        sleep(Duration::from_secs(1)).await;
        Err(std::io::Error::other("reset"))
    };
    http::Response::new(match answer {
        None => std::future::pending().await,
        Some(Answer::Page(version, names, next)) => page(version, names, next),
        Some(Answer::SlowPage(version, names)) => {
            sleep(Duration::from_secs(5)).await;
            page(version, names, "")
        }
        Some(Answer::Bytes(bytes)) => bytes.into(),
        Some(Answer::Events(events)) => Body::from_stream(lines(events).chain(stream::pending())),
        Some(Answer::Break(events)) => Body::from_stream(lines(events).chain(reset.into_stream())),
        Some(Answer::Late(event)) => {
            let late = sleep(Duration::from_secs(1)).map(move |()| lines(vec![event]));
            Body::from_stream(late.flatten_stream().chain(stream::pending()))
        }
        Some(Answer::RefusalInProtobuf) => {
            return http::Response::builder()
                .status(403)
                .body(b"k8s\0\x93\x03".to_vec().into())
                .unwrap();
        }
        Some(Answer::Refusal(code)) => {
            let body = status(code).to_string().into();
            return http::Response::builder().status(code).body(body).unwrap();
        }
    })
}

/// Each request takes the first answer whose words its query has, or waits for ever. Returns the news of `seconds`.
async fn news_of(seconds: u64, script: Vec<(&'static str, Answer)>) -> String {
    let script = Arc::new(Mutex::new(script));
    let left = script.clone();
    let server = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let query = request.uri().query().unwrap().to_owned() + "&";
        let mut script = script.lock().unwrap();
        let found = script.iter().position(|(words, _)| query.contains(&format!("{words}&")));
        respond(found.map(|it| script.remove(it).1)).map(Ok::<_, std::io::Error>)
    });
    let mut heard = Vec::new();
    let log = &mut heard;
    let feed = follow::<wire::Pod, _>(Client::new(server, ""), async move |mut all| {
        let name = |pod: wire::Pod| pod.metadata.name;
        while let Some(news) = all.recv().await {
            log.push(match news {
                News::Listing => "[".into(),
                News::Listed(pods) => pods.into_iter().map(name).collect(),
                News::ListEnded => "]".into(),
                News::Changed(all) => {
                    let sign = |is_fresh| if is_fresh { "!" } else { "+" };
                    all.into_iter()
                        .map(|it| sign(it.is_fresh).to_owned() + &name(it.object))
                        .collect()
                }
                News::CaughtUp => "ok".into(),
                News::Lost(loss) => format!("lost({})", loss.code.unwrap_or(0)),
            });
        }
    });
    drop(timeout(Duration::from_secs(seconds), feed).await);
    let unasked: Vec<_> = left.lock().unwrap().iter().map(|it| it.0).collect();
    assert_eq!(unasked, [""; 0], "{heard:?}");
    heard.dedup();
    heard.join(" ")
}

/// A list at version 10, and a watch that breaks after version 11.
fn broken_once(then: Vec<(&'static str, Answer)>) -> Vec<(&'static str, Answer)> {
    let start = [
        ("limit=1", Answer::Page(10, "a", "more")),
        ("limit=500", Answer::Page(10, "a", "")),
        ("Version=10", Answer::Break(vec![change("b", 11)])),
    ];
    start.into_iter().chain(then).collect()
}

#[tokio::test(start_paused = true)]
async fn after_a_break_the_watch_goes_on_and_is_trusted_once_it_has_caught_up() {
    let script = broken_once(vec![
        ("limit=1", Answer::Page(15, "a", "more")),
        ("Version=11", Answer::Events(vec![change("c", 12)])),
    ]);
    assert_eq!(news_of(5, script).await, "[ a ] +b ok lost(0) +c ok");
}

#[tokio::test(start_paused = true)]
async fn a_version_that_has_expired_is_never_trusted() {
    let script = broken_once(vec![
        ("limit=1", Answer::Page(90, "a", "more")),
        ("Version=11", Answer::Events(vec![json!({"type": "ERROR", "object": status(410)})])),
        ("limit=1", Answer::Page(90, "a", "more")),
        ("limit=500", Answer::Page(90, "z", "")),
        ("Version=90", Answer::Events(vec![])),
    ]);
    assert_eq!(news_of(5, script).await, "[ a ] +b ok lost(0) [ z ] ok");
}

#[tokio::test(start_paused = true)]
async fn an_etcd_that_went_back_is_listed_again() {
    let script = broken_once(vec![
        ("limit=1", Answer::Page(7, "a", "more")),
        ("limit=500", Answer::Page(7, "z", "")),
        ("Version=7", Answer::Events(vec![])),
    ]);
    assert_eq!(news_of(5, script).await, "[ a ] +b ok lost(0) [ z ] ok");
}

#[tokio::test(start_paused = true)]
async fn a_long_break_is_followed_by_a_list_and_few_requests_fall_into_it() {
    let mut then: Vec<_> = (0..11).map(|_| ("limit=1", Answer::Refusal(503))).collect();
    then.extend([
        ("limit=1", Answer::Page(20, "a", "more")),
        ("limit=500", Answer::Page(20, "z", "")),
        ("Version=20", Answer::Events(vec![])),
    ]);
    assert_eq!(news_of(70, broken_once(then)).await, "[ a ] +b ok lost(0) lost(503) [ z ] ok");
}

#[tokio::test(start_paused = true)]
async fn changes_during_a_list_follow_it_and_a_refused_page_is_asked_for_again() {
    let script = vec![
        ("limit=1", Answer::Page(10, "a", "more")),
        ("continue=second", Answer::Refusal(429)),
        ("continue=second", Answer::SlowPage(10, "b")),
        ("limit=500", Answer::Page(10, "a", "second")),
        ("Version=10", Answer::Events(vec![change("a", 11)])),
    ];
    assert_eq!(news_of(9, script).await, "[ a lost(429) b ] +a ok");
}

#[tokio::test(start_paused = true)]
async fn silence_is_a_loss_and_protobuf_that_cannot_be_read_is_asked_for_as_json() {
    let script = vec![
        ("limit=1", Answer::Page(10, "a", "more")),
        ("limit=500", Answer::Bytes(b"k8s\0\x12\x07\x12\x05\x0a\x03\x0a\x01\xff")),
        ("limit=500", Answer::Page(10, "a", "")),
        ("Version=10", Answer::Events(vec![])),
    ];
    assert_eq!(news_of(16, script).await, "[ a ] ok lost(0)");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_in_protobuf_is_asked_for_again_to_learn_its_cause() {
    let script = vec![("limit=1", Answer::RefusalInProtobuf), ("limit=1", Answer::Refusal(403))];
    assert_eq!(news_of(1, script).await, "lost(403)");
}

#[tokio::test(start_paused = true)]
async fn what_a_lagging_server_sends_from_the_break_is_not_fresh() {
    for (version, end) in [(15, "ok +c"), (16, "ok !c")] {
        let script = broken_once(vec![
            ("limit=1", Answer::Page(15, "a", "more")),
            ("Version=11", Answer::Late(change("c", version))),
        ]);
        assert_eq!(news_of(5, script).await, format!("[ a ] +b ok lost(0) {end}"));
    }
}

#[tokio::test(start_paused = true)]
async fn all_changes_during_a_list_are_passed_on_before_it_is_trusted() {
    let script = vec![
        ("limit=1", Answer::Page(10, "a", "more")),
        ("continue=second", Answer::SlowPage(10, "b")),
        ("limit=500", Answer::Page(10, "a", "second")),
        ("Version=10", Answer::Events((11..5000).map(|it| change("a", it)).collect())),
    ];
    assert!(news_of(9, script).await.ends_with("+a ok"));
}
