apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
# Preflight judges the host's kernel and pulls images. kubeadm's Corefile needs a newer CoreDNS than the lab's.
skipPhases: [preflight, addon/coredns]
timeouts:
  controlPlaneComponentHealthCheck: @TIMEOUT@
  kubeletHealthCheck: @TIMEOUT@
  kubernetesAPICall: @TIMEOUT@
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
# Without a version, kubeadm asks the internet for one.
kubernetesVersion: v@VERSION@
controlPlaneEndpoint: 10.77.0.10:6443
imageRepository: lab.invalid
# Far quicker to generate than RSA keys.
encryptionAlgorithm: ECDSA-P256
networking:
  podSubnet: 10.244.0.0/16
etcd:
  local:
    imageTag: 3.5.16-0
apiServer:
  extraArgs:
    - {name: enable-admission-plugins, value: NodeRestriction}
  extraVolumes: &programs
    - {name: programs, hostPath: /opt/control-plane, mountPath: /usr/local/bin, readOnly: true}
controllerManager:
  # A leader exits when a busy host makes it miss its lease.
  extraArgs:
    - &no-election {name: leader-elect, value: "false"}
    # Each machine's range follows from its address.
    - {name: allocate-node-cidrs, value: "false"}
  extraVolumes: *programs
scheduler:
  extraArgs: [*no-election]
  extraVolumes: *programs
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
# Swap and free disk space are the host's, and must not decide a test.
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard:
  memory.available: 100Mi
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
# The size of the table is the host's.
conntrack: {maxPerCore: 0}
