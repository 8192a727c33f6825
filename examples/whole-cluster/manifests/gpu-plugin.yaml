# Offers the GPUs of the `gpu` pool to pods. The nodes need NVIDIA's driver and container toolkit.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: gpu-plugin, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: gpu-plugin}
  template:
    metadata:
      labels: {app: gpu-plugin}
    spec:
      nodeSelector: {example.com/gpu: "true"}
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      priorityClassName: system-node-critical
      containers:
        - name: plugin
          image: nvcr.io/nvidia/k8s-device-plugin:v0.17.1
          volumeMounts: [{name: sockets, mountPath: /var/lib/kubelet/device-plugins}]
      volumes:
        - {name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}
