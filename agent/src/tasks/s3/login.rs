//! The keys for the bucket: from a secret, or from the machine's role.

use std::time::Duration;

use drover_proto::text::error_chain;
use drover_spec::NodeConfig;
use drover_spec::kubernetes::Bucket;
use reqwest::{Client, RequestBuilder};
use rusty_s3::Credentials;
use serde_json::Value;

use crate::sys::error::HostError;
use crate::sys::secrets;

/// Amazon's own tools take another address from this too.
const ADDRESS_VARIABLE: &str = "AWS_EC2_METADATA_SERVICE_ENDPOINT";
const ADDRESS: &str = "http://169.254.169.254";
const PATIENCE: Duration = Duration::from_secs(5);

pub async fn of(config: &NodeConfig, bucket: &Bucket) -> Result<Credentials, HostError> {
    if bucket.instance_role {
        let address = std::env::var(ADDRESS_VARIABLE).unwrap_or(ADDRESS.into());
        let why = match of_role(address.trim_end_matches('/')).await {
            Ok(Some(login)) => return Ok(login),
            Ok(None) => "its answer holds no keys".into(),
            Err(error) => error_chain(&error),
        };
        return Err(HostError::Refused(format!(
            "the metadata service gives no role for the bucket ({why}); give the machine one, or use `credentials`"
        )));
    }
    let name = &bucket.credentials;
    let secret = String::from_utf8_lossy(&secrets::read(config, name)?).trim().to_owned();
    match secret.split_once(':').filter(|_| !secret.contains(char::is_control)) {
        Some((key, secret)) => Ok(Credentials::new(key, secret)),
        None => Err(HostError::Refused(format!("the secret {name} must be ACCESS_KEY:SECRET_KEY"))),
    }
}

/// By version 2 of EC2's metadata service.
async fn of_role(address: &str) -> Result<Option<Credentials>, HostError> {
    let client = Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build()?;
    let text =
        async |request: RequestBuilder| request.send().await?.error_for_status()?.text().await;
    let session = client.put(format!("{address}/latest/api/token"));
    let token = text(session.header("x-aws-ec2-metadata-token-ttl-seconds", 60)).await?;
    let about = |role: &str| {
        let url = format!("{address}/latest/meta-data/iam/security-credentials/{role}");
        client.get(url).header("x-aws-ec2-metadata-token", &token)
    };
    let role = text(about("")).await?;
    let keys: Value = serde_json::from_str(&text(about(role.trim())).await?).unwrap_or_default();
    Ok(match ["AccessKeyId", "SecretAccessKey", "Token"].map(|it| keys[it].as_str()) {
        [Some(key), Some(secret), Some(token)] => {
            Some(Credentials::new_with_token(key, secret, token))
        }
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_roles_keys_are_asked_for_within_a_session() {
        drover_proto::channel::install_crypto();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let talk = [
            ("PUT /latest/api/token ", "-ttl-seconds: 60", "abc"),
            ("GET /latest/meta-data/iam/security-credentials/ ", "-token: abc", "backups\n"),
            (
                "GET /latest/meta-data/iam/security-credentials/backups ",
                "-token: abc",
                r#"{"AccessKeyId": "k", "SecretAccessKey": "s", "Token": "t"}"#,
            ),
        ];
        std::thread::spawn(move || {
            for (start, header, answer) in talk {
                let (mut stream, _) = listener.accept().unwrap();
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let request: String = lines.take_while(|it| !it.is_empty()).collect();
                assert!(request.starts_with(start) && request.contains(header), "{request}");
                write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{answer}").unwrap();
            }
        });
        let login = of_role(&address).await.unwrap().unwrap();
        assert_eq!((login.key(), login.secret(), login.token()), ("k", "s", Some("t")));
    }
}
