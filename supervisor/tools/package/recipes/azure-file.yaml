description: Azure Files shares (azurefile-csi-driver)
images: [azurefile-csi]
entrypoint: [/azurefileplugin]
driver: file.csi.azure.com
attach-required: false
established: source
notes: It runs mount.cifs.
options:
  profile: smb
