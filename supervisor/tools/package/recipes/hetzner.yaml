description: Hetzner Cloud volumes (hetznercloud/csi-driver)
images: [hcloud-csi-driver]
entrypoint: [/bin/hcloud-csi-driver]
driver: csi.hetzner.cloud
established: source
