# `make unit` runs the unit tests (UNIT=name for one), `make selftests` only builds them and the
# helper programs, and `make bench` runs the benchmarks (BENCH=name for one). `make soak` takes
# options in SOAK, `make differential` in DIFFERENTIAL, and `make old-kernels` the names of system
# calls in WITHOUT.

PYTHON ?= /usr/bin/python3

UNIT ?= $(patsubst selftests/unit/test_%.c,%,$(wildcard selftests/unit/test_*.c))
UNIT_PROGRAMS := $(UNIT:%=$(BUILD)/selftests/unit/test_%)
TOOL_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard selftests/tools/*.c))

selftests: tools $(UNIT_PROGRAMS)

tools: $(TOOL_PROGRAMS)

ifeq ($(VARIANT),sanitize)
$(BUILD)/nssup: $(BUILD)/obj/selftests/asan_options.o
endif

$(BUILD)/selftests/unit/%: LDLIBS += $(shell $(PKG_CONFIG) --libs cmocka)

$(BUILD)/selftests/%: $(BUILD)/obj/selftests/%.o $(BUILD)/libnssup.a
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@ $^ $(LDLIBS)

# The linker is told of each FAKE() of machine/fakes.h.
$(BUILD)/selftests/unit/test_machine: $(patsubst %.c,$(BUILD)/obj/%.o,\
		selftests/unit/test_machine.c $(wildcard selftests/unit/machine/*.c)) \
		$(BUILD)/libnssup.a
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@ $^ $(LDLIBS) \
		$$(nm $(filter %.o,$^) | sed -n 's/.* T __wrap_/-Wl,--wrap=/p')

unit: $(UNIT_PROGRAMS)
	@selftests/run-unit $(if $(RESULTS),--results $(RESULTS)) $^

bench: all tools
	@NSSUP_BUILD=$(abspath $(BUILD)) $(PYTHON) -m selftests.bench $(BENCH)

soak: all tools
	@NSSUP_BUILD=$(abspath $(BUILD)) $(PYTHON) -m selftests.soak $(SOAK)

differential: all
	@NSSUP_BUILD=$(abspath $(BUILD)) $(PYTHON) -m selftests.differential $(DIFFERENTIAL)

old-kernels:
	@$(PYTHON) -m selftests.old_kernels $(WITHOUT)

.PHONY: selftests tools unit bench soak differential old-kernels
