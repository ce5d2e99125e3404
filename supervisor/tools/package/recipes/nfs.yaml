description: NFS shares (csi-driver-nfs) under nssup
images: [nfsplugin]
entrypoint: [/nfsplugin]
driver: nfs.csi.k8s.io
attach-required: false
established: source
notes: >-
  It has been run under default with NFSv4, and under nfs with NFSv3 too; this profile grants what
  both do. Where the broker works, give nfs.
image: registry.k8s.io/sig-storage/nfsplugin:v4.9.0
command:
  - /nfsplugin
  - --nodeid={node}
  - --endpoint={endpoint}
options:
  profile: nfs-unbrokered
