//! Real BMC programs, with a thread that is the server behind each: its power supply and its network card's firmware.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use drover_tests::lab::{self, boot_id, lab, repository};
use drover_tests::network::Switch;
use drover_tests::pools;
use drover_tests::{Background, Cluster, eventually, kube, run, stays};
use serde_json::Value;
use tempfile::TempDir;

use crate::python;

const PASSWORD: &str = "bmc-password";
const REDFISH: &str = "http://127.0.0.1:8111";
const SYSTEM: &str = "/redfish/v1/Systems/27946b59-9e44-4fa7-8e91-f3527a1ef094";
const BOOT: &str = "10.77.0.1:8069";

struct Server {
    installs: Arc<AtomicUsize>,
    is_broken: Switch,
    is_over: Switch,
    _bmc: Background,
}

fn get(url: &str) -> Option<String> {
    let login = format!("Basic {}", BASE64_STANDARD.encode(format!("admin:{PASSWORD}")));
    ureq::get(url).header("Authorization", login).call().ok()?.body_mut().read_to_string().ok()
}

impl Server {
    /// `look` gives whether the BMC has it on, and whether it is to boot from the network.
    fn behind(
        bmc: Background,
        number: u8,
        look: impl Fn() -> Option<(bool, bool)> + Send + 'static,
    ) -> Server {
        eventually("the BMC answers", 60, || look().is_some());
        let server = Server {
            installs: Arc::default(),
            is_broken: Switch::default(),
            is_over: Switch::default(),
            _bmc: bmc,
        };
        let (installs, is_broken, is_over) =
            (server.installs.clone(), server.is_broken.clone(), server.is_over.clone());
        std::thread::spawn(move || {
            let (name, mut was_on) = (format!("s{number}"), false);
            while !is_over.is_on() {
                std::thread::sleep(Duration::from_millis(300));
                let Some((is_on, from_network)) = look().filter(|it| it.0 != was_on) else {
                    continue;
                };
                was_on = is_on;
                let installer =
                    (is_on && from_network && !is_broken.is_on()).then(|| user_data(number));
                if let Some(user_data) = installer.flatten() {
                    installs.fetch_add(1, SeqCst);
                    lab(&["scrap", &name]).ok();
                    lab::launch(&name, &format!("3{number}"), &user_data);
                } else if !is_on || !is_broken.is_on() {
                    lab(&[if is_on { "boot" } else { "cut" }, &name]);
                }
            }
        });
        server
    }

    fn with_ipmi(folder: &Path) -> Server {
        let chassis = repository("tests/tests/machines/chassis");
        let config = format!(
            "name \"s1\"\nset_working_mc 0x20\nstartlan 1\naddr 127.0.0.1 6230\npriv_limit admin\nallowed_auths_admin md5\n\
             guid a123456789abcdefa123456789abcdef\nendlan\nchassis_control \"{}\"\nuser 2 true \"admin\" \"{PASSWORD}\" admin 10 md5\n",
            chassis.display()
        );
        let commands = "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\nmc_enable 0x20\n";
        for (name, text) in
            [("lan.conf", &*config), ("commands", commands), ("power", "0"), ("boot", "default")]
        {
            std::fs::write(folder.join(name), text).unwrap();
        }
        let mut simulator = Command::new("ipmi_sim");
        simulator.args(["-c", "lan.conf", "-f", "commands", "-s", ".", "-n"]).current_dir(folder);
        let folder = folder.to_owned();
        Server::behind(Background::start(&mut simulator, ""), 1, move || {
            let has =
                |name, word| Some(std::fs::read_to_string(folder.join(name)).ok()?.trim() == word);
            has("power", "1").zip(has("boot", "pxe"))
        })
    }

