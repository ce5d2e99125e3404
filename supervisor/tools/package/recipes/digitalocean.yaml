description: DigitalOcean volumes (csi-digitalocean)
images: [do-csi-plugin]
entrypoint: [/bin/do-csi-plugin]
driver: dobs.csi.digitalocean.com
established: source
