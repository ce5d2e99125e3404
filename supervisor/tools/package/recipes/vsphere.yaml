description: vSphere volumes (vsphere-csi-driver)
images: [csi-vsphere/driver, cloud-provider-vsphere/csi/release/driver, vsphere-csi]
entrypoint: [/bin/vsphere-csi]
driver: csi.vsphere.vmware.com
established: source
