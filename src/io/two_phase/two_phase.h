/* Two-phase collective I/O. The file is divided into blocks, assigned round-robin to a few ranks,
 * the aggregators. In each round every aggregator handles one block: the ranks send it their data
 * for the block, or receive it, and only the aggregator accesses the file. */
#pragma once

#include "io/two_phase/access_pattern.h"

/* A file runs one two-phase access at a time. These need the VCI lock held, suspend it while they
 * pack data or access the file, and never wait for other ranks. */
void two_phase_start(struct io_transfer *transfer, const struct access_pattern *pattern);
enum io_progress two_phase_progress(struct two_phase *state);
int two_phase_get_awaited_peer(const struct two_phase *state);

/* Accepts NULL. */
void two_phase_free(struct two_phase *state);
