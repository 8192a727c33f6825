//! How a command fails, and the exit status that says so.

use std::io;
use std::process::ExitCode;

use drover_proto::channel::{DialError, describe};
use drover_proto::credentials::CredentialError;
use drover_proto::durable::FileError;
use drover_proto::text::{error_chain, one_line};
use tonic::Code;

#[derive(Debug)]
pub enum Failure {
    Failed(String),
    /// Trying again will not help.
    Denied(String),
    BadInput(String),
    /// The reader of standard output has gone, as `head` does.
    OutputClosed,
}

pub type Outcome<T = ExitCode> = Result<T, Failure>;

impl Failure {
    pub fn report(self) -> ExitCode {
        let (message, status) = match self {
            Failure::Failed(message) | Failure::Denied(message) => (message, 1),
            Failure::BadInput(message) => (message, 2),
            Failure::OutputClosed => return ExitCode::FAILURE,
        };
        crate::output::say(&format!("error: {}", one_line(&message)));
        ExitCode::from(status)
    }
}

impl From<tonic::Status> for Failure {
    fn from(status: tonic::Status) -> Failure {
        match status.code() {
            Code::InvalidArgument => Failure::BadInput(describe(&status)),
            Code::PermissionDenied | Code::Unauthenticated => Failure::Denied(describe(&status)),
            _ => Failure::Failed(describe(&status)),
        }
    }
}

impl From<DialError> for Failure {
    fn from(error: DialError) -> Failure {
        match error {
            DialError::Address(_) | DialError::Credentials(_) => {
                Failure::BadInput(error.to_string())
            }
            DialError::Rejected(_) => Failure::Denied(error.to_string()),
            _ => Failure::Failed(error.to_string()),
        }
    }
}

impl From<drover_coordinator::Error> for Failure {
    fn from(error: drover_coordinator::Error) -> Failure {
        match error {
            drover_coordinator::Error::Invalid(_) | drover_coordinator::Error::Kubeconfig(_) => {
                Failure::BadInput(error_chain(&error))
            }
            _ => Failure::Failed(error_chain(&error)),
        }
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Failure {
        Failure::Failed(error_chain(&error))
    }
}

impl From<CredentialError> for Failure {
    fn from(error: CredentialError) -> Failure {
        Failure::Failed(error_chain(&error))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Failure::OutputClosed,
            _ => Failure::Failed(error.to_string()),
        }
    }
}
