//! Sends a file to the bucket, in parts if it is large. One request takes at most 5 GB.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use drover_proto::durable::FileError;
use md5::{Digest, Md5};
use reqwest::redirect::Policy;
use reqwest::{Client, Response};
use rusty_s3::S3Action;
use tokio::fs::File;
use tokio::io::AsyncReadExt;

use super::{S3, SIGNATURE_LIFE, element};
use crate::sys::error::HostError;

/// Each is held in memory.
const PART: u64 = 8 << 20;
/// S3 takes 10,000.
const MOST_PARTS: u64 = 9000;
const TIME_FOR_A_PART: Duration = Duration::from_secs(600);

struct Upload<'a> {
    s3: &'a S3,
    client: Client,
    key: &'a str,
    path: &'a Path,
    file: File,
    part_size: u64,
}

impl S3 {
    pub async fn put(&self, key: &str, path: &Path) -> Result<(), HostError> {
        let file = File::open(path).await.map_err(FileError::on("read", path))?;
        let size = file.metadata().await.map_err(FileError::on("read", path))?.len();
        let client = self.client(|it| it.redirect(Policy::none()).timeout(TIME_FOR_A_PART))?;
        let part_size = PART.max(size / MOST_PARTS);
        let mut upload = Upload { s3: self, client, key, path, file, part_size };
        let login = Some(&self.login);
        if size <= part_size {
            return upload.send_next(self.bucket.put_object(login, key)).await.map(drop);
        }
        let begin = self.bucket.create_multipart_upload(login, key).sign(SIGNATURE_LIFE);
        let answer =
            self.send(upload.client.post(begin).header("content-length", 0)).await?.text().await?;
        let id = element(&answer, "UploadId").ok_or_else(|| self.failure("it begins no upload"))?;
        let outcome = upload.send_parts(id, size.div_ceil(part_size)).await;
        if outcome.is_err() {
            // The parts would be paid for, and no listing shows them.
            let abort = self.bucket.abort_multipart_upload(login, key, id).sign(SIGNATURE_LIFE);
            drop(self.send(upload.client.delete(abort)).await);
        }
        outcome
    }
}

impl Upload<'_> {
    /// The server checks each against its MD5, which Object Lock insists on.
    async fn send_next<'a>(
        &mut self,
        mut action: impl S3Action<'a>,
    ) -> Result<Response, HostError> {
        let mut bytes = Vec::new();
        let mut part = (&mut self.file).take(self.part_size);
        part.read_to_end(&mut bytes).await.map_err(FileError::on("read", self.path))?;
        let sum = BASE64_STANDARD.encode(Md5::digest(&bytes));
        action.headers_mut().insert("content-md5", sum.clone());
        let request = self.client.put(action.sign(SIGNATURE_LIFE)).header("content-md5", sum);
        self.s3.send(request.body(bytes)).await
    }

    async fn send_parts(&mut self, id: &str, count: u64) -> Result<(), HostError> {
        let (s3, key) = (self.s3, self.key);
        let login = Some(&s3.login);
        let mut tags = Vec::new();
        for number in (1..=u16::MAX).take_while(|it| u64::from(*it) <= count) {
            let answer = self.send_next(s3.bucket.upload_part(login, key, number, id)).await?;
            let tag = answer.headers().get("etag").and_then(|it| it.to_str().ok());
            tags.push(tag.unwrap_or_default().to_owned());
        }
        let end =
            s3.bucket.complete_multipart_upload(login, key, id, tags.iter().map(String::as_str));
        let request = self.client.post(end.sign(SIGNATURE_LIFE)).body(end.body());
        // The status is sent before the parts are put together, and so is no proof.
        match element(&s3.send(request).await?.text().await?, "Code") {
            Some(code) => Err(s3.failure(format!("it answers {code}"))),
            None => Ok(()),
        }
    }
}
