version: 1
description: >-
  No CAP_SYS_ADMIN: nssup mounts for the plugin, and only where its calls lead. For loop devices,
  FUSE and bound directories. Run against csi-driver-host-path.
extends: default

capabilities:
  - deny: [CAP_SYS_ADMIN, CAP_SYS_RESOURCE]
    reason: the broker mounts, and grows filesystems
  - deny: CAP_MKNOD
    reason: with it the plugin could make a node for any disk

broker:
  filesystems:
    - allow: [ext4, xfs]
      reason: what drivers format their devices with
    - allow: tmpfs
      reason: volumes in memory, such as those of secret stores
    - allow: fuse
      reason: volumes that a daemon of the plugin's serves
  devices:
    - allow: ["null", zero, full, random, urandom, tty, ptmx]
      reason: every program expects them
    - allow: fuse
      reason: a FUSE daemon talks to the kernel through it
    - allow: loop*
      reason: volumes that are kept in files, and loop-control to find a free device
  ioctls:
    - allow: [grow, loop-capacity]
      reason: NodeExpandVolume
    - allow: freeze
      reason: consistent snapshots
    - allow: trim
      reason: gives unused space back to the storage

syscalls:
  - deny: [fsopen, fsconfig, fsmount, fspick, open_tree, open_tree_attr, move_mount, mount_setattr]
    errno: ENOSYS
    reason: only this answer to all of them makes mount(8) use mount(2), which the broker performs
  - deny: [add_key, keyctl, request_key]
    reason: root's keyrings are the host's too
  - deny: [setns, chroot, quotactl, quotactl_fd]
    reason: they need capabilities that the plugin lacks
