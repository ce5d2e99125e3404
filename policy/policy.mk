# Builds policy/profiles/*.yaml into the program, as the table that policy/builtin.h declares.

PROFILES := $(addsuffix .yaml,$(sort $(basename $(wildcard policy/profiles/*.yaml))))
GENERATED += $(BUILD)/gen/policy/builtin.c

# The folder is a prerequisite so that removing a profile is noticed.
$(BUILD)/gen/policy/builtin.c: scripts/embed policy/profiles $(PROFILES)
	@mkdir -p $(@D)
	scripts/embed policy/builtin.h builtin_profile $(PROFILES) >$@
