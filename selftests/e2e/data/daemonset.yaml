# A node plugin as drivers commonly ship it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: vendor-node
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: vendor-node}
  template:
    metadata:
      labels: {app: vendor-node}
    spec:
      containers:
        - name: liveness-probe
          image: sig-storage/livenessprobe:v2.15.0
          args: [--csi-address=/csi/csi.sock, --health-port, "29653"]
        - name: driver
          image: vendor/driver:1.0
          command: [/driver, --node=$(NODE)]
          args: [--endpoint=$(CSI_ENDPOINT)]
          env:
            - {name: CSI_ENDPOINT, value: "unix:///csi/csi.sock"}
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          securityContext: {privileged: true}
          livenessProbe:
            tcpSocket: {port: 29653}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: pods, mountPath: /var/lib/kubelet/pods/, mountPropagation: Bidirectional}
        - name: registrar
          image: sig-storage/csi-node-driver-registrar:v2.13.0
          args: [--csi-address=/csi/csi.sock, --kubelet-registration-path=$(SOCKET)]
          env:
            - {name: SOCKET, value: /var/lib/kubelet/plugins/vendor/csi.sock}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
        - name: exporter
          image: vendor/exporter:1.0
      volumes:
        - name: socket
          hostPath: {path: /var/lib/kubelet/plugins/vendor, type: DirectoryOrCreate}
        - name: pods
          hostPath: {path: /var/lib/kubelet/pods}
        - name: registration
          hostPath: {path: /var/lib/kubelet/plugins_registry/}
