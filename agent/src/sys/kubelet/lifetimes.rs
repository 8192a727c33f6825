//! How long the certificates last that kubeadm does not renew: the kubelet's, and the CAs.

use std::fs;
use std::path::Path;

use drover_proto::v1::Lifetime;
use drover_proto::v1::lifetime::Kind;
use drover_spec::KubeletSettings;
use x509_parser::pem::Pem;

use super::identity;
use super::install::Install;

const KUBELETS: &str = "/var/lib/kubelet/pki";
const AUTHORITIES: [&str; 3] = ["ca.crt", "front-proxy-ca.crt", "etcd/ca.crt"];

/// One that cannot be read is left out.
pub fn of(install: &Install, settings: &KubeletSettings) -> Vec<Lifetime> {
    let client = identity::client_certificate(install).unwrap_or_default();
    let mut found = Vec::from_iter(in_pem(Kind::KubeletClient, &client).next());
    found.extend(serving(install, settings));
    let authority = |name: &&str| {
        let pem = fs::read(Path::new("/etc/kubernetes/pki").join(name)).ok()?;
        // While a CA is replaced, its file holds the old one and the new one.
        in_pem(Kind::Authority, &pem).max_by_key(|it| it.ends)
    };
    found.extend(AUTHORITIES.iter().filter_map(authority).min_by_key(|it| it.ends));
    found
}

fn serving(install: &Install, settings: &KubeletSettings) -> Option<Lifetime> {
    let fields = install.effective(&install.foreign_files().ok()?, settings);
    let folder = Path::new(install.flag("cert-dir").unwrap_or(KUBELETS));
    let given = fields.get("tlsCertFile").and_then(|it| it.as_str()).filter(|it| !it.is_empty());
    let (kind, file) = match given {
        _ if fields.get("serverTLSBootstrap").is_some_and(|it| *it == true) => {
            (Kind::KubeletRequested, folder.join("kubelet-server-current.pem"))
        }
        Some(file) => (Kind::KubeletGiven, file.into()),
        None => (Kind::KubeletSelfSigned, folder.join("kubelet.crt")),
    };
    in_pem(kind, &fs::read(file).ok()?).next()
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
