# `make fuzz` runs the fuzz targets: FUZZ=name for one, and FUZZ_SECONDS=n to search for that long
# with each. They need clang, and build into build/fuzz.

FUZZ ?= $(patsubst selftests/fuzz/fuzz_%.c,%,$(wildcard selftests/fuzz/fuzz_*.c))
FUZZ_PROGRAMS := $(FUZZ:%=$(BUILD)/selftests/fuzz/fuzz_%)

ifeq ($(VARIANT),fuzz)
selftests: $(FUZZ_PROGRAMS)

# Tracing these loops over bytes would teach a fuzzer little, and slow the store's unit tests.
$(BUILD)/obj/selftests/unit/%.o: ALL_CFLAGS += -fno-sanitize=fuzzer-no-link
$(BUILD)/obj/supervisor/state/checkpoint/store_format.o: ALL_CFLAGS += -fno-sanitize-coverage=trace-cmp

# The linker is told of each FAKE() of harness.h.
$(FUZZ_PROGRAMS): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/obj/selftests/fuzz/harness.o \
		$(BUILD)/libnssup.a
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -fsanitize=fuzzer $(ALL_LDFLAGS) -o $@ $(filter %.o,$^) \
		$(BUILD)/libnssup.a $(LDLIBS) $$(nm $(filter %.o,$^) | sed -n 's/.* T __wrap_/-Wl,--wrap=/p')

$(BUILD)/selftests/fuzz/fuzz_broker: $(BUILD)/obj/selftests/fuzz/machine.o
$(BUILD)/selftests/fuzz/fuzz_grpc: $(BUILD)/obj/selftests/fuzz/peer.o

fuzz: $(FUZZ_PROGRAMS)
	@selftests/fuzz/run $(if $(RESULTS),--results $(RESULTS)) \
		$(if $(FUZZ_SECONDS),--seconds $(FUZZ_SECONDS)) $^
else
selftests: $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard selftests/fuzz/*.c))

fuzz:
	@$(MAKE) --no-print-directory VARIANT=fuzz fuzz
endif

.PHONY: fuzz
