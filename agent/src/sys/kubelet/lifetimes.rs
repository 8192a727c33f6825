//! How long the certificates last that kubeadm does not renew: the kubelet's, and the CAs.

use std::fs;
use std::path::{Path, PathBuf};

use drover_proto::succession;
use drover_proto::v1::Lifetime;
use drover_proto::v1::lifetime::Kind;
use drover_spec::KubeletSettings;
use x509_parser::pem::Pem;

use super::identity;
use super::install::Install;
use crate::sys::program::build_of;
use crate::sys::reading::value;

const AUTHORITIES: [&str; 3] = ["ca.crt", "front-proxy-ca.crt", "etcd/ca.crt"];

/// What was found for one run of the kubelet. Reading it at every look would keep a YAML and an X.509 parser
/// in the idle agent's memory.
pub struct Lifetimes {
    /// One that cannot be read is left out.
    pub found: Vec<Lifetime>,
    invocation: String,
    /// Each with its stamp.
    files: Vec<(PathBuf, String)>,
}

impl Lifetimes {
    pub fn read(invocation: &str, install: &Install, settings: &KubeletSettings) -> Lifetimes {
        let serving = serving(install, settings);
        let authorities = AUTHORITIES.map(|name| Path::new("/etc/kubernetes/pki").join(name));
        let mut paths = Vec::from(authorities.clone());
        paths.extend(install.flag("kubeconfig").map(PathBuf::from));
        paths.extend(identity::client_certificate_file(install));
        paths.extend(serving.iter().map(|(_, file)| file.clone()));
        // Before they are read, so that a write in between is noticed.
        let files = paths.iter().map(|it| (it.clone(), build_of(it))).collect();

        let client = identity::client_certificate(install).unwrap_or_default();
        let mut found = Vec::from_iter(in_pem(Kind::KubeletClient, &client).next());
        found.extend(serving.and_then(|(kind, file)| in_pem(kind, &fs::read(file).ok()?).next()));
        // While a CA is replaced, its file holds the old one and the new one.
        let newest = |file| in_pem(Kind::Authority, &fs::read(file).ok()?).max_by_key(|it| it.ends);
        found.extend(authorities.iter().filter_map(newest).min_by_key(|it| it.ends));
        Lifetimes { found, invocation: invocation.into(), files }
    }

    pub fn is_current(&self, invocation: &str) -> bool {
        self.invocation == invocation
            && self.files.iter().all(|(path, stamp)| build_of(path) == *stamp)
    }
}

pub fn serving(install: &Install, settings: &KubeletSettings) -> Option<(Kind, PathBuf)> {
    let fields = install.effective(&install.foreign_files().ok()?, settings);
    let folder = identity::certificate_folder(install);
    let usual = folder.join("kubelet.crt");
    let given = fields.get("tlsCertFile").and_then(|it| it.as_str()).filter(|it| !it.is_empty());
    Some(match given {
        _ if fields.get("serverTLSBootstrap").is_some_and(|it| *it == true) => {
            (Kind::KubeletRequested, folder.join("kubelet-server-current.pem"))
        }
        Some(file) => (Kind::KubeletGiven, file.into()),
        None if is_by_another(&usual) => (Kind::KubeletGiven, usual),
        None => (Kind::KubeletSelfSigned, usual),
    })
}

/// The kubelet names the CA that it makes up `HOST-ca@TIME`.
fn is_by_another(file: &Path) -> bool {
    let issuer = succession::inspect(&value(file), |it| Some(it.issuer().to_string()));
    issuer.is_some_and(|it| !it.contains("-ca@"))
}

fn in_pem(kind: Kind, text: &[u8]) -> impl Iterator<Item = Lifetime> {
    let blocks = Pem::iter_from_buffer(text).map_while(Result::ok);
    blocks.filter(|it| it.label == "CERTIFICATE").filter_map(move |block| {
        let certificate = block.parse_x509().ok()?;
        let validity = certificate.validity();
        let [begins, ends] =
            [validity.not_before, validity.not_after].map(|it| it.timestamp().saturating_mul(1000));
        Some(Lifetime { kind: kind.into(), begins, ends })
    })
}
