description: rclone remotes (veloxpack/csi-driver-rclone)
images: [csi-driver-rclone]
entrypoint: [/rcloneplugin]
driver: rclone.csi.veloxpack.io
attach-required: false
established: run
