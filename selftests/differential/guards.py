"""The only calls that may succeed with the plugin alone and fail behind nssup.

Each would lose data or show a workload the wrong data. For users they are listed in
docs/reference/volumes.md.
"""

FALSE_SETUP = ("the plugin says OK and the path does not show the volume: the workload would get "
               "a dead mount, or write to the node's own disk")
FALSE_TEARDOWN = ("the plugin says OK and the path is still mounted: the orchestrator would delete "
                  "the volume's files with the directory, or give the disk to another node")
UNSTAGE_IN_USE = ("an unstage comes before its targets are unpublished: the disk would be detached "
                  "under a workload")
PUBLISH_UNSTAGED = ("a publish comes after its unstage: the disk may be another node's by now, and "
                    "most drivers would bind the empty directory")
HELPER_AT_WORK = ("a helper of the dead plugin is still at work for the path: two at once could "
                  "stack mounts or repair one disk twice")
PUBLISH_IN_HAND = ("a dead staging mount is to be replaced while a publish hangs: that one would "
                   "bind the empty directory")
