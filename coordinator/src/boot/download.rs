//! Sends a file in pieces, since an installer's image is larger than the coordinator's memory.

use std::fs::File;
use std::path::Path;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio_util::io::ReaderStream;

const PIECE: usize = 128 * 1024;

pub fn send(path: &Path) -> Result<Response, StatusCode> {
    let size = path.metadata().ok().filter(|it| it.is_file()).ok_or(StatusCode::NOT_FOUND)?.len();
    let file = File::open(path).map_err(|_| StatusCode::FORBIDDEN)?;
    let pieces = ReaderStream::with_capacity(tokio::fs::File::from_std(file), PIECE);
    Ok(([(header::CONTENT_LENGTH, size)], Body::from_stream(pieces)).into_response())
}
