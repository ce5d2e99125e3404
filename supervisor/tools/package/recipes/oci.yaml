description: Oracle Cloud block volumes, FSS and Lustre (oci-cloud-controller-manager)
images: [cloud-provider-oci]
driver: blockvolume.csi.oraclecloud.com
established: source
notes: >-
  It runs the host's iscsiadm and mount through chroot. For Lustre, load the module lnet on the
  host.
options:
  profile: iscsi
