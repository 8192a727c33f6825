//! Add-ons as their makers ship them.

use std::fs;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use drover_tests::kube::{self, IMAGE, kubectl};
use drover_tests::lab::{self, on};
use drover_tests::{Cluster, eventually, run};
use serde_json::{Value, json};

/// It admits everything, and notes the name of each object.
const WEBHOOK: &str = r#"
import http.server, json, ssl
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        open("/srv/admitted", "a").write(review["request"]["name"])
        review["response"] = {"uid": review["request"]["uid"], "allowed": True}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())
server = http.server.ThreadingHTTPServer(("10.77.0.11", 8443), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/srv/server.pem")
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"#;

fn adopted() -> Cluster {
    let cluster = Cluster::custom(&["cp"], Vec::new);
    kubectl(&["delete", "configmap", "drover-addons", "-n", "kube-system", "--ignore-not-found"])
        .ok();
    cluster
}

fn spec(addons: &str) -> String {
    format!(
        "apiVersion: drover/v1\nkind: Cluster\nname: lab\nrollout: {{soak: 0s}}\n\
         pools: [{{name: control, roles: [control-plane, etcd], nodes: [cp]}}]\n\
         kubernetes:\n  addons: {addons}\n"
    )
}

fn addon(name: &str, objects: &[Value]) -> Value {
    let manifest = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    json!({"name": name, "namespace": kube::NAMESPACE, "manifest": manifest, "timeout": "90s"})
}

/// It adds `word` to [`runs`], and then runs `rest`.
fn job(name: &str, word: &str, rest: &str) -> Value {
    let script = format!("echo {word} >>/srv/runs; {rest}");
    let mounts = json!([{"name": "srv", "mountPath": "/srv"}]);
    let pod = kube::pod_spec(json!({
        "containers": [{"name": "main", "image": IMAGE, "args": ["sh", "-c", script], "volumeMounts": mounts}],
        "volumes": [{"name": "srv", "hostPath": {"path": "/srv"}}],
        "nodeName": "n1",
        "hostNetwork": true,
        "restartPolicy": "Never",
    }));
    let spec = json!({"backoffLimit": 0, "template": {"spec": pod}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
}

fn self_deleting(mut job: Value) -> Value {
    job["spec"]["ttlSecondsAfterFinished"] = json!(0);
    job
}

/// The words of the Jobs that have run since the last call.
fn runs() -> String {
    on("n1", "touch /srv/runs; xargs </srv/runs; rm /srv/runs")
}

fn exists(object: &str) -> bool {
    kubectl(&["get", object]).code == Some(0)
}

#[test]
fn jobs_change_and_vanish_a_webhook_is_late_and_a_node_is_down() {
    let cluster = adopted();
    on("n5", "systemctl stop kubelet");
    let apply = |addons: &[Value]| cluster.apply(&spec(&json!(addons).to_string()));
    let once = addon("once", &[self_deleting(job("once", "once", ""))]);
    let migrate = |word| addon("migrate", &[job("migrate", word, "")]);
    apply(&[once.clone(), migrate("first")]).ok().says(&["Add-on once:", "+ Job once"]);
    assert_eq!(runs(), "once first");

    eventually("it has deleted itself", 30, || !exists("job/once"));
    apply(&[once.clone(), migrate("second")])
        .ok()
        .says(&["~ Job migrate: spec.template.spec.containers[0].args[2]"]);
    assert_eq!(runs(), "second");

    // Neither an invalid Job nor someone else's costs the one that is there.
    let uid = || kube::get(&["job", "migrate"])["metadata"]["uid"].clone();
    let (before, mut invalid) = (uid(), job("migrate", "third", ""));
    invalid["spec"]["template"]["spec"]["restartPolicy"] = json!("Always");
    apply(&[addon("migrate", &[invalid])]).exits(1).says(&["spec.template.spec.restartPolicy"]);
    kubectl(&["annotate", "job", "migrate", "drover/made-"]).ok();
    apply(&[migrate("third")]).exits(1).says(&["Drover did not make it"]);
    assert_eq!((uid(), runs()), (before, String::new()));

    let doomed = addon("doomed", &[self_deleting(job("doomed", "doomed", "exit 1"))]);
    apply(&[doomed]).exits(1).says(&["Job shop/doomed has failed", "backoff limit"]);

    let identity = rcgen::generate_simple_self_signed(["10.77.0.11".into()]).unwrap();
    let pem = identity.cert.pem() + &identity.signing_key.serialize_pem();
    on("n1", &format!("echo '{pem}' >/srv/server.pem"));
    let addons = [addon("late", &with_webhook(&identity.cert.pem())), on_each_node("first", 1)];
    eventually("n5 is down", 90, || !kube::is_ready("n5"));
    let applying = cluster.start_apply(&spec(&json!(addons).to_string()));
    eventually("it waits for the webhook", 60, || {
        cluster.log().contains("late: waits for the cluster: Widget shop/one")
    });
    assert!(!exists("widget/one"));
    let _server = lab::spawn("n1", &format!("exec timeout 120 python3 -c '{WEBHOOK}'"));
    applying.wait().ok().says(&["DaemonSet shop/each is ready, except on n5"]);
    assert_eq!(on("n1", "cat /srv/admitted"), "one");
    assert_eq!(kube::get(&["daemonset", "each"])["status"]["numberAvailable"], 1);

    let with_each = |word, limit| apply(&[addons[0].clone(), on_each_node(word, limit)]);
    with_each("second", 1).exits(1).says(&["does not update DaemonSet shop/each while n5 is down"]);
    with_each("second", 2).ok();
    let pod =
        kube::get(&["pods", "--selector", "app=each", "--field-selector", "spec.nodeName=n1"]);
    assert_eq!(pod["items"][0]["metadata"]["annotations"]["word"], "second");

    on("n5", "systemctl start kubelet");
    apply(&[]).ok().says(&["- Widget one", "widgets.example.com leaves the spec, and stays"]);
    assert!(!exists("validatingwebhookconfiguration/widgets") && !exists("daemonset/each"));
    kubectl(&["delete", "crd", "widgets.example.com"]).ok();
}

/// In the worst order.
fn with_webhook(ca: &str) -> [Value; 3] {
    let rule = json!({"apiGroups": ["example.com"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["widgets"]});
    let client = json!({"url": "https://10.77.0.11:8443/", "caBundle": BASE64_STANDARD.encode(ca)});
    let webhook = json!({"name": "widgets.example.com", "rules": [rule], "clientConfig": client, "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let definition = json!({"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]});
    [
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "one"}}),
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "widgets"}, "webhooks": [webhook]}),
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.example.com"}, "spec": definition}),
    ]
}

