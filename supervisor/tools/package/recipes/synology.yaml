description: Synology volumes (synology-csi)
images: [synology-csi]
entrypoint: [/synology-csi-driver]
driver: csi.san.synology.com
established: source
notes: >-
  It runs both mount.cifs and the host's iscsiadm. If your volumes are of one kind, give smb or
  iscsi.
options:
  profile: unconfined
