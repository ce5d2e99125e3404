/* heap.h: free room in the heap, for when the kernel refuses to enlarge it. */
#pragma once

/* Makes room for 1 MiB, which takes no page until it is used. Repeat it as the heap fills. */
void heap_reserve(void);
/* Gives free memory back to the kernel, but for that room. */
void heap_trim(void);
