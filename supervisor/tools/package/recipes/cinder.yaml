description: OpenStack Cinder volumes (cinder-csi-plugin)
images: [cinder-csi-plugin]
entrypoint: []
driver: cinder.csi.openstack.org
established: source
notes: Its program is the first of its arguments.
