//! A real etcd on loopback, from the program that the lab's control plane runs.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use drover_coordinator::store::{self, Backend, EtcdOptions};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa};
use tempfile::TempDir;

use crate::fleet::RUNTIME;
use crate::lab::{lab, repository};
use crate::{Background, eventually, run};

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let path = PathBuf::from(lab(&["dir"]).line()).join("etcd");
    let copy = r#""$0" exec cp sh -c 'cat "/proc/$(pidof etcd)/exe"' | install /dev/stdin "$1""#;
    run(Command::new("sh").args(["-c", copy]).arg(repository("tests/lab/lab")).arg(&path), "").ok();
    path
});

pub struct Etcd {
    folder: TempDir,
    pub urls: Vec<String>,
    peers: Vec<String>,
    flags: Vec<String>,
    members: Vec<Option<Background>>,
}

impl Etcd {
    /// With `tls`, it demands client certificates.
    pub fn start(size: usize, tls: bool, flags: &[&str]) -> Etcd {
        let ports: Vec<_> =
            (0..2 * size).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let addresses: Vec<_> = ports.iter().map(|port| port.local_addr().unwrap()).collect();
        drop(ports);
        let mut etcd = Etcd {
            folder: TempDir::new().unwrap(),
            urls: addresses[..size]
                .iter()
                .map(|at| format!("{}://{at}", if tls { "https" } else { "http" }))
                .collect(),
            peers: addresses[size..].iter().map(|at| format!("http://{at}")).collect(),
            flags: flags.iter().map(|flag| (*flag).to_owned()).collect(),
            members: (0..size).map(|_| None).collect(),
        };
        if tls {
            etcd.make_certificates();
        }
        (0..size).for_each(|member| etcd.start_member(member));
        eventually("etcd answers", 60, || {
            RUNTIME.block_on(async { etcd.open("/ready").await.peek("").await.is_ok() })
        });
        etcd
    }

    fn make_certificates(&mut self) {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "etcd test CA");
        let new_key = || drover_proto::credentials::new_key().unwrap();
        let (authority, key) =
            (CertifiedIssuer::self_signed(authority, new_key()).unwrap(), new_key());
        let certificate = CertificateParams::new(["127.0.0.1".to_owned()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        for (name, pem) in [
            ("trusted-ca", authority.pem()),
            ("cert", certificate.pem()),
            ("key", key.serialize_pem()),
        ] {
            std::fs::write(self.folder.path().join(name), pem).unwrap();
            self.flags.push(format!("--{name}-file={}", self.folder.path().join(name).display()));
        }
        self.flags.push("--client-cert-auth".into());
    }

    pub fn start_member(&mut self, member: usize) {
        let cluster: Vec<_> =
            self.peers.iter().enumerate().map(|(index, peer)| format!("m{index}={peer}")).collect();
        let (url, peer) = (&self.urls[member], &self.peers[member]);
        let mut command = Command::new(&*PROGRAM);
        command.current_dir(self.folder.path()).args([
            "--name",
            &format!("m{member}"),
            "--initial-cluster",
            &cluster.join(","),
        ]);
        command.args(["--listen-client-urls", url, "--advertise-client-urls", url]);
        command
            .args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer])
            .args(&self.flags);
        self.members[member] = Some(Background::start(&mut command, ""));
    }

    pub fn kill_member(&mut self, member: usize) {
        self.members[member] = None;
    }

    pub fn options(&self, prefix: &str) -> EtcdOptions {
        let file = |name: &str| Some(self.folder.path().join(name)).filter(|path| path.exists());
        let (urls, identity) = (self.urls.clone(), file("cert").zip(file("key")));
        EtcdOptions {
            urls,
            prefix: prefix.into(),
            ca: file("trusted-ca"),
            identity,
            compaction: Duration::ZERO,
        }
    }

    pub async fn open(&self, prefix: &str) -> Box<dyn Backend> {
        store::open(self.folder.path(), Some(&self.options(prefix))).await.unwrap()
    }

    /// For `drover serve` and `drover restore`.
    pub fn arguments(&self) -> Vec<String> {
        let EtcdOptions { urls, ca, identity, .. } = self.options("");
        let (certificate, key) = identity.unzip();
        let files = [("ca", ca), ("cert", certificate), ("key", key)].into_iter();
        let files =
            files.filter_map(|(flag, path)| Some(format!("--etcd-{flag}={}", path?.display())));
        [format!("--etcd={}", urls.join(","))].into_iter().chain(files).collect()
    }
}
