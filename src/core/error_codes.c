/* Error code ranges, in ascending order: standard classes, MPI_T classes, codes from error_new(),
 * and user codes above MPI_ERR_LASTCODE. */
#include "core/error_codes.h"

#include "core/attribute.h"
#include "util/hash_table.h"
#include "util/string.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const class_messages[] = {
    [MPI_SUCCESS] = "no error",
    [MPI_ERR_BUFFER] = "invalid buffer",
    [MPI_ERR_COUNT] = "invalid count",
    [MPI_ERR_TYPE] = "invalid datatype",
    [MPI_ERR_TAG] = "invalid tag",
    [MPI_ERR_COMM] = "invalid communicator",
    [MPI_ERR_RANK] = "invalid rank",
    [MPI_ERR_REQUEST] = "invalid request",
    [MPI_ERR_ROOT] = "invalid root",
    [MPI_ERR_GROUP] = "invalid group",
    [MPI_ERR_OP] = "invalid operation",
    [MPI_ERR_TOPOLOGY] = "invalid topology",
    [MPI_ERR_DIMS] = "invalid dimensions",
    [MPI_ERR_ARG] = "invalid argument",
    [MPI_ERR_UNKNOWN] = "unknown error",
    [MPI_ERR_TRUNCATE] = "message truncated",
    [MPI_ERR_OTHER] = "an error of no other class",
    [MPI_ERR_INTERN] = "internal error",
    [MPI_ERR_PENDING] = "the request is still pending",
    [MPI_ERR_IN_STATUS] = "the error codes are in the statuses",
    [MPI_ERR_ACCESS] = "permission denied",
    [MPI_ERR_AMODE] = "invalid access mode",
    [MPI_ERR_ASSERT] = "invalid assertion",
    [MPI_ERR_BAD_FILE] = "invalid file name",
    [MPI_ERR_BASE] = "invalid base address",
    [MPI_ERR_CONVERSION] = "a conversion function failed",
    [MPI_ERR_DISP] = "invalid displacement",
    [MPI_ERR_DUP_DATAREP] = "the data representation is already registered",
    [MPI_ERR_FILE_EXISTS] = "the file exists",
    [MPI_ERR_FILE_IN_USE] = "the file is in use",
    [MPI_ERR_FILE] = "invalid file",
    [MPI_ERR_INFO_KEY] = "invalid info key",
    [MPI_ERR_INFO_NOKEY] = "the info key is not set",
    [MPI_ERR_INFO_VALUE] = "invalid info value",
    [MPI_ERR_INFO] = "invalid info object",
    [MPI_ERR_IO] = "input or output failed",
    [MPI_ERR_KEYVAL] = "invalid keyval",
    [MPI_ERR_LOCKTYPE] = "invalid lock type",
    [MPI_ERR_NAME] = "the service name is not published",
    [MPI_ERR_NO_MEM] = "out of memory",
    [MPI_ERR_NOT_SAME] = "the arguments of a collective call differ between processes",
    [MPI_ERR_NO_SPACE] = "not enough space",
    [MPI_ERR_NO_SUCH_FILE] = "no such file",
    [MPI_ERR_PORT] = "invalid port",
    [MPI_ERR_QUOTA] = "quota exceeded",
    [MPI_ERR_READ_ONLY] = "the file or file system is read-only",
    [MPI_ERR_RMA_ATTACH] = "the memory cannot be attached",
    [MPI_ERR_RMA_CONFLICT] = "conflicting accesses to a window",
    [MPI_ERR_RMA_RANGE] = "the target memory is outside the window",
    [MPI_ERR_RMA_SHARED] = "the memory cannot be shared",
    [MPI_ERR_RMA_SYNC] = "wrong synchronization of one-sided calls",
    [MPI_ERR_SERVICE] = "invalid service name",
    [MPI_ERR_SIZE] = "invalid size",
    [MPI_ERR_SPAWN] = "processes could not be spawned",
    [MPI_ERR_UNSUPPORTED_DATAREP] = "unsupported data representation",
    [MPI_ERR_UNSUPPORTED_OPERATION] = "unsupported operation",
    [MPI_ERR_WIN] = "invalid window",
    [MPI_ERR_RMA_FLAVOR] = "the window has the wrong flavor",
    [MPI_ERR_PROC_ABORTED] = "a peer process has aborted",
    [MPI_ERR_VALUE_TOO_LARGE] = "the value is too large to store",
    [MPI_ERR_SESSION] = "invalid session",
    [MPI_ERR_ERRHANDLER] = "invalid error handler",
    [MPI_ERR_ABI] = "the properties of the ABI are already set",
    [MPIX_ERR_REVOKED] = "the communicator has been revoked",
};

