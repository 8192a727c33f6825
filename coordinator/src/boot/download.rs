//! Sends a file in pieces, since an installer's image is larger than the coordinator's memory.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::task::spawn_blocking;

const PIECE: u64 = 128 * 1024;

pub fn send(path: &Path) -> Result<Response, StatusCode> {
    let size = path.metadata().ok().filter(|it| it.is_file()).ok_or(StatusCode::NOT_FOUND)?.len();
    let file = File::open(path).map_err(|_| StatusCode::FORBIDDEN)?;
    let pieces = futures::stream::try_unfold(file, async |file: File| {
        spawn_blocking(move || {
            let mut piece = Vec::new();
            (&file).take(PIECE).read_to_end(&mut piece)?;
            io::Result::Ok((!piece.is_empty()).then_some((piece, file)))
        })
        .await?
    });
    Ok(([(header::CONTENT_LENGTH, size)], Body::from_stream(pieces)).into_response())
}
