description: The SPIFFE workload socket (spiffe-csi)
images: [spiffe-csi-driver]
entrypoint: [/spiffe-csi-driver]
driver: csi.spiffe.io
attach-required: false
established: source
