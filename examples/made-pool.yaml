# A pool that makes its own machines. `make demo` adds it to cluster.yaml.
apiVersion: drover/v1
kind: Cluster
name: demo

pools:
  - name: burst
    size: 0
    machines:
      driver: lab     # or opentofu, with options such as {module: upcloud, plan: 4xCPU-8GB, zone: de-fra1}
      max: 5
    repair: true
    provision:
      ignorePreflightErrors: [all]    # the lab's machines share the host's kernel
