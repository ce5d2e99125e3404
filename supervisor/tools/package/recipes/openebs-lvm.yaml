description: Local LVM volumes (openebs/lvm-localpv)
images: [lvm-driver]
entrypoint: [/usr/local/bin/lvm-driver]
driver: local.csi.openebs.io
attach-required: false
established: source
