# Settings that break a node or end its pods, made by reading the kubelet's config field by field, containerd's,
# and the kernel's network settings. The entries are model-labelled, and `make test-harms` tries each.
#
#   kubelet, host  as in a pool of the spec
#   containerd     [old, new]: one replacement in the lab's config.toml
#   cni            keys of the bridge plug-in, for a network config that sorts first
#   says           what `apply` must print
#   sample         `make test` tries it too

# These get as far as the canary's trial.
trial:
  - {kubelet: {config: {evictionSoft: {memory.available: 1Mi}}}, says: grace period}
  - {kubelet: {config: {podPidsLimit: 1}}, says: "`pod`", sample: true}
  - {kubelet: {args: {pod-max-pids: 2}}, says: "`pod`"}
  - {kubelet: {config: {resolvConf: /etc/systemd}}, says: "`pod`"}
  - {kubelet: {config: {serverTLSBootstrap: true}}, says: "`kubeletApi`", sample: true}
  - {kubelet: {config: {enableDebuggingHandlers: false}}, says: "`kubeletApi`"}
  - {kubelet: {config: {enableServer: false}}, says: "`kubeletApi`"}
  - {kubelet: {config: {address: 127.0.0.1}}, says: "`kubeletApi`"}
  - {kubelet: {config: {authentication: {x509: {clientCAFile: /etc/ssl/certs/ca-certificates.crt}}}}, says: "`kubeletApi`"}
  - {kubelet: {args: {client-ca-file: ""}}, says: "`kubeletApi`"}
  - {kubelet: {config: {clusterDNS: [192.0.2.53]}}, says: "`dns`", sample: true}
  - {kubelet: {config: {clusterDNS: []}}, says: "`dns`"}
  - {kubelet: {args: {cluster-dns: 10.96.0.1}}, says: "`dns`"}
  - {kubelet: {config: {clusterDomain: wrong.example}}, says: "`dns`"}
  - {kubelet: {args: {cluster-domain: ""}}, says: "`dns`"}
  - {kubelet: {config: {address: 192.0.2.1}}, says: the kubelet died}
  - {kubelet: {config: {imageServiceEndpoint: "unix:///run/none.sock"}}, says: the kubelet died}
  - {kubelet: {config: {maxOpenFiles: 12}}, says: rolled back}
  - {kubelet: {config: {runtimeRequestTimeout: 1ms}}, says: rolled back}
  - {kubelet: {config: {contentType: text/nope}}, says: did not renew its Lease}
  - {kubelet: {args: {image-credential-provider-config: /etc/hostname, image-credential-provider-bin-dir: /usr/bin}}, says: the kubelet died}
  - {containerd: ["lab.invalid/sandbox:3.10", "lab.invalid/none:1"], says: "`pod`"}
  - {containerd: [/usr/lib/cni, /opt/cni/none], says: "`pod`"}
  - {containerd: ["bin_dir =", "conf_dir = '/etc/cni/none'\nbin_dir ="], says: "`pod`"}
  - {containerd: ["[plugins.\"io.containerd.grpc.v1.cri\".cni]", "containerd.default_runtime_name = 'none'\n[plugins.\"io.containerd.grpc.v1.cri\".cni]"], says: default_runtime_name, sample: true}
  - {containerd: ["[plugins.\"io.containerd.grpc.v1.cri\".cni]", "containerd.runtimes.runc = {runtime_type = 'io.containerd.none.v2'}\n[plugins.\"io.containerd.grpc.v1.cri\".cni]"], says: "`pod`"}
  - {containerd: ["[plugins.\"io.containerd.grpc.v1.cri\".cni]", "containerd.runtimes.runc = {runtime_type = 'io.containerd.runc.v2', options = {BinaryName = '/usr/bin/false'}}\n[plugins.\"io.containerd.grpc.v1.cri\".cni]"], says: "`pod`"}
  - {containerd: ["[plugins.\"io.containerd.grpc.v1.cri\".cni]", "containerd.runtimes.runc = {runtime_type = 'io.containerd.runc.v2', base_runtime_spec = '/etc/none.json'}\n[plugins.\"io.containerd.grpc.v1.cri\".cni]"], says: none.json}
  - {containerd: ["[plugins.\"io.containerd.grpc.v1.cri\".cni]", "registry = {config_path = '/etc/containerd/certs.d', mirrors.a.endpoint = ['http://192.0.2.1']}\n[plugins.\"io.containerd.grpc.v1.cri\".cni]"], says: mirrors}
  - {host: {files: [{path: /etc/systemd/system/containerd.service.d/site.conf, content: "[Service]\nExecStartPre=/usr/bin/false\n"}]}, says: containerd.service}
  - {host: {files: [{path: /etc/systemd/system/containerd.service.d/site.conf, content: "[Service]\nEnvironment=PATH=/none\n"}]}, says: "`pod`"}
  - {cni: {type: none}, says: "failed to find plugin", sample: true}
  - {cni: {ipam: {type: none}}, says: "`pod`"}
  - {cni: {ipam: {type: host-local, subnet: 10.244.11.0/31}}, says: "`pod`"}
  - {cni: {mtu: 1}, says: "`pod`"}
  - {cni: {bridge: cni1, ipam: {type: host-local, subnet: 10.250.0.0/24, dataDir: /run/cni/other}}, says: "`network`"}
  - {cni: {isDefaultGateway: false}, says: "`network`"}
  - {host: {files: [{path: /etc/cni/net.d/10-pods.conflist, content: "{"}]}, says: "`pod`"}
  - {host: {files: [{path: /etc/cni/net.d/00-new.conf, content: '{"cniVersion": "9.9.9", "name": "new", "type": "bridge"}'}]}, says: "`pod`"}
  - {host: {files: [{path: /etc/default/kubelet, content: "KUBELET_EXTRA_ARGS=--address=192.0.2.1\n"}]}, says: the kubelet died, sample: true}
  - {host: {files: [{path: /etc/default/kubelet, content: "KUBELET_EXTRA_ARGS=--pod-max-pids=1\n"}]}, says: "`pod`"}
  - {host: {sysctl: {net.ipv4.ip_local_reserved_ports: 30000-62767}}, says: "`connection`", sample: true}
  - {host: {sysctl: {net.ipv4.ip_local_port_range: 40000 40001, net.ipv4.ip_local_reserved_ports: 40000-40001}}, says: "`connection`"}
  - {host: {sysctl: {net.ipv4.ip_forward: 0}}, says: "`network`", sample: true}
  - {host: {sysctl: {net.ipv4.conf.all.forwarding: 0}}, says: "`network`"}
  - {host: {sysctl: {net.ipv4.conf.eth0.forwarding: 0}}, says: "`network`"}
  - {host: {sysctl: {net.ipv4.conf.cni0.forwarding: 0}}, says: "`network`"}
  - {host: {sysctl: {net.netfilter.nf_conntrack_tcp_timeout_syn_sent: 0}}, says: "`network`"}
  - {host: {sysctl: {net.netfilter.nf_conntrack_udp_timeout: 0}}, says: "`dns`"}
  - {host: {sysctl: {net.ipv4.tcp_congestion_control: none}}, says: cannot set}

