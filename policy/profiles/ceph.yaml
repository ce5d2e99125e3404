version: 1
description: >-
  For ceph-csi's rbd and cephfs plugins. It grants nothing that default does not: nssup loads the
  modules, so the plugin needs no CAP_SYS_MODULE. It keeps CAP_SYS_ADMIN, and is not contained.
extends: default

modules:
  - load: rbd
    reason: the rbd plugin maps images through it, and exits if its own modprobe fails
  - load: ceph
    reason: the cephfs plugin mounts through it, and fails to stage if its own modprobe fails

capabilities:
  - allow: CAP_SYS_ADMIN
    reason: map and unmap images through /sys/bus/rbd, which no broker can do for it, and mount
  - deny: CAP_MKNOD
    reason: it works only with the host's /dev, where the kernel makes the nodes
