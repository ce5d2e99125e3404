"""The differential test: the same calls and faults, to the plugin alone and behind nssup."""
