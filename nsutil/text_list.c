#include "nsutil/text_list.h"

#include <stdlib.h>
#include <string.h>

#include "nsutil/secret.h"

int text_list_add(struct text_list *list, const char *text)
{
	char **items = reallocarray(list->items, list->count + 1, sizeof *items);

	if (!items)
		return -1;
	list->items = items;
	items[list->count] = strdup(text);
	if (!items[list->count])
		return -1;
	list->count++;
	return 0;
}

int text_list_copy(struct text_list *to, char *const *items, size_t count)
{
	struct text_list copy = { 0 };

	for (size_t i = 0; i < count; i++) {
		if (text_list_add(&copy, items[i]) < 0) {
			text_list_clear(&copy);
			return -1;
		}
	}
	text_list_clear(to);
	*to = copy;
	return 0;
}

void text_list_clear(struct text_list *list)
{
	while (list->count > 0)
		secret_free(list->items[--list->count]);
	free(list->items);
	list->items = NULL;
}
