description: Directories of one node (csi-driver-host-path) under nssup
images: [hostpathplugin]
entrypoint: [/hostpathplugin]
driver: hostpath.csi.k8s.io
established: run
notes: On Swarm it needs /var/lib/csi-hostpath-data.
image: registry.k8s.io/sig-storage/hostpathplugin:v1.15.0
command:
  - /hostpathplugin
  - --nodeid={node}
  - --endpoint={endpoint}
  - --statedir=/csi-data-dir
mounts:
  # On the host, because an upgrade deletes the plugin's own files.
  data: {source: /var/lib/csi-hostpath-data, destination: /csi-data-dir}
