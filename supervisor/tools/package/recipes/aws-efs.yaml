description: Amazon EFS shares (aws-efs-csi-driver)
images: [aws-efs-csi-driver]
entrypoint: [/bin/aws-efs-csi-driver]
driver: efs.csi.aws.com
attach-required: false
established: source
