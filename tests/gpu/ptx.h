/* An interpreter for the part of PTX that Tutti's kernels use. It refuses whatever else it meets.
 */
#pragma once

#include "check.h"
#include "op/half.h"

/* For the inner loop, whose accesses the mock checks by itself. */
#define UNSANITIZED __attribute__((no_sanitize("address", "undefined", "thread")))

enum { MAX_SLOTS = 128, MOST_STATEMENTS = 64, NAME = 24 };

enum opcode {
    MOV,
    LD,
    ST,
    CVT,
    ADD,
    MUL,
    MAD,
    DIV,
    REM,
    AND,
    OR,
    XOR,
    SETP,
    SELP,
    BRA,
    RET,
    OPCODES
};
static const char *const opcodes[] = {"mov", "ld",  "st", "cvt", "add",  "mul",  "mad", "div",
                                      "rem", "and", "or", "xor", "setp", "selp", "bra", "ret"};
static const int operand_counts[] = {2, 2, 2, 2, 3, 3, 4, 3, 3, 3, 3, 3, 3, 4, 1, 0};

struct type {
    char class; /* b, u, s, f or p; and 0 for a literal or label */
    int bits;
};

struct statement {
    enum opcode opcode;
    struct type type, source; /* the second is that of cvt */
    char modifier[NAME];
    int guard, operands[4];
};

/* Registers, parameters, literals and labels all have a slot. The first are %tid.x and the like. */
struct program {
    char entry[NAME], names[MAX_SLOTS][NAME];
    struct type types[MAX_SLOTS];
    uint64_t values[MAX_SLOTS];
    struct statement statements[MOST_STATEMENTS];
    int slot_count, statement_count, parameter_count;
};

enum { THREAD, WIDTH, BLOCK, BLOCKS, FIRST_PARAMETER };

/* The host's address of what a kernel may read or write. */
static char *map_kernel_address(uint64_t address, size_t bytes);

static struct type parse_type(const char *word)
{
    if (strcmp(word, "pred") == 0)
        return (struct type){'p', 1};
    char *end;
    int bits = (int)strtol(word + 1, &end, 10);
    bool is_type =
        strchr("busf", *word) && !*end && bits >= 8 && bits <= 64 && !(bits & (bits - 1));
    return is_type ? (struct type){*word, bits} : (struct type){0};
}

static int declare_slot(struct program *program, const char *name, struct type type, uint64_t value)
{
    int slot = program->slot_count++;
    CHECK(slot < MAX_SLOTS && strlen(name) < NAME);
    snprintf(program->names[slot], NAME, "%s", name);
    program->types[slot] = type;
    program->values[slot] = value;
    return slot;
}

static int find_slot(struct program *program, const char *name)
{
    if (*name >= '0' && *name <= '9')
        return declare_slot(program, name, (struct type){0}, strtoull(name, NULL, 0));
    for (int slot = program->slot_count - 1; slot >= 0; slot--)
        if (strcmp(program->names[slot], name) == 0)
            return slot;
    FAIL("PTX uses %s, which is not declared", name);
}

/* Loads and stores may use a register that is wider than their integers. */
static void check_operand(const struct statement *statement, int index, struct type has)
{
    enum opcode opcode = statement->opcode;
    struct type needs = opcode == CVT && index == 1 ? statement->source : statement->type;
    if ((opcode == SETP && index == 0) || (opcode == SELP && index == 3))
        needs = (struct type){'p', 1};
    else if (!strcmp(statement->modifier, "global") && index == (opcode == LD))
        needs = (struct type){'u', 64};
    else if (!strcmp(statement->modifier, "wide") && (index == 0 || index == 3))
        needs.bits *= 2;
    else if ((opcode == LD || opcode == ST) && needs.class != 'f' && has.bits > needs.bits)
        needs.bits = has.bits;
    bool is_alike =
        has.class == 'b' || needs.class == 'b' || (has.class == 'f') == (needs.class == 'f');
    if (has.class && (has.bits != needs.bits || !is_alike))
        FAIL("operand %d of PTX's %s has the wrong type", index, opcodes[opcode]);
}

static bool has_valid_modifiers(const struct statement *statement)
{
    static const char *const allowed[OPCODES] = {[LD] = " param global ",
                                                 [ST] = " global ",
                                                 [MUL] = " lo wide ",
                                                 [MAD] = " lo wide ",
                                                 [SETP] = " lt gt ge ne "};
    enum opcode opcode = statement->opcode;
    char word[NAME + 2];
    snprintf(word, sizeof word, " %s ", statement->modifier);
    bool rounds = statement->type.class == 'f' &&
                  (opcode == ADD || opcode == MUL || (opcode == CVT && statement->type.bits == 16));
    return strstr(rounds ? " rn " : allowed[opcode] ? allowed[opcode] : "  ", word);
}

static void parse_statement(struct program *program, char **words, int count)
{
    CHECK(program->statement_count < MOST_STATEMENTS);
    struct statement *statement = &program->statements[program->statement_count++];
    statement->guard = **words == '@' ? (count--, find_slot(program, *words++ + 1)) : 0;
    char *rest, *part = strtok_r(*words, ".", &rest);
    while (strcmp(opcodes[statement->opcode], part) != 0)
        if (++statement->opcode == OPCODES)
            FAIL("PTX's %s is not known here", part);
    while ((part = strtok_r(NULL, ".", &rest)))
        if (parse_type(part).class)
            *(statement->type.class ? &statement->source : &statement->type) = parse_type(part);
        else
            snprintf(statement->modifier, NAME, "%s", part);
    CHECK(has_valid_modifiers(statement));
    CHECK_EQUAL(count - 1, operand_counts[statement->opcode]);
    for (int i = 0; i < count - 1; i++) {
        statement->operands[i] = find_slot(program, words[i + 1]);
        check_operand(statement, i, program->types[statement->operands[i]]);
    }
}

