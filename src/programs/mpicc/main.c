/* mpicc, mpicxx and mpifort: run the compiler with the flags for this Tutti installation. */
#include "os/io/ipc_stream.h"
#include "os/io/platform_defaults.h"
#include "os/process/exec.h"
#include "os/process/subprocess.h"
#include "util/string_list.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct language {
    const char *compiler;
    const char *flags[3];     /* options that override the compiler */
    const char *variables[3]; /* likewise: Tutti's, MPICH's, Open MPI's */
};

static const struct language language_c = {
    C_COMPILER, {"-cc="}, {"TUTTI_CC", "MPICH_CC", "OMPI_CC"}};
static const struct language language_cxx = {
    CXX_COMPILER, {"-cxx="}, {"TUTTI_CXX", "MPICH_CXX", "OMPI_CXX"}};
static const struct language language_fortran = {
    "gfortran", {"-fc=", "-f90=", "-f77="}, {"TUTTI_FC", "MPICH_FC", "OMPI_FC"}};

/* The parts of a compiler command that build systems can query. */
enum command_part {
    COMPILER = 1,
    ARGUMENTS = 2,
    COMPILE_FLAGS = 4,
    LINK_FLAGS = 8,
    INCLUDE_DIRECTORY = 16,
    LIBRARY_DIRECTORY = 32,
    LIBRARY_NAME = 64,
    VERSION = 128,
    COMMAND = COMPILER | ARGUMENTS | COMPILE_FLAGS | LINK_FLAGS
};

/* The query options of Open MPI and MPICH. Each may start with one dash or two. */
static const struct query_option {
    const char *name;
    int parts;
} query_options[] = {
    {"show", COMMAND},
    {"showme", COMMAND},
    {"showme:command", COMPILER},
    {"showme:compile", COMPILE_FLAGS},
    {"showme:link", LINK_FLAGS},
    {"showme:incdirs", INCLUDE_DIRECTORY},
    {"showme:libdirs", LIBRARY_DIRECTORY},
    {"showme:libs", LIBRARY_NAME},
    {"showme:version", VERSION},
    {"show-compile-info", COMPILE_FLAGS},
    {"show-link-info", LINK_FLAGS},
    {"compile-info", COMMAND & ~LINK_FLAGS},
    {"compile_info", COMMAND & ~LINK_FLAGS},
    {"link-info", COMMAND},
    {"link_info", COMMAND},
};

static const char *wrapper_name;

static _Noreturn void exit_with_error(int status, const char *action, const char *name)
{
    fprintf(stderr, "%s: cannot %s %s: %s\n", wrapper_name, action, name, strerror(errno));
    exit(status);
}

static const struct language *detect_language(const char *name)
{
    if (string_starts_with(name, "mpif"))
        return &language_fortran;
    return strstr(name, "cxx") || strstr(name, "++") ? &language_cxx : &language_c;
}

/* Returns the compiler that `argument` selects, or NULL. */
static const char *parse_compiler_option(const char *argument, const struct language *language)
{
    for (size_t i = 0; i < ARRAY_LENGTH(language->flags) && language->flags[i]; i++)
        if (string_starts_with(argument, language->flags[i]))
            return argument + strlen(language->flags[i]);
    return NULL;
}

static const char *get_default_compiler(const struct language *language)
{
    for (size_t i = 0; i < ARRAY_LENGTH(language->variables); i++) {
        const char *value = getenv(language->variables[i]);
        if (value && *value)
            return value;
    }
    return language->compiler;
}

/* Returns the parts that `argument` queries, or 0 if it is a compiler argument. */
static int parse_query_option(const char *argument)
{
    if (argument[0] != '-')
        return 0;
    const char *name = argument + (argument[1] == '-' ? 2 : 1);
    for (size_t i = 0; i < ARRAY_LENGTH(query_options); i++)
        if (strcmp(name, query_options[i].name) == 0)
            return query_options[i].parts;
    if (!string_starts_with(name, "showme"))
        return 0;
    fprintf(stderr, "%s: %s is unknown; the choices are", wrapper_name, argument);
    for (size_t i = 0; i < ARRAY_LENGTH(query_options); i++)
        if (string_starts_with(query_options[i].name, "showme"))
            fprintf(stderr, " --%s", query_options[i].name);
    fputc('\n', stderr);
    exit(2);
}

static bool has_argument(const struct string_list *arguments, const char *flag)
{
    for (int i = 0; i < arguments->count; i++)
        if (strcmp(arguments->items[i], flag) == 0)
            return true;
    return false;
}

static bool is_compile_only(const struct string_list *arguments)
{
    static const char *const flags[] = {"-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"};
    for (size_t i = 0; i < ARRAY_LENGTH(flags); i++)
        if (has_argument(arguments, flags[i]))
            return true;
    return false;
}

/* Without an input file, as in `mpicc -v`, adding -lmpi_abi would make the compiler try to link. */
static bool has_input_file(const struct string_list *arguments)
{
    for (int i = 0; i < arguments->count; i++)
        if (arguments->items[i][0] != '-' || arguments->items[i][1] == '\0')
            return true;
    return false;
}

static void add_link_flags(struct string_list *command, const char *prefix)
{
    string_list_add_format(command, "-L%s/lib", prefix);
    if (!PLATFORM_HAS_RPATH)
        return;
    string_list_add(command, "-Wl,-rpath");
    bool has_comma = strchr(prefix, ','); /* which -Wl would split at */
    if (has_comma)
        string_list_add(command, "-Xlinker");
    string_list_add_format(command, "%s%s/lib", has_comma ? "" : "-Wl,", prefix);
}

