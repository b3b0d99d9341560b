/* An MPI program that runs its arguments as steps, in order. After "only RANK", the next
 * step is for that rank alone, and a number is no step.
 * helper: program windows quick */
#include "check.h"

#include <stdbool.h>
#include <windows.h>

static int rank, size;
static MPI_Comm intercomm = MPI_COMM_NULL;
static char port[MPI_MAX_PORT_NAME];

static char *convert_to_utf8(const wchar_t *wide)
{
    static char text[8192];
    CHECK(WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, sizeof text, NULL, NULL));
    return text;
}

static void print_hello(void)
{
    int sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQUAL(sum, size * (size - 1) / 2);
    printf("%d of %d\n", rank, size);
}

static void print_arguments(void)
{
    int count;
    wchar_t **words = CommandLineToArgvW(GetCommandLineW(), &count);
    for (int i = 2; i < count; i++)
        printf("<%s>\n", convert_to_utf8(words[i]));
    char joined[MPI_MAX_INFO_VAL] = "";
    MPI_Info_get_string(MPI_INFO_ENV, "argv", &(int){sizeof joined}, joined, &(int){0});
    puts(joined);
}

static void print_environment(void)
{
    wchar_t text[1024] = L"";
    GetEnvironmentVariableW(L"Sample", text, 1024);
    puts(convert_to_utf8(text));
    GetCurrentDirectoryW(1024, text);
    puts(convert_to_utf8(text));
}

static void print_binding(void)
{
    DWORD_PTR process_mask, all;
    CHECK(GetProcessAffinityMask(GetCurrentProcess(), &process_mask, &all));
    printf("%llu\n", process_mask);
}

static void copy_input(void)
{
    for (int character; (character = getchar()) != EOF;)
        putchar(character);
}

static void write_many_lines(void)
{
    char line[1000];
    memset(line, 'a' + rank, sizeof line);
    line[sizeof line - 1] = '\n';
    for (int i = 0; i < 1000; i++)
        fwrite(line, 1, sizeof line, stdout);
}

static void print_pid(DWORD process)
{
    printf("%lu\n", process);
    fflush(stdout);
}

/* Starts this program again, as a child that mpiexec did not start. */
static void run_child(const wchar_t *steps, bool should_wait)
{
    wchar_t program[MAX_PATH], line[MAX_PATH];
    PROCESS_INFORMATION child;
    GetModuleFileNameW(NULL, program, MAX_PATH);
    swprintf(line, MAX_PATH, L"scripted_rank %ls", steps);
    STARTUPINFOW startup = {.cb = sizeof startup,
                            .dwFlags = STARTF_USESTDHANDLES,
                            .hStdOutput = GetStdHandle(STD_OUTPUT_HANDLE)};
    CHECK(CreateProcessW(program, line, NULL, NULL, true, DETACHED_PROCESS, NULL, NULL, &startup,
                         &child));
    if (should_wait)
        WaitForSingleObject(child.hProcess, INFINITE);
    else
        print_pid(child.dwProcessId);
}

static void wait_for_exit(const char *number)
{
    HANDLE process = OpenProcess(SYNCHRONIZE, false, strtoul(number, NULL, 10));
    CHECK(!process || WaitForSingleObject(process, 10000) == WAIT_OBJECT_0);
}

static void spawn_children(char *program, char *steps)
{
    char *words[16] = {0};
    int count = 0;
    for (char *word = strtok(steps, ","); word; word = strtok(NULL, ","))
        words[count++] = word;
    MPI_Comm_spawn(program, words, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &intercomm,
                   MPI_ERRCODES_IGNORE);
}

static void count_all(void)
{
    MPI_Comm all;
    int count;
    MPI_Intercomm_merge(intercomm, 0, &all);
    MPI_Allreduce(&(int){1}, &count, 1, MPI_INT, MPI_SUM, all);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&intercomm);
    if (rank == 0)
        printf("%d in all\n", count);
}

static void accept_client(void)
{
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Publish_name("scripted_rank", MPI_INFO_NULL, port);
    puts("ready");
    fflush(stdout);
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &intercomm);
}

static void connect_client(void)
{
    MPI_Lookup_name("scripted_rank", MPI_INFO_NULL, port);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &intercomm);
}

#define STEP(name, action)   \
    if (!strcmp(step, name)) \
    action

int main(int count, char **words)
{
    char **end = words + count, *program = *words++;
    if (!strcmp(*words, "early-child"))
        run_child(L"hello", true);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_parent(&intercomm);
    while (words < end) {
        const char *step = *words++;
        STEP("only", words += atoi(*words) == rank ? 1 : 2);
        STEP("hello", print_hello());
        STEP("arguments", (print_arguments(), words = end));
        STEP("environment", print_environment());
        STEP("binding", print_binding());
        STEP("input", copy_input());
        STEP("flood", write_many_lines());
        STEP("stderr", fputs("error text\n", stderr));
        STEP("process", print_pid(GetCurrentProcessId()));
        STEP("wait-exit", wait_for_exit(*words++));
        STEP("child", run_child(L"hello", true));
        STEP("daemon", run_child(L"hang", false));
        STEP("barrier", MPI_Barrier(MPI_COMM_WORLD));
        STEP("receive", MPI_Recv(NULL, 0, MPI_INT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
        STEP("hang", Sleep(INFINITE));
        STEP("interrupt", GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0));
        STEP("crash", *(volatile int *)(intptr_t)size = 0);
        STEP("exit", exit(atoi(*words)));
        STEP("abort", MPI_Abort(MPI_COMM_WORLD, atoi(*words)));
        STEP("spawn", spawn_children(program, *words++));
        STEP("serve", accept_client());
        STEP("connect", connect_client());
        STEP("count", count_all());
    }
    return MPI_Finalize();
}
