version: 1
description: >-
  No CAP_SYS_ADMIN. For drivers whose disks a cloud attaches to the node. Not yet run against a real
  driver.
extends: strict

broker:
  hotplug: true
  filesystems:
    - allow: [ext2, ext3, btrfs]
      reason: the other types that such drivers offer
    - deny: [fuse, tmpfs]
  devices:
    - allow: [sd*, vd*, xvd*, nvme*n*]
      reason: attached SCSI, virtio, Xen and NVMe disks; those that the host uses stay shut
    - deny: [fuse, loop*]
  ioctls:
    - deny: loop-capacity
