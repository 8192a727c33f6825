//! Snapshots into a bucket with Object Lock, by a role's keys, of a cluster whose API is down or that is large.

use std::process::Command;

use drover_tests::bucket::{S3, keys_of_role, s3, seaweedfs_with_lock_and_role};
use drover_tests::fleet::RUNTIME;
use drover_tests::{blank, run};
use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};

use crate::*;

/// What S3 takes in one request.
const LARGEST_PUT: usize = 5 << 30;
const VALUE: usize = 1_400_000;
const METADATA: &str = "AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:8003";
/// It stands in for EC2's metadata service, and answers only within a session.
const METADATA_SERVICE: &str = r#"
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())
    def do_PUT(self):
        self.answer(200, "session")
    def do_GET(self):
        status = 200 if self.headers["x-aws-ec2-metadata-token"] == "session" else 401
        self.answer(status, open("/srv/role").read() if self.path.endswith("/backups") else "backups")
http.server.HTTPServer(("127.0.0.1", 8003), Handler).serve_forever()
"#;

fn spec(interval: &str) -> String {
    let bucket =
        format!("{{endpoint: '{S3}', bucket: backups, instanceRole: true, key: snapshots}}");
    // Otherwise etcd would keep all of the ballast in memory.
    let args = "{quota-backend-bytes: 8000000000, snapshot-count: 100, experimental-snapshot-catchup-entries: 10}";
    let section = format!(
        "etcd: {{args: {args}, snapshots: {{interval: {interval}, keep: 1, s3: {bucket}}}}}"
    );
    Blank::spec(&blank::releases()[0], "", &section)
}

/// The headers of each snapshot whose name starts so.
fn in_bucket(start: &str) -> Vec<String> {
    let listing = s3("", &[]).line();
    let is_it = |it: &&str| it.starts_with(&format!("lab/{start}")) && it.ends_with(".db.age");
    let objects = listing.split(['<', '>']).filter(is_it);
    objects.map(|it| s3(it, &["--head"]).line().to_lowercase()).collect()
}

fn locked_snapshots_are_pruned_from_view(fleet: &Blank) {
    eventually("three were taken on schedule", 180, || {
        fleet.log().matches("took the snapshot scheduled-").count() >= 3
    });
    fleet.apply(&spec("12h")).ok();
    await_the_end(fleet);
    let left = in_bucket("scheduled-");
    assert!(left.len() == 1 && left[0].contains("object-lock-mode: compliance"), "{left:?}");
}

fn a_snapshot_without_the_api_has_the_latest_edits(fleet: &Blank) {
    add_flag_by_hand("c1", "kube-scheduler", "--kube-api-burst=123");
    on("c1", "iptables --insert INPUT --protocol tcp --dport 6443 --jump REJECT");
    let taken = fleet.drover(&["etcd", "snapshot", "down"]);
    on("c1", "iptables --delete INPUT 1");
    taken.ok();
    on("c1", "grep -q kube-api-burst /var/lib/etcd-snapshots/down.keys");
    await_calm(fleet);
}

/// Returns the number of objects.
fn fill_etcd() -> usize {
    let file = |name: &str| on("c1", &format!("cat /etc/kubernetes/pki/etcd/{name}"));
    let tls = TlsOptions::new()
        .ca_certificate(Certificate::from_pem(file("ca.crt")))
        .identity(Identity::from_pem(file("peer.crt"), file("peer.key")));
    drover_proto::channel::install_crypto();
    let count = LARGEST_PUT / VALUE + 1;
    RUNTIME.block_on(async {
        let options = Some(ConnectOptions::new().with_tls(tls));
        let mut etcd = Client::connect(["https://10.77.0.10:2379"], options).await.unwrap();
        for number in 0..count {
            etcd.put(format!("/registry/ballast/{number}"), vec![b'x'; VALUE], None).await.unwrap();
        }
    });
    count
}

/// For an operation that takes longer than one command may.
fn run_at_length(fleet: &Blank, command: &[&str], words: &str) -> String {
    let mut running = fleet.spawn(command, "");
    eventually(words, 1200, || !running.is_running());
    running.wait().ok().says(&[words]).text()
}

fn one_that_no_single_request_takes_comes_back_whole(fleet: &Blank) {
    let ballast = fill_etcd();
    run_at_length(fleet, &["etcd", "snapshot", "large"], "on c1, s3");
    let headers = in_bucket("large.").remove(0);
    let header = |name: &str| headers.lines().find_map(|it| it.strip_prefix(name)).unwrap().trim();
    assert!(header("content-length:").parse::<usize>().unwrap() > LARGEST_PUT, "{headers}");
    // The tag of an upload in parts ends in their number.
    assert!(header("etag:").contains('-') && header("x-amz-object-lock-mode:") == "compliance");
    on("c1", "rm /var/lib/etcd-snapshots/large.*");
    let said = run_at_length(fleet, &["etcd", "verify", "large"], "large from the bucket restores");
    let objects = said.split("with ").last().unwrap().split(' ').next().unwrap();
    assert!(objects.parse::<usize>().unwrap() > ballast, "{said}");
}

#[test]
fn snapshots_of_any_size_reach_a_locked_bucket_by_a_role() {
    let fleet = Blank::enrolled(&["c1"]);
    let _bucket = seaweedfs_with_lock_and_role(&fleet);
    on("c1", &format!("echo '{}' >/srv/role", keys_of_role()));
    let _service = drover_tests::lab::spawn(
        "c1",
        &format!("exec timeout 3000 python3 -c '{METADATA_SERVICE}'"),
    );
    on(
        "c1",
        &format!(
            "mkdir -p /etc/systemd/system/drover-agent.service.d; cd /etc/systemd/system/drover-agent.service.d
             printf '[Service]\\nEnvironment={METADATA}\\n' >metadata.conf
             systemctl daemon-reload; systemctl restart drover-agent"
        ),
    );
    // Nothing may ask the real address.
    eventually("the agent has the stand-in's address", 30, || {
        let environment = "/proc/$(systemctl show --value --property MainPID drover-agent)/environ";
        try_on("c1", &format!("grep -qa {METADATA} {environment}")).code == Some(0)
    });
    fleet.await_connected();
    let key = run(&mut Command::new("age-keygen"), "").line();
    fleet.spawn(&["secret", "set", "snapshots"], &key).wait().ok();
    fleet.spawn_on(&spec("5s"), &["apply", "--yes", "--no-wait"]).wait().ok();
    await_the_end(&fleet);
    fleet.fetch_kubeconfig();

    locked_snapshots_are_pruned_from_view(&fleet);
    a_snapshot_without_the_api_has_the_latest_edits(&fleet);
    one_that_no_single_request_takes_comes_back_whole(&fleet);
}
