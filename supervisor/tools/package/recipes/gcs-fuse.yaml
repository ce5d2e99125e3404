description: Google Cloud Storage buckets (gcs-fuse-csi-driver)
images: [gcs-fuse-csi-driver]
entrypoint: [/gcs-fuse-csi-driver]
driver: gcsfuse.csi.storage.gke.io
attach-required: false
established: source
notes: Its daemon runs in the workload's pod and connects once, so a healed mount would hang.
options:
  heal: "off"
