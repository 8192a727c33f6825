//! A real S3 server in the lab's network, with the bucket `backups`.

use std::process::Command;

use serde_json::json;

use crate::lab::lab;
use crate::{Background, Coordinator, Ran, eventually, run};

pub const S3: &str = "http://10.77.0.1:8333";
pub const LOGIN: &str = "lab-key:lab/secret+word";

pub fn seaweedfs(coordinator: &Coordinator) -> Background {
    let (folder, (key, secret)) =
        (coordinator.folder.path().join("s3"), LOGIN.split_once(':').unwrap());
    std::fs::create_dir(&folder).unwrap();
    let identity = json!({"name": "lab", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin", "Read", "Write", "List"]});
    std::fs::write(folder.join("s3.json"), json!({"identities": [identity]}).to_string()).unwrap();
    let mut weed = Command::new(lab(&["seaweedfs"]).line());
    weed.current_dir(folder).args([
        "server",
        "-dir=.",
        "-ip=10.77.0.1",
        "-s3",
        "-s3.config=s3.json",
    ]);
    let server = Background::start(
        weed.args(["-master.volumeSizeLimitMB=64", "-volume.max=40", "-volume.minFreeSpace=0"]),
        "",
    );
    eventually("the bucket is made", 90, || s3("", &["--request", "PUT"]).code == Some(0));
    server
}

pub fn s3(object: &str, arguments: &[&str]) -> Ran {
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--silent", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", LOGIN]);
    curl.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
    run(curl.args(arguments).arg(format!("{S3}/backups/{object}")), "")
}
