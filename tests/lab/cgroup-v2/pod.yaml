apiVersion: v1
kind: Pod
metadata:
  name: limited
spec:
  containers:
    - name: main
      image: lab.invalid/pause:3.10
      # Reports the limits that reached the kernel.
      args: [sh, -c, "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu.max >/out/limits; sleep 9999"]
      resources:
        limits: {memory: 64Mi, cpu: 500m}
      volumeMounts:
        - {name: out, mountPath: /out}
  volumes:
    - name: out
      hostPath: {path: /run}
