//! TLS to a server whose CA the spec gives. That may be the server's own certificate, as MinIO makes them.

use std::sync::Arc;

use drover_proto::channel::crypto_provider;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::error::HostError;

/// webpki refuses a server that shows a CA's certificate as its own, even one that is trusted.
#[derive(Debug)]
struct GivenOrSigned {
    given: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
    server: String,
}

/// `server` is the host of its URL.
pub fn trusting(pem: &str, server: &str) -> Result<ClientConfig, HostError> {
    let given: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(given.iter().cloned());
    let chains =
        WebPkiServerVerifier::builder_with_provider(roots.into(), crypto_provider().into()).build();
    let chains = chains
        .map_err(|_| HostError::Refused("`ca` holds no certificate that can be read".into()))?;
    let verifier =
        Arc::new(GivenOrSigned { given, chains, server: server.trim_matches(['[', ']']).into() });
    let config = ClientConfig::builder_with_provider(crypto_provider().into())
        .with_safe_default_protocol_versions();
    let config =
        config.map_err(|error| HostError::Refused(format!("cannot set up TLS: {error}")))?;
    Ok(config.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

impl ServerCertVerifier for GivenOrSigned {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // An `https://` proxy on the way is judged by the machine's CAs.
        if ServerName::try_from(&*self.server).is_ok_and(|server| server != *name) {
            let machine = rustls_platform_verifier::Verifier::new(crypto_provider().into())?;
            return machine.verify_server_cert(shown, intermediates, name, ocsp, now);
        }
        if self.given.iter().any(|it| it == shown) {
            return Ok(ServerCertVerified::assertion());
        }
        self.chains.verify_server_cert(shown, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, shown, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, shown, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
    use rustls::pki_types::PrivateKeyDer;
    use rustls::{ServerConfig, ServerConnection, Stream};

    use super::*;

    fn own_ca() -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        let mut wanted = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        wanted.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (wanted.self_signed(&key).unwrap(), key)
    }

    #[tokio::test]
    async fn a_server_that_is_its_own_ca_is_trusted_and_no_other() {
        drover_proto::channel::install_crypto();
        let (shown, key) = own_ca();
        let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
        let server = ServerConfig::builder_with_provider(crypto_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![shown.der().clone()], key);
        let server = Arc::new(server.unwrap());
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}/", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut socket in listener.incoming().take(3).flatten() {
                let mut session = ServerConnection::new(server.clone()).unwrap();
                let mut stream = Stream::new(&mut session, &mut socket);
                if stream.read(&mut [0; 4096]).is_ok() {
                    stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
                }
            }
        });
        let cases = [
            (shown.pem(), "127.0.0.1", true),
            (own_ca().0.pem(), "127.0.0.1", false),
            (shown.pem(), "another.invalid", false),
        ];
        for (pem, server, is_trusted) in cases {
            let client = reqwest::Client::builder()
                .no_proxy()
                .tls_backend_preconfigured(trusting(&pem, server).unwrap());
            assert_eq!(client.build().unwrap().get(&url).send().await.is_ok(), is_trusted);
        }
    }
}
