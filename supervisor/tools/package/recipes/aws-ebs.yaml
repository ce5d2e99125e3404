description: Amazon EBS volumes (aws-ebs-csi-driver)
images: [aws-ebs-csi-driver]
entrypoint: [/bin/aws-ebs-csi-driver]
driver: ebs.csi.aws.com
established: source
