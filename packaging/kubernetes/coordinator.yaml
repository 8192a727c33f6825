# The coordinator on one node of the cluster that it manages. See docs/guides/coordinator.md.
# Replace the image with your registry's copy.
apiVersion: v1
kind: Namespace
metadata:
  name: drover
  # For the node's network and disk. The coordinator's own role can make no pod here.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
# A DaemonSet, since no drain evicts it and no cordon keeps it from coming back.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: coordinator
  namespace: drover
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: drover-coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: drover-coordinator}
    spec:
      # No kubelet can give its own Node a label with this prefix.
      nodeSelector: {node-restriction.kubernetes.io/drover-coordinator: "true"}
      tolerations: [{operator: Exists}]
      priorityClassName: system-node-critical
      # It must still work when a change has broken the pods' network or their DNS.
      hostNetwork: true
      dnsPolicy: Default
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: coordinator
          image: drover.invalid/drover:VERSION
          imagePullPolicy: IfNotPresent
          args: [serve, --data-dir=/var/lib/drover, --kubeconfig=/etc/drover/kubeconfig]
          env:
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            # With IPv6, write "[$(NODE_IP)]:7443", and set DROVER_LISTEN to "[::]:7443".
            - {name: DROVER_ADVERTISE, value: "$(NODE_IP):7443"}
          ports: [{name: api, containerPort: 7443}]
          readinessProbe: {tcpSocket: {port: api}, periodSeconds: 5}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            # A folder that the package's service has used belongs to the user drover.
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: data, mountPath: /var/lib/drover}
            - {name: kubeconfig, mountPath: /etc/drover, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: data, hostPath: {path: /var/lib/drover, type: DirectoryOrCreate}}
        - {name: kubeconfig, secret: {secretName: kubeconfig, defaultMode: 0400}}
        - {name: tmp, emptyDir: {}}
