description: SMB shares (csi-driver-smb) under nssup
image: registry.k8s.io/sig-storage/smbplugin:v1.16.0
command:
  - /smbplugin
  - --nodeid={node}
  - --endpoint={endpoint}
options:
  profile: smb
