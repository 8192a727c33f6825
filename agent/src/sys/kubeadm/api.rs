//! Reads from the cluster's API, with one of kubeadm's kubeconfigs.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use drover_proto::durable::FileError;
use reqwest::{Certificate, Client, Identity, Response};
use serde_json::Value;

use crate::sys::error::HostError;
use crate::sys::reading::read_yaml;

/// The API's address may be moving from the control plane that was changed last.
const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(4);

pub struct Api {
    server: String,
    pub client: Client,
}

impl Api {
    pub fn of(kubeconfig: &str) -> Result<Api, HostError> {
        let config = read_yaml(kubeconfig)?;
        let cluster = &config["clusters"][0]["cluster"];
        let user = &config["users"][0]["user"];
        let identity = [pem(user, "client-certificate")?, pem(user, "client-key")?].join(&b'\n');
        let client = Client::builder()
            .no_proxy()
            .timeout(PATIENCE)
            .tls_certs_only(Certificate::from_pem_bundle(&pem(cluster, "certificate-authority")?)?)
            .identity(Identity::from_pem(&identity)?)
            .build()?;
        Ok(Api { server: cluster["server"].as_str().unwrap_or_default().into(), client })
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Value, HostError> {
        let request = self.client.post(format!("{}{path}", self.server));
        let sent =
            request.header("content-type", "application/json").body(object.to_string()).send();
        Ok(serde_json::from_slice(&sent.await?.error_for_status()?.bytes().await?)
            .unwrap_or_default())
    }

    /// `None` if there is no such object.
    pub async fn get(&self, path: &str) -> Result<Option<Value>, HostError> {
        let mut tries = 1;
        loop {
            let answer = self.client.get(format!("{}{path}", self.server)).send().await;
            match answer.and_then(Response::error_for_status) {
                Ok(answer) => return Ok(serde_json::from_slice(&answer.bytes().await?).ok()),
                Err(error) if error.status().is_some_and(|it| it == 404) => return Ok(None),
                Err(error) if tries == TRIES => return Err(error.into()),
                Err(_) => tries += 1,
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}

/// A kubeconfig holds each itself, or names its file.
fn pem(entry: &Value, field: &str) -> Result<Vec<u8>, FileError> {
    if let Some(data) = entry[format!("{field}-data")].as_str() {
        return Ok(BASE64_STANDARD.decode(data).unwrap_or_default());
    }
    let path = entry[field].as_str().unwrap_or_default();
    std::fs::read(path).map_err(FileError::on("read", path.as_ref()))
}
