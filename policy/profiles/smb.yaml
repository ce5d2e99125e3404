version: 1
description: >-
  Keeps CAP_SYS_ADMIN, because mount.cifs stops unless it can raise that capability. For drivers that
  run it.
extends: default

capabilities:
  - allow: CAP_SYS_ADMIN
    reason: mount.cifs raises it to mount
  - allow: CAP_DAC_READ_SEARCH
    reason: mount.cifs raises it to read the file of credentials
  - allow: CAP_SETPCAP
    reason: mount.cifs changes its own sets of capabilities
  - deny: [CAP_MKNOD, CAP_SYS_RESOURCE]
    reason: it has no block device