/// Like a network plug-in, it tolerates a node that is down.
fn on_each_node(word: &str, max_unavailable: u32) -> Value {
    let mut pod = kube::only_on(&["n1", "n5"]);
    pod["tolerations"] = json!([{"operator": "Exists"}]);
    let labels = json!({"app": "each"});
    let metadata = json!({"labels": labels, "annotations": {"word": word}});
    let spec = json!({
        "selector": {"matchLabels": labels},
        "template": {"metadata": metadata, "spec": kube::pod_spec(pod)},
        "updateStrategy": {"rollingUpdate": {"maxUnavailable": max_unavailable}},
    });
    let metadata = json!({"name": "each"});
    addon(
        "each",
        &[
            json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec}),
        ],
    )
}

const SETTINGS: &str = r#"apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}-settings"}
data:
  values: {{ toJson .Values.given | quote }}
  password: {{ .Values.password | default (randAlphaNum 16) | quote }}
  facts: "{{ .Release.IsUpgrade }} {{ .Capabilities.APIVersions.Has "policy/v1/PodDisruptionBudget" }}"
  {{- with .Values.extra }}
  extra: {{ . }}
  {{- end }}
"#;

#[test]
fn a_chart_is_installed_upgraded_and_removed_with_its_hooks() {
    let cluster = adopted();
    let chart = cluster.folder.path().join("site");
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: site, version: 1.0.0}").unwrap();
    fs::write(chart.join("templates/settings.yaml"), SETTINGS).unwrap();
    for (name, events, policy) in [
        ("set-up", "pre-install", "before-hook-creation"),
        ("migrate", "post-install,pre-upgrade", "before-hook-creation"),
        ("tidy", "post-upgrade", "hook-succeeded"),
        ("erase", "pre-delete", "before-hook-creation"),
    ] {
        let mut hook = job(name, name, "");
        hook["metadata"]["annotations"] =
            json!({"helm.sh/hook": events, "helm.sh/hook-delete-policy": policy});
        fs::write(chart.join(format!("templates/{name}.yaml")), hook.to_string()).unwrap();
    }
    let with = |keys: &str| {
        spec(&format!(
            "\n    - name: web\n      chart: ./site\n      namespace: charts\n      {keys}"
        ))
    };
    let in_charts = |arguments: &[&str]| kubectl(&[&["--namespace", "charts"], arguments].concat());
    let setting = |key: &str| {
        let map = in_charts(&["get", "configmap", "web-settings", "--output", "json"]).json();
        map["data"][key].as_str().unwrap().to_owned()
    };

    cluster.plan(&with("")).exits(2).says(&["differently each time", "templates/settings.yaml"]);
    let values = "values:\n        password: hush\n        given:\n          \
                  - 3\n          - '3'\n          - true\n          - a, [b]\n          - |\n            c\n            d";
    cluster.apply(&with(values)).ok().says(&["+ ConfigMap web-settings"]);
    assert_eq!(setting("values"), r#"[3,"3",true,"a, [b]","c\nd\n"]"#);
    assert_eq!((setting("facts"), runs()), ("false true".into(), "set-up migrate".into()));

    let changed = values.replace("hush", "whisper");
    let upgrade = cluster.apply(&with(&changed)).ok();
    assert!(!upgrade.text().contains("whisper"));
    upgrade.says(&["~ ConfigMap web-settings: data.password"]);
    assert_eq!((setting("password"), runs()), ("whisper".into(), "migrate tidy".into()));
    assert_eq!(setting("facts"), "true true");
    in_charts(&["get", "job", "tidy"]).exits(1);
    in_charts(&["get", "job", "set-up"]).ok();

    // The objects are applied again, and the chart has not changed.
    in_charts(&["delete", "configmap", "web-settings"]).ok();
    cluster.apply(&with(&format!("timeout: 4m\n      {changed}"))).ok();
    assert_eq!((setting("password"), runs()), ("whisper".into(), String::new()));

    cluster.apply(&spec("[]")).ok();
    assert_eq!(in_charts(&["get", "jobs", "--output", "name"]).line() + &runs(), "");
    in_charts(&["get", "configmap", "web-settings"]).exits(1);

    // Helm has installed it from a repository, and the spec no longer has one of its values.
    let helm = |line: &str| {
        run(Command::new("helm").args(line.split(' ')).current_dir(cluster.folder.path()), "").ok()
    };
    helm(
        "install web ./site --namespace charts --no-hooks --server-side=false --set password=hush,extra=old",
    );
    helm("package site --destination repository");
    helm("repo index repository");
    for file in ["site-1.0.0.tgz", "index.yaml"] {
        let path = cluster.folder.path().join("repository").join(file);
        lab::lab(&["copy", "n1", path.to_str().unwrap(), &format!("/srv/{file}")]).ok();
    }
    let serve = "exec timeout 120 python3 -m http.server --bind 10.77.0.11 --directory /srv 8000";
    let _server = lab::spawn("n1", serve);
    eventually("it is served", 30, || {
        lab::try_on("n1", "curl -sf 10.77.0.11:8000").code == Some(0)
    });
    let from_repository = "site\n      repo: http://10.77.0.11:8000\n      version: 1.0.0";
    cluster.apply(&with(values).replace("./site", from_repository)).ok();
    assert_eq!(runs(), "migrate tidy");
    assert!(
        !in_charts(&["get", "configmap", "web-settings", "-o", "yaml"]).line().contains("extra")
    );
    kubectl(&["delete", "namespace", "charts", "--wait=false"]).ok();
}
