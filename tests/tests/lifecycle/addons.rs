use drover_spec::Digest;
use drover_tests::kube::{self, IMAGE};
use drover_tests::lab::{self, lab};
use serde_json::json;

use crate::*;

const DEFINITION: &str = "apiVersion: example.com/v1
kind: Gadget
metadata: {name: one, namespace: tools}
---
apiVersion: example.com/v1
kind: Gadget
metadata: {name: database, namespace: tools}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: v1
kind: Namespace
metadata: {name: tools}
";
/// It answers every request with an empty list of resources.
const SERVER: &str = r#"
import http.server, ssl
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path.startswith("/apis/") else 404)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(b'{"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "probe.example.com/v1", "resources": []}')
server = http.server.ThreadingHTTPServer(("10.77.0.13", 8443), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/srv/server.pem")
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"#;

fn exists(object: &str) -> bool {
    kubectl(&["get", "--namespace", "tools", object]).code == Some(0)
}

pub fn add_ons_come_in_order_and_only_what_drover_made_goes(life: &mut Life) {
    let labels = json!({"app": "helper"});
    let template = json!({"metadata": {"labels": labels}, "spec": kube::pod_spec(json!({}))});
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "helper", "namespace": "tools"},
                            "spec": {"selector": {"matchLabels": labels}, "template": template}});
    let theirs = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "theirs", "namespace": "shop"}, "data": {"a": "b"}});
    kubectl(&["create", "configmap", "theirs"]).ok();
    std::fs::write(life.fleet.folder.path().join("definition.txt"), DEFINITION).unwrap();
    on("w1", &format!("printf %s '{theirs}' >/srv/theirs.json"));
    let _server = lab::spawn(
        "w1",
        "exec timeout 600 python3 -m http.server --bind 10.77.0.13 --directory /srv 8000",
    );
    let addons = |image: &str, sum: Digest| {
        json!([
            {"name": "definition", "file": "definition.txt"},
            {"name": "helper", "manifest": deployment.to_string().replace(IMAGE, image), "timeout": if image == IMAGE { "2m" } else { "3s" }},
            {"name": "download", "url": "http://10.77.0.13:8000/theirs.json", "sha256": sum.to_string()},
        ])
        .to_string()
    };
    let sum = Digest::of(theirs.to_string().as_bytes());
    life.set("addons", &addons("lab.invalid/none:1", sum))
        .exits(1)
        .says(&["helper: Deployment tools/helper is not ready"]);
    assert!(exists("gadget/one") && kube::get(&["configmap", "theirs"])["data"].is_null());

    // Called off while it waits for the helper, it does not go on to the download once the helper is ready.
    life.section.insert("addons", addons("lab.invalid/none:2", sum).replace("3s", "2m"));
    let apply = life.fleet.start_apply(&life.spec());
    let helper = ["--namespace", "tools", "deployment", "helper"];
    eventually("it waits for the helper", 30, || {
        kube::get(&helper)["spec"].to_string().contains("none:2")
    });
    let id = life.fleet.json("operations")[0]["id"].to_string();
    life.fleet.drover(&["operation", "cancel", &id]).ok();
    apply.wait().exits(1).says(&["called off"]);
    kubectl(&[&["set", "image"], &helper[..], &[&format!("*={IMAGE}")]].concat()).ok();
    kubectl(&[&["rollout", "status", "--timeout", "2m"], &helper[..]].concat()).ok();
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert!(kube::get(&["configmap", "theirs"])["data"].is_null());

    life.set("addons", &addons(IMAGE, Digest::of(b"other"))).exits(1).says(&["has the SHA-256"]);
    life.set("addons", &addons(IMAGE, sum)).ok();
    assert_eq!(
        kube::get(&["--namespace", "tools", "deployment", "helper"])["status"]["availableReplicas"],
        1
    );
    assert_eq!(kube::get(&["configmap", "theirs"])["data"]["a"], "b");

    // As an operator would: the resource owns an object that owns a claim.
    let mut owner = kube::get(&["--namespace", "tools", "gadget", "database"]);
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    for (kind, spec) in [("ConfigMap", None), ("PersistentVolumeClaim", Some(claim))] {
        let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": "database", "uid": owner["metadata"]["uid"]});
        let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "database", "ownerReferences": [reference]}});
        spec.into_iter().for_each(|it| object["spec"] = it);
        let create = ["create", "--namespace", "tools", "--output", "json", "--filename", "-"];
        owner = drover_tests::run(
            std::process::Command::new("kubectl").args(create),
            &object.to_string(),
        )
        .json();
    }

    life.set("addons", "[]")
        .ok()
        .says(&["removed Deployment tools/helper", "Namespace tools has left the spec, and stays"]);
    assert!(
        !exists("deployment/helper") && !exists("gadget/one") && exists("crd/gadgets.example.com")
    );
    assert!(exists("gadget/database") && exists("persistentvolumeclaim/database"));
    kubectl(&["get", "configmap", "theirs"]).ok();
}

pub fn an_api_service_becomes_available_and_goes(life: &mut Life) {
    const NAME: &str = "apiservice/v1.probe.example.com";
    let identity = rcgen::generate_simple_self_signed(["probe.shop.svc".into()]).unwrap();
    for (name, text) in [
        ("server.pem", identity.cert.pem() + &identity.signing_key.serialize_pem()),
        ("server.py", SERVER.into()),
    ] {
        let file = life.fleet.folder.path().join(name);
        std::fs::write(&file, text).unwrap();
        lab(&["copy", "w1", file.to_str().unwrap(), &format!("/srv/{name}")]).ok();
    }
    let (metadata, ports) = (json!({"name": "probe"}), json!([{"port": 8443}]));
    kube::create(
        &json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": ports}}),
    );
    let subsets = json!([{"addresses": [{"ip": "10.77.0.13"}], "ports": ports}]);
    kube::create(
        &json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": subsets}),
    );

    let service = json!({"group": "probe.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 10,
                         "service": {"namespace": "shop", "name": "probe", "port": 8443}, "caBundle": identity.cert.pem()});
    life.rest = format!("apiServices: [{service}]\n");
    life.fleet.apply(&life.spec()).ok().says(&["register the APIService"]);
    life.fleet.await_status(&["v1.probe.example.com is not available"]);
    let _server = lab::spawn("w1", "exec timeout 120 python3 /srv/server.py");
    life.fleet.await_status(&["v1.probe.example.com is Available"]);
    kubectl(&["get", "--raw", "/apis/probe.example.com/v1"]).ok().says(&["APIResourceList"]);

    life.rest.clear();
    life.fleet.apply(&life.spec()).ok();
    assert!(!exists(NAME));
}
