description: Azure Blob containers (blob-csi-driver)
images: [blob-csi]
entrypoint: [/blobplugin]
driver: blob.csi.azure.com
attach-required: false
established: source
notes: Its NFS helper sets iptables rules, which no other built-in profile allows.
options:
  profile: unconfined
