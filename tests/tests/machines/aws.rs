//! Real OpenTofu and its real provider, against moto. This test is the hypervisor that moto lacks.

use drover_tests::lab::{self, lab};
use drover_tests::pools::{self, assert_ready, planned};
use drover_tests::{Background, eventually, kube, run};
use serde_json::{Value, json};

use crate::{CLOUDS, python};

const ENDPOINT: &str = "http://127.0.0.1:5055";
const KEY: &str = "not-a-real-secret";

fn ec2(call: &str, arguments: Value) -> Option<Value> {
    let script = format!(
        "import boto3, json, sys\nec2 = boto3.client('ec2', 'eu-north-1', endpoint_url='{ENDPOINT}', aws_access_key_id='a', aws_secret_access_key='b')\n\
         print(json.dumps(ec2.{call}(**json.load(sys.stdin)), default=str))"
    );
    serde_json::from_str(&run(python().args(["-c", &script]), &arguments.to_string()).stdout).ok()
}

/// Those that have ever been made for Drover.
fn instances() -> Vec<Value> {
    let filter = json!({"Filters": [{"Name": "tag-key", "Values": ["drover-machine"]}]});
    let all = ec2("describe_instances", filter).unwrap();
    all["Reservations"].as_array().unwrap().iter().map(|it| it["Instances"][0].clone()).collect()
}

fn states() -> Vec<Value> {
    instances().into_iter().map(|mut it| it["State"]["Name"].take()).collect()
}

#[test]
fn opentofu_makes_one_instance_through_a_kill_and_destroys_it_from_a_restored_state() {
    let mut cluster = pools::cluster(&[], &[]);
    let _moto = Background::start(
        python().args(["-m", "moto.server", "-H", "127.0.0.1", "-p", "5055"]),
        "",
    );
    let mut image = None;
    eventually("moto answers", 90, || {
        image = ec2("register_image", json!({"Name": "node"}));
        image.is_some()
    });
    let image = image.unwrap()["ImageId"].take();
    let config = cluster.folder.path().join("tofurc");
    let mirror = CLOUDS.join("providers");
    std::fs::write(
        &config,
        format!("provider_installation {{\nfilesystem_mirror {{ path = {mirror:?} }}\n}}"),
    )
    .unwrap();
    let path = format!("{}:{}", CLOUDS.join("bin").display(), std::env::var("PATH").unwrap());
    cluster.environment =
        vec![("PATH".into(), path), ("TF_CLI_CONFIG_FILE".into(), config.display().to_string())];
    cluster.restart();
    let login = format!(
        "AWS_ACCESS_KEY_ID=someone\nAWS_SECRET_ACCESS_KEY={KEY}\nAWS_ENDPOINT_URL={ENDPOINT}\n"
    );
    cluster.spawn(&["secret", "set", "aws"], &login).wait().ok();
    let spec = |size: usize, more: &str| {
        let options = format!(
            "{{module: aws, region: eu-north-1, zone: eu-north-1b, plan: t3.large, image: {image}, {more}}}"
        );
        pools::spec(
            &format!(
                "size: {size}, machines: {{driver: opentofu, credentials: aws, options: {options}}}"
            ),
            "",
        )
    };
    cluster.plan(&spec(1, "disk: 20")).exits(1).says(&["no option `disk`", "diskSize"]);
    let unsized_pool = spec(0, "").replace("credentials", "max: 2, credentials");
    cluster.plan(&unsized_pool).exits(1).says(&["machines.capacity"]);

    let spec = spec(1, "diskSize: 20, tags: {team: '${shop}'}");
    let name = planned(&cluster.plan_json(&spec), "makes").remove(0);
    cluster.spawn_on(&spec, &["apply", "--yes", "--no-wait"]).wait().ok();
    // The provider waits for ten seconds before it believes that an instance runs.
    eventually("EC2 has an instance", 240, || !instances().is_empty());
    cluster.restart();
    assert_eq!(cluster.json("machines")[0]["providerId"], "");
    eventually("the driver has found it", 240, || cluster.json("machines")[0]["providerId"] != "");
    let [instance] = &instances()[..] else { panic!("{:?}", instances()) };
    let id = instance["InstanceId"].as_str().unwrap();
    assert_eq!(instance["InstanceType"], "t3.large");
    assert!(
        instance["Tags"].as_array().unwrap().contains(&json!({"Key": "team", "Value": "${shop}"}))
    );

    let attribute =
        ec2("describe_instance_attribute", json!({"InstanceId": id, "Attribute": "userData"}));
    let encoded = attribute.unwrap()["UserData"]["Value"].take();
    let user_data =
        run(std::process::Command::new("base64").arg("--decode"), encoded.as_str().unwrap());
    lab::launch(&name, "100", &user_data.line());
    cluster.drover(&["rollout", "wait"]).ok();
    assert_ready(1);
    assert_eq!(kube::node(&name)["spec"]["providerID"], format!("aws:///eu-north-1b/{id}"));

    let volume = ec2("create_volume", json!({"Size": 1, "AvailabilityZone": "eu-north-1b"}))
        .unwrap()["VolumeId"]
        .take();
    ec2("attach_volume", json!({"VolumeId": volume, "InstanceId": id, "Device": "/dev/sdf"}))
        .unwrap();
    ec2("deregister_image", json!({"ImageId": image})).unwrap();
    cluster.drover(&["backup", "backup.age"]).ok();
    cluster.restore("backup.age");
    cluster.apply(&spec).ok();
    cluster.drover(&["node", "power", &name, "off", "--yes"]).ok();
    assert_eq!(states(), ["stopped"]);
    cluster.drover(&["node", "power", &name, "on", "--yes"]).ok();
    assert_eq!(states(), ["running"]);
    cluster.drover(&["pool", "scale", "web", "0", "--yes"]).ok();
    assert_eq!(states(), ["terminated"]);
    assert!(ec2("describe_volumes", json!({"VolumeIds": [volume]})).is_some());
    lab(&["scrap", &name]).ok();

    let mut grep = std::process::Command::new("grep");
    run(
        grep.args(["--recursive", "-e", KEY, "-e", "DROVER_TOKEN='drover1"]).arg(cluster.data()),
        "",
    )
    .exits(1);
    assert!(!cluster.log().contains(KEY));
}
