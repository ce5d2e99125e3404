description: S3 buckets (yandex-cloud/k8s-csi-s3)
images: [csi-s3]
entrypoint: [/s3driver]
driver: ru.yandex.s3.csi
attach-required: false
established: source
notes: >-
  Without the host's systemd, GeeseFS changes its user, which takes CAP_SETUID and CAP_SETGID. With
  the rclone mounter, default is enough.
options:
  profile: unconfined
