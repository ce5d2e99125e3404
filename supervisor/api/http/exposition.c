#include "supervisor/api/http/exposition.h"

#include <inttypes.h>
#include <string.h>

#include "nsutil/text.h"

enum {
	LABEL_LIMIT = 128
};

struct family family_begin(FILE *out, const char *name, const char *type, const char *help)
{
	fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
	return (struct family){ out, name };
}

static void write_value(FILE *out, const char *value)
{
	char line[LABEL_LIMIT + 1];

	for (const char *c = text_escape(line, sizeof line, value, strlen(value)); *c; c++) {
		if (*c == '"' || *c == '\\')
			fputc('\\', out);
		fputc(*c, out);
	}
}

void family_add(struct family family, uint64_t value, const char *const *labels)
{
	fputs(family.name, family.out);
	for (size_t i = 0; labels && labels[i]; i += 2) {
		fprintf(family.out, "%c%s=\"", i ? ',' : '{', labels[i]);
		write_value(family.out, labels[i + 1]);
		fputs(labels[i + 2] ? "\"" : "\"}", family.out);
	}
	fprintf(family.out, " %" PRIu64 "\n", value);
}
