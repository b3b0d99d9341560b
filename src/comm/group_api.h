/* Implementations of the MPI_Group_ calls. Each is local, takes time linear in the sizes of its
 * groups, and returns a new group as a reference. */
#pragma once

#include "progress/group.h"

enum group_selection { GROUP_INCLUDE, GROUP_EXCLUDE };
enum group_combination { GROUP_UNION, GROUP_INTERSECTION, GROUP_DIFFERENCE };

int group_select(struct group *group, enum group_selection selection, int count, const int *ranks,
                 struct group **new_group);
int group_select_ranges(struct group *group, enum group_selection selection, int count,
                        int ranges[][3], struct group **new_group);
int group_combine(struct group *first, enum group_combination combination, struct group *second,
                  struct group **new_group);
int group_translate_ranks(struct group *source, int count, const int *ranks,
                          struct group *destination, int *translated);

/* MPI_IDENT, MPI_SIMILAR or MPI_UNEQUAL. */
int group_compare(struct group *first, struct group *second);

/* The rank in `subset` of its first member that is not in `superset`, or MPI_UNDEFINED. */
int group_find_non_member(struct group *subset, struct group *superset);
