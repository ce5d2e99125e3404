/* text_list.h: a list that owns its strings. Zeroed, it is empty. */
#pragma once

#include <stddef.h>

struct text_list {
	char **items;
	size_t count;
};

/* These two return -1 when memory has run out, and the list then holds what it held. */
int text_list_add(struct text_list *list, const char *text);
int text_list_copy(struct text_list *to, char *const *items, size_t count);

/* Wipes the strings too, since mount flags are kept in such a list. */
void text_list_clear(struct text_list *list);
