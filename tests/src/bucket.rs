//! A real S3 server in the lab's network, with the bucket `backups`.

use std::process::Command;

use serde_json::{Value, json};

use crate::lab::lab;
use crate::{Background, Coordinator, Ran, eventually, run};

pub const S3: &str = "http://10.77.0.1:8333";
pub const LOGIN: &str = "lab-key:lab/secret+word";

const ROLE: &str = "arn:aws:iam::role/backups";
const RETENTION: &str = "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule>\
    <DefaultRetention><Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule></ObjectLockConfiguration>";

pub fn seaweedfs(coordinator: &Coordinator) -> Background {
    let server = start(coordinator, &[]);
    eventually("the bucket is made", 90, || s3("", &["--request", "PUT"]).code == Some(0));
    server
}

/// Its bucket has Object Lock, and it gives out a role's keys.
pub fn seaweedfs_with_lock_and_role(coordinator: &Coordinator) -> Background {
    let allow = |statement| json!({"Version": "2012-10-17", "Statement": [statement]});
    let rights = allow(json!({"Effect": "Allow", "Action": ["s3:*"], "Resource": ["*"]}));
    let trust = allow(json!({"Effect": "Allow", "Principal": "*", "Action": ["sts:AssumeRole"]}));
    let settings = json!({
        "sts": {"tokenDuration": "1h", "maxSessionLength": "1h", "issuer": "lab", "signingKey": "A".repeat(44)},
        "policy": {"defaultEffect": "Deny"},
        "policies": [{"name": "all", "document": rights}],
        "roles": [{"roleName": "backups", "roleArn": ROLE, "attachedPolicies": ["all"], "trustPolicy": trust}],
    });
    std::fs::write(coordinator.folder.path().join("iam.json"), settings.to_string()).unwrap();
    let server = start(coordinator, &["-s3.iam.config=../iam.json"]);
    let make = ["--request", "PUT", "--header", "x-amz-bucket-object-lock-enabled: true"];
    eventually("the bucket is made", 90, || s3("", &make).code == Some(0));
    s3("?object-lock=", &["--request", "PUT", "--data", RETENTION]).ok();
    server
}

/// In the form that EC2's metadata service has. They are good only with their token.
pub fn keys_of_role() -> Value {
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--silent", "--aws-sigv4", "aws:amz:us-east-1:sts", "--user", LOGIN]);
    let form = format!("Action=AssumeRole&Version=2011-06-15&RoleArn={ROLE}&RoleSessionName=node");
    let answer = run(curl.args(["--data", &form, &format!("{S3}/")]), "").line();
    let field = |name: &str| answer.split(['<', '>']).skip_while(|it| *it != name).nth(1);
    json!({"AccessKeyId": field("AccessKeyId"), "SecretAccessKey": field("SecretAccessKey"), "Token": field("SessionToken")})
}

fn start(coordinator: &Coordinator, flags: &[&str]) -> Background {
    let (folder, (key, secret)) =
        (coordinator.folder.path().join("s3"), LOGIN.split_once(':').unwrap());
    std::fs::create_dir(&folder).unwrap();
    let identity = json!({"name": "lab", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin", "Read", "Write", "List"]});
    std::fs::write(folder.join("s3.json"), json!({"identities": [identity]}).to_string()).unwrap();
    let mut weed = Command::new(lab(&["seaweedfs"]).line());
    weed.current_dir(folder);
    weed.args(["server", "-dir=.", "-ip=10.77.0.1", "-s3", "-s3.config=s3.json"]);
    weed.args(["-master.volumeSizeLimitMB=1024", "-volume.max=40", "-volume.minFreeSpace=0"]);
    Background::start(weed.args(flags), "")
}

pub fn s3(object: &str, arguments: &[&str]) -> Ran {
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--silent", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", LOGIN]);
    curl.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
    run(curl.args(arguments).arg(format!("{S3}/backups/{object}")), "")
}