# The reader, the agent's check, or a pod that no drain may evict stops these before anything is changed.
plan:
  - {kubelet: {config: {maxPods: 1}}, says: no longer fit, sample: true}
  - {kubelet: {config: {podsPerCore: -1}}, says: podsPerCore}
  - {kubelet: {config: {kubeReserved: {memory: 1000Gi}}}, says: of memory}
  - {kubelet: {config: {systemReserved: {cpu: "999"}}}, says: of CPU}
  - {kubelet: {config: {systemReserved: {memory: 500MB}}}, says: 500MB}
  - {kubelet: {config: {kubeReserved: {ephemeral-storage: 100Pi}}}, says: ephemeral-storage}
  - {kubelet: {config: {kubeReserved: {pid: "5000000"}}}, says: process ids, sample: true}
  - {kubelet: {config: {reservedSystemCPUs: "999"}}, says: CPU 999}
  - {kubelet: {config: {cpuManagerPolicy: static}}, says: needs reserved CPU}
  - {kubelet: {config: {memoryManagerPolicy: Static}}, says: reservedMemory}
  - {kubelet: {config: {topologyManagerPolicy: single-numa-node}}, says: has no controller}
  - {kubelet: {config: {evictionHard: {memory.available: 100Ti}}}, says: crossed already}
  - {kubelet: {config: {evictionHard: {nodefs.available: "99.9%"}}}, says: crossed already}
  - {kubelet: {config: {evictionHard: {nodefs.inodesFree: "99.99%"}}}, says: crossed already}
  - {kubelet: {config: {evictionHard: {imagefs.available: "99.9%"}}}, says: crossed already}
  - {kubelet: {config: {evictionHard: {pid.available: "5000000"}}}, says: crossed already}
  - {kubelet: {config: {evictionHard: {allocatableMemory.available: 100Ti}}}, says: crossed already}
  - {kubelet: {config: {evictionSoft: {memory.available: 100Ti}, evictionSoftGracePeriod: {memory.available: 5m}}}, says: crossed already}
  - {kubelet: {config: {localStorageCapacityIsolation: false}}, says: cannot be foreseen, sample: true}
  - {kubelet: {config: {enableControllerAttachDetach: false}}, says: cannot be foreseen}
  - {kubelet: {config: {podLogsDir: /srv/logs}}, says: cannot be foreseen}
  - {kubelet: {config: {volumePluginDir: /srv/plugins}}, says: cannot be foreseen}
  - {kubelet: {config: {staticPodURL: "http://192.0.2.1/pods"}}, says: cannot be foreseen}
  - {kubelet: {config: {featureGates: {PodLevelResources: false}}}, says: cannot be foreseen}
  - {kubelet: {config: {featureGates: {NoSuchGate: true}}}, says: NoSuchGate}
  - {kubelet: {config: {cgroupDriver: systemd}}, says: would have no effect, sample: true}
  - {kubelet: {config: {cgroupsPerQOS: false}}, says: REFUSED}
  - {kubelet: {config: {cgroupRoot: /none}}, says: has no controller}
  - {kubelet: {config: {enforceNodeAllocatable: [pods, system-reserved]}}, says: systemReservedCgroup}
  - {kubelet: {config: {userNamespaces: {idsPerPod: 4294901760}}}, says: has no controller}
  - {kubelet: {args: {port: 10248}}, says: port and healthzPort are both 10248, sample: true}
  - {kubelet: {config: {readOnlyPort: 10256}}, says: 10256 is taken}
  - {kubelet: {config: {healthzPort: 0}}, says: is refused}
  - {kubelet: {config: {healthzBindAddress: 192.0.2.1}}, says: not an address of this node}
  - {kubelet: {config: {resolvConf: /none}}, says: does not exist}
  - {kubelet: {config: {tlsCertFile: /none.crt, tlsPrivateKeyFile: /none.key}}, says: does not exist}
  - {kubelet: {config: {mergeDefaultEvictionSettings: true}}, says: would have no effect}
  - {kubelet: {config: {nodeLeaseDurationSeconds: 400}}, says: is refused}
  - {kubelet: {config: {containerRuntimeEndpoint: "unix:///run/none.sock"}}, says: is refused}
  - {kubelet: {config: {containerLogMaxSize: 10MB}}, says: 10MB}
  - {kubelet: {config: {imageGCLowThresholdPercent: 100}}, says: imageGCLowThresholdPercent}
  - {kubelet: {config: {runOnce: true}}, says: is refused}
  - {kubelet: {args: {root-dir: /srv/kubelet}}, says: is refused}
  - {kubelet: {args: {hostname-override: other}}, says: is refused}
  - {kubelet: {args: {network-plugin: cni}}, says: network-plugin}
  - {kubelet: {config: {protectKernelDefaults: true}}, host: {sysctl: {kernel.panic: 60}}, says: kernel.panic at 10, sample: true}
  - {containerd: ["version = 2", "version = "], says: not valid TOML}
  - {containerd: ["version = 2", "version = 9"], says: containerd refuses}
  - {containerd: ["version = 2", "version = 2\nimports = ['/etc/containerd/none.toml']"], says: none.toml}
  - {containerd: ["version = 2", "version = 2\nroot = '/srv/containerd'"], says: cut it off, sample: true}
  - {containerd: ["version = 2", "version = 2\nstate = '/run/other'"], says: cut it off}
  - {containerd: ["version = 2", "version = 2\ngrpc.address = '/run/other.sock'"], says: cut it off}
  - {containerd: ["version = 2", "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri']"], says: cannot be foreseen}
  - {containerd: ["disable_apparmor = true", "disable_apparmor = true\ncontainerd = {snapshotter = 'native', runtimes.runc.runtime_type = 'io.containerd.runc.v2'}"], says: cannot be foreseen}
  - {containerd: ["disable_apparmor = true", "disable_apparmor = true\ncontainerd.runtimes.runc = {runtime_type = 'io.containerd.runc.v2', options = {SystemdCgroup = true}}"], says: cgroup driver}
  - {host: {files: [{path: /etc/systemd/system/containerd.service.d/site.conf, content: "[Service]\nKillMode=control-group\n"}]}, says: KillMode, sample: true}
  - {host: {files: [{path: /etc/systemd/system/containerd.service.d/site.conf, content: "[Service]\nTasksMax=8\n"}]}, says: TasksMax}
  - {host: {files: [{path: /etc/default/kubelet, content: "KUBELET_EXTRA_ARGS=--no-such-flag\n"}]}, says: unknown flag, sample: true}
  - {host: {files: [{path: /etc/default/kubelet, content: "KUBELET_EXTRA_ARGS=--max-pods=1\n"}]}, says: no longer fit}
  - {host: {files: [{path: /etc/default/kubelet, content: "KUBELET_EXTRA_ARGS=--root-dir=/srv/kubelet\n"}]}, says: --root-dir}
  - {host: {files: [{path: /etc/default/kubelet, content: "KUBELET_EXTRA_ARGS=--eviction-hard=memory.available<100Ti\n"}]}, says: crossed already}
  - {host: {files: [{path: /usr/lib/cni/bridge, content: ""}]}, says: is a program}
  - {host: {files: [{path: /usr/local/bin/runc, content: "", mode: "0755"}]}, says: is refused}
  - {host: {files: [{path: /usr/lib/systemd/system/kubelet.service, content: ""}]}, says: is refused}
  - {host: {files: [{path: /var/lib/kubelet/kubeadm-flags.env, content: ""}]}, says: is refused}
  - {host: {files: [{path: /etc/systemd/system/drover-agent.service, content: ""}]}, says: is refused}
  - {host: {files: [{path: /etc/hostname, content: other}]}, says: is refused}
  - {host: {files: [{path: /etc/ld.so.preload, content: /none.so}]}, says: is refused}
  - {host: {files: [{path: /etc/sysctl.d/99-site.conf, content: "net.ipv4.ip_forward = 0"}]}, says: is refused}
  - {host: {sysctl: {net.ipv4.conf.eth0.arp_ignore: 8}}, says: is refused}
  - {host: {sysctl: {net.no.such: 1}}, says: has no sysctl}
  - {host: {kernelModules: [no_such_module]}, says: REFUSED}
  - {host: {kernelArgs: [single]}, says: is refused}
  - {host: {kernelArgs: [systemd.unit=rescue.target]}, says: is refused}
  - {host: {registries: [{host: images.invalid, mirrors: ["http://10.77.0.10:5000"]}]}, says: config_path, sample: true}
  - {host: {preInstallScript: "true"}, says: would never run, sample: true}
