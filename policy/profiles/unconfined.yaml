version: 1
description: Takes nothing away. The plugin runs with all of nssup's own privileges.

capabilities:
  - allow: all
    reason: to find out whether confinement is the cause of a fault

syscalls:
  - allow: all
    reason: to find out whether confinement is the cause of a fault
