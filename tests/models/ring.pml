/* A model of src/transport/shm/ring.h and of the writers and the reader in receive_segment.c.
 *
 * Two writers use a shared FIFO, and one of them is promoted to a fastbox. The reader must get each
 * writer's packets intact and in order, and all must finish. Only the release orders a sequence
 * flag after its packet. Each WITHOUT_ removes one rule. */

#define CELLS 2
#define DATA 4
#define WRAP 8
#define FIFO 0
#define FASTBOX 1
#define OPEN_FASTBOX 99
#define PACKETS(writer) (writer == 0 -> 4 : 1)

typedef Position { byte cells, bytes }
typedef Ring { Position reserved, consumed; byte sequence_flag[CELLS], id[CELLS], length[CELLS], data[DATA] }
Ring ring[2];

#define SEQUENCE_FLAG(start) ((start.cells / CELLS + 1) % (WRAP / CELLS))
#define CELL(start) (start.cells % CELLS)
#define PAYLOAD ((end_position.bytes + WRAP - length) % DATA)
#define BYTES_TO_END (DATA - start.bytes % DATA)
#define AHEAD(field) ((end_position.field + WRAP - consumed.field) % WRAP)
#ifdef WITHOUT_DATA_LIMIT
#define FITS (AHEAD(cells) <= CELLS)
#else
#define FITS (AHEAD(cells) <= CELLS && AHEAD(bytes) <= DATA)
#endif

inline copy(to, from) { d_step { to.cells = from.cells; to.bytes = from.bytes } }

inline advance_position() {
    d_step {
        end_position.cells = (start.cells + 1) % WRAP;
        end_position.bytes = (start.bytes + length + (length > BYTES_TO_END -> BYTES_TO_END : 0)) % WRAP
    }
}

inline clear(position) { position.cells = 0; position.bytes = 0 }

/* A writer that finds no space tries again later, and here only once that can help. The exchange on
 * a shared FIFO is retried until it succeeds, so it is one step, with a `consumed` that may be stale. */
inline reserve() {
    do
    :: atomic {
            if :: r == FIFO -> copy(start, ring[r].reserved) :: else -> copy(start, next) fi;
            advance_position();
            if
            :: FITS && r == FIFO -> copy(ring[r].reserved, end_position); break
            :: FITS && r == FASTBOX -> copy(next, end_position); break
            :: else -> clear(start); clear(end_position)
            fi
        };
        atomic { ring[r].consumed.cells != consumed.cells -> copy(consumed, ring[r].consumed) }
    od
}

inline put_data(packet_id) {
    d_step {
        ring[r].id[CELL(start)] = packet_id;
        ring[r].length[CELL(start)] = length;
        for (i : 1 .. length) { ring[r].data[PAYLOAD + i - 1] = packet_id };
        i = 0
    }
}

inline put_packet(packet_id) {
#ifdef WITHOUT_RELEASE
    ring[r].sequence_flag[CELL(start)] = SEQUENCE_FLAG(start);
    put_data(packet_id);
#else
    put_data(packet_id);
    ring[r].sequence_flag[CELL(start)] = SEQUENCE_FLAG(start);
#endif
    d_step { clear(start); clear(end_position); length = 0 }
}

bool is_fastbox_open;

active [2] proctype writer()
{
    Position start, end_position, consumed, next;
    byte r = FIFO, sent, length, i;
    do
    :: sent < PACKETS(_pid) ->
        if :: length = 0 :: length = 1 :: length = 2 fi;
        reserve();
        put_packet(10 * _pid + sent + 1);
        sent++;
        if
        :: _pid == 0 && sent == 1 ->
#ifdef WITHOUT_OPEN_PACKET
            is_fastbox_open = true;
#else
            reserve();
            put_packet(OPEN_FASTBOX);
#endif
            atomic { r = FASTBOX; copy(consumed, ring[r].consumed) }
        :: else
        fi
    :: else -> break
    od
}

#define HAS_PACKET(r) (ring[r].sequence_flag[CELL(ring[r].consumed)] == SEQUENCE_FLAG(ring[r].consumed))

active proctype reader()
{
    Position start, end_position;
    byte r, id, length, i, received[2];
    do
    :: received[0] + received[1] < PACKETS(0) + PACKETS(1) ->
        if
        :: atomic { HAS_PACKET(FIFO) -> r = FIFO }
        :: atomic { is_fastbox_open && HAS_PACKET(FASTBOX) -> r = FASTBOX }
        fi;
        atomic {
            copy(start, ring[r].consumed);
            id = ring[r].id[CELL(start)];
            length = ring[r].length[CELL(start)];
            advance_position()
        };
#ifdef WITHOUT_READ_BEFORE_CONSUME
        copy(ring[r].consumed, end_position);
#endif
        d_step {
            /* Consumed data is zeroed, so that old packets make no new states. */
            for (i : 1 .. length) { assert(ring[r].data[PAYLOAD + i - 1] == id); ring[r].data[PAYLOAD + i - 1] = 0 };
            ring[r].id[CELL(start)] = 0;
            ring[r].length[CELL(start)] = 0;
            if
            :: id == OPEN_FASTBOX -> is_fastbox_open = true
            :: else -> received[id / 10]++; assert(received[id / 10] == id % 10)
            fi;
            ring[r].consumed.cells = end_position.cells;
            ring[r].consumed.bytes = end_position.bytes;
            r = 0; id = 0; length = 0; i = 0; clear(start); clear(end_position)
        }
    :: else -> break
    od
}
