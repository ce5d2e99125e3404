description: TrueNAS and ZFS volumes (democratic-csi)
images: [democratic-csi]
entrypoint: [bin/democratic-csi]
established: source
notes: >-
  Its configuration chooses between iSCSI, NVMe, NFS and SMB, and no other built-in profile allows
  them all.
options:
  profile: unconfined
