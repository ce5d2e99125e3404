version: 1
description: >-
  Keeps CAP_SYS_ADMIN, because these drivers run the host's own iscsiadm and mount, write to /sys and
  use device-mapper. That is as good as root on the node. Run against csi-driver-iscsi.
extends: default

capabilities:
  - allow: CAP_SYS_CHROOT
    reason: iscsiadm, multipath and mount are wrappers that run chroot /host or nsenter
  - allow: CAP_SYS_PTRACE
    reason: nsenter opens the namespaces of the host's iscsid
  - allow: CAP_IPC_LOCK
    reason: multipath and cryptsetup lock their memory
