description: NFS shares (csi-driver-nfs) under nssup
image: registry.k8s.io/sig-storage/nfsplugin:v4.9.0
command:
  - /nfsplugin
  - --nodeid={node}
  - --endpoint={endpoint}