#define MPIT_CLASS(name) [MPI_T_ERR_##name - MPI_T_ERR_CANNOT_INIT]
static const char *const mpit_class_messages[] = {
    MPIT_CLASS(CANNOT_INIT) = "the tool interface cannot be initialized",
    MPIT_CLASS(NOT_ACCESSIBLE) = "the feature is not accessible",
    MPIT_CLASS(NOT_INITIALIZED) = "the tool interface is not initialized",
    MPIT_CLASS(NOT_SUPPORTED) = "the feature is not supported",
    MPIT_CLASS(MEMORY) = "the tool interface is out of memory",
    MPIT_CLASS(INVALID) = "invalid use of the tool interface",
    MPIT_CLASS(INVALID_INDEX) = "invalid index",
    MPIT_CLASS(INVALID_ITEM) = "invalid item",
    MPIT_CLASS(INVALID_SESSION) = "invalid performance experiment session",
    MPIT_CLASS(INVALID_HANDLE) = "invalid tool handle",
    MPIT_CLASS(INVALID_NAME) = "nothing has that name",
    MPIT_CLASS(OUT_OF_HANDLES) = "no more tool handles are available",
    MPIT_CLASS(OUT_OF_SESSIONS) = "no more performance experiment sessions are available",
    MPIT_CLASS(CVAR_SET_NOT_NOW) = "the control variable cannot be set now",
    MPIT_CLASS(CVAR_SET_NEVER) = "the control variable can no longer be set",
    MPIT_CLASS(PVAR_NO_WRITE) = "the performance variable cannot be written or reset",
    MPIT_CLASS(PVAR_NO_STARTSTOP) = "the performance variable cannot be started or stopped",
    MPIT_CLASS(PVAR_NO_ATOMIC) = "the performance variable cannot be read and reset at once",
};

/* A code from FIRST_DETAILED_CODE up stands for one message for the life of the process, since an
 * application may keep it for any time. Equal errors share a code. Once all are assigned, a new
 * message gets FIRST_GENERIC + class, for which MPI_Error_string gives the text of the class. */
enum {
    NO_CLASS = -1,
    CLASS_RANGE = 128,
    FIRST_GENERIC = 2048,
    FIRST_DETAILED_CODE = FIRST_GENERIC + CLASS_RANGE,
    MAX_DETAILS = MPI_ERR_LASTCODE - FIRST_DETAILED_CODE,
    FIRST_USER_CODE = MPI_ERR_LASTCODE + 1
};

struct error_detail {
    struct hash_entry entry; /* keyed by the hash of `message` */
    int code, class;
    const char *function_name;
    char message[];
};

/* A user-defined error class or code. For a class, `class` equals the entry's own code. */
struct user_error_code {
    int class;      /* MPI_SUCCESS if the entry is free */
    int code_count; /* for a class: the codes that belong to it */
    char *message;
};

static struct lock lock;
static struct error_detail *details[MAX_DETAILS];
static int detail_count;
static struct hash_table details_by_text;
static struct user_error_code *user_codes;
static int user_code_capacity, first_free_index; /* the last is a lower bound */
static int highest_class = MPI_ERR_LASTCODE;

/* Keeps the message of a generic code until the library has printed or forwarded it. */
static _Thread_local struct {
    int code;
    char text[MPI_MAX_ERROR_STRING];
} last_generic_error;

static const char *get_class_message(int class)
{
    unsigned mpit_index = (unsigned)class - MPI_T_ERR_CANNOT_INIT;
    if ((unsigned)class < ARRAY_LENGTH(class_messages))
        return class_messages[class];
    return mpit_index < ARRAY_LENGTH(mpit_class_messages) ? mpit_class_messages[mpit_index] : NULL;
}

/* The static functions from here to error_new() require the lock. */
static struct error_detail *find_detail(int code)
{
    bool is_assigned = code >= FIRST_DETAILED_CODE && code - FIRST_DETAILED_CODE < detail_count;
    return is_assigned ? details[code - FIRST_DETAILED_CODE] : NULL;
}

static struct user_error_code *find_user_code(int code)
{
    if (code < FIRST_USER_CODE || code - FIRST_USER_CODE >= user_code_capacity)
        return NULL;
    return user_codes[code - FIRST_USER_CODE].class ? &user_codes[code - FIRST_USER_CODE] : NULL;
}

