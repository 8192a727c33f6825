//! A real API server on loopback, with no other part of a cluster.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::{Background, Ran, eventually, run};

pub struct ApiServer {
    folder: TempDir,
    kubectl: String,
    _processes: [Background; 2],
}

impl ApiServer {
    /// `release` is the lab's folder of Kubernetes' programs.
    pub fn start(release: &Path, etcd: &Path) -> ApiServer {
        let folder = TempDir::new().unwrap();
        let sockets = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [clients, peers, port] = sockets.map(|it| it.local_addr().unwrap().port());
        let user = json!({"name": "admin", "user": {"token": "admin"}});
        let cluster = json!({"name": "bare", "cluster": {"server": format!("https://127.0.0.1:{port}"), "insecure-skip-tls-verify": true}});
        let context = json!({"name": "it", "context": {"cluster": "bare", "user": "admin"}});
        let config = json!({"users": [user], "clusters": [cluster], "contexts": [context], "current-context": "it"});
        let key = drover_proto::credentials::new_key().unwrap();
        for (name, text) in [
            ("kubeconfig", config.to_string()),
            ("tokens", "admin,admin,1,system:masters".into()),
            ("key", key.serialize_pem()),
            ("public", key.public_key_pem()),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let start = |program: &Path, flags: String| {
            Background::start(
                Command::new(program).args(flags.split_whitespace()).current_dir(&folder),
                "",
            )
        };
        let store = format!("http://127.0.0.1:{clients}");
        let _processes = [
            start(
                etcd,
                format!(
                    "--listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls=http://127.0.0.1:{peers}"
                ),
            ),
            // With no controller to take a volume's finalizer off, it must not get one.
            start(
                &release.join("opt/control-plane/kube-apiserver"),
                format!(
                    "--etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port} --advertise-address=10.77.0.1 --cert-dir=. \
                     --token-auth-file=tokens --service-account-issuer=bare --service-account-key-file=public \
                     --service-account-signing-key-file=key --service-cluster-ip-range=10.96.0.0/24 \
                     --disable-admission-plugins=StorageObjectInUseProtection"
                ),
            ),
        ];
        let server = ApiServer {
            folder,
            kubectl: release.join("usr/bin/kubectl").display().to_string(),
            _processes,
        };
        eventually("the API server is ready", 120, || {
            server.kubectl(&["get", "--raw", "/readyz"], "").code == Some(0)
        });
        server
    }

    pub fn kubeconfig(&self) -> String {
        self.folder.path().join("kubeconfig").display().to_string()
    }

    pub fn kubectl(&self, arguments: &[&str], input: &str) -> Ran {
        run(
            Command::new(&self.kubectl).args(["--kubeconfig", &self.kubeconfig()]).args(arguments),
            input,
        )
    }
}
