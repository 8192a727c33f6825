apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
# Preflight judges the host's kernel and pulls images; the add-ons have no images here.
skipPhases: [preflight, addon]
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
  extraArgs: &no-election
    - {name: leader-elect, value: "false"}
  extraVolumes: *programs
scheduler:
  extraArgs: *no-election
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
