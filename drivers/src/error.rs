use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this driver cannot do that")]
    Unsupported,
    #[error("{0}")]
    Refused(String),
    #[error("cannot run {0}: {1}; install it on the coordinator")]
    Program(&'static str, io::Error),
    #[error("the BMC cannot be reached: {0}")]
    Http(#[from] ureq::Error),
    #[error("an answer is not the JSON that was expected: {:?} error at column {}", .0.classify(), .0.column())]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}
