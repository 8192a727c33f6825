//! From disks to PersistentVolumes, and what happens to a claim's data.

use drover_tests::disk::{self, Disk};
use drover_tests::kube::{self, kubectl};
use drover_tests::lab::{self, lab, on, try_on};
use drover_tests::{Cluster, eventually, stays};
use serde_json::{Value, json};

fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn capacity(volume: &Value) -> u64 {
    drover_spec::quantity::parse_bytes(text(volume, "/spec/capacity/storage")).unwrap()
}

fn size_of(node: &str, path: &str) -> u64 {
    on(node, &format!("df --block-size 1 --output=size {path} | tail -1")).parse().unwrap()
}

#[test]
fn a_blank_disk_becomes_a_volume_whose_data_outlives_everything_but_a_recycle() {
    let cluster = Cluster::with(&["n1"]);
    let disk = Disk::blank("n1", 320);
    let mount = "path: /mnt/data, disk: {minSize: 300Mi}, format: xfs";
    let spec =
        cluster.spec(&format!("mounts: [{{{mount}, publish: {{storageClass: local}}}}]"), "");
    cluster.plan(&spec).ok().says(&[
        "live: n1",
        "FORMATS (n1)",
        &disk.device,
        "as xfs for /mnt/data",
    ]);
    assert!(disk.is_blank());
    let started = lab::invocation("n1");
    cluster.apply(&spec).ok();
    cluster.apply(&spec).ok().says(&["No changes"]);
    assert_eq!((disk.tag("TYPE"), lab::invocation("n1")), ("xfs".into(), started));

    let class = kube::get(&["storageclass", "local"]);
    assert_eq!(
        [&class["volumeBindingMode"], &class["reclaimPolicy"]],
        ["WaitForFirstConsumer", "Retain"]
    );
    assert_eq!(capacity(&disk::volumes()[0]) >> 20, size_of("n1", "/mnt/data") >> 20);
    let volume = disk::claim("db", "local");
    let name = text(&volume, "/metadata/name");
    disk::in_pod("db", "echo precious >/data/keep.txt && sync");

    disk.resize(640);
    lab(&["cut", "n1"]).ok();
    lab(&["boot", "n1"]).ok();
    assert_eq!(disk::in_pod("db", "read -r word </data/keep.txt && echo $word"), "precious");
    eventually("the volume has grown with its disk", 30, || {
        capacity(&disk::volumes()[0]) > 550 << 20
    });

    let (without, uuid) = (cluster.spec("", ""), disk.tag("UUID"));
    cluster.apply(&without).exits(1).says(&["/mnt/data", "bound to the claim shop/db"]);
    cluster
        .drover(&["node", "release", "n1", "--yes"])
        .exits(1)
        .says(&["bound to the claim shop/db"]);
    cluster.drover(&["volume", "recycle", name, "--yes"]).exits(1).says(&["bound", "shop/db"]);
    disk::release("db");
    eventually("it is released", 30, || disk::volumes()[0]["status"]["phase"] == "Released");
    cluster.apply(&without).ok().says(&["drain: n1"]);
    assert_eq!((lab::mounted("n1", "/mnt/data"), disk::volumes()), (String::new(), Vec::new()));
    assert_eq!(disk.read("keep.txt"), "precious");

    assert!(!cluster.apply(&spec).ok().text().contains("FORMATS"));
    assert_eq!((on("n1", "cat /mnt/data/keep.txt"), disk.tag("UUID")), ("precious".into(), uuid));
    assert!(disk::volumes().is_empty(), "the old claim's files must not go to a new one");
    cluster.drover(&["volumes"]).ok().says(&[name, "released", "shop/db"]);
    cluster.drover(&["volume", "recycle", name, "--yes"]).ok();
    assert_eq!(on("n1", "ls -A /mnt/data"), "");
    assert_eq!(
        (disk::volume_paths(), &disk::volumes()[0]["spec"]["claimRef"]),
        (vec!["/mnt/data".into()], &Value::Null)
    );
}

