//! The kubelet's credentials. A running kubelet may live on without them; a new one does not.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use drover_proto::durable;
use jiff::Timestamp;
use serde_json::Value;
use x509_parser::pem::Pem;

use super::install::Install;
use crate::sys::facts;

/// The cluster and the user of its kubeconfig's current context.
fn context(install: &Install) -> Option<(Value, Value)> {
    let text = durable::read(Path::new(install.flag("kubeconfig")?)).ok()??;
    let config: Value = serde_saphyr::from_str(&text).ok()?;
    let entry = |kind: &str, name: &Value| {
        let list = config[format!("{kind}s")].as_array()?;
        Some(list.iter().find(|it| it["name"] == *name).or(list.first())?[kind].clone())
    };
    let context = entry("context", &config["current-context"])?;
    entry("cluster", &context["cluster"]).zip(entry("user", &context["user"]))
}

pub fn api_server(install: &Install) -> Option<String> {
    context(install)?.0["server"].as_str().map(Into::into)
}

pub fn certificate_folder(install: &Install) -> &Path {
    Path::new(install.flag("cert-dir").unwrap_or("/var/lib/kubelet/pki"))
}

/// In PEM, perhaps with its key.
pub fn client_certificate(install: &Install) -> Option<Vec<u8>> {
    match context(install)?.1["client-certificate-data"].as_str() {
        Some(data) => BASE64_STANDARD.decode(data).ok(),
        None => std::fs::read(client_certificate_file(install)?).ok(),
    }
}

pub fn client_certificate_file(install: &Install) -> Option<PathBuf> {
    let folder = Path::new(install.flag("kubeconfig")?).parent()?;
    Some(folder.join(context(install)?.1["client-certificate"].as_str()?))
}

pub fn obstacle(install: &Install) -> Option<String> {
    let file = install.flag("kubeconfig")?;
    let Some((_, user)) = context(install) else {
        return Path::new(file)
            .exists()
            .then(|| format!("{file} is not a kubeconfig; put the old one back"));
    };
    if !user["client-certificate-data"].is_string() && !user["client-certificate"].is_string() {
        return None;
    }
    let pem = client_certificate(install);
    let pem = Pem::iter_from_buffer(&pem.unwrap_or_default())
        .flatten()
        .find(|it| it.label == "CERTIFICATE");
    let may_ask_anew =
        install.flag("bootstrap-kubeconfig").is_some_and(|it| Path::new(it).exists());
    let Some(certificate) = pem.as_ref().and_then(|it| it.parse_x509().ok()) else {
        return (!may_ask_anew)
            .then(|| format!("the certificate in {file} cannot be read; put it back"));
    };
    let end = Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()?;
    if end < Timestamp::now() && !may_ask_anew {
        return Some(format!(
            "the certificate in {file} expired on {end}; point that file at /var/lib/kubelet/pki/kubelet-client-current.pem"
        ));
    }
    let holder = certificate
        .subject()
        .iter_common_name()
        .next()?
        .as_str()
        .ok()?
        .strip_prefix("system:node:")?;
    let name = install
        .flag("hostname-override")
        .map_or_else(facts::hostname, Into::into)
        .trim()
        .to_lowercase();
    // A built-in cloud provider may name the Node by itself.
    let is_named_by_cloud = install.flag("cloud-provider").is_some_and(|it| it != "external");
    (holder != name && !is_named_by_cloud).then(|| {
        format!("it would call its Node {name}, and its certificate is for {holder}; give the host its old name back")
    })
}
