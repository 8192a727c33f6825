use std::path::PathBuf;

use drover_proto::credentials::CredentialError;
use drover_proto::durable::FileError;
use drover_proto::text::error_chain;
use tonic::Status;

use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request can never work as it is.
    #[error("{0}")]
    Invalid(String),
    /// The request does not fit the present state.
    #[error("{0}")]
    Refused(String),
    /// The node's agent has tried, and failed.
    #[error("{node}: {why}")]
    Agent { node: String, why: String },
    /// The node's agent may not have heard, or may still be at it. Asking again can help.
    #[error("{node}: {why}")]
    Unanswered { node: String, why: &'static str },
    #[error("{0}")]
    Denied(String),
    #[error(
        "the certificate of {0} is revoked, as the node was removed; run `drover-agent join` with a new token"
    )]
    Removed(String),
    #[error("no node named {0:?} is enrolled; see `drover nodes`")]
    UnknownNode(String),
    #[error("another coordinator is using {}", .0.display())]
    FolderInUse(PathBuf),
    #[error("cannot listen on {address}")]
    Listen { address: String, source: std::io::Error },
    #[error("cannot use the Kubernetes credentials: {0}")]
    Kubeconfig(String),
    #[error("cannot issue a certificate")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    #[error("this coordinator does not lead just now; try again")]
    NotLeading,
    #[error("the system gave no random numbers")]
    Random,
    #[error("the server stopped")]
    Server(#[from] tonic::transport::Error),
    #[error("a task of the coordinator failed; see its log")]
    Task(#[from] tokio::task::JoinError),
    #[error(transparent)]
    Credentials(#[from] CredentialError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    File(#[from] FileError),
}

impl From<Error> for Status {
    fn from(error: Error) -> Status {
        let message = error_chain(&error);
        match error {
            Error::Invalid(_) => Status::invalid_argument(message),
            Error::Refused(_) | Error::Agent { .. } | Error::Unanswered { .. } => {
                Status::failed_precondition(message)
            }
            Error::Denied(_) => Status::permission_denied(message),
            Error::Removed(_) => {
                let mut status = Status::permission_denied(message);
                status.metadata_mut().insert(drover_proto::REMOVED, 1.into());
                status
            }
            Error::UnknownNode(_) => Status::not_found(message),
            Error::NotLeading | Error::Store(StoreError::Deposed) => Status::unavailable(message),
            _ => Status::internal(message),
        }
    }
}
