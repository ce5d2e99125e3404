description: Amazon S3 buckets (mountpoint-s3-csi-driver)
images: [aws-mountpoint-s3-csi-driver]
entrypoint: [/bin/aws-s3-csi-driver]
driver: s3.csi.aws.com
attach-required: false
established: source