    fn with_redfish(folder: &Path) -> Server {
        let hash = format!(
            "import bcrypt; print('admin:' + bcrypt.hashpw(b'{PASSWORD}', bcrypt.gensalt(4)).decode())"
        );
        std::fs::write(folder.join("users"), run(python().args(["-c", &hash]), "").line()).unwrap();
        let config = format!(
            "SUSHY_EMULATOR_AUTH_FILE = {:?}\nSUSHY_EMULATOR_STATE_DIR = {folder:?}\n",
            folder.join("users")
        );
        std::fs::write(folder.join("sushy.conf"), config).unwrap();
        let mut emulator = python();
        emulator.args([
            "-m",
            "sushy_tools.emulator.main",
            "--fake",
            "-i",
            "127.0.0.1",
            "-p",
            "8111",
            "--config",
        ]);
        Server::behind(Background::start(emulator.arg(folder.join("sushy.conf")), ""), 2, || {
            let system: Value = serde_json::from_str(&get(&format!("{REDFISH}{SYSTEM}"))?).ok()?;
            Some((
                system["PowerState"] == "On",
                system["Boot"]["BootSourceOverrideTarget"] == "Pxe",
            ))
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_over.set(true);
    }
}

/// `None` if the coordinator sends the server to its disk.
fn user_data(number: u8) -> Option<String> {
    let script = get(&format!("http://{BOOT}/ipxe?mac=52-54-00-00-00-0{number}&serial=")).unwrap();
    get(&format!("{}user-data", script.split_once(";s=")?.1.split_once(' ')?.0))
}

fn spec(size: usize, machines: &str) -> String {
    let server = |number: u8, bmc: &str| {
        format!(
            "{{name: s{number}, mac: '52:54:00:00:00:0{number}', installDisk: SYSTEM, power: {{{bmc}, credentials: bmc}}}}"
        )
    };
    let servers =
        [server(1, "ipmi: '127.0.0.1:6230'"), server(2, &format!("redfish: '{REDFISH}'"))]
            .join(", ");
    pools::spec(
        &format!("size: {size}, nodes: [{servers}], machines: {{driver: metal, {machines}}}"),
        "",
    )
}

fn rack(folder: &TempDir) -> (Cluster, [Server; 2]) {
    let image = folder.path().join("default");
    std::fs::create_dir(&image).unwrap();
    for (name, text) in [("kernel", ""), ("initrd", ""), ("cmdline", "erase={disk}")] {
        std::fs::write(image.join(name), text).unwrap();
    }
    let cluster = pools::cluster(
        &[],
        &["--boot-listen", BOOT, "--boot-dir", folder.path().to_str().unwrap()],
    );
    log_in_with(&cluster, PASSWORD);
    (cluster, [Server::with_ipmi(folder.path()), Server::with_redfish(folder.path())])
}

fn log_in_with(cluster: &Cluster, password: &str) {
    cluster.spawn(&["secret", "set", "bmc"], &format!("admin:{password}\n")).wait().ok();
}

fn installs(servers: &[Server; 2]) -> [usize; 2] {
    servers.each_ref().map(|it| it.installs.load(SeqCst))
}

#[test]
fn servers_are_installed_switched_and_given_back_through_ipmi_and_redfish() {
    let folder = TempDir::new().unwrap();
    let (cluster, servers) = rack(&folder);
    cluster.apply(&spec(2, "")).ok().says(&["erases its system's disk"]);
    assert_eq!(pools::assert_ready(2), ["s1", "s2"]);
    cluster.plan(&spec(2, "options: {release: 2}")).exits(1).says(&["no spare server", "oldFirst"]);

    for name in ["s1", "s2"] {
        log_in_with(&cluster, "wrong-password");
        let refused = cluster.drover(&["node", "power", name, "off", "--yes"]).exits(1);
        assert!(
            !(refused.text() + &cluster.log()).contains("wrong-password")
                && !boot_id(name).is_empty()
        );
        log_in_with(&cluster, PASSWORD);
        cluster.drover(&["node", "power", name, "off", "--yes"]).ok();
        eventually("it is off", 10, || boot_id(name).is_empty());
        cluster.drover(&["node", "power", name, "cycle", "--yes"]).ok();
        eventually("it is back at work", 120, || {
            !boot_id(name).is_empty() && kube::is_ready(name) && !kube::is_cordoned(name)
        });
    }
    assert_eq!(installs(&servers), [1, 1]);

    cluster.drover(&["pool", "scale", "web", "1", "--yes"]).ok();
    assert_eq!(pools::nodes(), [("s1".into(), true)]);
    eventually("the spare is off", 10, || boot_id("s2").is_empty());
    cluster.drover(&["pool", "scale", "web", "2", "--yes"]).ok();
    assert_eq!((pools::assert_ready(2).len(), installs(&servers)), (2, [1, 2]));
}

#[test]
fn a_server_that_fails_is_set_aside_and_one_that_is_on_is_not_erased() {
    let folder = TempDir::new().unwrap();
    let (cluster, servers) = rack(&folder);
    servers[0].is_broken.set(true);
    cluster.apply(&spec(1, "joinTimeout: 5s")).exits(1).says(&["s1 is given up"]);
    eventually("it is set aside", 60, || cluster.json("machines")[0]["phase"] == "set-aside");
    cluster.apply(&spec(1, "")).ok();
    assert_eq!(pools::assert_ready(1), ["s2"]);
    cluster.drover(&["pool", "scale", "web", "2", "--yes"]).exits(1).says(&["0 spare server"]);

    // Someone has mended it, and is still at work on it.
    std::fs::write(folder.path().join("power"), "1").unwrap();
    cluster.drover(&["node", "resume", "s1"]).ok();
    cluster.drover(&["pool", "scale", "web", "2", "--yes"]).exits(1).says(&["the server is on"]);
    stays("it is left on", 5, || {
        std::fs::read_to_string(folder.path().join("power")).unwrap() == "1"
    });
    assert_eq!(user_data(1), None);
}
