//! How a command fails, and the exit status that says so.

use std::fmt;
use std::io::{self, Write};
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
        let status = match self {
            Failure::Failed(_) | Failure::Denied(_) => 1,
            Failure::BadInput(_) => 2,
            Failure::OutputClosed => return ExitCode::FAILURE,
        };
        crate::failure::say(&format!("error: {self}"));
        ExitCode::from(status)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Failure::Failed(why) | Failure::Denied(why) | Failure::BadInput(why) => {
                f.write_str(&one_line(why))
            }
            Failure::OutputClosed => f.write_str("the output is closed"),
        }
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

pub fn say(text: &str) {
    // There is nowhere left to report that standard error is gone.
    drop(writeln!(io::stderr(), "{text}"));
}
