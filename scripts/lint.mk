# `make tidy/FILE.c` runs clang-tidy with the build's flags. It waits for the object file, and so
# for whatever generated headers that needs.

tidy/%.c: $(BUILD)/obj/%.o
	@report=$$(clang-tidy --quiet $*.c -- -std=gnu11 $(ALL_CPPFLAGS) -DNSSUP_FAULT_POINTS 2>&1) \
		|| { printf '%s\n' "$$report"; exit 1; }
