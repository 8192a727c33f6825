//! A stand-in for an API server that is too large to run here. It serves copies of a real one's objects, as JSON.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use drover_tests::Coordinator;
use drover_tests::fleet::{self, RUNTIME};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use crate::attached::{LEASE_LIST, NODE_LIST, POD_LIST, plan_drains};
use crate::objects::{self, PODS_PER_NODE};
use crate::{cpu_seconds, idle_percent, median, stat_of, timed};

/// As a real API server has stored them, with its defaults and its `managedFields`.
#[derive(Clone)]
pub struct Samples {
    pub node: Value,
    pub lease: Value,
    pub pod: Value,
}

#[derive(Clone, Copy)]
enum Kind {
    Node,
    Lease,
    Pod,
}

struct Replay {
    samples: Samples,
    nodes: usize,
    began: Instant,
}

impl Replay {
    fn count(&self, kind: Kind) -> usize {
        self.nodes * if matches!(kind, Kind::Pod) { PODS_PER_NODE } else { 1 }
    }

    /// Between two changes. The first two are the kubelet's periods; 5,000 nodes have 100 pod changes a second.
    fn interval(&self, kind: Kind) -> Duration {
        let on_one_node = match kind {
            Kind::Node => 300.0,
            Kind::Lease => 10.0,
            Kind::Pod => 50.0,
        };
        Duration::from_secs_f64(on_one_node / self.nodes as f64)
    }

    fn version(&self, kind: Kind) -> usize {
        1 + self.began.elapsed().div_duration_f64(self.interval(kind)) as usize
    }

    fn object(&self, kind: Kind, number: usize, version: usize) -> Value {
        let now = format!("{:.6}", jiff::Timestamp::now());
        let (mut object, metadata) = match kind {
            Kind::Node => (self.samples.node.clone(), objects::node(number)["metadata"].take()),
            Kind::Lease => (self.samples.lease.clone(), objects::lease(number)["metadata"].take()),
            Kind::Pod => (self.samples.pod.clone(), objects::pod_metadata(number, self.nodes)),
        };
        object["metadata"].as_object_mut().unwrap().extend(metadata.as_object().unwrap().clone());
        object["metadata"]["resourceVersion"] = version.to_string().into();
        match kind {
            Kind::Node => object["status"]["conditions"][3]["lastHeartbeatTime"] = now.into(),
            Kind::Lease => object["spec"]["renewTime"] = now.into(),
            Kind::Pod => {
                object["spec"]["nodeName"] = objects::node_name(number % self.nodes).into();
                let is_ready = if version.is_multiple_of(2) { "True" } else { "False" };
                object["status"]["conditions"][2]["status"] = is_ready.into();
            }
        }
        object
    }

    /// A token is the list's version and the number of its next object.
    fn page(&self, kind: Kind, limit: usize, token: Option<&String>) -> Value {
        let (version, first) =
            token.map_or((self.version(kind), 0), |it| serde_json::from_str(it).unwrap());
        let end = self.count(kind).min(first + limit);
        let next =
            if end < self.count(kind) { json!([version, end]).to_string() } else { String::new() };
        let mut page =
            json!({"metadata": {"resourceVersion": version.to_string(), "continue": next}});
        page["items"] = (first..end).map(|it| self.object(kind, it, 0)).collect();
        page
    }

    fn watch(self: Arc<Self>, kind: Kind, after: usize, length: Duration) -> Body {
        let events = stream::iter(after + 1..).then(move |version| {
            let replay = self.clone();
            async move {
                sleep_until(replay.began + replay.interval(kind).mul_f64((version - 1) as f64))
                    .await;
                let object = replay.object(kind, version % replay.count(kind), version);
                Ok::<_, Infallible>(format!("{{\"type\":\"MODIFIED\",\"object\":{object}}}\n"))
            }
        });
        Body::from_stream(events.take_until(sleep(length)))
    }
}

async fn answer(
    State(replay): State<Arc<Replay>>,
    Query(query): Query<HashMap<String, String>>,
    uri: Uri,
) -> Response {
    let number = |name: &str| query.get(name).map(|it| it.parse::<usize>().unwrap());
    let kind = match uri.path() {
        NODE_LIST => Some(Kind::Node),
        LEASE_LIST => Some(Kind::Lease),
        POD_LIST => Some(Kind::Pod),
        _ => None,
    };
    let list = |items: Vec<Value>| {
        json!({"metadata": {"resourceVersion": "1"}, "items": items}).to_string().into_response()
    };
    let length = number("timeoutSeconds").map(|it| Duration::from_secs(it as u64));
    match (kind, length, uri.path().rsplit('/').next().unwrap()) {
        (Some(kind), Some(length), _) => {
            replay.watch(kind, number("resourceVersion").unwrap(), length).into_response()
        }
        (Some(kind), None, _) => {
            let page = replay.page(kind, number("limit").unwrap(), query.get("continue"));
            page.to_string().into_response()
        }
        (None, Some(length), _) => {
            let silence = stream::pending::<Result<String, Infallible>>();
            Body::from_stream(silence.take_until(sleep(length))).into_response()
        }
        (None, None, "poddisruptionbudgets") => list(objects::budgets(replay.nodes).collect()),
        (None, None, "daemonsets" | "persistentvolumes" | "pods") => list(Vec::new()),
        _ => {
            let status = json!({"status": "Failure", "reason": "NotFound", "code": 404});
            (StatusCode::NOT_FOUND, status.to_string()).into_response()
        }
    }
}

fn measure_at(nodes: usize, samples: Samples) -> Value {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    let replay = Arc::new(Replay { samples, nodes, began: Instant::now() });
    let routes = axum::Router::new().fallback(answer).with_state(replay);
    let serving = RUNTIME.spawn(axum::serve(listener, routes).into_future());

    let mut coordinator = Coordinator::stopped("127.0.0.1", &[]);
    let path = coordinator.folder.path().join("kubeconfig");
    let kubeconfig = json!({"current-context": "it", "clusters": [{"name": "it", "cluster": {"server": server}}],
        "contexts": [{"name": "it", "context": {"cluster": "it"}}]});
    std::fs::write(&path, kubeconfig.to_string()).unwrap();
    coordinator.options = vec!["--kubeconfig".into(), path.display().to_string()];
    coordinator.restart();
    let _agents = fleet::start(&coordinator, nodes);
    coordinator.apply(&fleet::spec("labels: {}")).ok();
    let plan = median([(); 3].map(|()| timed(|| plan_drains(&coordinator, nodes))));
    let busy = idle_percent(|| stat_of(&coordinator));
    let figures = json!({
        "plan_s": plan, "cpu_percent": busy, "cpu_s": cpu_seconds(&stat_of(&coordinator)),
        "memory_mib": coordinator.memory("VmRSS"), "peak_memory_mib": coordinator.memory("VmHWM"),
    });
    serving.abort();
    figures
}

pub fn measure(samples: &Samples) -> Value {
    let [small, large] = [500, 5000].map(|nodes| measure_at(nodes, samples.clone()));
    crate::with_growth(("500", small), ("5000", large))
}