/* It takes one statement or directive a line. */
static void ptx_parse(struct program *program, const char *source)
{
    static const char *const special[] = {"%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x"};
    for (int i = 0; i < FIRST_PARAMETER; i++)
        declare_slot(program, special[i], (struct type){'u', 32}, 0);
    char *text = strdup(source), *lines, *rest, *words[32];
    for (char *line = strtok_r(text, "\n", &lines); line; line = strtok_r(NULL, "\n", &lines)) {
        int count = 0;
        for (; (words[count] = strtok_r(line, " ,;()[]{}", &rest)); line = NULL)
            CHECK(++count < 32);
        if (count == 1 && strchr(*words, ':')) {
            declare_slot(program, strtok_r(*words, ":", &rest), (struct type){0},
                         program->statement_count);
        } else if (count > 0 && **words != '.') {
            parse_statement(program, words, count);
        } else if (count > 0 && strcmp(*words, ".reg") == 0) {
            for (int i = 2; i < count; i++)
                declare_slot(program, words[i], parse_type(words[1] + 1), 0xbadbadbadbadbad);
        }
        for (int i = 0; i + 1 < count; i++)
            if (strcmp(words[i], ".entry") == 0)
                snprintf(program->entry, NAME, "%s", words[i + 1]);
            else if (strcmp(words[i], ".param") == 0 && i + 2 < count && ++program->parameter_count)
                declare_slot(program, words[i + 2], parse_type(words[i + 1] + 1), 0);
    }
    free(text);
}

UNSANITIZED static inline uint64_t extend(uint64_t bits, struct type type)
{
    int spare = (64 - type.bits) & 63;
    return type.class == 's' ? (uint64_t)((int64_t)(bits << spare) >> spare)
                             : bits << spare >> spare;
}

union real {
    uint64_t bits;
    float single;
    double twice;
};

/* A sum or product of floats that is made as a double rounds to the same float. */
static double decode_real(uint64_t bits, struct type type)
{
    union real real = {bits};
    return type.bits == 16   ? half_to_float((uint16_t)bits)
           : type.bits == 32 ? real.single
                             : real.twice;
}

static uint64_t encode_real(double value, struct type type)
{
    union real real = {type.bits == 16 ? half_from_float((float)value) : 0};
    if (type.bits == 32)
        real.single = (float)value;
    else if (type.bits == 64)
        real.twice = value;
    return real.bits;
}

static bool compare(const struct statement *statement, uint64_t a, uint64_t b)
{
    struct type type = statement->type;
    bool less = type.class == 's' ? (int64_t)a < (int64_t)b : a < b, more = !less && a != b;
    if (type.class == 'f')
        less = decode_real(a, type)<decode_real(b, type), more = decode_real(a, type)> decode_real(
            b, type);
    const char *how = statement->modifier;
    return *how == 'l' ? less : *how == 'n' ? less || more : how[1] == 't' ? more : more || a == b;
}

UNSANITIZED static uint64_t compute(const struct statement *statement, const uint64_t *values)
{
    const int *at = statement->operands;
    struct type type = statement->type;
    uint64_t a = extend(values[at[1]], type), b = extend(values[at[2]], type), loaded = 0;
    bool is_real = type.class == 'f';
    switch (statement->opcode) {
    case LD:
        if (*statement->modifier == 'p')
            return a;
        memcpy(&loaded, map_kernel_address(values[at[1]], type.bits / 8), type.bits / 8);
        return extend(loaded, type);
    case CVT:
        return is_real ? encode_real(decode_real(values[at[1]], statement->source), type)
                       : extend(values[at[1]], statement->source);
    case ADD:
        return is_real ? encode_real(decode_real(a, type) + decode_real(b, type), type) : a + b;
    case MUL:
        return is_real ? encode_real(decode_real(a, type) * decode_real(b, type), type) : a * b;
    case MAD:
        return a * b + values[at[3]];
    case DIV:
    case REM:
        CHECK(b != 0 && type.class == 'u');
        return statement->opcode == DIV ? a / b : a % b;
    case AND:
        return a & b;
    case OR:
        return a | b;
    case XOR:
        return a ^ b;
    case SETP:
        return compare(statement, a, b);
    case SELP:
        return values[at[3]] ? a : b;
    default:
        return a;
    }
}

UNSANITIZED static void run_thread(const struct program *program, uint64_t *values)
{
    for (int next = 0; next < program->statement_count;) {
        const struct statement *statement = &program->statements[next++];
        const int *at = statement->operands;
        if (statement->guard && !values[statement->guard])
            continue;
        if (statement->opcode == RET)
            return;
        int bytes = statement->type.bits / 8;
        if (statement->opcode == BRA)
            next = (int)values[at[0]];
        else if (statement->opcode == ST)
            memcpy(map_kernel_address(values[at[0]], bytes), &values[at[1]], bytes);
        else
            values[at[0]] = compute(statement, values);
    }
}

/* Threads run last first, since a kernel may count on no order. */
static void ptx_run(const struct program *program, unsigned blocks, unsigned width,
                    const uint64_t *parameters)
{
    uint64_t values[MAX_SLOTS];
    memcpy(values, program->values, sizeof values);
    memcpy(values + FIRST_PARAMETER, parameters, program->parameter_count * sizeof *values);
    values[BLOCKS] = blocks;
    values[WIDTH] = width;
    for (values[BLOCK] = blocks; values[BLOCK]-- > 0;)
        for (values[THREAD] = width; values[THREAD]-- > 0;)
            run_thread(program, values);
}
