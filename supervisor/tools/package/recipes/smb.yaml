description: SMB shares (csi-driver-smb) under nssup
images: [smbplugin]
entrypoint: [/smbplugin]
driver: smb.csi.k8s.io
attach-required: false
established: run
notes: It runs mount.cifs.
image: registry.k8s.io/sig-storage/smbplugin:v1.16.0
command:
  - /smbplugin
  - --nodeid={node}
  - --endpoint={endpoint}
options:
  profile: smb
