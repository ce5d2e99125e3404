description: Linode volumes (linode-blockstorage-csi-driver)
images: [linode-blockstorage-csi-driver]
entrypoint: [/linode]
driver: linodebs.csi.linode.com
established: source
