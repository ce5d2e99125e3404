description: SeaweedFS volumes (seaweedfs-csi-driver)
images: [seaweedfs-csi-driver]
entrypoint: [/seaweedfs-csi-driver]
driver: seaweedfs-csi-driver
established: source
notes: It enters workloads' mount namespaces to heal its own mounts, so it gets a head start.
options:
  profile: iscsi
  heal-delay: 1m
