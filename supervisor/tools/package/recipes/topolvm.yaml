description: Local LVM volumes (TopoLVM)
images: [topolvm, topolvm-with-sidecar]
entrypoint: [/hypertopolvm]
driver: topolvm.io
attach-required: false
established: source
notes: With lvmd embedded, it runs the host's lvm through nsenter.
options:
  profile: iscsi
