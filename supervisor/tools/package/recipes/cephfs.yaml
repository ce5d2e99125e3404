description: CephFS volumes (ceph-csi cephfs) under nssup
images: [cephcsi]
argument: --type=cephfs
entrypoint: [/usr/local/bin/cephcsi]
driver: cephfs.csi.ceph.com
attach-required: false
established: source
image: quay.io/cephcsi/cephcsi:v3.12.2
command:
  - cephcsi
  - --type=cephfs
  - --drivername=cephfs.csi.ceph.com
  - --nodeserver=true
  - --controllerserver=true
  - --nodeid={node}
  - --endpoint={endpoint}
options:
  profile: ceph
mounts:
  # It holds config.json, which lists each cluster's monitors.
  config: {source: /etc/ceph-csi-config, read-only: true}
tmpfs:
  - /tmp/csi/keys
  # The driver's notes on its FUSE mounts, which hold keys too.
  - /csi/mountinfo
