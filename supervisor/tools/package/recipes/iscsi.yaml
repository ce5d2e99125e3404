description: iSCSI targets (csi-driver-iscsi)
images: [iscsiplugin]
entrypoint: [/iscsiplugin]
driver: iscsi.csi.k8s.io
attach-required: false
established: run
notes: It runs the host's iscsiadm through chroot.
options:
  profile: iscsi
