description: NFS shares (csi-driver-nfs) under nssup
images: [nfsplugin]
entrypoint: [/nfsplugin]
driver: nfs.csi.k8s.io
attach-required: false
established: run
image: registry.k8s.io/sig-storage/nfsplugin:v4.9.0
command:
  - /nfsplugin
  - --nodeid={node}
  - --endpoint={endpoint}
