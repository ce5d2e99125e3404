description: Azure disks (azuredisk-csi-driver)
images: [azuredisk-csi]
entrypoint: [/azurediskplugin]
driver: disk.csi.azure.com
established: source