#[test]
fn one_dead_disk_of_eight_fails_alone_and_is_replaced() {
    let cluster = Cluster::with(&["n2"]);
    let mut disks: Vec<_> = (0..8).map(|_| Disk::blank("n2", 32)).collect();
    let spec = |each: &str| {
        let mount = format!("path: /mnt/d, disk: {{{}{each}}}, format: ext4", "minSize: 32Mi");
        cluster.spec(&format!("mounts: [{{{mount}, publish: {{storageClass: local}}}}]"), "")
    };
    let devices: Vec<_> = disks.iter().map(|disk| &*disk.device).collect();
    cluster.apply(&spec("")).exits(1).says(&["8 disks match", "each: true"]).says(&devices);
    let spec = spec(", each: true");
    cluster.apply(&spec).ok().says(&devices);
    let paths = disk::volume_paths();
    assert_eq!(paths.len(), 8);

    let volume = disk::claim("db", "local");
    let path = text(&volume, "/spec/local/path");
    let identity = path.strip_prefix("/mnt/d/").unwrap();
    let source = on("n2", &format!("findmnt --noheadings --output SOURCE {path}"));
    let spare = Disk::blank("n2", 32);
    lab(&["cut", "n2"]).ok();
    let dead = disks.iter_mut().find(|disk| disk.device == source).unwrap();
    dead.unplug();
    lab(&["boot", "n2"]).ok();
    cluster.await_status(&[identity, "missing or has failed", "drover disk replace"]);
    assert_eq!(paths.iter().filter(|it| !lab::mounted("n2", it).is_empty()).count(), 7);
    try_on("n2", &format!("touch {path}/lost")).exits(1).says(&["not permitted"]);
    assert_eq!(disk::volume_paths(), paths);
    assert!(spare.is_blank(), "a disk that came later waits for a plan");

    cluster.drover(&["disks", "n2"]).ok().says(&[
        "is missing",
        "is blank",
        "is mounted at /mnt/d/",
    ]);
    cluster.drover(&["disk", "replace", "n2", identity, "--yes"]).ok().says(&["claim shop/db"]);
    try_on("n2", &format!("test -e {path}")).exits(1);
    assert!(spare.is_blank());
    // Back from the dead, it is still not used.
    dead.plug();
    let (before, plan) = (dead.checksum(), cluster.plan_json(&spec));
    let formats = plan["nodes"][0]["formats"].as_array().unwrap();
    assert!(
        formats.len() == 1 && formats[0].as_str().unwrap().contains(&format!("{},", spare.device))
    );
    cluster.apply(&spec).ok();
    assert_eq!(
        (spare.tag("TYPE"), dead.checksum(), disk::volumes().len()),
        ("ext4".into(), before, 9)
    );
    disk::release("db");
    eventually("the dead disk's volume is gone", 30, || {
        !disk::volume_paths().contains(&path.into())
    });

    cluster.drover(&["disk", "wipe", "n2", identity, "--confirm", identity]).ok();
    cluster.plan(&spec).ok().says(&[&format!("FORMATS (n2): {identity}")]);
    // A disk that the kernel loses while it is mounted.
    spare.resize(0);
    eventually("no claim can bind a dead disk", 30, || disk::volumes().len() == 7);
}

