description: Amazon FSx for Lustre (aws-fsx-csi-driver)
images: [aws-fsx-csi-driver]
entrypoint: [/bin/aws-fsx-csi-driver]
driver: fsx.csi.aws.com
attach-required: false
established: source
notes: Load the module lustre on the host.
