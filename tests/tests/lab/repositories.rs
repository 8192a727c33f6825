use std::path::Path;
use std::process::Command;

use drover_tests::lab::{self, lab, on, repository, try_on};
use drover_tests::terraform::{self, REQUIREMENT};
use drover_tests::{Cluster, Ran, run};

#[track_caller]
fn here(folder: &Path, script: &str) -> Ran {
    let mut shell = Command::new("bash");
    shell.current_dir(folder).env("GNUPGHOME", folder).env("DROVER_KEY_PASSPHRASE", "hush");
    shell
        .env("LAB", repository("tests/lab/lab"))
        .env("PUBLISH", repository("packaging/repository"));
    run(shell.args(["-eo", "pipefail", "-c", script]), "")
}

#[test]
fn apt_and_dnf_install_what_the_publisher_signed_and_nothing_else() {
    let cluster = Cluster::with(&[]);
    lab(&["add", "new1", "21"]).ok();
    lab::bring_packages("new1", &[]);
    let folder = cluster.folder.path();
    here(
        folder,
        "trap 'gpgconf --kill all' EXIT
         $LAB exec new1 tar -cC /root --exclude 'drover[-_][0-9]*' packages | tar -x
         unlock='--batch --pinentry-mode loopback --passphrase hush'
         gpg $unlock --quick-generate-key publisher@lab.invalid rsa2048 sign
         gpg $unlock --armor --export-secret-keys >secret.asc
         $PUBLISH secret.asc packages out
         $PUBLISH publisher@lab.invalid packages out
         tar -c out | $LAB exec new1 tar -xC /srv",
    )
    .ok();
    here(folder, "$PUBLISH out/drover.asc packages out").exits(1).says(&["one secret key"]);
    here(
        folder,
        "for deb in packages/*.deb; do echo >>$deb; done; $PUBLISH secret.asc packages out",
    )
    .exits(1)
    .says(&["a new version"]);

    // As docs/guides/packages.md has it.
    on(
        "new1",
        "systemd-run --quiet busybox httpd -f -p 127.0.0.1:80 -h /srv/out
         curl --silent --retry 9 --retry-all-errors --create-dirs --output /etc/apt/keyrings/drover.asc http://127.0.0.1/drover.asc
         chmod 755 /etc/apt/keyrings
         echo 'deb [signed-by=/etc/apt/keyrings/drover.asc] http://127.0.0.1/apt stable main' >/etc/apt/sources.list
         mkdir -p /etc/yum.repos.d /etc/dnf/vars; echo 1 >/etc/dnf/vars/releasever
         printf '%s\n' [drover] name=Drover baseurl=http://127.0.0.1/rpm gpgcheck=1 repo_gpgcheck=1 \
           gpgkey=http://127.0.0.1/drover.asc >/etc/yum.repos.d/drover.repo
         cp -a /srv/out /srv/signed",
    );
    let after = |edit: &str, install: &str| {
        try_on("new1", &format!("cp -a /srv/signed/. /srv/out; cd /srv/out; {edit}; {install}"))
    };
    let flip = |file| {
        format!("printf tampered | dd of=$(ls {file}) bs=1 seek=99999 conv=notrunc status=none")
    };

    let apt = "rm -f /var/lib/apt/lists/{,partial/}*_*; apt-get update; apt-get install --yes drover-agent terraform-provider-drover";
    after(&flip("apt/pool/drover-agent_*"), apt).exits(100).says(&["Hash Sum mismatch"]);
    after("sed -i s/^Label:.*/Label:other/ apt/dists/stable/InRelease", apt)
        .exits(100)
        .says(&["BADSIG"]);
    on("new1", "test ! -e /usr/bin/drover-agent");
    after("true", apt).ok();
    cluster.join("new1", &cluster.token(&[]), "").ok();
    cluster.await_connected(&["new1"]);
    for name in ["tofu", "terraform"] {
        lab(&["copy", "new1", terraform::program(name).to_str().unwrap(), "/usr/local/bin/tool"])
            .ok();
        let script = format!(
            "cd $(mktemp -d); echo '{REQUIREMENT}' >main.tf; export CHECKPOINT_DISABLE=1; tool init; tool providers schema -json"
        );
        try_on("new1", &script).ok().says(&["drover_node_pool"]);
    }

    // The machine's own programs and libraries are not in rpm's database.
    on(
        "new1",
        "dpkg --purge drover-agent; cd $(mktemp -d)
         { printf '%s\n' 'Name: base' 'Version: 1' 'Release: 1' 'Summary: base' 'License: MIT'
           rpm --query --requires --package /root/packages/drover-agent-*.rpm | sed '/^rpmlib/d; s/^/Provides: /'
           printf '%s\n' %description %files; } >spec
         rpmbuild --quiet -bb --define \"_topdir $PWD\" spec; rpm --install RPMS/*/*.rpm",
    );
    let dnf = |options| format!("dnf clean all; dnf --assumeyes {options} install drover-agent");
    let unsigned = "cp /root/packages/drover-agent-*.rpm rpm; createrepo_c --quiet rpm";
    let only_packages = dnf("--setopt drover.repo_gpgcheck=0");
    after(unsigned, &dnf("")).exits(1).says(&["repomd.xml GPG signature verification error"]);
    after(unsigned, &only_packages).exits(1).says(&["is not signed"]);
    after(&(flip("rpm/drover-agent-*") + "; createrepo_c --quiet rpm"), &only_packages)
        .exits(1)
        .says(&["GPG check FAILED"]);
    on("new1", "test ! -e /usr/bin/drover-agent");
    after("true", &dnf("")).ok();
    on("new1", "drover-agent --version");
}
