description: JuiceFS volumes (juicefs-csi-driver)
images: [juicefs-csi-driver]
entrypoint: [juicefs-csi-driver]
driver: csi.juicefs.com
attach-required: false
established: source
notes: >-
  nssup takes the place of the image's tini. The driver heals its own mounts, so it gets a head
  start.
options:
  heal-delay: 1m
