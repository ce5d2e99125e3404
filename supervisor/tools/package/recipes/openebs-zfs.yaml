description: Local ZFS volumes (openebs/zfs-localpv)
images: [zfs-driver]
entrypoint: [/usr/local/bin/zfs-driver]
driver: zfs.csi.openebs.io
attach-required: false
established: source
notes: It runs the host's zfs through chroot.
options:
  profile: iscsi
