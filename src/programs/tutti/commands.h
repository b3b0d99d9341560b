/* The subcommands of tutti. Each takes the NULL-terminated arguments after its name and returns the
 * exit status. */
#pragma once

enum { STATUS_USAGE = 2 };

int command_info(char **arguments);
int command_run(char **arguments);
int command_status(char **arguments);
int command_report(char **arguments);

void print_version(void);

/* Prints that `input` is an unknown `kind`, and returns STATUS_USAGE. `suggestion` may be NULL. */
int report_unknown_argument(const char *kind, const char *input, const char *suggestion);
