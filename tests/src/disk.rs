//! Disks of lab machines, and the claims that use them.

use std::process::Command;

use serde_json::{Value, json};

use crate::kube::{self, kubectl};
use crate::lab::{lab, on, try_on};
use crate::{eventually, run};

/// A loop device that only one machine has a device file for. It goes when this is dropped.
pub struct Disk {
    machine: &'static str,
    pub device: String,
    mib: u32,
    /// While it is unplugged, the file that holds it.
    shelf: Option<String>,
    second_machine: Option<&'static str>,
}

impl Disk {
    /// Loop devices have no serial, so tests tell them apart by size.
    pub fn blank(machine: &'static str, mib: u32) -> Disk {
        let device = lab(&["disk", machine, &format!("{mib}M")]).line();
        Disk { machine, device, mib, shelf: None, second_machine: None }
    }

    /// `script` runs in the machine, with the device in `$disk`.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        on(self.machine, &format!("disk={}; {script}", self.device))
    }

    /// The inside of a `disk` selector that matches disks of this size.
    pub fn selector(&self) -> String {
        format!("minSize: {0}Mi, maxSize: {0}Mi", self.mib)
    }

    pub fn name(&self) -> &str {
        self.device.trim_start_matches("/dev/")
    }

    /// Of every byte, read from outside the machine.
    #[track_caller]
    pub fn checksum(&self) -> String {
        let file = format!("/sys/block/{}/loop/backing_file", self.name());
        let file = std::fs::read_to_string(file).unwrap();
        run(Command::new("cksum").arg(file.trim()), "").line()
    }

    #[track_caller]
    pub fn is_blank(&self) -> bool {
        self.run(&format!("cmp --silent --bytes {}M $disk /dev/zero && echo yes || true", self.mib))
            == "yes"
    }

    /// Empty if `blkid` finds no such tag.
    pub fn tag(&self, name: &str) -> String {
        self.run(&format!("blkid --probe --match-tag {name} --output value $disk || true"))
    }

    /// A file on its filesystem, which must not be mounted.
    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        self.run(&format!(
            "look=$(mktemp -d); mount -o ro $disk $look; cat $look/{path} || true; umount $look"
        ))
    }

    /// Gives another machine a device file for it, as a SAN would.
    pub fn show_to(&mut self, machine: &'static str) {
        let number = self.run("stat --format '%Hr %Lr' $disk");
        on(machine, &format!("mknod {} b {number}", self.device));
        self.second_machine = Some(machine);
    }

    pub fn hide(&mut self) {
        self.second_machine.take().map(|it| try_on(it, &format!("rm {}", self.device)));
    }

    pub fn resize(&self, mib: u32) {
        lab(&["resize", self.machine, &self.device, &format!("{mib}M")]).ok();
    }

    pub fn unplug(&mut self) {
        self.shelf = Some(lab(&["unplug", self.machine, &self.device]).line());
    }

    pub fn plug(&mut self) {
        self.device = lab(&["plug", self.machine, &self.shelf.take().unwrap()]).line();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.hide();
        let unplug = || lab(&["unplug", self.machine, &self.device]).stdout.trim().to_owned();
        drop(std::fs::remove_file(self.shelf.clone().unwrap_or_else(unplug)));
    }
}

/// Every PersistentVolume, in order of path.
#[track_caller]
pub fn volumes() -> Vec<Value> {
    let mut all = kube::get(&["persistentvolumes"])["items"].as_array().unwrap().clone();
    all.sort_by_key(|volume| volume["spec"]["local"]["path"].to_string());
    all
}

pub fn volume_paths() -> Vec<String> {
    volumes().iter().map(|it| it["spec"]["local"]["path"].as_str().unwrap().to_owned()).collect()
}

/// A claim, and a Deployment's pod that has it at `/data`. Returns the volume that it is bound to.
#[track_caller]
pub fn claim(name: &str, class: &str) -> Value {
    let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    kube::create(
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}),
    );
    let container = json!({"name": "main", "image": kube::IMAGE, "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": name}});
    kube::workload(
        "Deployment",
        name,
        Some(1),
        json!({"containers": [container], "volumes": [volume]}),
    );
    volumes().into_iter().find(|volume| volume["spec"]["claimRef"]["name"] == name).unwrap()
}

/// Waits for the pod of [`claim`] if it is starting.
#[track_caller]
pub fn in_pod(name: &str, script: &str) -> String {
    let mut said = String::new();
    eventually(&format!("{name} runs `{script}`"), 120, || {
        let ran = kubectl(&["exec", &format!("deployment/{name}"), "--", "sh", "-c", script]);
        said = ran.stdout.trim().to_owned();
        ran.code == Some(0)
    });
    said
}

#[track_caller]
pub fn release(name: &str) {
    kubectl(&["delete", "deployment", name]).ok();
    kubectl(&["delete", "persistentvolumeclaim", name]).ok();
}
