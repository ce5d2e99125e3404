version: 1
description: >-
  No CAP_SYS_ADMIN, and no block device. For drivers that run mount.nfs.
extends: fuse

capabilities:
  - allow: CAP_NET_BIND_SERVICE
    reason: for NFSv3, mount.nfs and rpcbind use reserved ports
  - allow: [CAP_SETUID, CAP_SETGID]
    reason: rpc.statd, which NFSv3 needs for locks, changes to a user of its own
  - allow: CAP_SETPCAP
    reason: rpc.statd exits unless it can empty its bounding set

broker:
  filesystems:
    - allow: [nfs, nfs4]
      reason: the volumes
    - deny: [fuse, tmpfs]
  devices:
    - deny: fuse
  working-directories:
    - allow: /tmp
      reason: csi-driver-nfs mounts the share there to make and delete a volume's directory
