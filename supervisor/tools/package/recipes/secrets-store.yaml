description: Secrets as files (secrets-store-csi-driver)
images: [csi-secrets-store/driver, secrets-store/driver]
entrypoint: [/secrets-store-csi]
driver: secrets-store.csi.k8s.io
attach-required: false
established: source
