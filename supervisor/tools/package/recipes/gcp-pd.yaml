description: Google persistent disks (gcp-compute-persistent-disk-csi-driver)
images: [gcp-compute-persistent-disk-csi-driver]
entrypoint: [/initialize-driver.sh]
driver: pd.csi.storage.gke.io
established: source
notes: An older image without that script starts with /gce-pd-csi-driver.
