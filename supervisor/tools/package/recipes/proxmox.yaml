description: Proxmox VE disks (proxmox-csi-plugin)
images: [proxmox-csi-node]
entrypoint: [/bin/proxmox-csi-node]
driver: csi.proxmox.sinextra.dev
established: source
