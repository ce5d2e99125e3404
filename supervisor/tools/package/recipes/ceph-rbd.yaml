description: Ceph block devices (ceph-csi rbd) under nssup
images: [cephcsi]
argument: --type=rbd
entrypoint: [/usr/local/bin/cephcsi]
driver: rbd.csi.ceph.com
established: run
image: quay.io/cephcsi/cephcsi:v3.12.2
command:
  - cephcsi
  - --type=rbd
  - --drivername=rbd.csi.ceph.com
  - --nodeserver=true
  - --controllerserver=true
  - --nodeid={node}
  - --endpoint={endpoint}
options:
  profile: ceph
  # Given no type, it makes ext2, which it then cannot stage.
  default-fs-type: ext4
mounts:
  # It holds config.json, which lists each cluster's monitors.
  config: {source: /etc/ceph-csi-config, read-only: true}
  # An image is mapped by writing to /sys/bus/rbd.
  sys: {source: /sys}
tmpfs:
  - /tmp/csi/keys