#[test]
fn shared_and_discovered_folders_are_published_unless_they_hold_someones_files() {
    let cluster = Cluster::with(&["n3"]);
    let disks = [Disk::blank("n3", 32), Disk::blank("n3", 32)];
    for (disk, name) in disks.iter().zip(["empty", "full"]) {
        disk.run(&format!("mkfs.ext4 -q $disk; mount --mkdir $disk /mnt/disks/{name}"));
    }
    on("n3", "mkdir /mnt/disks/plain; echo theirs >/mnt/disks/full/file");
    let spec = |adopt: &str| {
        let share = "{share: /mnt/pool, count: 2, storageClass: shared}";
        let volumes = format!("[{share}, {{discover: /mnt/disks, storageClass: found{adopt}}}]");
        cluster.spec(
            &format!("mounts: [{{path: /mnt/pool, tmpfs: {{size: 64Mi}}}}], volumes: {volumes}"),
            "",
        )
    };
    let role = kube::get(&["clusterrole", "drover-coordinator"]);
    let rule = role["rules"]
        .as_array()
        .unwrap()
        .iter()
        .position(|it| it["resources"][0] == "persistentvolumes")
        .unwrap();
    let no_volumes = json!([{"op": "remove", "path": format!("/rules/{rule}")}]).to_string();
    kubectl(&["patch", "clusterrole", "drover-coordinator", "--type=json", "--patch", &no_volumes])
        .ok();
    let apply = cluster.spawn(&["apply", "--file", "-", "--yes"], &spec(""));
    cluster.await_status(&["volumes cannot be set", "forbidden"]);
    kube::restore_role();
    apply.wait().ok();
    assert_eq!(disk::volume_paths(), ["/mnt/disks/empty", "/mnt/pool/vol1", "/mnt/pool/vol2"]);
    assert_eq!(capacity(&disk::volumes()[1]), 32 << 20);
    cluster.await_status(&["/mnt/disks/full is not published", "adopt: true"]);
    cluster.apply(&spec(", adopt: true")).ok();
    assert_eq!(disk::volumes().len(), 4);

    let volume = disk::claim("app", "shared");
    let (name, path) = (text(&volume, "/metadata/name"), text(&volume, "/spec/local/path"));
    disk::in_pod("app", "echo secret >/data/file");
    on("n3", &format!("ln -s /mnt/disks/full {path}/link"));
    disk::release("app");
    kubectl(&["delete", "persistentvolume", name]).ok();
    stays("deleting the object does not offer the files", 2, || disk::volumes().len() == 3);
    cluster.drover(&["volume", "recycle", name, "--yes"]).ok();
    assert_eq!((on("n3", &format!("ls -A {path}")), disk::volumes().len()), (String::new(), 4));

    cluster.apply(&cluster.spec("mounts: [{path: /mnt/pool, tmpfs: {size: 64Mi}}]", "")).ok();
    assert_eq!((disk::volumes().len(), on("n3", "cat /mnt/disks/full/file")), (0, "theirs".into()));
}

#[test]
fn an_apply_that_comes_as_the_api_returns_waits_for_the_volumes_to_be_listed() {
    let (cluster, proxy) = Cluster::behind_proxy(&["n3"]);
    let mounts = "mounts: [{path: /mnt/pool, tmpfs: {size: 64Mi}}]";
    let spec = |count| {
        let volumes = format!("[{{share: /mnt/pool, count: {count}, storageClass: shared}}]");
        cluster.spec(&format!("{mounts}, volumes: {volumes}"), "")
    };
    cluster.apply(&spec(2)).ok();
    proxy.outage.set(true);
    cluster.await_status(&["the Kubernetes API is out of reach"]);
    proxy.outage.set(false);
    cluster.apply(&spec(1)).ok();
    assert_eq!(disk::volume_paths(), ["/mnt/pool/vol1"]);
    cluster.apply(&cluster.spec(mounts, "")).ok();
}

#[test]
fn replacing_the_disk_under_shared_folders_names_their_claims() {
    let cluster = Cluster::with(&["n3"]);
    let disk = Disk::blank("n3", 32);
    let settings = format!(
        "mounts: [{{path: /mnt/pool, disk: {{{}}}, format: ext4}}], volumes: [{{share: /mnt/pool, count: 2, storageClass: shared}}]",
        disk.selector()
    );
    cluster.apply(&cluster.spec(&settings, "")).ok();
    disk::claim("app", "shared");
    cluster
        .drover(&["disk", "replace", "n3", &disk.tag("UUID"), "--yes"])
        .ok()
        .says(&["claim shop/app"]);
}
