version: 1
description: >-
  No CAP_SYS_ADMIN, and no block device. For drivers that start a FUSE daemon for each volume. Run
  with bindfs; not yet against a real driver.
extends: strict

broker:
  filesystems:
    - deny: [ext4, xfs]
  devices:
    - deny: loop*
  ioctls:
    - deny: [grow, loop-capacity, freeze, trim]
