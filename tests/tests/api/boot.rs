use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use drover_tests::fleet::{Agent, RUNTIME};
use drover_tests::{Coordinator, eventually};
use serde_json::Value;
use tempfile::TempDir;

const SPEC: &str = "apiVersion: drover/v1\nkind: Cluster\nname: c\npools:
  - {name: metal, nodes: [{name: m1, mac: '52:54:00:00:00:01', installDisk: SYSTEM1},
                          {name: m2, serial: CZ+2 B, installDisk: SYSTEM2}]}
  - {name: live, nodes: [{name: l1, mac: '52:54:00:00:00:03'}]}";
const M1: &str = "mac=52-54-00-00-00-01&serial=";
const AUTOINSTALL: &str = "{version: 1, storage: {layout: {name: direct, match: {serial: '*{disk}'}}}, user-data: {runcmd: [theirs]}}";

struct Service {
    coordinator: Coordinator,
    files: TempDir,
}

impl Service {
    fn start() -> Service {
        let service = Service::unasked();
        service.coordinator.drover(&["node", "approve", "--pool", "metal", "--yes"]).ok();
        service
    }

    /// No installer has been asked for.
    fn unasked() -> Service {
        let files = TempDir::new().unwrap();
        for (path, content) in [
            ("drover-agent", "agent"),
            ("secret", "outside"),
            ("boot/default/kernel", "the kernel"),
            ("boot/default/initrd", ""),
            ("boot/default/cmdline", "ip=dhcp\nurl={files}/os.iso\n"),
            ("boot/default/autoinstall.yaml", AUTOINSTALL),
            ("boot/live/kernel", ""),
            ("boot/live/initrd", ""),
            ("boot/live/diskless", ""),
        ] {
            let path = files.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        let root = files.path().to_str().unwrap();
        let images = format!("{root}/boot");
        let options = ["--boot-listen", "127.0.0.1:0", "--boot-dir", &images, "--agent-dir", root];
        let coordinator = Coordinator::start("127.0.0.1", &options);
        coordinator.apply(SPEC).ok();
        Service { coordinator, files }
    }

    /// Sends the path byte for byte, which a client library would not.
    fn request(&self, method: &str, path: &str, host: &str) -> (u16, String) {
        let log = self.coordinator.log();
        let (_, address) = log.rsplit_once("network boot starts at http://").unwrap();
        let mut stream = TcpStream::connect(address.split_once('/').unwrap().0).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let request =
            format!("{method} {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.request("GET", path, "boot.test")
    }

    #[track_caller]
    fn script(&self, claims: &str) -> String {
        let (status, script) = self.get(&format!("/ipxe?{claims}"));
        assert_eq!(status, 200, "{claims}");
        script
    }

    #[track_caller]
    fn seed(&self, claims: &str) -> String {
        let script = self.script(claims);
        let (_, rest) =
            script.split_once(";s=http://boot.test").unwrap_or_else(|| panic!("{script}"));
        rest.split_once(' ').unwrap().0.to_owned()
    }

    #[track_caller]
    fn token(&self, seed: &str) -> String {
        token_in(&self.get(&format!("{seed}user-data")).1)
    }

    fn join(&self, name: &str, token: &str) -> Result<(), String> {
        let joined = RUNTIME.block_on(Agent::new(name).join(&self.coordinator.address, token));
        joined.map(drop).map_err(|error| error.to_string())
    }

    #[track_caller]
    fn boots_from_disk(&self, claims: &str) {
        let script = self.script(claims);
        assert!(script.contains("boots from its disk") && !script.contains("kernel"), "{script}");
    }
}

#[track_caller]
fn token_in(user_data: &str) -> String {
    user_data.split_once("DROVER_TOKEN='").unwrap().1.split_once('\'').unwrap().0.to_owned()
}

#[test]
fn a_seed_works_once_and_a_machine_is_installed_once() {
    let mut service = Service::start();
    assert!(service.get("/boot.ipxe").1.contains("/ipxe?mac="));
    assert!(service.script(M1).contains(" ip=dhcp url=http://boot.test/images/default/os.iso\n"));
    let (replaced, seed) = (service.seed(M1), service.seed(M1));
    assert_eq!(service.get(&format!("{replaced}user-data")).0, 404);
    assert!(service.get(&format!("{seed}meta-data")).1.contains(r#""local-hostname":"m1""#));
    assert_eq!(service.request("HEAD", &format!("{seed}user-data"), "boot.test").0, 405);
    let (_, user_data) = service.get(&format!("{seed}user-data"));
    let config: Value = serde_saphyr::from_str(&user_data).unwrap();
    assert_eq!(config["autoinstall"]["storage"]["layout"]["match"]["serial"], "*SYSTEM1");
    let commands = &config["autoinstall"]["user-data"]["runcmd"];
    assert_eq!((&commands[0], &commands[1][0]), (&"theirs".into(), &"sh".into()));
    assert_eq!(service.get(&format!("{seed}user-data")), (404, String::new()));
    assert_eq!(service.get(&format!("{seed}vendor-data")), (200, String::new()));

    // The installer reboots before the machine has enrolled.
    service.coordinator.restart();
    eventually("it serves again", 30, || {
        service.coordinator.log().matches("network boot starts").count() == 2
    });
    service.boots_from_disk(M1);
    let token = token_in(&user_data);
    assert!(service.join("other", &token).unwrap_err().contains("is for the node m1"));
    service.join("m1", &token).unwrap();
    assert!(service.join("m1", &token).unwrap_err().contains("used up"));
    service.boots_from_disk(M1);

    service.coordinator.drover(&["node", "reinstall", "m1"]).exits(2);
    service.coordinator.drover(&["node", "reinstall", "m1", "--yes"]).ok();
    let again = service.token(&service.seed(M1));
    service.boots_from_disk(M1);
    service.join("m1", &again).unwrap();
    service.coordinator.drover(&["node", "remove", "m1", "--yes"]).ok();
    service.boots_from_disk(M1);

    let said = service.coordinator.log() + &service.coordinator.drover(&["events"]).line();
    for secret in [&token[token.len() - 32..], &seed[6..38]] {
        assert!(!said.contains(secret));
    }
}

#[test]
fn an_enrolled_name_gets_no_token_however_it_enrolled() {
    let service = Service::start();
    let (m2, l1) = ("mac=02-00-00-00-00-09&serial=cz+2%20b", "mac=52-54-00-00-00-03");
    let early = service.seed(m2);
    service.join("m2", &service.coordinator.token(&[])).unwrap();
    assert_eq!(service.get(&format!("{early}user-data")).0, 404);
    service.coordinator.drover(&["node", "remove", "m2", "--yes"]).ok();
    service.boots_from_disk(m2);

    let seed = service.seed(l1);
    let token = service.token(&seed);
    assert_eq!(service.get(&format!("{seed}user-data")).0, 404, "although it may boot again");
    service.join("l1", &token).unwrap();
    assert!(service.script(l1).contains("waiting"));
    service.coordinator.drover(&["nodes"]).ok().says(&["l1 is still enrolled"]);

    assert!(service.script(&format!("{M1}CZ+2%20B")).contains("waiting"));
    service.coordinator.drover(&["nodes"]).ok().says(&["matches both m1 and m2"]);
}

#[test]
fn only_an_images_own_files_are_served() {
    let service = Service::start();
    assert_eq!(service.get("/images/default/kernel"), (200, "the kernel".into()));
    let absolute = service.files.path().join("secret").to_str().unwrap().replace('/', "%2F");
    for path in [
        "/images/../secret",
        "/images/%2e%2e/secret",
        "/images/default/../../secret",
        "/images/default/..%2F..%2Fsecret",
        "/images/default%2F..%2F../secret",
        &format!("/images/default/{absolute}"),
        "/images/default/kernel%00",
        "/images/default/autoinstall.yaml",
        "/images/default/",
        "/agent/..%2Fadmin.yaml",
        "/seed/../user-data",
    ] {
        assert_eq!(service.get(path), (404, String::new()), "{path}");
    }
}

#[test]
fn what_a_machine_claims_stays_text() {
    let service = Service::start();
    let plain = service.script("mac=02-00-00-00-00-01");
    let long = "a".repeat(4000);
    let hostile =
        ["%0Ashell", "%1B%5B2J", "%24%7Bx%7D%20%7C%7C%20shell", "%27%22:%20%7B", "%FF%00", &long];
    for (index, text) in hostile.iter().enumerate() {
        assert_eq!(
            service.get(&format!("/ipxe?mac=02-00-00-00-00-01{text}")),
            (400, String::new())
        );
        assert_eq!(service.script(&format!("mac=02-00-00-00-01-0{index}&serial={text}")), plain);
    }
    let shown = service.coordinator.drover(&["nodes"]).ok().says(&["serial ${X} || SHELL"]).line();
    assert!(shown.lines().count() == 8 && !shown.contains(['\x1b', '\0']) && shown.len() < 3000);
    assert_eq!(service.request("GET", &format!("/ipxe?{M1}"), "x/ init=/bin/sh").0, 400);
    let seed = service.seed(&format!("{M1}%27%3Bevil%3A%20%7B"));
    let (status, user_data) = service.get(&format!("{seed}user-data"));
    assert!(status == 200 && !user_data.to_lowercase().contains("evil"));
}

#[test]
fn a_flood_of_unknown_machines_is_bounded_and_one_can_be_approved() {
    let service = Service::start();
    let drover = |arguments: &[&str]| service.coordinator.drover(arguments);
    let events = drover(&["events"]).line();
    for number in 0..1000 {
        let script =
            service.script(&format!("mac=02-00-00-00-{:02x}-{:02x}", number >> 8, number & 255));
        assert!(!script.contains("seed"));
    }
    assert_eq!(service.coordinator.json("nodes").as_array().unwrap().len(), 8);
    assert_eq!(drover(&["events"]).line(), events);

    let (mac, claims) = ("02:11:00:00:00:01", "mac=02-11-00-00-00-01");
    service.script(claims);
    assert_eq!(service.coordinator.node(mac)["phase"], "unapproved");
    let approve = |pool, name| {
        drover(&["node", "approve", mac, "--pool", pool, "--name", name, "--disk", "SYSTEM3"])
    };
    approve("nope", "new").exits(1).says(&["no pool named"]);
    approve("metal", "m1").exits(1).says(&["another machine's"]);
    approve("metal", "typo").ok();
    let withdrawn = service.token(&service.seed(claims));
    drover(&["node", "remove", "typo", "--yes"]).ok();
    assert!(service.join("typo", &withdrawn).unwrap_err().contains("does not know this token"));
    assert!(service.script(claims).contains("waiting"));
    approve("metal", "new").ok().says(&["installed before"]);
    service.boots_from_disk(claims);
    drover(&["node", "reinstall", "new", "--disk", "SYSTEM3", "--yes"]).ok();
    service.join("new", &service.token(&service.seed(claims))).unwrap();
    assert_eq!(service.coordinator.node("new")["pool"], "metal");
    assert_eq!(service.coordinator.node(mac), Value::Null);
}

#[test]
fn no_edit_of_the_spec_and_no_restore_reinstalls_a_machine() {
    let mut service = Service::start();
    let (m2, backup) =
        ("mac=02-00-00-00-00-09&serial=CZ%2B2%20B", service.files.path().join("backup"));
    service.coordinator.drover(&["backup", backup.to_str().unwrap()]).ok();
    service.join("m1", &service.token(&service.seed(M1))).unwrap();
    service.join("m2", &service.coordinator.token(&[])).unwrap();
    let start = |spec: &str| {
        service.coordinator.spawn_on(spec, &["apply", "--yes", "--no-wait"]).wait().ok()
    };

    let pools_swapped =
        SPEC.replace("metal", "x").replace("live", "metal").replace("e: x", "e: live");
    for spec in [pools_swapped, SPEC.replace("m1", "db1").replace("m2", "db2")] {
        start(&spec);
        service.boots_from_disk(M1);
        service.boots_from_disk(m2);
    }
    service.coordinator.drover(&["node", "remove", "m1", "--yes"]).ok();
    start(SPEC);
    service.boots_from_disk(M1);

    service.coordinator.restore(backup.to_str().unwrap());
    eventually("it serves again", 30, || {
        service.coordinator.log().matches("network boot starts").count() == 2
    });
    service.boots_from_disk(M1);
}

#[test]
fn a_node_that_enrolled_under_another_name_keeps_its_disk() {
    let service = Service::start();
    let (agent, coordinator) = (Agent::new("m1.example.com"), &service.coordinator);
    *agent.host.macs.lock().unwrap() =
        ["52:54:00:00:00:01", "52:54:00:00:00:0a"].map(Into::into).into();
    RUNTIME.block_on(agent.join(&coordinator.address, &coordinator.token(&[]))).unwrap();
    service.boots_from_disk(M1);

    let approve = ["node", "approve", "52:54:00:00:00:0A", "--pool", "metal"];
    coordinator.drover(&approve).ok().says(&["keeps its disk"]);
    coordinator.drover(&["node", "remove", "m1.example.com", "--yes"]).ok();
    service.boots_from_disk(M1);
    service.boots_from_disk("mac=52-54-00-00-00-0a&serial=");
}

#[test]
fn a_listed_machine_gets_the_installer_only_on_request_and_for_a_named_disk() {
    let service = Service::unasked();
    let drover = |arguments: &[&str]| service.coordinator.drover(arguments);
    assert!(!service.script(M1).contains("kernel"));
    drover(&["nodes"]).ok().says(&["drover node approve m1"]);
    drover(&["node", "approve", "--pool", "metal"]).exits(2).says(&["m1", "m2"]);

    let config = service.files.path().join("boot/default/autoinstall.yaml");
    std::fs::write(&config, "version: 1").unwrap();
    drover(&["node", "approve", "m1", "--yes"]).exits(1).says(&["does not name the disk"]);
    std::fs::write(&config, AUTOINSTALL).unwrap();
    drover(&["node", "approve", "02:00:00:00:00:09", "--pool", "metal"]).exits(1).says(&["--disk"]);
    drover(&["node", "approve", "m1", "--yes"]).ok();
    service.seed(M1);
    std::fs::write(&config, AUTOINSTALL.replace("serial: '*{disk}'", "size: smallest")).unwrap();
    assert!(!service.script(M1).contains("kernel"));

    std::fs::remove_file(&config).unwrap();
    drover(&["node", "approve", "m1", "--yes"]).exits(1).says(&["pass {disk} to its installer"]);
    std::fs::write(config.with_file_name("cmdline"), "target={disk}").unwrap();
    assert!(service.script(M1).contains("target=SYSTEM1"));
}

#[test]
fn a_serial_that_two_machines_show_installs_neither() {
    let service = Service::unasked();
    let twins = ["08", "09"].map(|end| format!("mac=02-00-00-00-00-{end}&serial=CZ%2B2%20B"));
    twins.iter().for_each(|it| drop(service.script(it)));
    service.coordinator.drover(&["node", "approve", "m2", "--yes"]).ok();
    assert!(twins.iter().all(|it| !service.script(it).contains("kernel")));
    service.coordinator.drover(&["nodes"]).ok().says(&["may be another machine"]);
}

#[test]
fn whoever_takes_a_seed_gets_no_secret_before_an_apply() {
    let service = Service::start();
    let coordinator = &service.coordinator;
    coordinator.spawn(&["secret", "set", "token"], "hunter2").wait().ok();
    let spec = format!(
        "{SPEC}\nrollout: {{soak: 0s}}\ndefaults: {{labels: {{a: b}}, host: {{files: [{{path: /srv/a, secret: token}}]}}}}"
    );
    coordinator.apply(&spec).ok();
    let mut agent = Agent::new("m1");
    RUNTIME.block_on(agent.join(&coordinator.address, &service.token(&service.seed(M1)))).unwrap();
    agent.start();
    coordinator.await_status(&["1 connected"]);
    drover_tests::stays("it gets nothing", 1, || agent.label("a").is_none());
    coordinator.apply(&spec).ok().says(&["came by network boot, from 127.0.0.1"]);
    assert_eq!(agent.label("a").unwrap(), "b");
}

#[test]
fn an_arm64_machine_is_installed_only_once_there_are_a_kernel_and_an_agent_for_it() {
    let mut service = Service::start();
    let (arm, root) = (format!("{M1}&arch=arm64"), service.files.path().to_owned());
    let kernel = |cpu: &[u8]| [&[0; 0x3c][..], b"\x40\0\0\0PE\0\0", cpu].concat();
    let waits_for = |service: &Service, why: &str| {
        assert!(!service.script(&arm).contains("kernel"));
        service.coordinator.drover(&["nodes"]).ok().says(&[why]);
    };
    std::fs::write(root.join("boot/default/kernel"), kernel(b"\x64\x86")).unwrap();
    waits_for(&service, "default.arm64");

    std::fs::create_dir(root.join("boot/default.arm64")).unwrap();
    for (name, content) in [
        ("kernel", kernel(b"\x64\xaa")),
        ("initrd", "arm".into()),
        ("autoinstall.yaml", AUTOINSTALL.into()),
    ] {
        std::fs::write(root.join("boot/default.arm64").join(name), content).unwrap();
    }
    waits_for(&service, "no agent for aarch64");

    std::fs::write(root.join(format!("drover-agent_{}_arm64.deb", env!("CARGO_PKG_VERSION"))), "")
        .unwrap();
    service.coordinator.restart();
    assert!(service.script(&arm).contains("/images/default.arm64/kernel"));
    assert_eq!(service.get("/images/default.arm64/initrd"), (200, "arm".into()));
    assert!(
        service
            .script("mac=02-00-00-00-00-09&serial=CZ+2%20B&arch=i386")
            .contains("/images/default/kernel")
    );
}
