description: TrueNAS and ZFS volumes over iSCSI (democratic-csi)
images: [democratic-csi]
argument: --csi-name=*iscsi*
entrypoint: [bin/democratic-csi]
established: source
notes: It runs the host's iscsiadm through chroot or nsenter.
options:
  profile: iscsi
