description: NFS exports of CephFS (ceph-csi nfs)
images: [cephcsi]
argument: --type=nfs
entrypoint: [/usr/local/bin/cephcsi]
driver: nfs.csi.ceph.com
attach-required: false
established: source
notes: It runs mount.nfs.
options:
  profile: nfs-unbrokered