/* The compiler-specific flag and module directory that a Fortran compiler needs. */
struct fortran_config {
    char script_output[8 * KiB];
    const char *flag, *module_directory; /* each may be empty */
};

static void query_fortran_config(struct fortran_config *config, const char *prefix,
                                 const char *compiler, const struct string_list *arguments)
{
    struct string_list command = {0};
    string_list_add_format(&command, "%s/share/tutti/fortran/modules.sh", prefix);
    string_list_add(&command, "find");
    string_list_add(&command, compiler);
    for (int i = 0; i < arguments->count; i++)
        string_list_add(&command, arguments->items[i]);
    if (!subprocess_capture_output(command.items, STANDARD_ERROR, config->script_output,
                                   sizeof config->script_output)) {
        fprintf(stderr, "%s: cannot get MPI's modules for the compiler %s\n", wrapper_name,
                compiler);
        exit(127);
    }
    string_list_free(&command);
    char *end = config->script_output + strcspn(config->script_output, "\n");
    config->module_directory = *end ? end + 1 : end;
    config->flag = config->script_output;
    *end = '\0';
}

static struct string_list build_command(int parts, bool is_fortran, const char *compiler,
                                        const struct string_list *arguments)
{
    char *prefix = exec_get_install_prefix();
    if (!prefix)
        exit_with_error(1, "find", "its own executable");
    struct string_list command = {0};
    static struct fortran_config config = {.flag = "", .module_directory = ""};
    if (is_fortran && parts & (COMPILE_FLAGS | LINK_FLAGS | INCLUDE_DIRECTORY))
        query_fortran_config(&config, prefix, compiler, arguments);
    if (parts & COMPILER)
        string_list_add_split(&command, compiler);
    if (parts & COMPILE_FLAGS && *config.flag)
        string_list_add_split(&command, config.flag);
    if (parts & COMPILE_FLAGS && *config.module_directory)
        string_list_add_format(&command, "-I%s", config.module_directory);
    if (parts & COMPILE_FLAGS) /* first, so that no other MPI's mpi.h is found */
        string_list_add_format(&command, "-I%s/include", prefix);
    for (int i = 0; parts & ARGUMENTS && i < arguments->count; i++)
        string_list_add(&command, arguments->items[i]);
    if (parts & LINK_FLAGS && *config.module_directory)
        string_list_add_format(&command, "%s/libmpi_modules.a", config.module_directory);
    /* MPI_Abort flushes the Fortran units through this symbol. */
    if (parts & LINK_FLAGS && has_argument(arguments, "-static-libgfortran"))
        string_list_add(&command,
                        "-Wl,-u,_gfortran_flush_i4,--export-dynamic-symbol=_gfortran_flush_i4");
    if (parts & LINK_FLAGS)
        add_link_flags(&command, prefix);
    if (parts & INCLUDE_DIRECTORY && *config.module_directory)
        string_list_add(&command, config.module_directory);
    if (parts & INCLUDE_DIRECTORY)
        string_list_add_format(&command, "%s/include", prefix);
    if (parts & LIBRARY_DIRECTORY)
        string_list_add_format(&command, "%s/lib", prefix);
    const char *library_flag = parts & LINK_FLAGS ? "-l" : "";
    if (parts & (LINK_FLAGS | LIBRARY_NAME) && is_fortran)
        string_list_add_format(&command, "%smpifort_abi", library_flag);
    if (parts & (LINK_FLAGS | LIBRARY_NAME))
        string_list_add_format(&command, "%smpi_abi", library_flag);
    if (parts & VERSION) {
        string_list_add(&command, "Tutti");
        string_list_add(&command, TUTTI_VERSION);
    }
    free(prefix);
    return command;
}

/* Prints `word` quoted for a shell. The quote opens after the option prefix, as CMake expects. */
static void print_shell_quoted(const char *word)
{
    static const char safe_characters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_+=,.:/@%";
    size_t safe_length = strspn(word, safe_characters);
    if (safe_length > 0 && word[safe_length] == '\0') {
        fputs(word, stdout);
        return;
    }
    int prefix_length = (int)min64((int64_t)safe_length, (int64_t)strcspn(word, "/"));
    printf("%.*s\"", prefix_length, word);
    for (const char *cursor = word + prefix_length; *cursor; cursor++)
        printf(strchr("\"$\\`", *cursor) ? "\\%c" : "%c", *cursor);
    putchar('"');
}

int main(int argc, char **argv)
{
    wrapper_name = path_get_basename(argv[0]);
    const struct language *language = detect_language(wrapper_name);

    const char *compiler = get_default_compiler(language);
    struct string_list compiler_arguments = {0};
    int queried_parts = 0;
    for (int i = 1; i < argc; i++) {
        if (parse_compiler_option(argv[i], language))
            compiler = parse_compiler_option(argv[i], language);
        else if (parse_query_option(argv[i]))
            queried_parts |= parse_query_option(argv[i]);
        else
            string_list_add(&compiler_arguments, argv[i]);
    }

    int parts = queried_parts ? queried_parts : COMMAND;
    if (parts == COMMAND && (is_compile_only(&compiler_arguments) ||
                             !(queried_parts || has_input_file(&compiler_arguments))))
        parts &= ~LINK_FLAGS;
    struct string_list command =
        build_command(parts, language == &language_fortran, compiler, &compiler_arguments);
    if (!queried_parts) {
        exec_replace_process(command.items);
        exit_with_error(127, "run the compiler", command.items[0]);
    }
    for (int i = 0; i < command.count; i++) {
        print_shell_quoted(command.items[i]);
        putchar(i + 1 < command.count ? ' ' : '\n');
    }
    string_list_free(&command);
    string_list_free(&compiler_arguments);
    return 0;
}
