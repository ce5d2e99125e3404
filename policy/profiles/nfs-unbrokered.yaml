version: 1
description: >-
  Keeps CAP_SYS_ADMIN, so it needs no broker, and works wherever default does. For drivers that run
  mount.nfs.
extends: default

capabilities:
  - allow: CAP_NET_BIND_SERVICE
    reason: for NFSv3, mount.nfs and rpcbind use reserved ports
  - allow: [CAP_SETUID, CAP_SETGID]
    reason: rpc.statd, which NFSv3 needs for locks, changes to a user of its own
  - allow: CAP_SETPCAP
    reason: rpc.statd exits unless it can empty its bounding set