static int get_class(int code)
{
    if (code >= FIRST_USER_CODE)
        return find_user_code(code) ? find_user_code(code)->class : NO_CLASS;
    if (find_detail(code))
        return find_detail(code)->class;
    if (code > FIRST_GENERIC && code < FIRST_DETAILED_CODE)
        code -= FIRST_GENERIC;
    return get_class_message(code) ? code : NO_CLASS;
}

/* Returns the code of this error, or MPI_SUCCESS if it is new and codes or memory have run out. */
static int intern_error(int class, const char *function_name, const char *string)
{
    uint64_t hash = hash_string(string);
    for (struct hash_entry *entry = hash_table_find(&details_by_text, hash); entry;
         entry = hash_table_find_next(entry)) {
        struct error_detail *detail = CONTAINER_OF(entry, struct error_detail, entry);
        if (detail->class == class && detail->function_name == function_name &&
            strcmp(detail->message, string) == 0)
            return detail->code;
    }
    size_t text_size = strlen(string) + 1;
    struct error_detail *detail =
        detail_count < MAX_DETAILS ? malloc(sizeof *detail + text_size) : NULL;
    if (!detail)
        return MPI_SUCCESS;
    *detail = (struct error_detail){
        {.key = hash}, FIRST_DETAILED_CODE + detail_count, class, function_name};
    memcpy(detail->message, string, text_size);
    hash_table_add(&details_by_text, &detail->entry);
    details[detail_count++] = detail;
    return detail->code;
}

int error_no_memory(int64_t bytes, const char *purpose)
{
    return error_new(MPI_ERR_NO_MEM, "out of memory: %" PRId64 " bytes are needed for %s", bytes,
                     purpose);
}

int error_new(int class, const char *format, ...)
{
    char string[MPI_MAX_ERROR_STRING];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(string, sizeof string, format, arguments);
    va_end(arguments);
    lock_acquire(&lock);
    int code = intern_error(class, NULL, string);
    lock_release(&lock);
    if (code != MPI_SUCCESS)
        return code;
    memcpy(last_generic_error.text, string, sizeof string);
    return last_generic_error.code = FIRST_GENERIC + class;
}

int error_set_function_name(int code, const char *function_name)
{
    lock_acquire(&lock);
    struct error_detail *detail = find_detail(code);
    int named_code = detail && !detail->function_name
                         ? intern_error(detail->class, function_name, detail->message)
                         : MPI_SUCCESS;
    lock_release(&lock);
    return named_code != MPI_SUCCESS ? named_code : code;
}

static int call_with_lock(int (*operation)(int code), int code)
{
    lock_acquire(&lock);
    int result = operation(code);
    lock_release(&lock);
    return result;
}

int error_code_get_class(int code, int *class)
{
    int found_class = call_with_lock(get_class, code);
    if (found_class == NO_CLASS)
        return error_new(MPI_ERR_ARG, "%d is not an error code", code);
    *class = found_class;
    return MPI_SUCCESS;
}

int error_get_class(int code)
{
    int class = call_with_lock(get_class, code);
    return class == NO_CLASS ? MPI_ERR_UNKNOWN : class;
}

static const char *get_message(int code)
{
    if (find_detail(code))
        return find_detail(code)->message;
    if (find_user_code(code))
        return find_user_code(code)->message ? find_user_code(code)->message : "";
    return get_class(code) == NO_CLASS ? "" : get_class_message(get_class(code));
}

int error_get_message(int code, char string[MPI_MAX_ERROR_STRING])
{
    if (code != MPI_SUCCESS && code == last_generic_error.code)
        return string_copy_truncated(string, MPI_MAX_ERROR_STRING, last_generic_error.text);
    lock_acquire(&lock);
    int length = string_copy_truncated(string, MPI_MAX_ERROR_STRING, get_message(code));
    lock_release(&lock);
    return length;
}

int error_code_get_string(int code, char *string, int *length)
{
    int class;
    TRY(error_code_get_class(code, &class));
    lock_acquire(&lock);
    const char *function_name = find_detail(code) ? find_detail(code)->function_name : NULL;
    int prefix_length =
        function_name ? snprintf(string, MPI_MAX_ERROR_STRING, "%s: ", function_name) : 0;
    *length = prefix_length + string_copy_truncated(string + prefix_length,
                                                    MPI_MAX_ERROR_STRING - prefix_length,
                                                    get_message(code));
    lock_release(&lock);
    return MPI_SUCCESS;
}

