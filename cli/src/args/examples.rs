//! The examples under each command's help. A test parses them all.

use clap::Command;

/// Each belongs to the command that it names, and to those above that.
pub const EXAMPLES: &str = "\
drover validate -f cluster.yaml
drover render -f cluster.yaml -o json
drover schema > drover.schema.json
drover import cluster.yml > cluster.yaml
drover import ./terraform --var-file prod.tfvars --cluster prod
terraform show -json | drover import -
drover import --from-cluster > cluster.yaml
drover plan -f cluster.yaml
drover plan -f specs/ --all --exit-code
drover plan -f cluster.yaml -o markdown
drover apply -f cluster.yaml -m 'more pods per node'
drover apply -f cluster.yaml --yes --no-wait
drover apply -f cluster.yaml --pool workers --now
drover patch --dry-run
drover patch --pool workers --security
drover rollback
drover rollback 12 --yes
drover rename prod-eu
drover rollout pause
drover rollout resume
drover rollout abort
drover rollout skip worker-7
drover rollout wait --timeout 30m
drover operations
drover operation wait 12
drover operation cancel 12
drover nodes -l tier=gpu -o wide
drover nodes -l 'topology.kubernetes.io/zone in (a,b),!spot' -o json
drover status --context staging
drover explain worker-7
drover history
drover history 12
drover events --follow --node worker-7
drover machines
drover pool scale workers 5
drover node destroy workers-3fa9c1
drover node power db-1 cycle
drover ui
drover ui --listen 127.0.0.1:8080
drover doctor
drover context add prod admin.yaml --server drover.example.com:7443
drover context use prod
drover context list
drover context remove staging
drover node hold worker-7 --for 2h
drover node upgrade-agent --pool workers
drover node drain worker-7 --reason 'a new fan'
drover node resume worker-7
drover node logs worker-7 containerd --since 10m
drover node reboot --pool workers
drover node remove worker-7 --reset
drover node approve 52:54:00:ab:cd:ef --pool db --name db-3
drover node approve --pool db
drover node reinstall db-3 --disk S64FNE0R
drover node release worker-7
drover disks store-1
drover disk replace store-1 S64FNE0R
drover disk wipe store-1 S64FNE0R
drover disk recovery-key store-1 S64FNE0R
drover volumes store-1
drover volume recycle \"$VOLUME\"
drover token create --pool workers --uses 10
drover token create --node cp-1
drover token list
drover token revoke \"$ID\"
drover secret set hub-login < login.txt
drover secret list
drover secret remove hub-login
drover cloud-init --pool workers > user-data
drover kubeconfig --ttl 1h | install -m 600 /dev/stdin prod.kubeconfig
drover etcd snapshot before-migration
drover etcd list
drover etcd verify
drover etcd restore before-migration
drover etcd rebuild scheduled-20270104-090000
drover certs renew
drover certs rotate-ca
drover certs retire-ca
drover user add on-call --role viewer
drover user add ci --role planner --ttl 1y
drover user add ml-team --role operator --pool gpu
drover user add autoscaler --role autoscaler
drover user allow on-call
drover user list
drover user renew
drover user revoke on-call
drover ca rotate
drover ca status
drover ca retire
drover backup drover.backup
drover backup drover.backup --recipient backup.pub
drover restore drover.backup --data-dir /var/lib/drover
drover serve --data-dir /var/lib/drover --kubeconfig kubeconfig --metrics-listen 127.0.0.1:9743
drover completion zsh > ~/.zfunc/_drover
drover version";

pub fn with_examples(command: Command) -> Command {
    attach(command, "drover")
}

fn attach(command: Command, parent: &str) -> Command {
    let name = format!("{parent} {}", command.get_name());
    let is_its = |line: &&str| format!("{line} ").contains(&format!("{name} "));
    let lines: Vec<_> = EXAMPLES.lines().filter(is_its).collect();
    let text = format!("Examples:\n  {}", lines.join("\n  "));
    command.after_help(text).mut_subcommands(|it| attach(it, &name))
}