/* Allocates the lowest free code. Requires the lock, as do the static functions below. */
static int allocate_user_code(int class)
{
    while (first_free_index < user_code_capacity && user_codes[first_free_index].class)
        first_free_index++;
    ARRAY_RESERVE(user_codes, user_code_capacity, first_free_index + 1);
    int code = FIRST_USER_CODE + first_free_index;
    user_codes[first_free_index] =
        (struct user_error_code){.class = class == NO_CLASS ? code : class};
    return code;
}

static void free_user_code(int code)
{
    struct user_error_code *entry = find_user_code(code);
    free(entry->message);
    *entry = (struct user_error_code){0};
    first_free_index = (int)min64(first_free_index, code - FIRST_USER_CODE);
}

static void update_highest_class(int upper_bound)
{
    highest_class = upper_bound;
    while (highest_class >= FIRST_USER_CODE && get_class(highest_class) != highest_class)
        highest_class--;
    attribute_predefine(MPI_LASTUSEDCODE, highest_class);
}

int error_code_add_class(int *class)
{
    lock_acquire(&lock);
    *class = allocate_user_code(NO_CLASS);
    update_highest_class((int)max64(highest_class, *class));
    lock_release(&lock);
    return MPI_SUCCESS;
}

int error_code_add(int class, int *code)
{
    lock_acquire(&lock);
    bool is_valid = class > MPI_SUCCESS && get_class(class) == class;
    if (is_valid)
        *code = allocate_user_code(class);
    if (is_valid && find_user_code(class))
        find_user_code(class)->code_count++;
    lock_release(&lock);
    return is_valid ? MPI_SUCCESS : error_new(MPI_ERR_ARG, "%d is not an error class", class);
}

static int remove_class(int class)
{
    struct user_error_code *entry = find_user_code(class);
    if (!entry || entry->class != class)
        return error_new(MPI_ERR_ARG, "%d is not a class from MPI_Add_error_class", class);
    if (entry->code_count)
        return error_new(MPI_ERR_ARG, "class %d still has %d codes; remove them first", class,
                         entry->code_count);
    if (entry->message)
        return error_new(MPI_ERR_ARG, "class %d still has a string; remove that first", class);
    free_user_code(class);
    update_highest_class(highest_class);
    return MPI_SUCCESS;
}

static int remove_code(int code)
{
    struct user_error_code *entry = find_user_code(code);
    if (!entry || entry->class == code)
        return error_new(MPI_ERR_ARG, "%d is not a code from MPI_Add_error_code", code);
    if (entry->message)
        return error_new(MPI_ERR_ARG, "code %d still has a string; remove that first", code);
    if (find_user_code(entry->class))
        find_user_code(entry->class)->code_count--;
    free_user_code(code);
    return MPI_SUCCESS;
}

static int remove_string(int code)
{
    struct user_error_code *entry = find_user_code(code);
    if (!entry || !entry->message)
        return error_new(MPI_ERR_ARG, "code %d has no string from MPI_Add_error_string", code);
    free(entry->message);
    entry->message = NULL;
    return MPI_SUCCESS;
}

int error_code_remove_class(int class) { return call_with_lock(remove_class, class); }
int error_code_remove(int code) { return call_with_lock(remove_code, code); }
int error_code_remove_string(int code) { return call_with_lock(remove_string, code); }

int error_code_add_string(int code, const char *string)
{
    if (strlen(string) > MPI_MAX_ERROR_STRING)
        return error_new(MPI_ERR_ARG, "string has %zu characters, expected at most %d",
                         strlen(string), MPI_MAX_ERROR_STRING);
    lock_acquire(&lock);
    struct user_error_code *entry = find_user_code(code);
    if (entry) {
        free(entry->message);
        entry->message = duplicate_string(string);
    }
    lock_release(&lock);
    return entry ? MPI_SUCCESS
                 : error_new(MPI_ERR_ARG, "%d is not a code or class that the application added",
                             code);
}

static void free_detail(struct hash_entry *entry) { free(entry); }

void error_codes_reclaim(void)
{
    lock_acquire(&lock);
    hash_table_clear(&details_by_text, free_detail);
    detail_count = 0;
    for (int i = 0; i < user_code_capacity; i++)
        free(user_codes[i].message);
    free(user_codes);
    user_codes = NULL;
    user_code_capacity = first_free_index = 0;
    lock_release(&lock);
}
